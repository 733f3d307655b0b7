from django.db import migrations


class Migration(migrations.Migration):
    dependencies = [("inventory", "0004_stored_codes")]

    operations = [
        migrations.RenameField("discovery", "alive_at", "heartbeat_at"),
        migrations.RenameField("device", "own_interval_s", "interval_override_s"),
        migrations.RenameField("device", "closer_until", "fast_polling_until"),
        migrations.RenameField("device", "inventory_notes", "inventory_warnings"),
        migrations.RenameField("device", "late_at", "last_late_poll_at"),
        migrations.RenameField("device", "problem_since", "down_since"),
        migrations.RenameField("port", "bundle_bps", "lag_speed_bps"),
        migrations.RenameField("port", "found_at", "discovered_at"),
        migrations.RenameField("port", "own_interval_s", "interval_override_s"),
        migrations.RenameField("port", "closer_until", "fast_polling_until"),
        migrations.RenameField("port", "own_capacity_bps", "capacity_override_bps"),
        migrations.RenameField("neighbour", "far_port_id", "remote_port_id"),
        migrations.RenameField("neighbour", "far_port_descr", "remote_port_descr"),
        migrations.RenameField("sensor", "found_at", "discovered_at"),
    ]
