"""A path's headroom: for each interval, the minimum over its links of capacity minus load."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from collectors.store.layout import FIVE_MINUTES_S, STEP_S, TRAFFIC, ceil_to_step
from collectors.store.table import MIN_KNOWN_S, Floats, Grid
from monitoring.core.times import Window
from monitoring.paths.analysis.load import LoadSource
from monitoring.timeseries.base import ReaderCache

_MAX_INTERVAL_COUNT = 32_000  # a week of the finest samples


class Bottleneck(NamedTuple):
    """The link and interval with the minimum headroom."""

    load: LoadSource
    headroom_bps: float
    start: int
    end: int


class Headroom(NamedTuple):
    grid: Grid
    by_means: Floats
    by_peaks: Floats  # a lower bound, where an interval holds several samples
    is_consolidated: bool = False
    bottleneck: Bottleneck | None = None
    bottleneck_by_peaks: Bottleneck | None = None
    # Lower than `bottleneck`, in an interval in which another link had a gap.
    bottleneck_in_gap: Bottleneck | None = None


def build_headroom_grid(window: Window, interval_s: int, readers: ReaderCache) -> Grid:
    """`interval_s` is the longest polling interval of the path's links.

    A finer grid would pair one link's peak with another link's mean.
    """
    finest = readers.build_grid(window, _MAX_INTERVAL_COUNT, TRAFFIC)
    step_s = ceil_to_step(interval_s, finest.step_s if finest.step_s >= FIVE_MINUTES_S else STEP_S)
    return Grid(finest.start, finest.end, max(step_s, finest.step_s))


def build_chart_grid(grid: Grid, points: int, readers: ReaderCache) -> Grid:
    """A grid of at most `points` intervals, whose step is a multiple of `grid`'s."""
    step_s = readers.build_grid(Window(grid.start, grid.end), points, TRAFFIC).step_s
    return Grid(grid.start, grid.end, ceil_to_step(step_s, grid.step_s))


def compute_headroom(loads: Sequence[LoadSource], grid: Grid, interval_s: int) -> Headroom:
    """Over the measured `loads`. An interval is NaN if any of them has a gap in it."""
    measured = [load for load in loads if load.is_measured]
    if not measured:
        unknown = np.full(len(grid), np.nan)
        return Headroom(grid, unknown, unknown)
    is_consolidated = grid.step_s >= max(interval_s + STEP_S, FIVE_MINUTES_S) or any(
        load.rates.coarsest_s > grid.step_s for load in measured
    )
    lengths_s = np.diff(grid.edges)
    # One missed poll must not make a whole hour's row unknown.
    min_known_s = lengths_s / 2 if is_consolidated else lengths_s - MIN_KNOWN_S

    def mask_unknown(load: LoadSource, headroom_bps: Floats) -> Floats:
        """NaN in a gap, and infinity where the link was not on the path."""
        known_bps = np.where(load.rates.known_s[:, 0] >= min_known_s, headroom_bps, np.nan)
        known_bps[~load.is_in_use] = np.inf
        return known_bps

    def find_bottleneck(by_link: Floats, minima: Floats) -> Bottleneck | None:
        if np.isnan(minima).all():
            return None
        index = int(np.nanargmin(minima))
        load = measured[int(np.nanargmin(by_link[:, index]))]
        start, end = grid.edges[index : index + 2].tolist()
        return Bottleneck(load, float(minima[index]), start, end)

    link_means = np.array([mask_unknown(load, load.headroom_by_means) for load in measured])
    link_peaks = np.array([mask_unknown(load, load.headroom_by_peaks) for load in measured])
    by_means = _mask_infinity(link_means.min(axis=0))
    by_peaks = _mask_infinity(link_peaks.min(axis=0))
    bottleneck = find_bottleneck(link_means, by_means)
    in_gap = find_bottleneck(link_means, _mask_infinity(np.fmin.reduce(link_means)))
    if in_gap and bottleneck and in_gap.headroom_bps >= bottleneck.headroom_bps * 0.9:
        in_gap = None
    return Headroom(
        grid,
        by_means,
        by_peaks,
        is_consolidated,
        bottleneck=bottleneck,
        bottleneck_by_peaks=find_bottleneck(link_peaks, by_peaks),
        bottleneck_in_gap=in_gap,
    )


def _mask_infinity(values: Floats) -> Floats:
    return np.where(np.isinf(values), np.nan, values)
