"""The arithmetic on each row that a query reads: proration, scaling, exclusion and summing."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import cython
import numpy as np
from cython.cimports.array_types import (
    ConstFloat64Array,
    ConstFloat64Matrix,
    ConstInt64Array,
    ConstInt64Matrix,
    ConstUInt8Array,
    ConstUInt8Matrix,
    ConstUInt16Array,
    ConstUInt32Array,
    Float64Matrix,
    Int64Array,
    UInt32Array,
)
from cython.cimports.libc.stdint import int64_t, uint8_t, uint32_t
from numpy.typing import NDArray

from flows.query.measures import MEASURE_COUNT
from flows.query.planner import OverlapMode, Scan
from flows.store.transit import INTERFACE_COLUMNS

# Times are clamped to this, so that their differences cannot overflow.
MAX_TIME_MS = 1 << 61
_MAX_PIECES = 40_000
_HINT_BITS = 12
_STARTED = cython.declare(int64_t, OverlapMode.STARTED.value)
_ENDED = cython.declare(int64_t, OverlapMode.ENDED.value)


@cython.final
@cython.cclass
class Prorator:
    """Splits rows into pieces: a row's part in its read's window and in one cell of time."""

    _windows: ConstInt64Matrix
    _rates: ConstFloat64Array
    _accuracy_flags: ConstUInt8Array
    _cell_ends: ConstInt64Array
    _in_matrix: ConstUInt8Matrix
    _out_matrix: ConstUInt8Matrix
    # By `(time - _cell_ends[0]) >> _hint_shift`, a cell that is not after the time's.
    _hints: ConstInt64Array
    _hint_shift: cython.int
    _rows: Int64Array
    _cells: UInt32Array
    _measures: Float64Matrix
    _next_row: cython.Py_ssize_t

    def __init__(
        self,
        scans: Sequence[Scan],
        rates: NDArray[np.float64],
        accuracy_flags: NDArray[np.uint8],
        edges_ms: NDArray[np.int64],
        rules: Mapping[str, NDArray[np.bool_]],
    ) -> None:
        """`scans` are by the column `read`, and `rates` and `accuracy_flags` by stream ID.

        `edges_ms` separate the cells, so the first and the last cell are unbounded. `rules` has,
        for in_if and for out_if, whether each rule (row) excludes each cell (column).
        """
        if len(rates) != len(accuracy_flags) or (edges_ms[1:] < edges_ms[:-1]).any():
            raise ValueError("Each rate needs its accuracy_flags, and edges_ms must be sorted.")
        windows = [
            (scan.start_ms, scan.end_ms, scan.sign, scan.overlap_mode.value) for scan in scans
        ]
        self._windows = np.array(windows, np.int64).reshape(-1, 4).clip(-MAX_TIME_MS, MAX_TIME_MS)
        self._rates = rates
        self._accuracy_flags = accuracy_flags
        cell_ends = np.append(edges_ms, MAX_TIME_MS).clip(-MAX_TIME_MS, MAX_TIME_MS)
        self._cell_ends = cell_ends
        no_rule = np.zeros((1, len(cell_ends)), bool)
        self._in_matrix, self._out_matrix = [
            np.vstack((rules.get(name, no_rule[:0]), no_rule)).astype(np.uint8, order="C")
            for name in INTERFACE_COLUMNS
        ]
        span_ms = int(cell_ends[max(len(cell_ends) - 2, 0)] - cell_ends[0])
        shift: Any = max(span_ms.bit_length() - _HINT_BITS, 0)
        self._hint_shift = shift
        times_ms = cell_ends[0] + (np.arange((span_ms >> shift) + 1) << shift)
        self._hints = cell_ends.searchsorted(times_ms)
        capacity = _MAX_PIECES + len(cell_ends)
        self._rows = np.empty(capacity, np.int64)
        self._cells = np.empty(capacity, np.uint32)
        self._measures = np.empty((capacity, MEASURE_COUNT))

    def split_rows(
        self, columns: Mapping[str, NDArray[Any]]
    ) -> Iterator[tuple[NDArray[np.int64], NDArray[np.uint32], NDArray[np.float64]]]:
        """Yield the pieces' row indexes, cells and measures, which the next iteration overwrites.

        A column with rules needs `in_if_rule` or `out_if_rule`, where a larger index means no rule.
        """
        if len({len(column) for column in columns.values()}) > 1:
            raise ValueError("Every column must have the same length.")
        if columns["read"].max(initial=0) >= len(self._windows):
            raise ValueError(f"read must be less than {len(self._windows)}.")
        self._next_row = 0
        while self._next_row < len(columns["stream"]):
            if piece_count := self._fill_pieces(columns):
                yield (
                    np.asarray(self._rows)[:piece_count],
                    np.asarray(self._cells)[:piece_count],
                    np.asarray(self._measures)[:piece_count],
                )

    @cython.cfunc
    @cython.boundscheck(False)
    @cython.wraparound(False)
    @cython.cdivision(True)
    @cython.initializedcheck(False)
    def _fill_pieces(self, columns: Any) -> cython.Py_ssize_t:
        """`split_rows` has checked the columns' lengths and the indexes in `read`."""
        reads: ConstUInt16Array = columns["read"]
        streams: ConstUInt32Array = columns["stream"]
        starts: ConstInt64Array = columns["start_ms"]
        durations: ConstUInt32Array = columns["duration_ms"]
        started_counts: ConstUInt32Array = columns["flows"]
        carried_counts: ConstUInt32Array = columns["carried"]
        byte_counts: ConstFloat64Array = columns["byte_count"]
        packet_counts: ConstFloat64Array = columns["packet_count"]
        in_rules: ConstUInt32Array = columns.get("in_if_rule", columns["stream"])
        out_rules: ConstUInt32Array = columns.get("out_if_rule", columns["stream"])
        in_matrix: ConstUInt8Matrix = self._in_matrix
        out_matrix: ConstUInt8Matrix = self._out_matrix
        windows: ConstInt64Matrix = self._windows
        rates: ConstFloat64Array = self._rates
        accuracy_flags: ConstUInt8Array = self._accuracy_flags
        cell_ends: ConstInt64Array = self._cell_ends
        hints: ConstInt64Array = self._hints
        hint_shift: cython.int = self._hint_shift
        rows: Int64Array = self._rows
        cells: UInt32Array = self._cells
        measures: Float64Matrix = self._measures
        count: cython.Py_ssize_t = 0
        row: cython.Py_ssize_t = self._next_row - 1
        with cython.nogil:
            # A row has at most one piece in each cell.
            while (row := row + 1) < len(streams) and count + len(cell_ends) <= len(rows):
                stream: uint32_t = streams[row]
                start: int64_t = starts[row]
                opens: int64_t = windows[reads[row], 0]
                closes: int64_t = windows[reads[row], 1]
                sign: int64_t = windows[reads[row], 2]
                mode: int64_t = windows[reads[row], 3]
                # A stream may have opened after the rates were read.
                if start >= closes or stream >= len(rates) or not rates[stream]:
                    continue
                duration: int64_t = max(durations[row], 1)
                flow_count: int64_t = started_counts[row]
                if mode == _STARTED:
                    flow_count *= start >= opens
                elif mode == _ENDED:
                    flow_count *= start + duration <= closes
                else:
                    flow_count += carried_counts[row] * (start <= opens)
                since: int64_t = max(start, opens)
                until: int64_t = min(start + duration, closes)
                weight_per_ms: cython.double = rates[stream] * sign / duration
                in_rule: uint32_t = in_rules[row]
                out_rule: uint32_t = out_rules[row]
                hint: int64_t = max(since - cell_ends[0], 0) >> hint_shift
                cell: cython.Py_ssize_t = hints[min(hint, len(hints) - 1)]
                while since < until:
                    while cell_ends[cell] <= since:
                        cell += 1
                    end: int64_t = min(cell_ends[cell], until)
                    weight: cython.double = (end - since) * weight_per_ms
                    rows[count] = row
                    cells[count] = cell
                    measures[count, 0] = flow_count * sign
                    measures[count, 1] = byte_counts[row] * weight
                    measures[count, 2] = packet_counts[row] * weight
                    measures[count, 3] = packet_counts[row] * weight * (rates[stream] - 1)
                    measures[count, 4] = accuracy_flags[stream]
                    # The last row of each matrix excludes nothing.
                    count += not (
                        in_matrix[min(in_rule, len(in_matrix) - 1), cell]
                        | out_matrix[min(out_rule, len(out_matrix) - 1), cell]
                    )
                    flow_count = 0  # a flow counts where it starts
                    since = end
        self._next_row = row
        return count


@cython.wraparound(False)
def add_measures(
    sums: Float64Matrix, groups: ConstUInt32Array, measures: ConstFloat64Matrix
) -> None:
    """Add each row of `measures` to the row of `sums` that `groups` has at the same index."""
    if sums.shape[1] != MEASURE_COUNT or measures.shape[1] != MEASURE_COUNT:
        raise ValueError(f"sums and measures must have {MEASURE_COUNT} columns.")
    index: cython.Py_ssize_t
    column: cython.Py_ssize_t
    with cython.nogil:
        for index in range(len(groups)):
            total: cython.pointer[cython.double] = cython.address(sums[groups[index], 0])
            for column in range(4):
                total[column] += measures[index, column]
            total[4] = cython.cast(uint8_t, total[4]) | cython.cast(uint8_t, measures[index, 4])
