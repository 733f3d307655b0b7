from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("paths", "0001_initial"), ("sharing", "0002_share_last_number")]

    operations = [
        migrations.AddField(
            "share",
            "path",
            models.ForeignKey("paths.path", models.SET_NULL, null=True, related_name="+"),
        ),
    ]
