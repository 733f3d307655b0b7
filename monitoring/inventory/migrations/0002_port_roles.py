from typing import Any

from django.db import migrations, models

ROLES = [
    ("external", "External"),
    ("core", "Core"),
    ("uplink", "Uplink"),
    ("server", "Server"),
    ("access", "Access"),
]


def clear_status_of_removed_devices(apps: Any, schema_editor: Any) -> None:
    """Format 1 left the ports of a removed device in their last status."""
    alias = schema_editor.connection.alias
    devices, ports, facts = (
        apps.get_model("inventory", name).objects.using(alias) for name in ("Device", "Port", "Fact")
    )
    for device in devices.exclude(removed_at=None):
        ports.filter(device=device).update(status=None)
        facts.filter(port__device=device, kind="status", until=None).update(until=device.removed_at)


class Migration(migrations.Migration):
    """The roles themselves are inferred on post_migrate; see apps.py."""

    dependencies = [("inventory", "0001_initial")]

    operations = [
        migrations.AddField("port", "admin_status", models.PositiveSmallIntegerField(null=True)),
        migrations.AddField(
            "port", "role", models.CharField(choices=ROLES, default="access", max_length=8)
        ),
        migrations.AddField(
            "port", "inferred_role", models.CharField(choices=ROLES, default="access", max_length=8)
        ),
        migrations.AddField(
            "port",
            "role_basis",
            models.CharField(
                choices=[
                    ("default", "the default"),
                    ("description", "inferred from its description"),
                    ("adjacency", "inferred from its adjacency"),
                    ("subnet", "inferred from a point-to-point subnet with no monitored remote port"),
                    ("lag", "inferred from LAG membership"),
                    ("subinterface", "inferred from its subinterface"),
                    ("speed", "inferred from its speed"),
                ],
                default="default",
                max_length=16,
            ),
        ),
        migrations.AddField("port", "role_unconfirmed_at", models.FloatField(null=True)),
        migrations.AddField(
            "port", "role_override", models.CharField(blank=True, choices=ROLES, max_length=8)
        ),
        migrations.AlterField(
            "fact",
            "kind",
            models.CharField(
                choices=[
                    ("ifindex", "Ifindex"),
                    ("alias", "Alias"),
                    ("status", "Status"),
                    ("admin_status", "Admin Status"),
                    ("speed_bps", "Speed"),
                    ("duplex", "Duplex"),
                    ("bundle_bps", "Bundle"),
                    ("own_capacity_bps", "Capacity"),
                    ("counters", "Counters"),
                ],
                max_length=32,
            ),
        ),
        migrations.RunPython(clear_status_of_removed_devices, migrations.RunPython.noop),
    ]
