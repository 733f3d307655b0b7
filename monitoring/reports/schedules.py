"""Reports that are sent to a channel after each day, week or month."""

from collections.abc import Iterator
from urllib.parse import urlencode

from django.conf import settings
from django.db import transaction
from django.urls import reverse

from monitoring.alerts.models import Channel, Notification
from monitoring.alerts.scopes import Members
from monitoring.core import audit, runtime, units
from monitoring.core.site_urls import build_absolute_url
from monitoring.core.times import Window
from monitoring.core.units import Unit
from monitoring.graphs.charts import legends
from monitoring.reports import builder
from monitoring.reports.models import ReportSchedule
from monitoring.timeseries.base import ReaderCache

_REPORT_DELAY_S = 600  # after the end of a period
_MAX_BODY_ROWS = 40
# Of the periods that ended while Peakhold was stopped, the most recent are sent.
_MAX_OVERDUE_PERIODS = 31


@transaction.atomic
def create_schedule(name: str, members: Members, period: str, channel: Channel) -> ReportSchedule:
    schedule = ReportSchedule.objects.create(
        name=name,
        scope=members.save_scope(),
        period=period,
        channel=channel,
        sent_until=runtime.get_current_time(),
    )
    audit.record_change("report", schedule, f"scheduled for {channel}, after each {period}")
    return schedule


@transaction.atomic
def delete_schedule(schedule: ReportSchedule) -> None:
    audit.record_change("report", schedule, f"no longer scheduled for {schedule.channel}")
    schedule.scope.delete()


def queue_due_reports() -> None:
    now = runtime.get_current_time()
    # A time in the future was stored while the clock was ahead.
    ReportSchedule.objects.filter(sent_until__gt=now + _REPORT_DELAY_S).update(sent_until=now)
    for schedule in ReportSchedule.objects.select_related("scope"):
        for window in reversed(list(_iterate_due_windows(schedule, now))):
            notification = _build_notification(schedule, window)
            with transaction.atomic():
                unsent = ReportSchedule.objects.filter(pk=schedule.pk, sent_until__lt=window.end)
                if unsent.update(sent_until=window.end):
                    notification.save()


def _iterate_due_windows(schedule: ReportSchedule, now: float) -> Iterator[Window]:
    """Yield the periods that have not been sent, newest first."""
    window = builder.get_last_period(schedule.period, now - _REPORT_DELAY_S)
    for _ in range(_MAX_OVERDUE_PERIODS):
        if window.end <= schedule.sent_until:
            return
        yield window
        window = builder.get_last_period(schedule.period, window.start)


def _build_notification(schedule: ReportSchedule, window: Window) -> Notification:
    members = Members.from_scope(schedule.scope)
    zone = settings.DISPLAY_ZONE
    # No user waits for it, so the page's limit on links does not apply.
    rows = builder.build_rows(members.list_links(), window, ReaderCache())
    lines = [_format_row(row) for row in rows[:_MAX_BODY_ROWS]]
    if not rows:
        lines.append("Its links have been deleted, or have never been up.")
    elif len(rows) > len(lines):
        lines.append(f"The CSV has {len(rows) - len(lines):,} more rows.")
    query = urlencode({"links": members.text, "from": int(window.start), "to": int(window.end)})
    period = legends.format_period(window.start, window.end, zone, with_year=True)
    return Notification(
        channel_id=schedule.channel_id,
        severity="info",
        title=f"{schedule}: {period}",
        body="\n".join([*lines, "", build_absolute_url(f"{reverse('report')}?{query}")]),
        csv=builder.format_csv(rows, window, zone),
    )


def _format_row(row: builder.ReportRow) -> str:
    volume = units.format_quantity(row.volume_bytes, Unit.BYTES)
    peak = units.format_quantity(row.peak_bps, Unit.BITS_PER_SECOND)
    p95 = units.format_quantity(row.p95_bps, Unit.BITS_PER_SECOND)
    return f"{row.link} {row.direction}: {volume}, peak {peak}, 95th percentile {p95}"
