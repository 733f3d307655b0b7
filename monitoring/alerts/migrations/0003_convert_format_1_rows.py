"""Separate from 0002, since PostgreSQL cannot alter a table after updating it in one transaction."""

from typing import Any

from django.db import migrations
from django.db.models import F


def convert_rows(apps: Any, schema_editor: Any) -> None:
    alerts, notices, rules, scopes, silences, mailings = (
        apps.get_model("alerts", name).objects.using(schema_editor.connection.alias)
        for name in ("Alert", "Notice", "Rule", "Scope", "Silence", "Mailing")
    )
    # Format 1 stored only the alert's own times.
    alerts.update(started_at=F("opened_at"), ended_at=F("resolved_at"))
    # An override that lists a device never made its access ports alert.
    rules.filter(kind="link_down", scope__isnull=False).update(skips_access_ports=True)

    # Maintenance defers a queued notice through its alert, whose text is its body's first line.
    for notice in notices.filter(tone__in=("failure", "success")):
        is_closing = notice.tone == "success"
        matches = alerts.filter(text=notice.body.partition("\n")[0], told_at__isnull=False)
        if is_closing:
            matches = matches.exclude(resolved_at=None)
        notices.filter(pk=notice.pk).update(
            event="closed" if is_closing else "opened", alert=matches.order_by("-pk").first()
        )

    # Deleting a channel left its reports' scopes behind, and those blocked the deletion of tags.
    orphans = scopes.filter(name="")
    for owners in (rules, silences, mailings):
        orphans = orphans.exclude(pk__in=owners.filter(scope__isnull=False).values("scope"))
    orphans.delete()


class Migration(migrations.Migration):
    dependencies = [("alerts", "0002_fault_times_and_delivery_state")]

    operations = [migrations.RunPython(convert_rows, migrations.RunPython.noop)]
