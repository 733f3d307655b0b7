"""A hash aggregate: numbers the distinct rows of key columns, and sums values by those numbers."""

import secrets
from collections.abc import Sequence
from typing import Any

import cython
import numpy as np
from cython.cimports.array_types import (
    ConstFloat64Array,
    ConstUInt32Array,
    Float64Array,
    UInt32Array,
    UInt64Matrix,
)
from cython.cimports.flows.hashing import Probe
from cython.cimports.libc.stdint import uint32_t, uint64_t
from numpy.typing import DTypeLike, NDArray

# The rows that are packed and probed at a time, so that they stay in the CPU's cache.
_BLOCK_ROWS = 4096
_MULTIPLIER = cython.declare(uint64_t, 0x9E3779B97F4A7C15)


@cython.final
@cython.cclass
class GroupTable:
    """Assigns consecutive indexes to distinct keys, in the order of their first appearance.

    Keys are compared by their bytes. An instance must be used by one thread at a time.
    """

    _row_dtype: Any
    _word_count: cython.Py_ssize_t
    _group_count: cython.Py_ssize_t
    # Random, so that a sender of flows cannot choose keys that collide.
    _seed: uint64_t
    # Row 0 is unused, and each further row is a group's packed key.
    _keys: UInt64Matrix
    # Open addressing with linear probing. A slot has a row of `_keys`, or 0 if it is empty.
    _slots: UInt32Array

    def __init__(self, key_dtypes: Sequence[DTypeLike], expected_count: int = 0) -> None:
        """Up to `expected_count` groups fit without rehashing."""
        packed = np.dtype([(f"f{index}", dtype) for index, dtype in enumerate(key_dtypes)])
        word_count = max(-(-packed.itemsize // 8), 1)
        layout: Any = {
            "names": packed.names,
            "formats": list(key_dtypes),
            "itemsize": word_count * 8,
        }
        self._row_dtype = np.dtype(layout)
        self._word_count = word_count
        self._group_count = 0
        self._seed = secrets.randbits(64)
        self._keys = np.zeros((1, word_count), np.uint64)
        self._slots = np.zeros(1, np.uint32)
        self._reserve_groups(expected_count)

    def __len__(self) -> int:
        return self._group_count

    def find_groups(self, columns: Sequence[NDArray[Any]]) -> NDArray[np.uint32]:
        """Return each row's group index, and add a group for each new key."""
        return self._probe_rows(columns, True)

    def look_up_groups(self, columns: Sequence[NDArray[Any]]) -> NDArray[np.uint32]:
        """Return each row's group index, or `len(self)` if its key has no group."""
        return self._probe_rows(columns, False)

    def _probe_rows(
        self, columns: Sequence[NDArray[Any]], inserts: cython.bint
    ) -> NDArray[np.uint32]:
        row_count = len(columns[0])
        if any(len(column) != row_count for column in columns):
            raise ValueError(f"Every key column must have {row_count} rows.")
        groups = np.empty(row_count, np.uint32)
        words = np.zeros((min(row_count, _BLOCK_ROWS), self._word_count), np.uint64)
        hashes = np.empty(len(words), np.uint32)
        rows = words.view(self._row_dtype)[:, 0]
        fields = [rows[name] for name in self._row_dtype.names]
        for start in range(0, row_count, _BLOCK_ROWS):
            size = min(row_count - start, _BLOCK_ROWS)
            for field, column in zip(fields, columns, strict=True):
                field[:size] = column[start : start + size]
            self._reserve_groups(self._group_count + size)
            self._probe_block(words, hashes, groups[start : start + size], inserts)
        return groups

    def get_keys(self) -> list[NDArray[Any]]:
        """Return a column for each key, with a row for each group."""
        rows = np.asarray(self._keys)[1 : self._group_count + 1].view(self._row_dtype)[:, 0]
        return [rows[name].copy() for name in self._row_dtype.names]

    @cython.cfunc
    def _reserve_groups(self, group_count: cython.Py_ssize_t) -> cython.void:
        """Make `group_count` groups fit, with at most half of the slots in use."""
        if group_count < len(self._keys):
            return
        capacity = 1 << int(group_count).bit_length()
        if capacity > 2**31:
            raise MemoryError(f"{group_count} groups do not fit in a GroupTable.")
        keys = np.empty((capacity, self._word_count), np.uint64)
        keys[: self._group_count + 1] = np.asarray(self._keys)[: self._group_count + 1]
        self._slots = np.zeros(2 * capacity, np.uint32)
        self._keys = keys
        self._fill_slots()

    @cython.cfunc
    @cython.boundscheck(False)
    @cython.wraparound(False)
    @cython.initializedcheck(False)
    def _fill_slots(self) -> cython.void:
        mask: uint32_t = len(self._slots) - 1
        row: cython.Py_ssize_t
        for row in range(1, self._group_count + 1):
            slot: uint32_t = _hash_key(
                cython.address(self._keys[row, 0]), self._word_count, self._seed
            )
            while self._slots[slot & mask]:
                slot += 1
            self._slots[slot & mask] = row

    @cython.cfunc
    def _probe_block(
        self, words: UInt64Matrix, hashes: UInt32Array, groups: UInt32Array, inserts: cython.bint
    ) -> cython.void:
        """Fill `groups` from the first rows of `words`. Capacity for all must be reserved."""
        probe = Probe(
            seed=self._seed,
            mask=len(self._slots) - 1,
            slots=cython.address(self._slots[0]),
            keys=cython.address(self._keys[0, 0]),
            group_count=self._group_count,
            words=cython.address(words[0, 0]),
            hashes=cython.address(hashes[0]),
            groups=cython.address(groups[0]),
            row_count=len(groups),
            inserts=inserts,
        )
        with cython.nogil:
            # With a constant width, the C compiler unrolls the loops over a key's words.
            if self._word_count == 1:
                self._group_count = _probe_keys(probe, 1)
            elif self._word_count == 2:
                self._group_count = _probe_keys(probe, 2)
            elif self._word_count == 3:
                self._group_count = _probe_keys(probe, 3)
            else:
                self._group_count = _probe_keys(probe, self._word_count)


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _probe_keys(probe: Probe, width: cython.Py_ssize_t) -> cython.Py_ssize_t:
    """Return the new number of groups.

    The first loop has no unpredictable branch, so its cache misses overlap.
    """
    group_count: cython.Py_ssize_t = probe.group_count
    index: cython.Py_ssize_t
    word: cython.Py_ssize_t
    for index in range(probe.row_count):
        probe.hashes[index] = _hash_key(probe.words + index * width, width, probe.seed)
        probe.groups[index] = probe.slots[probe.hashes[index] & probe.mask]
    for index in range(probe.row_count):
        key: cython.pointer[uint64_t] = probe.words + index * width
        slot: uint32_t = probe.hashes[index] & probe.mask
        row: uint32_t = probe.groups[index] or probe.slots[slot]
        while row and not _is_equal(probe.keys + row * width, key, width):
            slot = slot + 1 & probe.mask
            row = probe.slots[slot]
        if not row:
            row = group_count + 1
            if probe.inserts:
                group_count += 1
                probe.slots[slot] = row
                for word in range(width):
                    probe.keys[row * width + word] = key[word]
        probe.groups[index] = row - 1
    return group_count


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _hash_key(key: cython.pointer[uint64_t], width: cython.Py_ssize_t, seed: uint64_t) -> uint32_t:
    state: uint64_t = seed
    for word in range(width):
        state = (state ^ key[word]) * _MULTIPLIER
        state ^= state >> 32
    return state * _MULTIPLIER >> 32


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _is_equal(
    left: cython.pointer[uint64_t], right: cython.pointer[uint64_t], width: cython.Py_ssize_t
) -> cython.bint:
    difference: uint64_t = 0
    for word in range(width):
        difference |= left[word] ^ right[word]
    return not difference


def group_rows(*columns: NDArray[Any]) -> tuple[list[NDArray[Any]], NDArray[np.uint32]]:
    """Return the distinct rows of `columns`, as columns, and each row's index into those."""
    table = GroupTable([column.dtype for column in columns])
    groups = table.find_groups(columns)
    return table.get_keys(), groups


@cython.wraparound(False)
def add_to_groups(sums: Float64Array, groups: ConstUInt32Array, values: ConstFloat64Array) -> None:
    """Add each of `values` to the element of `sums` that `groups` has at the same index."""
    if len(groups) != len(values):
        raise ValueError(f"There are {len(groups)} group indexes for {len(values)} values.")
    index: cython.Py_ssize_t
    with cython.nogil:
        for index in range(len(groups)):
            sums[groups[index]] += values[index]


def sum_by_group(
    groups: NDArray[np.uint32], values: NDArray[Any], group_count: int
) -> NDArray[np.float64]:
    sums = np.zeros(group_count)
    add_to_groups(sums, groups, np.ascontiguousarray(values, np.float64))
    return sums
