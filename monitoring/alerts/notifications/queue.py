"""Queues an alert's notifications, and selects the queued ones that may be sent now."""

from collections.abc import Collection, Iterable

from django.conf import settings
from django.db.models import QuerySet

from monitoring.alerts.maintenance import find_silences
from monitoring.alerts.models import Alert, Channel, Notification
from monitoring.core import runtime, units
from monitoring.core.site_urls import build_absolute_url
from monitoring.core.times import format_time

_CHART_MARGIN_S = 3600
_MAX_TITLE_LENGTH = 200


def queue_openings(alerts: Collection[Alert]) -> None:
    """Queue each of `alerts` for each alert channel that has no pending notification of it."""
    if not alerts:
        return
    pending = Notification.objects.filter_pending()
    # A recovery that waited for maintenance to end is no longer true.
    keys = {(alert.kind, alert.subject) for alert in alerts}
    recoveries = pending.filter(event=Notification.Event.CLOSED, is_deferred=True)
    for pk, kind, subject in list(recoveries.values_list("pk", "alert__kind", "alert__subject")):
        if (kind, subject) in keys:
            pending.filter(pk=pk).delete()
    queued = set(pending.values_list("alert", "channel"))
    channels = list(_get_alert_channels())
    Notification.objects.bulk_create(
        _build_notification(
            alert,
            channel,
            Notification.Event.REPEATED if alert.notified_at else Notification.Event.OPENED,
            is_deferred=False,
        )
        for alert in alerts
        for channel in channels
        if (alert.pk, channel.pk) not in queued
    )


def queue_closing(alert: Alert, *, is_silenced: bool) -> None:
    """Queue the closing of `alert`.

    With `is_silenced`, a channel that has not been sent the opening is sent nothing.
    """
    channels = list(_get_alert_channels())
    if is_silenced:
        pending = Notification.objects.filter_pending().filter(alert=alert)
        unsent = set(
            pending.filter(event=Notification.Event.OPENED).values_list("channel", flat=True)
        )
        channels = [channel for channel in channels if channel.pk not in unsent]
        pending.delete()
    queue_notifications([alert], Notification.Event.CLOSED, channels, is_deferred=is_silenced)


def queue_notifications(
    alerts: Iterable[Alert], event: str, channels: Iterable[Channel], *, is_deferred: bool = False
) -> None:
    Notification.objects.bulk_create(
        _build_notification(alert, channel, event, is_deferred=is_deferred)
        for alert in alerts
        for channel in channels
    )


def select_deliverable(notifications: QuerySet[Notification]) -> list[Notification]:
    """Return the pending `notifications` that no silence defers, in ID order.

    Silenced ones are marked as deferred, and obsolete deferred ones are deleted.
    """
    pending = list(notifications.filter(failed_at=None).select_related("alert").order_by("pk"))
    silences = find_silences(
        {notification.alert for notification in pending if notification.alert},
        runtime.get_current_time(),
    )
    deliverable = []
    deferred_ids = []
    stale_ids = []
    for notification in pending:
        alert = notification.alert
        is_closing = notification.event == Notification.Event.CLOSED
        if alert is None:
            deliverable.append(notification)
        elif (
            alert.resolved_at and not is_closing and (alert in silences or notification.is_deferred)
        ):
            stale_ids.append(notification.pk)
        elif alert in silences:
            if not notification.is_deferred:
                deferred_ids.append(notification.pk)
        elif not _is_awaiting_evaluation(notification, alert):
            deliverable.append(notification)
    Notification.objects.filter(pk__in=deferred_ids).update(is_deferred=True)
    Notification.objects.filter(pk__in=stale_ids).delete()
    return deliverable


def _is_awaiting_evaluation(notification: Notification, alert: Alert) -> bool:
    """After a silence ends, the evaluator must first decide whether the fault persists."""
    if not alert.resolved_at:
        return alert.needs_reminder
    recurrences = Alert.objects.filter(
        kind=alert.kind, subject=alert.subject, resolved_at=None, notified_at=None
    )
    return notification.is_deferred and recurrences.exists()


def _get_alert_channels() -> QuerySet[Channel]:
    return Channel.objects.filter(takes_alerts=True)


def _build_notification(
    alert: Alert, channel: Channel, event: str, *, is_deferred: bool
) -> Notification:
    zone = settings.DISPLAY_ZONE
    prefix = ""
    severity = "failure"
    lines = [alert.text, f"Since {format_time(alert.started_at, zone)} {zone}."]
    if alert.resolved_at and alert.unmonitored_reason:
        prefix = "No longer monitored: "
        severity = "warning"
        lines.append(
            f"Closed at {format_time(alert.resolved_at, zone)}, with no recovery seen: "
            f"{alert.unmonitored_reason}."
        )
    elif alert.duration_s is not None:
        prefix = "Resolved: "
        severity = "success"
        lines.append(f"Duration: {units.format_duration(alert.duration_s)}.")
    elif alert.is_flapping:
        lines.append("Flapping: the alert stays open until the state is stable.")
    lines.append(
        build_absolute_url(f"{alert.page}?from={int(alert.started_at) - _CHART_MARGIN_S}&to=now")
    )
    title = " ".join(f"{prefix}{alert.text}".split())[:_MAX_TITLE_LENGTH]
    return Notification(
        channel=channel,
        alert=alert,
        event=event,
        is_deferred=is_deferred,
        severity=severity,
        title=title,
        body="\n".join(lines),
    )
