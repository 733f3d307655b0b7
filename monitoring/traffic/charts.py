"""Stacked charts of a query's top rows, with the link's SNMP counters for a link query."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from collectors.store.layout import (
    FIVE_MINUTES_S,
    PACKETS,
    STEP_S,
    TRAFFIC,
    ceil_to_step,
    floor_to_step,
)
from collectors.store.table import Grid
from flows.query.activity import Activity
from flows.query.results import TopResult
from monitoring.core.times import Window
from monitoring.graphs.charts.spec import BAND_COLOUR_COUNT, Band, Chart, Style
from monitoring.timeseries.summary import summarise_column
from monitoring.traffic.query.labels import LabelResolver
from monitoring.traffic.query.observation_points import DIRECTIONS
from monitoring.traffic.query.request import FlowRequest

POINTS = 150
_STEPS_S = (STEP_S, 60, 120)
# A window above both limits is drawn in whole 5-minute slots, from rollups.
_ROLLUP_MIN_WINDOW_S = 1800
_ROLLUP_MIN_RECORDS = 10_000_000
_NOT_STORED = "no flows are stored"
_DAMAGED = "flows were lost to a damaged file"
_BYTE_STYLE = Style("Flows", "b/s", "b/s")
_PACKET_STYLE = Style("Flows", "1/s", "p/s")


def align_window(window: Window) -> Window:
    """Widen `window` to whole polling steps, so that counters can be compared over it."""
    return Window(floor_to_step(window.start, STEP_S), ceil_to_step(window.end, STEP_S))


def build_chart_grid(window: Window, points: int) -> Grid:
    """Return a grid of at most `points` cells. Long steps are whole slots, for rollups."""
    start = int(window.start)
    end = ceil_to_step(window.end, 1)
    min_step_s = (end - start) / max(points - 1, 1)
    step_s = next(
        (step for step in _STEPS_S if step >= min_step_s), ceil_to_step(min_step_s, FIVE_MINUTES_S)
    )
    return Grid(start, end, step_s)


def query_charted_top(flow_request: FlowRequest, points: int = POINTS) -> TopResult:
    """Run the query, for `build_stacked_chart` with the same `points`."""
    return flow_request.query_top_rows(choose_grid(flow_request, points).edges)


def choose_grid(flow_request: FlowRequest, points: int = POINTS) -> Grid:
    length_s = flow_request.window.length_s
    if length_s >= _ROLLUP_MIN_WINDOW_S and flow_request.flows.record_count > _ROLLUP_MIN_RECORDS:
        points = min(points, ceil_to_step(length_s + 2, FIVE_MINUTES_S) // FIVE_MINUTES_S + 1)
    return build_chart_grid(flow_request.window, points)


def build_stacked_chart(
    flow_request: FlowRequest, top: TopResult | None, points: int = POINTS
) -> Chart:
    """Return a chart with a band for each of the first rows of `top`, and one for other flows."""
    grid = choose_grid(flow_request, points)
    rows = top.rows[:BAND_COLOUR_COUNT] if top else []
    has_packets = all(row.totals.packets is not None for row in rows)
    in_packets = flow_request.order == "packets" and has_packets
    chart = _build_blank_chart(flow_request, grid, in_packets=in_packets)
    sums, is_unscaled = flow_request.flows.query_series(
        grid.edges, flow_request.by, rows, in_packets, top.timeline if top else None
    )
    activities = [*(flow_request.get_activity(row.key) for row in rows), flow_request.activity]
    active_s = np.array([activity.measure_cells(grid.edges) for activity in activities])
    # Flows that arrived between the two queries count over their whole cell.
    active_s = np.where((active_s == 0) & (sums > 0), np.diff(grid.edges), active_s)
    is_unknown = np.asarray(~active_s.any(axis=0))
    # One divisor per cell, so that its bands add up.
    cell_s = _widen_short_cells(np.maximum.reduce(active_s), sums.sum(axis=0), grid)
    rates = sums * (1 if in_packets else 8) / np.where(is_unknown, np.nan, cell_s.clip(0.001))
    if "exporter" in flow_request.by:
        rates[active_s == 0] = np.nan
    labels = LabelResolver([row.key for row in rows], flow_request.window)
    chart.stack = []
    for index, row in enumerate(rows):
        suffix = " (unscaled)" if row.totals.is_unscaled else ""
        chart.stack.append(Band(labels.format_key(row.key) + suffix, rates[index], index))
    if not rows or sums[-1].any():
        label = "The rest" if rows else "Flows"
        suffix = " (partly unscaled)" if is_unscaled[-1] else ""
        chart.stack.append(Band(label + suffix, rates[-1], BAND_COLOUR_COUNT if rows else 0))
    chart.gaps = _list_gaps(flow_request, grid, is_unknown)
    return chart


def _list_gaps(
    flow_request: FlowRequest, grid: Grid, is_unknown: NDArray[np.bool_]
) -> list[dict[str, Any]]:
    lost = Activity.from_spans(
        (loss.start_ms, loss.end_ms + 1) for loss in flow_request.list_losses()
    )
    gaps = [
        {"from": start_ms // 1000, "to": math.ceil(end_ms / 1000), "reason": _DAMAGED}
        for start_ms, end_ms in lost.clip_spans(grid.start * 1000, grid.end * 1000).spans
    ]
    runs = np.flatnonzero(np.diff(is_unknown, prepend=False, append=False)).reshape(-1, 2)
    return gaps + [
        {"from": int(grid.edges[start]), "to": int(grid.edges[end]), "reason": _NOT_STORED}
        for start, end in runs
    ]


def _widen_short_cells(
    active_s: NDArray[np.float64], totals: NDArray[np.float64], grid: Grid
) -> NDArray[np.float64]:
    """Lengthen each `active_s` under one step, while its rate exceeds the adjacent cells'.

    One sample just after a cell's start would otherwise be a false peak.
    """
    widened_s = np.maximum(active_s, np.minimum(np.diff(grid.edges), STEP_S))
    rates = np.pad(totals / widened_s, 1)
    adjacent_rates = np.maximum(rates[:-2], rates[2:])
    matching_s = np.divide(totals, adjacent_rates, out=widened_s.copy(), where=adjacent_rates > 0)
    return np.clip(matching_s, active_s, widened_s)


def serialize_stack(chart: Chart) -> dict[str, Any]:
    """Return the part of `chart` that comes from flows, for `restore_chart`."""
    return {
        "grid": [int(chart.edges[0]), int(chart.edges[-1]), chart.step],
        "of_packets": chart.unit == _PACKET_STYLE.unit,
        "bands": [[band.label, band.mean.tolist(), band.colour] for band in chart.stack],
        "gaps": chart.gaps,
    }


def restore_chart(flow_request: FlowRequest, stack: dict[str, Any]) -> Chart:
    chart = _build_blank_chart(flow_request, Grid(*stack["grid"]), in_packets=stack["of_packets"])
    chart.stack = [
        Band(label, np.array(means, float), colour) for label, means, colour in stack["bands"]
    ]
    chart.gaps = stack["gaps"]
    return chart


def _build_blank_chart(flow_request: FlowRequest, grid: Grid, *, in_packets: bool) -> Chart:
    """Return a chart with no bands, and with the link's counters for a link query."""
    series = flow_request.series
    subject = f"{series.link} {flow_request.direction}" if series else flow_request.filter or "all"
    chart = Chart.create_empty("flows", _PACKET_STYLE if in_packets else _BYTE_STYLE, subject, grid)
    if series and not flow_request.as_exported:
        file = PACKETS if in_packets else TRAFFIC
        column = DIRECTIONS.index(flow_request.direction)
        aligned_window = align_window(flow_request.window)
        table = series.read_table(
            file, Grid(int(aligned_window.start), int(aligned_window.end), grid.step_s)
        )
        summary = summarise_column(series, file, table, column, flow_request.readers)
        chart.add_line(file.sources[column], "Counted by the port", table, column, summary)
    return chart
