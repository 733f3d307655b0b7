"""A saved path's history: route changes, round-trip time and loss."""

from typing import NamedTuple

import numpy as np

from collectors.store.layout import HOUR_S
from collectors.store.rrd import RrdRows
from collectors.store.table import Floats, Grid, SeriesTable
from collectors.traces.diff import RouteDiff, compare_routes
from monitoring.core.times import Window
from monitoring.graphs.charts.spec import Chart, Line, Style
from monitoring.paths.models import Path, TraceRun
from monitoring.timeseries.summary import Summary

_MAX_LISTED_CHANGES = 20
_MAX_MARKS = 200
STYLES = {"rtt": Style("Round-trip time", "ms", "ms"), "loss": Style("Loss", "percent", "%")}
# The history table's columns. A table has only peaks, so the minimum RTT is negated.
_RTT_COLUMN, _NEGATED_RTT_COLUMN, _LOSS_COLUMN = range(3)


class RouteChange(NamedTuple):
    run: TraceRun
    previous_run: TraceRun
    diff: RouteDiff


def find_route_change(run: TraceRun) -> RouteChange | None:
    """Compare `run` with the previous run in its direction. None if it is the first."""
    runs = TraceRun.objects.filter(path=run.path_id, is_return=run.is_return, at__lte=run.at)
    previous_run = runs.exclude(at=run.at, pk__gte=run.pk).last()
    if not previous_run:
        return None
    return RouteChange(run, previous_run, compare_routes(previous_run.trace, run.trace))


def list_route_changes(path: Path) -> list[RouteChange]:
    """The latest changes, newest first."""
    runs = path.runs.filter(is_change=True).reverse()[:_MAX_LISTED_CHANGES]
    return list(filter(None, map(find_route_change, runs)))


def list_chart_marks(path: Path, window: Window) -> list[dict[str, float | str]]:
    runs = path.runs.filter(is_change=True, at__range=(window.start, window.end))
    return [
        {"at": timestamp, "text": "The return path changed" if is_return else "The route changed"}
        for timestamp, is_return in runs.values_list("at", "is_return")[:_MAX_MARKS]
    ]


def build_history_charts(path: Path, grid: Grid) -> dict[str, Chart]:
    """The charts in `STYLES`. A run's values apply until the next run, or until it is overdue."""
    max_age_s = max(path.every_minutes * 60 * 2 or HOUR_S, grid.step_s)
    runs = path.runs.filter(is_return=False, at__range=(grid.start - max_age_s, grid.end))
    rows = runs.values_list("at", "min_rtt_ms", "median_rtt_ms", "max_rtt_ms", "loss")
    timestamps, min_ms, median_ms, max_ms, loss = np.array(rows, float).reshape(-1, 5).T
    starts = timestamps.astype(np.int64)
    ends = np.minimum(starts + max_age_s, np.append(starts[1:], grid.end))
    means = np.column_stack((median_ms, -median_ms, loss * 100))
    peaks = np.column_stack((max_ms, -min_ms, loss * 100))
    table = SeriesTable.from_rows(RrdRows(starts, ends, means, peaks, np.ones(len(starts))), grid)
    min_rtts_ms = 0 - table.peak[:, _NEGATED_RTT_COLUMN]  # a unary minus would give -0.0
    return {
        "rtt": _build_chart("rtt", path, table, _RTT_COLUMN, min_rtts_ms),
        "loss": _build_chart("loss", path, table, _LOSS_COLUMN, None),
    }


def _build_chart(
    name: str, path: Path, table: SeriesTable, column: int, minima: Floats | None
) -> Chart:
    grid = table.grid
    means = table.mean[:, column].copy()
    peaks = table.peak[:, column].copy()
    known_s = table.known_s[:, column].copy()
    summary = Summary(float(known_s.sum()) / (grid.end - grid.start))
    if known_s.any():
        peak_index = int(np.nanargmax(peaks))
        summary.mean = float(table.total[:, column].sum() / known_s.sum())
        summary.peak = float(peaks[peak_index])
        if summary.peak:
            summary.peak_from, summary.peak_to = grid.edges[peak_index : peak_index + 2].tolist()
    chart = Chart.create_empty(name, STYLES[name], str(path), grid)
    chart.lines = [Line(name, chart.title, means, peaks, known_s, summary, min=minima)]
    return chart
