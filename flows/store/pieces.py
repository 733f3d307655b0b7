"""The input of the rollups: flows that are split into pieces at the boundaries of slots or steps.

The time range, stream and interfaces of the pieces have few distinct combinations, called cells,
so each piece has only its cell's index.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from flows.grouping import GroupTable, add_to_groups, group_rows, sum_by_group
from flows.records import COLUMNS, Column, Records, iter_slices, select_rows
from flows.store.rows import SUM_TYPES, Rows
from flows.store.tables import TALKERS
from flows.store.transit import INTERFACE_COLUMNS

_TIMES = ("start_ms", "duration_ms")
_KEYS = ("proto", *(name for name in COLUMNS if name in TALKERS.lossy_columns))
# The rows that numpy processes at a time, so that its temporary arrays stay in the CPU's cache.
BLOCK_ROWS = 32_768
_FRACTION_SCALE = 2.0**16


class CellTotals(NamedTuple):
    piece_counts: Column
    byte_counts: Column


class Pieces(NamedTuple):
    """The first piece of each flow, in the flows' order, and then all later pieces."""

    cells: Records
    cell_totals: CellTotals
    cell_indexes: Column
    sums: Records  # `bytes` is float64
    # These two have a row for each flow.
    keys: Records
    keep_masks: Records
    later_flows: Column  # the flow of each later piece

    @property
    def flow_count(self) -> int:
        return len(self.cell_indexes) - len(self.later_flows)

    def list_blocks(self, names: Sequence[str]) -> list[Rows]:
        """Return all pieces in order, with the keys `names`."""
        count = self.flow_count
        first = (
            self._build_rows(block, block, names) for block in iter_slices(0, count, BLOCK_ROWS)
        )
        later = (
            self._build_rows(
                block, self.later_flows[block.start - count : block.stop - count], names
            )
            for block in iter_slices(count, len(self.cell_indexes), BLOCK_ROWS)
        )
        return [*first, *later]

    def select_pieces(self, indexes: Column, names: Sequence[str]) -> Rows:
        flows = indexes.astype(np.intp)
        later = np.flatnonzero(indexes >= self.flow_count)
        flows[later] = self.later_flows[flows[later] - self.flow_count]
        return self._build_rows(indexes, flows, names)

    def _build_rows(
        self, pieces: Column | slice, flows: Column | slice, names: Sequence[str]
    ) -> Rows:
        return Rows(
            self.cell_indexes[pieces],
            {name: self.keys[name][flows] for name in names},
            {name: self.keep_masks[name][flows] for name in names if name in self.keep_masks},
            select_rows(self.sums, pieces),
        )

    def replace_cells(self, cells: Records) -> Pieces:
        """`cells` has a row for each of `self.cells`. Cells that have become equal are merged."""
        columns, indexes = group_rows(*cells.values())
        merged_cells = dict(zip(cells, columns, strict=True))
        totals = CellTotals._make(np.bincount(indexes, column) for column in self.cell_totals)
        cell_indexes = np.empty_like(self.cell_indexes)
        for block in iter_slices(0, len(cell_indexes), BLOCK_ROWS):
            cell_indexes[block] = indexes.take(self.cell_indexes[block])
        return self._replace(cells=merged_cells, cell_totals=totals, cell_indexes=cell_indexes)


class Flows(NamedTuple):
    """Records, or rows of rollups. A point is a stream, with its interfaces if they are kept."""

    points: Records
    point_indexes: Column
    times: Records
    keys: Records
    keep_masks: Records
    sums: Records


def prepare_flows(columns: Records, keep_masks: Records) -> Flows:
    point_key = [name for name in ("stream", *INTERFACE_COLUMNS) if name in columns]
    points, point_indexes = group_rows(*(columns[name] for name in point_key))
    times, keys, sums = (
        {name: columns[name] for name in names if name in columns}
        for names in (_TIMES, _KEYS, SUM_TYPES)
    )
    points_by_name = dict(zip(point_key, points, strict=True))
    return Flows(points_by_name, point_indexes, times, keys, keep_masks, sums)


