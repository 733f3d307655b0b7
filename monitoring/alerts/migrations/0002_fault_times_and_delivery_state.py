import django.db.models.deletion
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("alerts", "0001_initial")]

    operations = [
        migrations.AddField("alert", "started_at", models.FloatField(default=0), preserve_default=False),
        migrations.AddField("alert", "ended_at", models.FloatField(null=True)),
        migrations.AddField("alert", "unmonitored_reason", models.TextField(default="")),
        migrations.AddField("channel", "last_error", models.TextField(default="")),
        migrations.AddField(
            "notice",
            "alert",
            models.ForeignKey(
                null=True,
                on_delete=django.db.models.deletion.SET_NULL,
                related_name="notices",
                to="alerts.alert",
            ),
        ),
        migrations.AddField(
            "notice",
            "event",
            models.CharField(
                choices=[("opened", "Opened"), ("repeated", "Repeated"), ("closed", "Closed")],
                default="",
                max_length=8,
            ),
        ),
        migrations.AddField("notice", "is_deferred", models.BooleanField(default=False)),
        migrations.AddField("notice", "attempt_count", models.PositiveIntegerField(default=0)),
        migrations.AddField("notice", "failed_at", models.FloatField(null=True)),
        migrations.AddField("notice", "error", models.TextField(default="")),
        migrations.AddField("rule", "skips_access_ports", models.BooleanField(default=False)),
    ]
