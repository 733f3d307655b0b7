"""The summary statistics of a chart. They are independent of its number of points."""

from dataclasses import dataclass

import numpy as np

from collectors.store.layout import (
    DAY_S,
    FIVE_MINUTES_S,
    STEP_S,
    TRAFFIC,
    FileLayout,
    ceil_to_step,
    floor_to_step,
)
from collectors.store.table import Grid, SeriesTable
from monitoring.core.times import Window
from monitoring.timeseries.base import ReaderCache, Series
from monitoring.timeseries.links import LinkSeries

_CELLS_PER_REFINEMENT = 64
_RELATIVE_TOLERANCE = 1e-9
_LONG_RANGE_S = 400 * DAY_S


@dataclass
class Summary:
    """None means unknown. `mean` and `total` cover only the measured time."""

    coverage: float
    mean: float | None = None
    total: float | None = None
    peak: float | None = None
    # The interval of the peak's sample, or of its consolidated row once samples have expired.
    peak_from: int | None = None
    peak_to: int | None = None
    peak_utilisation: float | None = None
    p95: float | None = None
    p95_coverage: float | None = None


def summarise_column(
    series: Series, file: FileLayout, table: SeriesTable, column: int, readers: ReaderCache
) -> Summary:
    """Return the statistics of `column`, including the time of its peak."""
    summary = compute_statistics(series, table, column, readers)
    if summary.peak:
        summary.peak_from, summary.peak_to = _find_peak_interval(
            series, file, table, column, readers
        )
    return summary


def compute_statistics(
    series: Series, table: SeriesTable, column: int, readers: ReaderCache
) -> Summary:
    """Return the statistics of `column` that need no further reads."""
    grid = table.grid
    known_s = float(table.known_s[:, column].sum())
    if not known_s:
        return Summary(coverage=0.0)
    total = float(table.total[:, column].sum())
    peak = table.get_max_peak(column)
    mean = total / known_s
    if peak is not None and mean > peak:
        if table.lacks_peaks:  # the true peak is unknown
            peak = None
        else:  # a rounding error
            mean = peak
    # The newest interval cannot have been measured yet.
    measurable_s = max(
        min(grid.end, int(readers.now) - series.interval_s - STEP_S) - grid.start, known_s
    )
    return Summary(known_s / measurable_s, mean, total, peak)


def _find_peak_interval(
    series: Series, file: FileLayout, table: SeriesTable, column: int, readers: ReaderCache
) -> tuple[int, int]:
    """Locate the peak by re-reading its cell at finer resolutions while any are retained."""
    while True:
        peaks = table.peak[:, column]
        edges = table.grid.edges
        peak = np.fmax.reduce(peaks)
        is_peak = np.append(peaks >= peak - abs(peak) * _RELATIVE_TOLERANCE, False)
        start_index = int(is_peak.argmax())
        end_index = start_index + int(is_peak[start_index:].argmin())
        start = int(edges[start_index])
        cell = Window(start, int(edges[start_index + 1]))
        finer_grid = readers.build_grid(cell, _CELLS_PER_REFINEMENT, file)
        if finer_grid.step_s < table.grid.step_s:
            finer = series.read_table(file, finer_grid)
            if finer.coarsest_s <= table.grid.step_s and finer.get_max_peak(column):
                table = finer
                continue
        max_length_s = max(series.interval_s, table.grid.step_s, table.coarsest_s)
        return start, min(int(edges[end_index]), start + max_length_s)


def add_percentiles(
    summaries: list[Summary], series: LinkSeries, file: FileLayout, table: SeriesTable, now: float
) -> None:
    """Set `p95` in `summaries`: the nearest-rank percentile of complete, aligned 5-minute means.

    It stays None if some of the range exists only in rows longer than 5 minutes.
    """
    known_cells = np.flatnonzero(table.known_s.any(axis=1))
    if file is not TRAFFIC or not len(known_cells):
        return
    range_start = ceil_to_step(table.grid.start, FIVE_MINUTES_S)
    range_end = floor_to_step(min(table.grid.end, now), FIVE_MINUTES_S)
    start = max(range_start, floor_to_step(table.grid.edges[known_cells[0]], FIVE_MINUTES_S))
    if start >= range_end:
        return
    # The oldest data is the likeliest to lack 5-minute means, and finding that out is cheap.
    if range_end - start > _LONG_RANGE_S:
        first_cell_end = ceil_to_step(table.grid.edges[known_cells[0] + 1], FIVE_MINUTES_S)
        if series.read_five_minute_means(start, first_cell_end).coarsest_s > FIVE_MINUTES_S:
            return
    five_minute_table = series.read_five_minute_means(start, range_end)
    if five_minute_table.coarsest_s > FIVE_MINUTES_S:
        return
    for column, summary in enumerate(summaries):
        means = five_minute_table.select_means(column, FIVE_MINUTES_S / 2)
        if len(means):
            rank = (len(means) * 95 + 99) // 100 - 1
            means.partition(rank)
            summary.p95 = float(means[rank])
            summary.p95_coverage = len(means) * FIVE_MINUTES_S / (range_end - range_start)


def read_latest_values(series: Series, file: FileLayout, now: float) -> list[float | None]:
    """Return the newest sample of each source in `file`, or None where it is stale."""
    start = floor_to_step(now - series.interval_s - 2 * STEP_S, STEP_S) - STEP_S
    table = series.read_table(file, Grid(start, ceil_to_step(now + STEP_S / 2, STEP_S), STEP_S))
    columns = (column[~np.isnan(column)] for column in table.mean.T)
    return [float(column[-1]) if len(column) else None for column in columns]
