"""The charts of a link's standard counters."""

from collectors.store.layout import CRC, DISCARDS, ERRORS, PACKETS, TRAFFIC, FileLayout
from collectors.store.table import Grid
from monitoring.core.times import Window
from monitoring.core.units import Unit
from monitoring.graphs.charts.spec import Chart, Style, serialize_visible_gaps
from monitoring.timeseries.base import ReaderCache
from monitoring.timeseries.links import LinkSeries
from monitoring.timeseries.summary import add_percentiles, summarise_column

# Below this utilisation, scaling the axis to the capacity would flatten the traffic.
_MIN_UTILISATION_FOR_CAPACITY = 0.25
_MAX_IMPORT_MARKS = 20
# Discards and errors are rare, so they are displayed per minute: 3/min, not 0.05/s.
LINK_CHARTS: dict[str, tuple[Style, tuple[FileLayout, ...]]] = {
    "traffic": (Style("Traffic", "b/s", Unit.BITS_PER_SECOND, 1, "bytes"), (TRAFFIC,)),
    "packets": (Style("Packets", "1/s", Unit.PACKETS_PER_SECOND, 1, "count"), (PACKETS,)),
    "discards": (Style("Discards", "1/s", Unit.PER_MINUTE, 60, "count"), (DISCARDS,)),
    "errors": (Style("Errors and CRC", "1/s", Unit.PER_MINUTE, 60, "count"), (ERRORS, CRC)),
}
_LABELS = {
    "in_bps": "In",
    "out_bps": "Out",
    "in_pps": "In",
    "out_pps": "Out",
    "in_nonunicast_pps": "In, non-unicast",
    "out_nonunicast_pps": "Out, non-unicast",
    "in_discards": "In",
    "out_discards": "Out",
    "in_errors": "In errors",
    "out_errors": "Out errors",
    "crc_errors": "CRC errors",
}


def build_link_chart(
    name: str, series: LinkSeries, window: Window, points: int, readers: ReaderCache
) -> Chart:
    """Build the chart `name`, a key of `LINK_CHARTS`, with at most `points` points."""
    style, files = LINK_CHARTS[name]
    grid = series.build_grid(window, points, files[0])
    chart = Chart.create_empty(name, style, str(series.link), grid)
    chart.samples_until = series.find_samples_until(grid.end)
    with readers.limit_samples(chart.samples_until):
        _add_lines(chart, series, files, grid, readers)
    chart.imported_ends = series.list_imported_ends(files[0], grid)[:_MAX_IMPORT_MARKS]
    return chart


def _add_lines(
    chart: Chart,
    series: LinkSeries,
    files: tuple[FileLayout, ...],
    grid: Grid,
    readers: ReaderCache,
) -> None:
    gaps = None
    for file in files:
        table = series.read_table(file, grid)
        for column, source in enumerate(file.sources):
            summary = summarise_column(series, file, table, column, readers)
            chart.add_line(source, _LABELS[source], table, column, summary)
            line = chart.lines[-1]
            line.unsupported = line.summary.mean is None and not series.supports_source(source)
            if gaps is None and not line.unsupported:
                gaps = series.list_gaps(source, table, column)
        if file is TRAFFIC:
            add_percentiles(
                [line.summary for line in chart.lines], series, file, table, readers.now
            )
            _add_capacity(chart, series)
    chart.gaps = serialize_visible_gaps(gaps or [])


def _add_capacity(chart: Chart, series: LinkSeries) -> None:
    spans = series.list_capacity_spans(int(chart.edges[0]), int(chart.edges[-1]))
    chart.capacity = [{"from": start, "to": end, "bps": bps} for start, end, bps in spans]
    for summary in (line.summary for line in chart.lines):
        for start, end, bps in spans:
            if summary.peak and summary.peak_to and start < summary.peak_to <= end:
                summary.peak_utilisation = summary.peak / bps
    chart.ceiling = compute_ceiling(chart)


def compute_ceiling(chart: Chart) -> float | None:
    """Return an axis maximum that includes the capacity, unless that is far above the peak."""
    visible_capacities = [
        span["bps"]
        for span in chart.capacity
        if span["bps"] * _MIN_UTILISATION_FOR_CAPACITY <= chart.max_peak
    ]
    return max(chart.max_peak, *visible_capacities) if visible_capacities else None
