"""Stores `DiscoveryResult.outcome` and `Neighbour.role` as codes instead of display text."""

from django.apps.registry import Apps
from django.db import migrations, models
from django.db.backends.base.schema import BaseDatabaseSchemaEditor

_CODES_BY_TEXT = {
    ("DiscoveryResult", "outcome"): {
        "already monitored": "known",
        "another address of a known device": "duplicate",
        "did not answer": "no_response",
        "could not be read": "failed",
        "outside the allowed prefixes": "out_of_scope",
        "announces no address": "no_address",
        "a phone or an access point": "skipped",
        "removed or paused by an operator": "excluded",
    },
    ("Neighbour", "role"): {"switch or router": "switch", "access point": "access_point"},
}


def replace_text_with_codes(apps: Apps, schema_editor: BaseDatabaseSchemaEditor) -> None:
    for (model_name, field), codes in _CODES_BY_TEXT.items():
        rows = apps.get_model("inventory", model_name).objects.using(schema_editor.connection.alias)
        for text, code in codes.items():
            rows.filter(**{field: text}).update(**{field: code})


def replace_codes_with_text(apps: Apps, schema_editor: BaseDatabaseSchemaEditor) -> None:
    for (model_name, field), codes in _CODES_BY_TEXT.items():
        rows = apps.get_model("inventory", model_name).objects.using(schema_editor.connection.alias)
        for text, code in codes.items():
            rows.filter(**{field: code}).update(**{field: text})


class Migration(migrations.Migration):

    dependencies = [
        ('inventory', '0003_standard_names'),
    ]

    operations = [
        migrations.AlterField(
            model_name='adjacency',
            name='basis',
            field=models.CharField(choices=[('lldp', 'LLDP'), ('cdp', 'CDP'), ('subnet', 'point-to-point subnet'), ('bundle', 'adjacent LAG members')], max_length=8),
        ),
        migrations.AlterField(
            model_name='discoveryresult',
            name='outcome',
            field=models.CharField(choices=[('added', 'added'), ('known', 'already monitored'), ('duplicate', 'another address of a known device'), ('no_response', 'no SNMP response'), ('failed', 'SNMP error'), ('out_of_scope', 'outside the allowed prefixes'), ('no_address', 'no management address'), ('skipped', 'a phone or an access point'), ('excluded', 'removed or paused by an operator')], max_length=64),
        ),
        migrations.AlterField(
            model_name='neighbour',
            name='role',
            field=models.CharField(choices=[('switch', 'switch or router'), ('phone', 'phone'), ('access_point', 'access point'), ('host', 'host'), ('', '')], max_length=32),
        ),
        migrations.AlterField(
            model_name='portattribute',
            name='kind',
            field=models.CharField(choices=[('ifindex', 'Ifindex'), ('alias', 'Alias'), ('status', 'Status'), ('admin_status', 'Admin Status'), ('speed_bps', 'Speed'), ('duplex', 'Duplex'), ('bundle_bps', 'LAG speed'), ('own_capacity_bps', 'Capacity override'), ('counters', 'Counters')], max_length=32),
        ),
        migrations.RunPython(replace_text_with_codes, replace_codes_with_text),
    ]
