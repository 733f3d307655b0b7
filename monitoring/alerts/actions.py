"""Operator actions on alerts, silences and tags."""

from typing import Any

from django.db import transaction
from django.db.models import QuerySet

from collectors.errors import InputError
from collectors.store.layout import DAY_S
from monitoring.alerts.models import Alert, Scope, Silence
from monitoring.alerts.scopes import Members
from monitoring.core import audit, runtime
from monitoring.core.times import Window

RETENTION_DAYS = 400
COLUMNS = ("id", "kind", "device", "interface", "state", "text")


def list_alerts(state: str = "") -> QuerySet[Alert]:
    """Return the alerts in `state`, which is "open", "resolved", or empty for all."""
    alerts = Alert.objects.select_related("device", "port")
    return alerts.filter(resolved_at__isnull=state == "open") if state else alerts


def serialize_alert(alert: Alert) -> dict[str, Any]:
    return {
        "id": alert.pk,
        "kind": alert.kind,
        "device": alert.device.name if alert.device else None,
        "interface": alert.port.name if alert.port else None,
        "state": alert.state,
        "text": alert.text,
        "started_at": alert.started_at,
        "ended_at": alert.ended_at,
        "duration_s": alert.duration_s,
        "resolution": alert.resolution,
        "unmonitored_reason": alert.unmonitored_reason or None,
        "opened_at": alert.opened_at,
        "resolved_at": alert.resolved_at,
        "is_flapping": alert.is_flapping,
        "held_for": alert.held_for or None,
        "acknowledged_by": alert.acknowledged_by or None,
    }


def acknowledge_alert(alert: Alert) -> None:
    alert.acknowledged_by = audit.get_actor()[:200]
    alert.save(update_fields=["acknowledged_by"])
    audit.record_change("alert", alert, "acknowledged")


def silence_alert(alert: Alert, hours: float) -> None:
    now = runtime.get_current_time()
    reason = f"by {audit.get_actor()}"[:200]
    Silence.objects.create(
        start=now, end=now + hours * 3600, reason=reason, kind=alert.kind, subject=alert.subject
    )
    audit.record_change("alert", alert, f"silenced for {hours:g} h")


@transaction.atomic
def schedule_maintenance(window: Window, reason: str, members: Members) -> Silence:
    """Create a maintenance window for `members`, or for everything if `members` is empty."""
    if window.end <= runtime.get_current_time():
        raise InputError("The maintenance window ends in the past.")
    scope = members.save_scope() if any(members) else None
    maintenance = Silence.objects.create(
        start=window.start, end=window.end, reason=reason[:200] or "maintenance", scope=scope
    )
    audit.record_change("maintenance", maintenance, "scheduled")
    return maintenance


def end_silence(silence: Silence) -> None:
    audit.record_change("maintenance", silence, "ended")
    (silence.scope or silence).delete()


@transaction.atomic
def save_tag(tag: Scope, name: str, members: Members) -> None:
    if members.tags:
        raise InputError("A tag can contain devices and links, but not other tags.")
    if Scope.objects.filter(name__iexact=name).exclude(pk=tag.pk).exists():
        raise InputError(f"The tag {name} already exists.")
    tag.name = name
    members.save_scope(tag)
    audit.record_change("tag", tag, "saved")


@transaction.atomic
def delete_tag(tag: Scope) -> None:
    if Scope.objects.filter(tags=tag).exists():
        raise InputError(f"A rule, a maintenance window or a report still uses the tag {tag}.")
    audit.record_change("tag", tag, "deleted")
    tag.delete()


def purge_expired_rows() -> None:
    expiry_time = runtime.get_series_store().get_expiry_time()
    Alert.objects.filter(resolved_at__lt=expiry_time - RETENTION_DAYS * DAY_S).delete()
    for silence in Silence.objects.filter(end__lt=expiry_time - DAY_S):
        (silence.scope or silence).delete()
