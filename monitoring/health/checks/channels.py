"""The health checks of notification channels."""

from django.urls import reverse

from monitoring.alerts.models import Channel, Notification
from monitoring.health.results import (
    MAX_LISTED_FAILURES,
    CheckFailure,
    CheckResult,
    CheckType,
    build_check_result,
)


def run_channel_checks() -> list[CheckResult]:
    url = reverse("channels")
    failed = Notification.objects.filter_failed()
    newest_failed = failed.order_by("-pk").values_list("channel__name", "title", "error")[
        :MAX_LISTED_FAILURES
    ]
    failing_channels = Channel.objects.filter(
        failures__gt=0, pk__in=Notification.objects.filter_pending().values("channel")
    )
    return [
        build_check_result(
            CheckType.FAILED_NOTIFICATIONS,
            "The channel rejected these messages, and later ones are still sent. An administrator "
            "can retry or dismiss them under Alerts, Channels.",
            (
                CheckFailure(name, url, f"rejected ({error}): {title}")
                for name, title, error in newest_failed
            ),
            failed.count(),
        ),
        build_check_result(
            CheckType.UNREACHABLE_CHANNELS,
            "Their messages are queued and retried. Check the service, or replace the channel's "
            "address under Alerts, Channels.",
            (
                CheckFailure(
                    channel.name,
                    url,
                    f"{channel.last_error or 'no valid response'}; "
                    f"{channel.notifications.filter(failed_at=None).count():,} queued",
                )
                for channel in failing_channels.order_by("name")
            ),
        ),
    ]
