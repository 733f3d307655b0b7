from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("paths", "0003_standard_names")]

    operations = [
        migrations.RenameField("tracerun", "least_ms", "min_rtt_ms"),
        migrations.RenameField("tracerun", "median_ms", "median_rtt_ms"),
        migrations.RenameField("tracerun", "most_ms", "max_rtt_ms"),
        migrations.RemoveConstraint("segmentoverride", "one_correction"),
        migrations.RenameField("segmentoverride", "place", "segment_index"),
        migrations.AddConstraint(
            "segmentoverride",
            models.UniqueConstraint(
                fields=("after", "before", "segment_index"), name="unique_segment_override"
            ),
        ),
        migrations.RemoveConstraint("peerhour", "one_an_hour"),
        migrations.AddConstraint(
            "peerhour", models.UniqueConstraint(fields=("link", "start"), name="unique_peer_hour")
        ),
    ]
