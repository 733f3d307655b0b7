"""A report's charts: the headroom, and a strip for each link. All share one time axis."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from collectors.store.table import Floats, Grid, SeriesTable
from monitoring.core import units
from monitoring.core.units import Unit
from monitoring.graphs.charts.spec import Chart, Line, Style, serialize_visible_gaps
from monitoring.paths.analysis.faults import Faults
from monitoring.paths.analysis.headroom import Headroom
from monitoring.paths.analysis.load import LoadSource
from monitoring.timeseries.summary import Summary

_HEADROOM_STYLE = Style("Available bandwidth", "b/s", "b/s", low_is_bad=True)
_TRAFFIC_STYLE = Style("Traffic", "b/s", "b/s")
_MIN_RX_POWER_RANGE_DB = 6
_MIN_BAR_HEIGHT = 0.15  # as a fraction of the strip's height
_VERTICAL_COMMANDS = np.array([f"V{percent / 100:g}" for percent in range(101)], object)


class FaultStrip(NamedTuple):
    """A counter or sensor under a link's chart. The SVG paths are 1000 wide and 1 high."""

    title: str
    short_title: str
    value_text: str
    value_svg_path: str
    gap_svg_path: str
    is_fault: bool  # a count of faults, not a sensor reading


def build_headroom_chart(headroom: Headroom, grid: Grid, subject: str) -> Chart:
    """The band reaches down to each point's minimum, so zooming out hides no bottleneck."""
    minima = headroom.by_peaks if headroom.is_consolidated else headroom.by_means
    known_s = np.where(np.isnan(headroom.by_means), 0.0, np.diff(headroom.grid.edges))
    totals = np.nan_to_num(headroom.by_means * known_s)
    # A table has only peaks, so column 0 is the negated minimum, and column 1 the maximum.
    table = SeriesTable(
        headroom.grid,
        np.column_stack((totals, totals)),
        np.column_stack((known_s, known_s)),
        np.column_stack((-minima, headroom.by_means)),
    ).resample_to_grid(grid)
    summary = Summary(float(known_s.sum()) / (grid.end - grid.start))
    bottleneck = headroom.bottleneck_by_peaks if headroom.is_consolidated else headroom.bottleneck
    if bottleneck:
        summary.mean = float(totals.sum() / known_s.sum())
        summary.peak = bottleneck.headroom_bps
        summary.peak_from = bottleneck.start
        summary.peak_to = bottleneck.end
    line = Line(
        "headroom_bps",
        "Headroom",
        table.mean[:, 1].copy(),
        table.peak[:, 1].copy(),
        table.known_s[:, 1].copy(),
        summary,
        min=0 - table.peak[:, 0],  # a unary minus would give -0.0
    )
    chart = Chart.create_empty("headroom", _HEADROOM_STYLE, subject, grid)
    chart.lines = [line]
    chart.ceiling = float(np.fmax.reduce(line.max, initial=1))
    chart.resolution_s = grid.step_s
    return chart


def build_strip_chart(load: LoadSource, grid: Grid) -> Chart:
    table = load.rates.resample_to_grid(grid)
    summary = Summary(float(table.known_s.sum()) / (grid.end - grid.start), load.mean_bps)
    if peak := load.peak:
        summary.peak = peak.bps
        summary.peak_utilisation = peak.bps / peak.capacity_bps if peak.capacity_bps else None
        if peak.bps:
            summary.peak_from = peak.start
            summary.peak_to = peak.end
    direction = load.location.direction
    chart = Chart.create_empty("traffic", _TRAFFIC_STYLE, load.name, grid)
    chart.add_line(f"{direction}_bps", direction.capitalize(), table, 0, summary)
    chart.gaps = serialize_visible_gaps(load.list_gaps(table))
    chart.capacity = [
        {"from": start, "to": end, "bps": float(bps)} for start, end, bps in load.capacity_spans
    ]
    # The axis always reaches the capacity, so that strips can be compared visually.
    chart.ceiling = load.max_capacity_bps
    return chart


def build_fault_strips(faults: Faults) -> list[FaultStrip]:
    strips = []
    for title, short_title, table, count in (
        ("Discards", "Discards", faults.discards, faults.discard_count),
        ("CRC errors", "CRC", faults.crc_errors, faults.crc_error_count),
    ):
        if table and count:
            heights = table.total[:, 0] / table.total.max()
            heights = np.where(heights > 0, np.maximum(heights, _MIN_BAR_HEIGHT), 0)
            paths = _build_svg_paths(table, heights)
            strips.append(
                FaultStrip(title, short_title, units.format_count(count), *paths, is_fault=True)
            )
    if (table := faults.negated_rx_power) and table.known_s.any():
        power_dbm = 0 - table.peak[:, 0]
        min_dbm = np.nanmin(power_dbm)
        max_dbm = np.nanmax(power_dbm)
        range_db = max(max_dbm - min_dbm, _MIN_RX_POWER_RANGE_DB) / (1 - _MIN_BAR_HEIGHT)
        paths = _build_svg_paths(table, 1 + (power_dbm - max_dbm) / range_db)
        text = f"at least {units.format_quantity(min_dbm, 'dBm')}"
        strips.append(FaultStrip("Rx power", "Rx power", text, *paths, is_fault=False))
    if (table := faults.cpu) and table.known_s.any():
        paths = _build_svg_paths(table, table.peak[:, 0] / 100)
        text = f"up to {units.format_quantity(np.nanmax(table.peak), Unit.PERCENT)}"
        strips.append(FaultStrip("CPU", "CPU", text, *paths, is_fault=False))
    return strips


@lru_cache(maxsize=1)  # all of a page's strips have one grid
def _format_horizontal_commands(grid: Grid) -> NDArray[np.object_]:
    """Return the SVG command that draws a line to the start of each cell."""
    x_positions = ((grid.edges[:-1] - grid.start) / (grid.end - grid.start) * 1000).round(1)
    return np.array([f"H{x:g}" for x in x_positions.tolist()], object)


def _build_svg_paths(table: SeriesTable, heights: Floats) -> tuple[str, str]:
    """Step outlines of `heights`, which are from 0 to 1, and of the gaps in `table`."""
    horizontal_commands = _format_horizontal_commands(table.grid)

    def format_outline(values: Floats) -> str:
        y_percents = np.rint((1 - np.fmin(np.fmax(values, 0), 1)) * 100).astype(np.intp)
        is_change = np.append(True, y_percents[1:] != y_percents[:-1])
        corners = np.column_stack((horizontal_commands, _VERTICAL_COMMANDS[y_percents]))
        return f"M0 1{''.join(corners[is_change].ravel().tolist())}H1000V1Z"

    is_gap = table.known_s[:, 0] == 0
    return format_outline(heights), format_outline(is_gap.astype(float))
