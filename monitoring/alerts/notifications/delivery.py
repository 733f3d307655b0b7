"""Sends each channel's queue. A notification's row is deleted once it is delivered."""

from collections.abc import Sequence
from itertools import batched

from django.db import transaction
from django.db.models import F

from monitoring.alerts.models import Channel, Notification
from monitoring.alerts.notifications import transport
from monitoring.alerts.notifications.queue import select_deliverable
from monitoring.alerts.notifications.transport import SendResult
from monitoring.core import runtime
from monitoring.core.jobs import claim_due_rows

MIN_RETRY_DELAY_S = 15
MAX_RETRY_DELAY_S = 600
LEASE_S = 180
_MAX_SINGLE_COUNT = 5  # more notifications than this are sent as a digest
_MAX_DIGEST_COUNT = 100
# After this many failed rounds, the message is suspected as well as the channel.
_FAILURES_BEFORE_PROBE = 2


def send_due_notifications() -> None:
    """Send each due channel's pending notifications in ID order, at least once."""
    pending = Notification.objects.filter_pending()
    channels = Channel.objects.filter(pk__in=pending.values("channel"))
    for channel in claim_due_rows(channels, lease_s=LEASE_S, max_delay_s=2 * MAX_RETRY_DELAY_S):
        _ChannelSender(channel).drain_queue(select_deliverable(channel.notifications.all()))


def release_leases() -> None:
    Channel.objects.update(due_at=0)


class _ChannelSender:
    """Its send methods return False if the channel is unavailable and must be retried later."""

    def __init__(self, channel: Channel) -> None:
        self._channel = channel
        self._channel_row = Channel.objects.filter(pk=channel.pk)
        self._failure_count = channel.failures
        self._is_probing = channel.failures >= _FAILURES_BEFORE_PROBE

    def drain_queue(self, notifications: Sequence[Notification]) -> None:
        if all(map(self._send_batch, batched(notifications, _MAX_DIGEST_COUNT, strict=False))):
            self._channel_row.update(due_at=0)
            return
        delay_s = min(MIN_RETRY_DELAY_S << min(self._failure_count, 10), MAX_RETRY_DELAY_S)
        self._channel_row.update(
            failures=self._failure_count + 1, due_at=runtime.get_current_time() + delay_s
        )

    def _send_batch(self, notifications: Sequence[Notification]) -> bool:
        notifications = _reload_deliverable(notifications)
        digestible = [
            notification
            for notification in notifications
            if notification.csv is None and notification.event
        ]
        if len(digestible) <= _MAX_SINGLE_COUNT:
            return all(map(self._send_single, notifications))
        result = self._send_message(_build_digest(digestible), digestible)
        if not result.error:
            return self._send_batch(notifications)  # the reports among them
        if result.is_rejected or (self._is_probing and not result.is_throttled):
            # The digest may be too large, or contain one message that is refused.
            middle = len(notifications) // 2
            return self._send_batch(notifications[:middle]) and self._send_batch(
                notifications[middle:]
            )
        return False

    def _send_single(self, notification: Notification) -> bool:
        if not _reload_deliverable([notification]):
            return True
        result = self._send_message(notification, [notification])
        if result.error and not result.is_rejected:
            if (
                result.is_throttled
                or not self._is_probing
                or not (probe := self._send_probe(notification))
            ):
                return False
            # The channel works. An opening must not arrive after its own closing, though.
            if not (notification.alert_id and notification.alert_id == probe.alert_id):
                result = self._send_message(notification, [notification])
            if result.is_throttled:
                return False
        if result.error:
            Notification.objects.filter(pk=notification.pk).update(
                failed_at=runtime.get_current_time(), error=result.error
            )
        return True

    def _send_probe(self, failing: Notification) -> Notification | None:
        """Send a queued notification other than `failing`, and return it if it was accepted."""
        candidates: dict[object, Notification] = {}
        for notification in select_deliverable(self._channel.notifications.exclude(pk=failing.pk)):
            candidates.setdefault(
                notification.alert or notification, notification
            )  # each alert's first
        probe = min(
            candidates.values(), key=lambda notification: notification.attempt_count, default=None
        )
        return probe if probe and not self._send_message(probe, [probe]).error else None

    def _send_message(self, message: Notification, contents: Sequence[Notification]) -> SendResult:
        """Send `message`, and record the result on the `contents` that it represents."""
        result = transport.send_notification(self._channel, message)
        rows = Notification.objects.filter(pk__in=[notification.pk for notification in contents])
        now = runtime.get_current_time()
        with transaction.atomic():
            if result.error:
                rows.update(attempt_count=F("attempt_count") + 1)
                self._channel_row.update(last_error=result.error, due_at=now + LEASE_S)
            else:
                rows.delete()
                self._channel_row.update(
                    failures=0, last_error="", sent_at=now, due_at=now + LEASE_S
                )
                self._failure_count = 0
        return result


def _reload_deliverable(notifications: Sequence[Notification]) -> list[Notification]:
    """Recheck `notifications`: maintenance may have started, or another worker sent them."""
    return select_deliverable(
        Notification.objects.filter(pk__in=[notification.pk for notification in notifications])
    )


def _build_digest(notifications: Sequence[Notification]) -> Notification:
    # The first line of a body repeats its title.
    entries = (
        "\n".join([notification.title, *notification.body.splitlines()[1:]])
        for notification in notifications
    )
    title = f"{len(notifications)} alerts opened or closed"
    return Notification(severity="warning", title=title, body="\n\n".join(entries))
