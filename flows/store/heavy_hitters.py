"""Finds the values that have at least a given fraction of their group's weight.

Each group has a one-row count-min sketch. A heavy value is always found. A light one that shares
its bucket is reported too, which only makes a rollup retain a little more detail.
"""

from collections.abc import Sequence
from typing import Any

import cython
import numpy as np
from cython.cimports.array_types import (
    ConstFloat64Array,
    ConstUInt8Array,
    ConstUInt32Array,
    ConstUInt64Array,
    Float64Array,
    UInt8Array,
    UInt32Matrix,
    UInt64Array,
)
from cython.cimports.flows.hashing import Values
from cython.cimports.libc.stdint import uint8_t, uint16_t, uint32_t, uint64_t
from numpy.typing import NDArray

# A column of unsigned integers, or an address's two halves.
Columns = Sequence[NDArray[Any]]

# With this many buckets for each value that can be heavy, at most 1 in 16 light ones is reported.
_BUCKETS_PER_HEAVY_VALUE = 16
# The first with which a grouping has at most _MAX_BUCKETS is used, or else the last.
_BUCKETS_PER_ROW = (256, 16, 4, 2)
_MAX_BUCKETS = 1 << 19


@cython.final
@cython.cclass
class HeavyHitterSketch:
    """Each row is in a cell, and each cell is in one group of each of one or two groupings.

    A row is heavy if its value is so in either group.
    """

    # By cell: for each grouping, the offset of the group's buckets and their count.
    _ranges: UInt32Matrix
    _has_two_groupings: cython.bint
    _thresholds: ConstFloat64Array
    _weights: Float64Array

    def __init__(
        self,
        groupings: Sequence[NDArray[np.uint32]],
        row_counts: NDArray[np.float64],
        weights: NDArray[np.float64],
        fraction: float,
    ) -> None:
        """The arrays have an element for each cell."""
        ranges = np.zeros((len(weights), 4), np.uint32)
        thresholds = np.zeros(0)
        for index, groups in enumerate(groupings):
            sizes = _choose_bucket_counts(np.bincount(groups, row_counts), fraction)
            ranges[:, 2 * index] = (len(thresholds) + sizes.cumsum() - sizes)[groups]
            ranges[:, 2 * index + 1] = sizes[groups]
            group_thresholds = np.bincount(groups, weights).clip(1e-9) * fraction
            thresholds = np.concatenate((thresholds, group_thresholds.repeat(sizes)))
        if not 0 < len(thresholds) < 2**32:
            raise ValueError(f"A sketch cannot have {len(thresholds)} buckets.")
        self._ranges = ranges
        self._has_two_groupings = len(groupings) == 2
        self._thresholds = thresholds
        self._weights = np.zeros(len(thresholds))

    def mask_heavy_rows(
        self,
        parts: Sequence[tuple[NDArray[np.uint32], Columns, NDArray[np.float64]]],
        hashes: Sequence[NDArray[np.uint64]] | None = None,
    ) -> list[NDArray[np.bool_]]:
        """`parts` have the cells, values and weights of all rows. Return a mask for each.

        A heavy row's value is mixed into its element of `hashes`, which has an array for each part.
        """
        for cells, columns, weights in parts:
            self._add_rows(cells, _get_values(columns, len(cells)), weights)
        is_heavy = (np.asarray(self._weights) >= self._thresholds).view(np.uint8)
        self._weights[:] = 0
        return [
            self._mask_rows(
                cells, _get_values(columns, len(cells)), is_heavy, hashes[index] if hashes else None
            )
            for index, (cells, columns, _) in enumerate(parts)
        ]

    @cython.cfunc
    @cython.boundscheck(False)
    @cython.wraparound(False)
    @cython.initializedcheck(False)
    def _add_rows(
        self, cells: ConstUInt32Array, values: Values, weights: ConstFloat64Array
    ) -> cython.void:
        if len(weights) != len(cells):
            raise ValueError(f"There are {len(weights)} weights for {len(cells)} rows.")
        ranges: cython.pointer[uint32_t] = cython.address(self._ranges[0, 0])
        buckets: cython.pointer[cython.double] = cython.address(self._weights[0])
        cell_count: cython.size_t = len(self._ranges)
        has_two_groupings: cython.bint = self._has_two_groupings
        row: cython.Py_ssize_t
        for row in range(len(cells)):
            cell: cython.size_t = cells[row]
            if cell >= cell_count:
                raise ValueError("A cell index is not under the number of cells.")
            value: uint64_t = _hash_value(values, row)
            weight: cython.double = weights[row]
            buckets[_find_bucket(ranges + 4 * cell, value)] += weight
            if has_two_groupings:
                buckets[_find_bucket(ranges + 4 * cell + 2, value)] += weight

    @cython.cfunc
    @cython.boundscheck(False)
    @cython.wraparound(False)
    @cython.initializedcheck(False)
    def _mask_rows(
        self,
        cells: ConstUInt32Array,
        values: Values,
        buckets: ConstUInt8Array,
        hashes: UInt64Array | None,
    ) -> NDArray[np.bool_]:
        """`_add_rows` has checked `cells`."""
        if hashes is not None and len(hashes) != len(cells):
            raise ValueError(f"There are {len(hashes)} hashes for {len(cells)} rows.")
        ranges: cython.pointer[uint32_t] = cython.address(self._ranges[0, 0])
        has_two_groupings: cython.bint = self._has_two_groupings
        result = np.empty(len(cells), np.uint8)
        mask: UInt8Array = result
        row: cython.Py_ssize_t
        for row in range(len(cells)):
            cell: cython.size_t = cells[row]
            value: uint64_t = _hash_value(values, row)
            is_heavy: uint64_t = buckets[_find_bucket(ranges + 4 * cell, value)]
            if has_two_groupings:
                is_heavy |= buckets[_find_bucket(ranges + 4 * cell + 2, value)]
            mask[row] = is_heavy
            if hashes is not None:
                hashes[row] = _mix_bits(hashes[row]) + value * is_heavy
        return result.view(np.bool_)


