from typing import Any

from django.db import migrations, models


def copy_capacities(apps: Any, schema_editor: Any) -> None:
    hours = apps.get_model("paths", "PeerHour").objects.using(schema_editor.connection.alias)
    rows = hours.filter(capacity_bps__gt=0).values_list("pk", "start", "capacity_bps")
    for pk, start, bps in list(rows):
        hours.filter(pk=pk).update(capacities=[[start, start + 3600, bps]])


class Migration(migrations.Migration):
    dependencies = [("paths", "0001_initial")]

    operations = [
        migrations.AddField("peerhour", "capacities", models.JSONField(default=list)),
        migrations.RunPython(copy_capacities, migrations.RunPython.noop),
        migrations.RemoveField("peerhour", "capacity_bps"),
    ]
