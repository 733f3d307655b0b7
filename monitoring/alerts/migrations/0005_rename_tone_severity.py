from django.db import migrations


class Migration(migrations.Migration):

    dependencies = [
        ('alerts', '0004_standard_names'),
    ]

    operations = [
        migrations.RenameField(
            model_name='notification',
            old_name='tone',
            new_name='severity',
        ),
    ]
