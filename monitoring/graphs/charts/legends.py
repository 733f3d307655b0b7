"""The legend of a chart, for pages and images: a table of statistics, and notes."""

from collections import Counter
from datetime import datetime
from typing import NamedTuple
from zoneinfo import ZoneInfo

from collectors.store.gaps import GapReason
from monitoring.core import units
from monitoring.graphs.charts.spec import Chart, Line

_TOTAL_HEADINGS = {"bytes": ["Volume", "95th percentile"], "count": ["Total"], "": []}
_FULL_COVERAGE = 0.995


class Legend(NamedTuple):
    headings: list[str]
    rows: list[tuple[Line, list[str]]]
    notes: list[str]


def build_legend(chart: Chart, zone: ZoneInfo) -> Legend:
    peak_headings = ["Lowest", "Lowest at"] if chart.low_is_bad else ["Peak", "Peak at"]
    headings = ["Mean", *peak_headings, *_TOTAL_HEADINGS[chart.total_type]]
    rows = [(line, _format_cells(chart, line, zone)) for line in chart.lines]
    return Legend(headings, rows, _list_notes(chart))


def format_value(chart: Chart, value: float | None) -> str:
    return units.format_quantity(None if value is None else value * chart.scale, chart.display_unit)


def format_period(start: float, end: float, zone: ZoneInfo, *, with_year: bool = False) -> str:
    """Format a time range. Seconds appear if not zero, and the end date if different."""
    start_time = datetime.fromtimestamp(start, zone)
    end_time = datetime.fromtimestamp(end, zone)
    date_format = "%-d %b %Y" if with_year else "%-d %b"
    time_format = "%H:%M:%S" if start_time.second or end_time.second else "%H:%M"
    full_format = f"{date_format} {time_format}"
    end_format = time_format if start_time.date() == end_time.date() else full_format
    return f"{start_time:{full_format}} – {end_time:{end_format}}"


def _format_cells(chart: Chart, line: Line, zone: ZoneInfo) -> list[str]:
    summary = line.summary
    peak = format_value(chart, summary.peak)
    if chart.max_is_upper_bound:
        peak = f"≤ {peak}"
    if summary.peak_utilisation is not None:
        peak += f" ({units.format_quantity(summary.peak_utilisation * 100, units.Unit.PERCENT)})"
    peak_time = units.UNKNOWN
    if summary.peak_from and summary.peak_to:
        peak_time = format_period(summary.peak_from, summary.peak_to, zone)
    cells = [format_value(chart, summary.mean), peak, peak_time]
    if chart.total_type == "bytes":
        volume = None if summary.total is None else summary.total / 8
        cells += [units.format_quantity(volume, units.Unit.BYTES), format_value(chart, summary.p95)]
    elif chart.total_type == "count":
        cells.append(units.UNKNOWN if summary.total is None else units.format_count(summary.total))
    return cells


def _list_notes(chart: Chart) -> list[str]:
    notes = []
    summary = max(
        (line.summary for line in chart.lines), key=lambda summary: summary.coverage, default=None
    )
    seconds_by_reason: Counter[str] = Counter()
    for gap in chart.gaps:
        if gap["reason"] != GapReason.NOT_MONITORED.text:
            seconds_by_reason[str(gap["reason"])] += int(gap["to"]) - int(gap["from"])
    if summary and 0 < summary.coverage < _FULL_COVERAGE:
        coverage = units.format_quantity(summary.coverage * 100, units.Unit.PERCENT)
        notes.append(f"Statistics cover the {coverage} of this range that was measured.")
    if seconds_by_reason:
        reasons = [
            f"{reason} ({units.format_duration(seconds)})"
            for reason, seconds in seconds_by_reason.most_common()
        ]
        notes.append(f"Gaps: {'; '.join(reasons)}.")
    if chart.total_type == "bytes" and summary and summary.mean is not None and summary.p95 is None:
        notes.append("The 95th percentile is unknown: some of this range has no 5-minute means.")
    if chart.marks and chart.total_type == "bytes":
        mark_counts = Counter(str(mark["text"]) for mark in chart.marks)
        mark_texts = [f"{text} ({count})" for text, count in mark_counts.items()]
        notes.append(f"Marked ▼: {', '.join(mark_texts)}.")
    return notes + _list_accuracy_notes(chart)


def _list_accuracy_notes(chart: Chart) -> list[str]:
    notes = []
    if chart.resolution_s > chart.step:
        notes.append(
            f"The oldest data has a resolution of {units.format_duration(chart.resolution_s)}."
        )
    if chart.max_is_upper_bound:
        notes.append("Older peaks are upper bounds: they are sums of the members' maxima.")
    if chart.imported_ends:
        notes.append("Imported peaks come from a longer polling interval, so they are lower.")
    if chart.lacks_peaks:
        notes.append("Some imported history has no maxima, so its peaks are unknown.")
    return notes
