"""The compiled loops of `SeriesTable`: consolidating rows into cells, and the cells' means."""

import cython
import numpy as np
from cython.cimports.array_types import (
    ConstFloat64Array,
    ConstStridedFloat64Matrix,
    Float64Array,
    Float64Matrix,
)
from cython.cimports.libc.math import NAN, isnan
from cython.cimports.libc.stdint import int64_t
from numpy.typing import NDArray

# Below this, a double holds every integer, so that a cell index is computed exactly.
_MAX_TIME = 1 << 50
_MAX_WIDTH = 8  # the length of the arrays in `add_rows`


@cython.final
@cython.cclass
class Consolidator:
    """Accumulates rows in the cells of a grid, each weighted by its overlap with a cell.

    A row's peak applies to every cell that it overlaps. Values are multiplied by `sign`.
    """

    # The totals, the known seconds and the peaks, each with a row for each cell.
    arrays = cython.declare(object, visibility="readonly")
    _total: cython.pointer[cython.double]
    _known_s: cython.pointer[cython.double]
    _peak: cython.pointer[cython.double]
    _width: cython.Py_ssize_t
    _cell_count: cython.Py_ssize_t
    _start: cython.double
    _end: cython.double
    _origin: cython.double
    _step_s: cython.double
    _sign: cython.double

    def __init__(
        self, start: int64_t, end: int64_t, step_s: int64_t, width: int, sign: cython.double = 1
    ) -> None:
        if not (-_MAX_TIME < start <= end < _MAX_TIME and 0 < step_s < _MAX_TIME):
            raise ValueError(f"The grid from {start} to {end} in steps of {step_s} s is invalid.")
        if not 0 <= width <= _MAX_WIDTH:
            raise ValueError(f"width must be at most {_MAX_WIDTH}, got {width}.")
        origin: int64_t = start // step_s * step_s
        self._cell_count = (end - origin + step_s - 1) // step_s
        self._start, self._end, self._origin, self._step_s = start, end, origin, step_s
        self._width = width
        self._sign = sign
        size: cython.Py_ssize_t = self._cell_count * width
        # A bytearray gives its address without a memoryview, which would cost as much as the rest.
        buffer = bytearray(3 * size * 8)
        self._total = cython.cast(cython.p_double, cython.cast(cython.p_char, buffer))
        self._known_s = self._total + size
        self._peak = self._known_s + size
        index: cython.Py_ssize_t
        for index in range(size):
            self._peak[index] = NAN
        values = np.frombuffer(buffer).reshape(3, self._cell_count, width)
        self.arrays = values[0], values[1], values[2]

    def add_rows(
        self,
        starts: ConstFloat64Array,
        ends: ConstFloat64Array,
        mean: ConstStridedFloat64Matrix,
        peak: ConstStridedFloat64Matrix,
        known_fraction: ConstFloat64Array,
        since: cython.double = -_MAX_TIME,
    ) -> None:
        """Add the part after `since` of rows of any length. A row ends where the next starts."""
        means = cython.declare(cython.double[8])  # type: ignore[valid-type]
        peaks = cython.declare(cython.double[8])  # type: ignore[valid-type]
        row: cython.Py_ssize_t
        column: cython.Py_ssize_t
        for row in range(len(starts)):
            end: cython.double = ends[row]
            if row + 1 < len(starts):
                end = min(end, starts[row + 1])
            for column in range(self._width):
                means[column] = mean[row, column]
                peaks[column] = peak[row, column]
            self._add_row(max(starts[row], since), end, means, peaks, known_fraction[row])

    def add_tier_rows(
        self,
        start: cython.double,
        step_s: cython.double,
        means: bytes,
        peaks: bytes,
        until: cython.double,
    ) -> None:
        """Add the part before `until` of consecutive RRD rows, whose last column is `known`."""
        if len(means) != len(peaks):
            raise ValueError(f"means has {len(means)} bytes, and peaks has {len(peaks)}.")
        mean: cython.p_const_double = _get_doubles(means)
        peak: cython.p_const_double = _get_doubles(peaks)
        width: cython.Py_ssize_t = self._width
        _row: cython.Py_ssize_t
        for _row in range(len(means) // (8 * (width + 1))):
            known_fraction: cython.double = 0 if isnan(mean[width]) else mean[width]
            self._add_row(start, min(start + step_s, until), mean, peak, known_fraction)
            start += step_s
            mean += width + 1
            peak += width + 1

    def add_cells(
        self,
        starts: ConstFloat64Array,
        total: ConstStridedFloat64Matrix,
        known_s: ConstStridedFloat64Matrix,
        peak: ConstStridedFloat64Matrix,
    ) -> None:
        """Add each cell of another table to the cell that contains its start."""
        row: cython.Py_ssize_t
        column: cython.Py_ssize_t
        for row in range(len(starts)):
            if not self._origin <= starts[row] < self._origin + self._cell_count * self._step_s:
                raise ValueError(f"The cell at {starts[row]} is outside the grid.")
            first: cython.Py_ssize_t = self._find_cell(starts[row]) * self._width
            for column in range(self._width):
                self._add_to_cell(
                    first + column, total[row, column], known_s[row, column], peak[row, column]
                )

    @cython.cfunc
    @cython.inline
    @cython.exceptval(check=False)
    @cython.cdivision(True)
    def _find_cell(self, timestamp: cython.double) -> cython.Py_ssize_t:
        """`timestamp` must be within the grid. The limit absorbs the division's rounding."""
        cell: cython.Py_ssize_t = cython.cast(
            cython.Py_ssize_t, (timestamp - self._origin) / self._step_s
        )
        return min(cell, self._cell_count - 1)

    @cython.cfunc
    @cython.inline
    @cython.exceptval(check=False)
    def _add_row(
        self,
        start: cython.double,
        end: cython.double,
        mean: cython.p_const_double,
        peak: cython.p_const_double,
        known_fraction: cython.double,
    ) -> cython.void:
        if not (start < end and start < self._end and self._start < end):  # also if one is NaN
            return
        start = max(start, self._start)
        end = min(end, self._end)
        sign: cython.double = self._sign
        cell: cython.Py_ssize_t = self._find_cell(start)
        column: cython.Py_ssize_t
        while start < end:
            cell_end: cython.double = min(self._origin + (cell + 1) * self._step_s, end)
            row_s: cython.double = (cell_end - start) * known_fraction
            for column in range(self._width):
                index: cython.Py_ssize_t = cell * self._width + column
                if isnan(mean[column]):
                    self._add_to_cell(index, 0, 0, sign * peak[column])
                else:
                    self._add_to_cell(
                        index, sign * mean[column] * row_s, row_s, sign * peak[column]
                    )
            start = cell_end
            cell += 1

    @cython.cfunc
    @cython.inline
    @cython.exceptval(check=False)
    def _add_to_cell(
        self,
        index: cython.Py_ssize_t,
        total: cython.double,
        known_s: cython.double,
        peak: cython.double,
    ) -> cython.void:
        self._total[index] += total
        self._known_s[index] += known_s
        previous: cython.double = self._peak[index]
        # Two selections, since a branch on random data would often be mispredicted.
        maximum: cython.double = peak if peak > previous else previous
        self._peak[index] = peak if isnan(previous) else maximum


def compute_means(
    total: ConstStridedFloat64Matrix,
    known_s: ConstStridedFloat64Matrix,
    peak: ConstStridedFloat64Matrix,
) -> NDArray[np.float64]:
    result = np.empty((total.shape[0], total.shape[1]))
    means: Float64Matrix = result
    row: cython.Py_ssize_t
    column: cython.Py_ssize_t
    for column in range(total.shape[1]):
        for row in range(total.shape[0]):
            means[row, column] = _compute_mean(
                total[row, column], known_s[row, column], peak[row, column]
            )
    return result


@cython.boundscheck(False)
@cython.wraparound(False)
def select_means(
    total: ConstStridedFloat64Matrix,
    known_s: ConstStridedFloat64Matrix,
    peak: ConstStridedFloat64Matrix,
    column: cython.Py_ssize_t,
    min_known_s: cython.double,
) -> NDArray[np.float64]:
    """Return the means of `column` in the cells that are known for at least `min_known_s`."""
    if not (
        total.shape[0] == known_s.shape[0] == peak.shape[0]
        and 0 <= column < min(total.shape[1], known_s.shape[1], peak.shape[1])
    ):
        raise ValueError(f"The arrays differ in length, or have no column {column}.")
    result = np.empty(total.shape[0])
    means: Float64Array = result
    count: cython.size_t = 0
    row: cython.Py_ssize_t
    for row in range(total.shape[0]):
        if known_s[row, column] >= min_known_s:
            means[count] = _compute_mean(
                total[row, column], known_s[row, column], peak[row, column]
            )
            count += 1
    return result[:count]


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
@cython.cdivision(True)
def _compute_mean(
    total: cython.double, known_s: cython.double, peak: cython.double
) -> cython.double:
    """Rounding must not lift a mean above its own peak."""
    mean: cython.double = total / known_s
    return peak if mean > peak else mean


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _get_doubles(content: bytes) -> cython.p_const_double:
    """CPython aligns the content of a bytes object for doubles."""
    return cython.cast(cython.p_const_double, cython.cast(cython.p_const_char, content))
