"""Flow records in memory: a numpy array for each column.

An optional field's column is absent if no record has a value, and a masked array if only some do.
`np.where` and `np.concatenate` discard masks, so use `select_rows` and `concat_records`.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from flows.addresses import IPV4_MAPPED
from flows.schema import BASE_FIELDS, FIELDS_BY_COLUMN, OPTIONAL_COLUMNS, FlowField

Column = NDArray[Any]
Records = dict[str, Column]

COLUMNS = {field.column: field.dtype for field in BASE_FIELDS}
ICMP = 1
TCP = 6
UDP = 17
ICMP6 = 58
SCTP = 132
PROTOCOLS_WITH_PORTS = (TCP, UDP, SCTP)

_OPPOSITE_SIDES = {"src": "dst", "dst": "src", "in": "out", "out": "in"}
# By column, the column that has its values in the reverse direction.
_OPPOSITE_COLUMNS = {
    column: opposite
    for field in OPTIONAL_COLUMNS.values()
    if field.opposite
    for column, opposite in zip(
        field.columns, FIELDS_BY_COLUMN[field.opposite].columns, strict=True
    )
}


def complete_columns(columns: Records, count: int) -> Records:
    """Return the stored columns in their stored types, with zeros for absent base columns."""
    return {
        name: columns[name].astype(dtype, copy=False) if name in columns else np.zeros(count, dtype)
        for name, dtype in COLUMNS.items()
    } | {
        name: columns[name].astype(field.dtype, copy=False)
        for name, field in OPTIONAL_COLUMNS.items()
        if name in columns
    }


def build_optional_columns(
    field: FlowField, values: Sequence[Column], is_known: Column | None = None
) -> Records:
    """`values` has an array for each of `field.columns`. Rows outside `is_known` are masked."""
    if field.is_zero_unknown:
        is_nonzero = np.logical_or.reduce([column != 0 for column in values])
        is_known = is_nonzero if is_known is None else is_known & is_nonzero
    if is_known is not None and not is_known.all():
        if not is_known.any():
            return {}
        values = [np.ma.masked_array(column, ~is_known) for column in values]
    return dict(zip(field.columns, values, strict=True))


def clear_absent_addresses(columns: Records) -> Records:
    """Exporters send a non-IP frame as protocol 0 from 0.0.0.0 to 0.0.0.0. Store no addresses."""
    if not columns.keys() >= {"src_lo", "dst_lo", "proto"} or columns["proto"].all():
        return columns
    is_absent = (columns["proto"] == 0) & (columns["src_lo"] | columns["dst_lo"] == IPV4_MAPPED)
    return columns | {name: columns[name] * ~is_absent for name in ("src_lo", "dst_lo")}


def count_records(records: Records) -> int:
    return len(next(iter(records.values())))


def concat_records(parts: Sequence[Records]) -> Records:
    if len(parts) == 1:
        return parts[0]
    buffer = RecordBuffer(sum(map(count_records, parts)))
    for part in parts:
        buffer.append_records(part)
    return buffer.get_records()


class RecordBuffer:
    """Concatenates the stored columns of records. Capacity that is not used takes no memory."""

    def __init__(self, capacity: int = 0) -> None:
        self._capacity = capacity
        self._count = 0
        self._columns: Records = {name: np.empty(capacity, COLUMNS[name]) for name in COLUMNS}
        self._known_masks: Records = {}

    def reserve_rows(self, capacity: int) -> None:
        if capacity <= self._capacity:
            return
        self._capacity = capacity
        for columns in (self._columns, self._known_masks):
            for name, column in columns.items():
                columns[name] = (np.empty if name in COLUMNS else np.zeros)(capacity, column.dtype)
                columns[name][: self._count] = column[: self._count]

    def append_records(self, records: Records) -> None:
        rows = slice(self._count, self._count + count_records(records))
        if rows.stop > self._capacity:
            self.reserve_rows(max(rows.stop, self._capacity * 3 // 2))
        for name in COLUMNS:
            self._columns[name][rows] = records[name]
        for name in records.keys() & OPTIONAL_COLUMNS.keys():
            if name not in self._columns:
                self._columns[name] = np.zeros(self._capacity, OPTIONAL_COLUMNS[name].dtype)
                self._known_masks[name] = np.zeros(self._capacity, bool)
            self._columns[name][rows] = np.ma.getdata(records[name])
            self._known_masks[name][rows] = ~np.ma.getmask(records[name])
        self._count = rows.stop

    def get_records(self) -> Records:
        records = select_rows(self._columns, slice(self._count))
        for name, is_known in select_rows(self._known_masks, slice(self._count)).items():
            if not is_known.all():
                records[name] = np.ma.masked_array(records[name], ~is_known)
        return records


def select_rows(records: Records, rows: Column | slice) -> Records:
    return {name: column[rows] for name, column in records.items()}


def iter_slices(start: int, stop: int, max_size: int) -> Iterator[slice]:
    return (slice(first, min(first + max_size, stop)) for first in range(start, stop, max_size))


def reverse_direction(records: Records) -> Records:
    """Swap the paired columns, and omit the optional ones that apply to one direction only."""
    reversed_records = {}
    for name, column in records.items():
        if name not in OPTIONAL_COLUMNS:
            side, separator, suffix = name.partition("_")
            reversed_records[_OPPOSITE_SIDES.get(side, side) + separator + suffix] = column
        elif name in _OPPOSITE_COLUMNS:
            reversed_records[_OPPOSITE_COLUMNS[name]] = column
    return reversed_records


def build_replies(forward: Records, flags: Column | None = None) -> Records:
    """Return the reverse direction of each record that has `out_bytes`, as a separate record.

    `flags` are the reverse direction's TCP flags. The default is those of `forward`.
    """
    zeros = np.zeros(count_records(forward), np.uint64)
    replies = reverse_direction(forward) | {
        name: np.ma.filled(forward.get(f"out_{name}", zeros), 0) for name in ("bytes", "packets")
    }
    if flags is not None:
        replies["flags"] = flags
    return select_rows(replies, replies["bytes"] > 0)


def hash_rows(*columns: Column) -> Column:
    """Return a 64-bit hash of each row. A million rows collide with a chance of 1 in 30 million."""
    hashes = np.full(len(columns[0]), 0x243F6A8885A308D3, np.uint64)
    shifted = np.empty_like(hashes)
    for column in columns:
        np.bitwise_xor(hashes, column, out=hashes, dtype=np.uint64, casting="unsafe")
        hashes *= np.uint64(0x9E3779B97F4A7C15)
        hashes ^= np.right_shift(hashes, 32, out=shifted)
    return hashes


def argsort_uint32(keys: Column) -> Column:
    """A stable `argsort` of integers from 0 to 2**32 - 1, in a third of the time."""
    packed = keys.astype(np.uint64)
    packed <<= 32
    packed |= np.arange(len(keys), dtype=np.uint64)
    packed.sort()
    packed &= 2**32 - 1
    return packed.view(np.intp)
