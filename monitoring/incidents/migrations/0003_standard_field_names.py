from django.db import migrations


class Migration(migrations.Migration):
    dependencies = [("incidents", "0002_evidence_sources")]

    operations = [
        migrations.RenameField("incident", "began", "onset"),
        migrations.RenameField("incident", "seen", "observed"),
    ]
