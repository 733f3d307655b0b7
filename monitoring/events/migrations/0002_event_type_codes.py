"""Stores `Event.kind` as a code instead of display text."""

from django.apps.registry import Apps
from django.db import migrations, models
from django.db.backends.base.schema import BaseDatabaseSchemaEditor

_CODES_BY_TEXT = {
    "cold start": "cold_start",
    "warm start": "warm_start",
    "link down": "link_down",
    "link up": "link_up",
    "closer polling began": "fast_polling_started",
    "closer polling ended": "fast_polling_ended",
}


def replace_text_with_codes(apps: Apps, schema_editor: BaseDatabaseSchemaEditor) -> None:
    events = apps.get_model("events", "Event").objects.using(schema_editor.connection.alias)
    for text, code in _CODES_BY_TEXT.items():
        events.filter(kind=text).update(kind=code)


def replace_codes_with_text(apps: Apps, schema_editor: BaseDatabaseSchemaEditor) -> None:
    events = apps.get_model("events", "Event").objects.using(schema_editor.connection.alias)
    for text, code in _CODES_BY_TEXT.items():
        events.filter(kind=code).update(kind=text)


class Migration(migrations.Migration):
    dependencies = [("events", "0001_initial")]

    operations = [
        migrations.AlterField(
            model_name="event",
            name="kind",
            field=models.CharField(
                choices=[
                    ("cold_start", "cold start"),
                    ("warm_start", "warm start"),
                    ("link_down", "link down"),
                    ("link_up", "link up"),
                    ("fast_polling_started", "fast polling started"),
                    ("fast_polling_ended", "fast polling ended"),
                ],
                max_length=32,
            ),
        ),
        migrations.RunPython(replace_text_with_codes, replace_codes_with_text),
    ]
