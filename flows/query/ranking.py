"""Sums measures by key, and selects the largest groups exactly, in bounded memory."""

import secrets
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path
from tempfile import TemporaryFile
from typing import BinaryIO, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from flows.errors import OUT_OF_MEMORY, LimitError
from flows.grouping import GroupTable
from flows.query.measures import MEASURE_COUNT, is_nonempty
from flows.query.proration import add_measures
from flows.records import Column, hash_rows

# The groups that a query holds in memory, for each of its groupings.
MAX_GROUPS = 200_000
_PARTITION_COUNT = 256
_MAX_SPILL_BYTES = 4 << 30


class Groups(NamedTuple):
    keys: list[Column]
    sums: NDArray[np.float64]  # a row of measures for each group

    def select_rows(self, rows: Column) -> Groups:
        return Groups([column.take(rows) for column in self.keys], self.sums.take(rows, axis=0))


class GroupSums:
    def __init__(self, key_dtypes: Sequence[DTypeLike]) -> None:
        self._table = GroupTable(key_dtypes)
        self._sums = np.zeros((0, MEASURE_COUNT))

    def __len__(self) -> int:
        return len(self._table)

    def add_rows(self, keys: Sequence[Column], measures: NDArray[np.float64]) -> Column:
        """Return each row's group index."""
        groups = self._table.find_groups(keys)
        if len(self) > len(self._sums):
            sums = np.zeros((2 * len(self), MEASURE_COUNT))
            sums[: len(self._sums)] = self._sums
            self._sums = sums
        add_measures(self._sums, groups, measures)
        return groups

    def get_groups(self) -> Groups:
        return Groups(self._table.get_keys(), self._sums[: len(self)])


class TopGroups:
    """The `limit` largest groups by the measure `order`, from one pass over the rows."""

    def __init__(
        self, key_dtypes: Sequence[DTypeLike], limit: int, order: int, temp_directory: Path
    ) -> None:
        self._key_dtypes = key_dtypes
        self._limit = limit
        self._order = order
        self._temp_directory = temp_directory
        self._sums = GroupSums(key_dtypes)
        self._spill: _SpillFile | None = None

    def add_rows(self, keys: Sequence[Column], measures: NDArray[np.float64]) -> None:
        self._sums.add_rows(keys, measures)
        # Once it spills, a table that fits the CPU's cache is faster.
        if len(self._sums) > (MAX_GROUPS // 8 if self._spill else MAX_GROUPS):
            self._spill = self._spill or _SpillFile(self._key_dtypes, self._temp_directory)
            self._spill.write_groups(self._sums.get_groups())
            self._sums = GroupSums(self._key_dtypes)

    def select_top(self) -> Groups:
        """Return the groups in no particular order. Call it once, after the last rows."""
        top = self._sums.get_groups()
        if not self._spill:
            return self._select_largest(top)
        self._spill.write_groups(top)
        self._sums = GroupSums(self._key_dtypes)
        top = self._sums.get_groups()
        for partition in self._spill.iter_partitions():
            sums = GroupSums(self._key_dtypes)
            sums.add_rows(*partition)
            partition_top = self._select_largest(sums.get_groups())
            keys = list(map(np.concatenate, zip(top.keys, partition_top.keys, strict=True)))
            top = self._select_largest(Groups(keys, np.vstack((top.sums, partition_top.sums))))
        return top

    def _select_largest(self, groups: Groups) -> Groups:
        return select_largest(groups, self._limit, self._order)

    def close(self) -> None:
        if self._spill:
            self._spill.close()


class _SpillFile:
    """Partial sums, partitioned by a hash of their key. Its size limit bounds a partition's."""

    def __init__(self, key_dtypes: Sequence[DTypeLike], directory: Path) -> None:
        self._key_names = [f"key_{index}" for index in range(len(key_dtypes))]
        self._dtype = np.dtype(
            [("sums", np.float64, MEASURE_COUNT), *zip(self._key_names, key_dtypes, strict=True)]
        )
        self._max_bytes = min(_MAX_SPILL_BYTES, shutil.disk_usage(directory).free // 8)
        self._file: BinaryIO = TemporaryFile(dir=directory)  # noqa: SIM115
        self._seed = secrets.randbits(64)
        # For each write, the row at which each partition starts, and the end of the last.
        self._bounds: list[list[int]] = []
        self._row_count = 0

    def write_groups(self, groups: Groups) -> None:
        row_count = len(groups.sums)
        if (self._row_count + row_count) * self._dtype.itemsize > self._max_bytes:
            raise LimitError(OUT_OF_MEMORY)
        hashes = hash_keys(groups.keys, self._seed)
        partitions = (hashes % _PARTITION_COUNT).astype(np.uint8)
        rows = np.empty(row_count, self._dtype)
        for name, column in zip(
            ("sums", *self._key_names), (groups.sums, *groups.keys), strict=True
        ):
            rows[name] = column
        self._file.write(rows.view(f"V{rows.itemsize}").take(partitions.argsort(stable=True)))
        ends = np.bincount(partitions, minlength=_PARTITION_COUNT).cumsum() + self._row_count
        self._bounds.append([self._row_count, *ends.tolist()])
        self._row_count += row_count

    def iter_partitions(self) -> Iterator[Groups]:
        size = self._dtype.itemsize
        for index in range(_PARTITION_COUNT):
            content = bytearray()
            for bounds in self._bounds:
                self._file.seek(bounds[index] * size)
                content += self._file.read((bounds[index + 1] - bounds[index]) * size)
            rows = np.frombuffer(content, self._dtype)
            yield Groups([rows[name] for name in self._key_names], rows["sums"].copy())

    def close(self) -> None:
        self._file.close()


def select_largest(groups: Groups, limit: int, order: int) -> Groups:
    """Return the largest by the measure `order`, unsorted. Ties are resolved by key."""
    tied = np.flatnonzero(is_nonempty(groups.sums))
    selected = []
    missing_count = limit
    for column in (-groups.sums[:, order].round(), *groups.keys):
        if len(tied) <= missing_count:
            break
        values = column[tied]
        threshold = np.partition(values, missing_count - 1)[missing_count - 1]
        selected.append(tied[values < threshold])
        missing_count -= len(selected[-1])
        tied = tied[values == threshold]
    return groups.select_rows(np.concatenate([*selected, tied]))


def hash_keys(keys: Sequence[Column], seed: int) -> Column:
    """`seed` is random, so that a sender of flows cannot choose keys that collide."""
    return hash_rows(keys[0] ^ np.uint64(seed), *keys[1:])
