"""Series on a regular time grid, consolidated without losing a peak."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from collectors.store import consolidation
from collectors.store.consolidation import Consolidator
from collectors.store.layout import STEP_S, Tier, ceil_to_step, floor_to_step
from collectors.store.rrd import RrdRows

# A shorter known time is rounding error in a row's known fraction.
MIN_KNOWN_S = 0.5

Integers = NDArray[np.int64]
Floats = NDArray[np.float64]


@dataclass(frozen=True)
class Grid:
    """Cells that end on multiples of `step_s`. The first and last are clipped to the range."""

    start: int
    end: int
    step_s: int

    @classmethod
    def fit_range(
        cls, start: float, end: float, points: int, tiers: Sequence[Tier], now: float
    ) -> Grid:
        """Return the finest grid of at most `points` cells that the retained tiers can fill."""
        start = floor_to_step(start, STEP_S)
        end = ceil_to_step(end, STEP_S)
        retained_steps = [
            tier.step_s for tier in tiers if now - tier.retention_s <= start + tier.step_s
        ]
        unit_steps = retained_steps or [tiers[-1].step_s]
        min_step_s = (end - start) / points
        # The coarsest tier that costs no more than half of the points is the cheapest to read.
        unit_s = max(
            (step_s for step_s in unit_steps if step_s <= min_step_s * 2), default=unit_steps[0]
        )
        step_s = ceil_to_step(min_step_s, unit_s)
        while ceil_to_step(end, step_s) - floor_to_step(start, step_s) > points * step_s:
            step_s = ceil_to_step(step_s * 1.01, unit_s)
        return cls(start, end, step_s)

    @cached_property
    def edges(self) -> Integers:
        first = floor_to_step(self.start, self.step_s)
        last = ceil_to_step(self.end, self.step_s)
        edges = np.arange(first, last + 1, self.step_s)
        edges[0] = self.start
        edges[-1] = self.end
        return edges

    def __len__(self) -> int:
        return int(-(-self.end // self.step_s) - self.start // self.step_s)

    def select_cells(self, first: int, stop: int) -> Grid:
        origin = floor_to_step(self.start, self.step_s)
        start = max(origin + first * self.step_s, self.start)
        return Grid(start, min(origin + stop * self.step_s, self.end), self.step_s)

    def create_consolidator(self, width: int, sign: int = 1) -> Consolidator:
        return Consolidator(self.start, self.end, self.step_s, width, sign)

    def get_cell_indexes(self, times: NDArray[np.integer]) -> Integers:
        """Return each time's cell index, which is out of range for a time outside the grid."""
        steps: Integers = (times // self.step_s).astype(np.int64, copy=False)
        return np.subtract(steps, self.start // self.step_s)


@dataclass(frozen=True)
class SeriesTable:
    """A row for each cell of the grid, and a column for each source. Unknown is NaN."""

    grid: Grid
    total: Floats  # the rate multiplied by the known seconds
    known_s: Floats
    peak: Floats
    coarsest_s: int = STEP_S  # the longest stored row that had to be spread over several cells
    peak_is_bound: bool = False  # some peaks are sums of maxima, which may not have coincided
    lacks_peaks: bool = False  # some imported rows came without their maxima

    def __post_init__(self) -> None:
        if self.lacks_peaks:  # a peak below its cell's mean is that of only part of the cell
            self.peak[self.total > self.peak * self.known_s * (1 + 1e-6)] = np.nan

    @classmethod
    def create_empty(cls, grid: Grid, width: int) -> SeriesTable:
        return cls.from_consolidator(grid.create_consolidator(width), grid)

    @classmethod
    def from_consolidator(
        cls, consolidator: Consolidator, grid: Grid, coarsest_s: int = STEP_S
    ) -> SeriesTable:
        total, known_s, peak = consolidator.arrays
        return cls(grid, total, known_s, peak, coarsest_s)

    @classmethod
    def from_rows(cls, rows: RrdRows, grid: Grid) -> SeriesTable:
        """Weight each row by its overlap with a cell. Its peak applies to every such cell."""
        consolidator = grid.create_consolidator(rows.mean.shape[1])
        starts, ends, mean, peak, known_fraction = (
            np.ascontiguousarray(array, np.float64) for array in rows
        )
        consolidator.add_rows(starts, ends, mean, peak, known_fraction)
        return cls.from_consolidator(consolidator, grid)

    @cached_property
    def mean(self) -> Floats:
        return consolidation.compute_means(self.total, self.known_s, self.peak)

    def select_means(self, column: int, min_known_s: float) -> Floats:
        """Return a new array with the means of the cells that have at least `min_known_s`."""
        return consolidation.select_means(self.total, self.known_s, self.peak, column, min_known_s)

    @property
    def max_peak(self) -> float | None:
        return self.get_max_peak(slice(None))

    def get_max_peak(self, columns: int | slice) -> float | None:
        peak = float(np.fmax.reduce(self.peak[:, columns], axis=None))
        return None if math.isnan(peak) else peak

    def resample_to_grid(self, grid: Grid) -> SeriesTable:
        """Consolidate on `grid`, whose edges within this range must all be edges of this grid."""
        consolidator = grid.create_consolidator(self.total.shape[1])
        starts = self.grid.edges[:-1].astype(np.float64)
        consolidator.add_cells(starts, self.total, self.known_s, self.peak)
        total, known_s, peak = consolidator.arrays
        return replace(self, grid=grid, total=total, known_s=known_s, peak=peak)

    def merge_disjoint(self, other: SeriesTable) -> SeriesTable:
        """Add `other`, which has the same grid and covers different times."""
        return SeriesTable(
            self.grid,
            self.total + other.total,
            self.known_s + other.known_s,
            np.fmax(self.peak, other.peak),
            max(self.coarsest_s, other.coarsest_s),
            self.peak_is_bound or other.peak_is_bound,
            self.lacks_peaks or other.lacks_peaks,
        )

    def fill_unknown(self, fallback: SeriesTable) -> SeriesTable:
        """Fill each cell's unknown time from `fallback`, which has the same grid."""
        unknown_s = np.diff(self.grid.edges)[:, None] - self.known_s
        known_s = np.minimum(fallback.known_s, unknown_s * (unknown_s > MIN_KNOWN_S))
        if not known_s.any():
            return self
        total = np.nan_to_num(fallback.mean) * known_s
        peak = np.where(known_s > 0, fallback.peak, np.nan)
        return self.merge_disjoint(replace(fallback, total=total, known_s=known_s, peak=peak))

    def select_column(self, column: int) -> SeriesTable:
        """Return a view, without a copy."""
        return self.select_columns(slice(column, column + 1))

    def select_columns(self, order: Sequence[int] | slice) -> SeriesTable:
        total, known_s, peak = (array[:, order] for array in (self.total, self.known_s, self.peak))
        return replace(self, total=total, known_s=known_s, peak=peak)
