import pytest
from django.core.management import call_command
from django.db import connection
from django.db.migrations.executor import MigrationExecutor

from monitoring.alerts.models import Alert, Notification, Rule, Scope
from monitoring.alerts.notifications import channels


@pytest.mark.django_db(transaction=True)
def test_migration_format_1_rows_keep_their_meaning(site):
    channel = channels.add_channel("hook", "json://127.0.0.1:9/")
    columns = {"text": "Drops: a eth1", "started_at": 0, "notified_at": 100}
    closed = Alert.objects.create(opened_at=100, resolved_at=200, **columns)
    reopened = Alert.objects.create(opened_at=300, **columns)
    for severity in ("success", "failure", "info"):
        Notification.objects.create(
            channel=channel, severity=severity, body="Drops: a eth1\nSince then."
        )
    rule_scope, _orphan, tag = (Scope.objects.create(name=name) for name in ("", "", "lab"))
    Rule.objects.create(kind="link_down", scope=rule_scope, hold_s=600)

    MigrationExecutor(connection).migrate([("alerts", "0001_initial")])
    call_command("migrate", verbosity=0)

    assert list(Alert.objects.values_list("started_at", "ended_at")) == [(300, None), (100, 200)]
    assert [
        (notification.event, notification.alert)
        for notification in Notification.objects.order_by("pk")
    ] == [
        ("closed", closed),
        ("opened", reopened),
        ("", None),
    ]
    assert Rule.objects.get().skips_access_ports
    assert set(Scope.objects.all()) == {rule_scope, tag}