def _choose_bucket_counts(row_counts: NDArray[np.float64], fraction: float) -> NDArray[np.int64]:
    for buckets_per_row in _BUCKETS_PER_ROW:
        sizes = (row_counts * buckets_per_row).clip(1, _BUCKETS_PER_HEAVY_VALUE / fraction)
        if sizes.sum() <= _MAX_BUCKETS:
            break
    return sizes.astype(np.int64)


@cython.cfunc
def _get_values(columns: Columns, row_count: cython.Py_ssize_t) -> Values:
    """The result is valid for as long as `columns` exist."""
    *high, low = columns
    if set(map(len, columns)) != {row_count} or low.dtype.kind != "u":
        raise ValueError(f"Each column must have {row_count} unsigned integers.")
    values = Values(low=cython.NULL, high=cython.NULL, item_bytes=low.itemsize)
    if row_count:
        low_bytes: ConstUInt8Array = low.view(np.uint8)
        values.low = cython.address(low_bytes[0])
    if row_count and high:
        high_words: ConstUInt64Array = high[0]
        values.high = cython.address(high_words[0])
    return values


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _hash_value(values: Values, row: cython.Py_ssize_t) -> uint64_t:
    value: uint64_t
    if values.item_bytes == 8:
        value = cython.cast(cython.pointer[uint64_t], values.low)[row]
        if values.high:
            value += _mix_bits(values.high[row])
    elif values.item_bytes == 4:
        value = cython.cast(cython.pointer[uint32_t], values.low)[row]
    elif values.item_bytes == 2:
        value = cython.cast(cython.pointer[uint16_t], values.low)[row]
    else:
        value = cython.cast(cython.pointer[uint8_t], values.low)[row]
    return _mix_bits(value)


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _mix_bits(value: uint64_t) -> uint64_t:
    multiplier: uint64_t = 0x9E3779B97F4A7C15
    return (value ^ value >> 32) * multiplier


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _find_bucket(bucket_range: cython.pointer[uint32_t], value_hash: uint64_t) -> uint64_t:
    """`bucket_range` is an offset and a count."""
    return bucket_range[0] + ((value_hash >> 32) * bucket_range[1] >> 32)
