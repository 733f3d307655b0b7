"""Blocks of rows on their way into a rollup, and their aggregation."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from flows.grouping import GroupTable, add_to_groups
from flows.records import Column, Records, select_rows

SUM_TYPES = {"flows": np.uint32, "carried": np.uint32, "bytes": np.float64, "packets": np.float64}


class Rows(NamedTuple):
    cell_indexes: Column  # see pieces.py
    keys: Records  # 0 where they are null
    keep_masks: Records  # for each nullable key, the rows that have a value
    sums: Records

    def select_rows(self, rows: Column | slice) -> Rows:
        return Rows(
            self.cell_indexes[rows],
            *(select_rows(columns, rows) for columns in (self.keys, self.keep_masks, self.sums)),
        )

    def fold_values(self, keep_masks: Records) -> Rows:
        """Make each key of `keep_masks`, which has every nullable one, null outside its mask."""
        return self._replace(
            keys=self.keys | {name: self.keys[name] * mask for name, mask in keep_masks.items()},
            keep_masks={
                name: mask & self.keep_masks[name] if name in self.keep_masks else mask
                for name, mask in keep_masks.items()
            },
        )


def concat_rows(blocks: list[Rows]) -> Rows:
    """It empties the columns of `blocks`, to save memory."""

    def concat_columns(parts: Sequence[Records]) -> Records:
        return {name: np.concatenate([part.pop(name) for part in parts]) for name in list(parts[0])}

    cell_indexes, *columns = zip(*blocks, strict=True)
    return Rows(np.concatenate(cell_indexes), *map(concat_columns, columns))


def sum_groups(blocks: Iterable[Rows], sample_rows: Column | None = None) -> Rows:
    """Merge the rows that have equal cells, keys and masks. There is at least one block.

    `sample_rows` receives, for each merged row, the index of one of its rows among all blocks.
    """
    sums = {name: np.zeros(0) for name in SUM_TYPES}
    row_count = 0
    for rows in blocks:
        columns = [rows.cell_indexes, *rows.keys.values(), *rows.keep_masks.values()]
        if not row_count:
            table = GroupTable([column.dtype for column in columns], len(rows.cell_indexes) - 1)
        groups = table.find_groups(columns)
        if sample_rows is not None:
            sample_rows[groups] = np.arange(row_count, row_count + len(groups), dtype=np.uint32)
        row_count += len(groups)
        for name, column in rows.sums.items():
            if len(sums[name]) < len(table):
                sums[name] = np.concatenate((sums[name], np.zeros(len(table))))
            if column.dtype != bool or column.any():
                add_to_groups(sums[name], groups, column.astype(float, copy=False))
    distinct = iter(table.get_keys())
    return Rows(
        next(distinct),
        {name: next(distinct) for name in rows.keys},
        {name: next(distinct) for name in rows.keep_masks},
        {name: sums[name][: len(table)].astype(dtype) for name, dtype in SUM_TYPES.items()},
    )