def split_flows(flows: Flows, unit_ms: int) -> Pieces:
    """Split each flow into its first unit of time, its last, and one piece for all between.

    A flow that lasts whole units remains one piece.
    """
    table = GroupTable([np.int64, np.uint32, np.uint32])
    first_cells, later_cells, later_blocks, fraction_blocks = [], [], [], []
    for block in iter_slices(0, len(flows.point_indexes), BLOCK_ROWS // 2):
        start_ms, duration_ms = select_rows(flows.times, block).values()
        split = _split_times(start_ms, duration_ms, unit_ms)
        point_indexes = flows.point_indexes[block]
        first_cells.append(table.find_groups([*split.first_times, point_indexes]))
        later_cells.append(
            table.find_groups([*split.later_times, point_indexes[split.later_flows]])
        )
        later_blocks.append(split.later_flows + block.start)
        fraction_blocks.append(split.later_fractions)
    *times, point_indexes = table.get_keys()
    cells = dict(zip(_TIMES, times, strict=True)) | select_rows(flows.points, point_indexes)
    cell_indexes = np.concatenate((*first_cells, *later_cells))
    later_flows = np.concatenate(later_blocks)
    fractions = np.concatenate(fraction_blocks) * _FRACTION_SCALE
    del first_cells, later_cells, later_blocks, fraction_blocks
    sums = _split_flow_counts(flows, later_flows, unit_ms)
    for name in ("bytes", "packets"):
        # A short binary fraction compresses well. The first piece gets the rounding remainder.
        later = (flows.sums[name][later_flows] * fractions).round() / _FRACTION_SCALE
        sums[name] = np.concatenate((flows.sums[name], later), dtype=float)
        add_to_groups(sums[name], later_flows.astype(np.uint32), -later)
    piece_counts = np.zeros(len(table))
    for block in iter_slices(0, len(cell_indexes), BLOCK_ROWS):
        add_to_groups(piece_counts, cell_indexes[block], np.ones(block.stop - block.start))
    totals = CellTotals(piece_counts, sum_by_group(cell_indexes, sums["bytes"], len(table)))
    return Pieces(cells, totals, cell_indexes, sums, flows.keys, flows.keep_masks, later_flows)


class _SplitTimes(NamedTuple):
    first_times: tuple[Column, Column]  # the start and the duration
    later_times: tuple[Column, Column]
    later_flows: Column
    later_fractions: Column  # of the flow's duration


def _split_times(start_ms: Column, duration_ms: Column, unit_ms: int) -> _SplitTimes:
    first_start = start_ms // unit_ms * unit_ms
    first_duration = np.full(len(start_ms), unit_ms, np.uint32)
    end_ms = start_ms + duration_ms
    rows = np.flatnonzero(end_ms - first_start > unit_ms)
    end_ms = end_ms[rows]
    last_start = (end_ms - 1) // unit_ms * unit_ms
    is_whole = (first_start[rows] == start_ms[rows]) & (end_ms - last_start == unit_ms)
    if is_whole.any():
        first_duration[rows[is_whole]] = duration_ms[rows[is_whole]]
        rows, end_ms, last_start = (column[~is_whole] for column in (rows, end_ms, last_start))
    second_start = first_start[rows] + unit_ms
    long = np.flatnonzero(last_start > second_start)
    middle_ms = last_start[long] - second_start[long]
    later_times = (
        np.concatenate((last_start, second_start[long])),
        np.concatenate((np.full(len(rows), unit_ms), middle_ms)),
    )
    later_flows = np.concatenate((rows, rows[long]))
    fractions = np.concatenate((end_ms - last_start, middle_ms)) / duration_ms[later_flows]
    return _SplitTimes((first_start, first_duration), later_times, later_flows, fractions)


def _split_flow_counts(flows: Flows, later_flows: Column, unit_ms: int) -> Records:
    if "flows" not in flows.sums:
        is_first = np.pad(np.ones(len(flows.point_indexes), bool), (0, len(later_flows)))
        return {"flows": is_first, "carried": ~is_first}
    started, carried = flows.sums["flows"], flows.sums["carried"]
    # Flows that are carried into the middle of a unit are already counted by an earlier row.
    first_carried = carried * (flows.times["start_ms"] % unit_ms == 0)
    return {
        "flows": np.pad(started, (0, len(later_flows))),
        "carried": np.concatenate((first_carried, started[later_flows] + carried[later_flows])),
    }
