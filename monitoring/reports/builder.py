"""Computes each link's traffic, errors and availability over a time range."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta
from typing import NamedTuple
from zoneinfo import ZoneInfo

from django.conf import settings

from collectors.errors import InputError
from collectors.store.layout import CRC, DISCARDS, ERRORS, TRAFFIC
from monitoring.alerts.scopes import Members
from monitoring.core.serializers import format_csv_with_range
from monitoring.core.times import Window
from monitoring.inventory.models import Binding, Link
from monitoring.reports.availability import AvailabilityCalculator
from monitoring.timeseries.base import ReaderCache
from monitoring.timeseries.links import LinkSeries
from monitoring.timeseries.summary import add_percentiles, compute_statistics

MAX_LINKS = 1000
PERIODS = ("month", "week", "day")
_CSV_COLUMNS = (
    "link",
    "direction",
    "volume_bytes",
    "peak_bps",
    "p95_bps",
    "drops",
    "errors",
    "crc_errors",
    "availability_percent",
    "coverage_percent",
)
_POINTS = 200


class ReportRow(NamedTuple):
    link: Link
    direction: str
    volume_bytes: float | None
    peak_bps: float | None
    p95_bps: float | None
    discards: float | None
    errors: float | None
    crc_errors: float | None
    availability_percent: float | None
    coverage_percent: float


def build_report(
    members: Members, window: Window, readers: ReaderCache | None = None
) -> list[ReportRow]:
    """Call `build_rows` for the links of `members`. Raise InputError above MAX_LINKS."""
    if len(links := members.list_links()) > MAX_LINKS:
        raise InputError(f"A report has at most {MAX_LINKS:,} links, and this has {len(links):,}.")
    return build_rows(links, window, readers or ReaderCache())


def build_rows(links: Sequence[Link], window: Window, readers: ReaderCache) -> list[ReportRow]:
    """For a live `window`, set `readers.samples_until` to the last time that all links have."""
    bindings = defaultdict(list)
    for binding in Binding.objects.filter(link__in=links).select_related("port__device"):
        bindings[binding.link_id].append(binding)
    all_series = [LinkSeries(link, bindings[link.pk], readers) for link in links]
    ports = {binding.port for series in all_series for binding in series.bindings}
    sample_ends = [
        *(series.find_samples_until(window.end) for series in all_series),
        *(
            readers.find_samples_until(
                [readers.get_reference_series(device.pk)], device.interval_s, window.end
            )
            for device in {port.device for port in ports}
        ),
    ]
    readers.samples_until = min(filter(None, sample_ends), default=readers.samples_until)
    availability = AvailabilityCalculator(ports, window, readers)
    return [
        row
        for series in all_series
        for row in _build_link_rows(
            series, window, availability.get_percent(series.bindings), readers
        )
    ]


def format_csv(rows: Sequence[ReportRow], window: Window, zone: ZoneInfo) -> bytes:
    records = map(_serialize_row, rows)
    cells = ([record[column] for column in _CSV_COLUMNS] for record in records)
    return format_csv_with_range(_CSV_COLUMNS, cells, window, zone)


def _serialize_row(row: ReportRow) -> dict[str, str | float | None]:
    return {
        "link": str(row.link),
        "direction": row.direction,
        "volume_bytes": row.volume_bytes,
        "peak_bps": row.peak_bps,
        "p95_bps": row.p95_bps,
        "drops": row.discards,
        "errors": row.errors,
        "crc_errors": row.crc_errors,
        "availability_percent": row.availability_percent,
        "coverage_percent": row.coverage_percent,
    }


def _build_link_rows(
    series: LinkSeries, window: Window, availability: float | None, readers: ReaderCache
) -> Iterator[ReportRow]:
    grid = series.build_grid(window, _POINTS, TRAFFIC)
    counts: dict[str, float] = {}
    traffic = series.read_table(TRAFFIC, grid)
    summaries = [compute_statistics(series, traffic, column, readers) for column in range(2)]
    add_percentiles(summaries, series, TRAFFIC, traffic, readers.now)
    for file in (DISCARDS, ERRORS, CRC):
        table = series.read_table(file, grid)
        columns = zip(
            file.sources, table.total.sum(0).round().tolist(), table.known_s.sum(0), strict=True
        )
        counts |= {source: total for source, total, known_s in columns if known_s}
    for direction, summary in zip(("in", "out"), summaries, strict=True):
        yield ReportRow(
            series.link,
            direction,
            None if summary.total is None else round(summary.total / 8),
            summary.peak,
            summary.p95,
            counts.get(f"{direction}_discards"),
            counts.get(f"{direction}_errors"),
            counts.get("crc_errors") if direction == "in" else None,
            availability,
            summary.coverage * 100,
        )


def get_last_period(period: str, now: float) -> Window:
    """Return the last complete "day", "week" or "month" before `now`, in the display zone."""
    local_now = datetime.fromtimestamp(now, settings.DISPLAY_ZONE)
    midnight = local_now.replace(hour=0, minute=0, second=0, microsecond=0)
    if period == "month":
        end = midnight - timedelta(days=midnight.day - 1)
        start = (end - timedelta(days=1)).replace(day=1)
    elif period == "week":
        end = midnight - timedelta(days=midnight.weekday())
        start = end - timedelta(days=7)
    else:
        end = midnight
        start = end - timedelta(days=1)
    return Window(start.timestamp(), end.timestamp())
