import numpy as np
import pytest

from collectors.store.rrd import RrdRows
from collectors.store.table import Grid, SeriesTable


def compute_reference_table(rows, grid):
    """Return the totals, known seconds and peaks, by iterating over half seconds."""
    total = np.zeros(len(grid))
    known_s = np.zeros(len(grid))
    peak = np.full(len(grid), np.nan)
    for timestamp in np.arange(grid.start, grid.end, 0.5):
        started_rows = np.flatnonzero(rows.starts <= timestamp)
        cell = np.flatnonzero(grid.edges <= timestamp)[-1]
        if (
            len(started_rows)
            and timestamp < rows.ends[row := started_rows[-1]]
            and not np.isnan(rows.mean[row, 0])
        ):
            total[cell] += rows.mean[row, 0] * rows.known_fraction[row] / 2
            known_s[cell] += rows.known_fraction[row] / 2
            peak[cell] = np.fmax(peak[cell], rows.peak[row, 0])
    return total, known_s, peak


@pytest.mark.parametrize("tick_s", [0.5, 1, 20])
def test_table_rows_of_any_length_are_weighted_by_overlap_with_cell(tick_s):
    rng = np.random.default_rng(7)
    for _ in range(40):
        count = rng.integers(0, 25)
        starts = np.sort(rng.integers(0, 300 // tick_s, count)) * tick_s
        ends = starts + rng.integers(0, rng.choice([3, 100]), count) * tick_s
        mean = np.where(rng.random((count, 1)) < 0.2, np.nan, rng.random((count, 1)))
        rows = RrdRows(starts, ends, mean, mean * 2, rng.random(count))
        start = int(rng.integers(0, 150))
        fine_grid = Grid(start, start + int(rng.integers(1, 200)), 20)
        table = SeriesTable.from_rows(rows, fine_grid)
        for resampled in (
            table,
            table.resample_to_grid(fine_grid),
            table.resample_to_grid(Grid(fine_grid.start, fine_grid.end, 60)),
        ):
            actual = resampled.total[:, 0], resampled.known_s[:, 0], resampled.peak[:, 0]
            np.testing.assert_allclose(actual, compute_reference_table(rows, resampled.grid))
