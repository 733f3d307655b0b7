"""Adds, tests and deletes channels, and handles their failed notifications."""

from django.db import transaction

from collectors.errors import InputError
from collectors.store.layout import DAY_S
from monitoring.alerts.models import Alert, Channel, Notification
from monitoring.alerts.notifications import queue, transport
from monitoring.core import audit, runtime
from monitoring.core.encryption import encrypt_text
from monitoring.core.site_urls import build_absolute_url

FAILED_RETENTION_DAYS = 30


@transaction.atomic
def add_channel(name: str, url: str, *, takes_alerts: bool = True) -> Channel:
    """Create the channel `name`, or replace its URL if it exists."""
    name = name.strip()
    if not 0 < len(name) <= 100 or not name.isprintable():
        raise InputError("The channel name must be one line of 1 to 100 characters.")
    was_alert_channel = Channel.objects.filter(name=name, takes_alerts=True).exists()
    channel, _ = Channel.objects.update_or_create(
        name=name,
        defaults={
            "encrypted_url": encrypt_text(url),
            "service": transport.create_sender(url)[1],
            "takes_alerts": takes_alerts,
            "due_at": 0,
            "failures": 0,
            "last_error": "",
        },
    )
    audit.record_change("channel", channel, f"set to {channel.service}")
    if takes_alerts and not was_alert_channel:
        active_alerts = Alert.objects.filter(resolved_at=None, held_for="", acknowledged_by="")
        notified = active_alerts.exclude(notified_at=None).order_by("pk")
        queue.queue_notifications(notified, Notification.Event.OPENED, [channel])
    return channel


@transaction.atomic
def delete_channel(channel: Channel) -> None:
    """Delete `channel`, its scheduled reports and its undelivered notifications."""
    notification_count = channel.notifications.count()
    discarded = f", with {notification_count:,} undelivered messages" if notification_count else ""
    channel.delete()
    audit.record_change("channel", channel, f"deleted{discarded}")


def send_test_message(channel: Channel) -> str:
    """Send a test message. Return the error, or an empty string on success."""
    body = f"Alerts from {build_absolute_url('/')} will be sent to this channel."
    notification = Notification(severity="info", title="A test from Peakhold", body=body)
    if not (error := transport.send_notification(channel, notification).error):
        Channel.objects.filter(pk=channel.pk).update(
            due_at=0, failures=0, last_error="", sent_at=runtime.get_current_time()
        )
    return error


@transaction.atomic
def retry_failed_notifications(channel: Channel) -> None:
    """Queue the failed notifications again, except those made obsolete by their alert's state."""
    failed = Notification.objects.filter_failed().filter(channel=channel)
    failed.filter(alert__resolved_at__isnull=False).exclude(
        event=Notification.Event.CLOSED
    ).delete()
    open_keys = set(Alert.objects.filter(resolved_at=None).values_list("kind", "subject"))
    closings = failed.filter(event=Notification.Event.CLOSED)
    rows = closings.values_list("pk", "alert__kind", "alert__subject")
    failed.filter(pk__in=[pk for pk, *key in rows if tuple(key) in open_keys]).delete()
    if count := failed.update(failed_at=None, error="", attempt_count=0):
        audit.record_change("channel", channel, f"queued {count:,} failed messages again")


@transaction.atomic
def dismiss_failed_notifications(channel: Channel) -> None:
    if count := Notification.objects.filter_failed().filter(channel=channel).delete()[0]:
        audit.record_change("channel", channel, f"dismissed {count:,} failed messages")


def purge_failed_notifications() -> None:
    cutoff = runtime.get_series_store().get_expiry_time() - FAILED_RETENTION_DAYS * DAY_S
    Notification.objects.filter(failed_at__lt=cutoff).delete()
