"""Rollups: five-minute sums of a segment's records. They are small, and outlive the records.

A row is like a flow that lasts whole slots or, in a busy segment's ports and talkers, whole steps.
`flows` counts the records that started in it, and `carried` those that were already active, so that
a window counts each record once.
"""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from flows import services
from flows.grouping import group_rows
from flows.records import Column, Records, argsort_uint32, iter_slices, select_rows
from flows.store import tables
from flows.store.heavy_hitters import HeavyHitterSketch
from flows.store.pieces import BLOCK_ROWS, Pieces
from flows.store.rows import Rows, concat_rows, sum_groups
from flows.store.tables import HEAVY_HOST_FRACTION, HEAVY_PORT_FRACTION, SLOT_MS, SegmentTable
from flows.store.transit import INTERFACE_COLUMNS

# The fraction of an interface's bytes in a slot that a value needs to be stored, and then that a
# row needs.
HEAVY_VALUE_FRACTION = 0.01
HEAVY_ROW_FRACTION = 0.001
_ROW_GROUP_ROWS = 8192
_CELL_ORDER = ("stream", "in_if", "out_if", "start_ms", "duration_ms")
_PORTS = ("src_port", "dst_port")
_DETAIL_COLUMNS = (
    tables.SOURCE,
    tables.DESTINATION,
    ("src_as",),
    ("dst_as",),
    *zip(_PORTS),
    ("tos",),
)
_HOST_COLUMNS = {
    tables.SOURCES: (*tables.SOURCE, "src_as"),
    tables.DESTINATIONS: (*tables.DESTINATION, "dst_as"),
}
_IS_KNOWN_PORT = np.array([services.is_known_port(port) for port in range(65536)])


def build_rollup(table: SegmentTable, pieces: Pieces, *, is_folded: bool) -> Iterator[pa.Table]:
    """Yield the row groups. With `is_folded`, light hosts and all high ports become null."""
    if table in _HOST_COLUMNS:
        parts = _iter_host_blocks(pieces, _HOST_COLUMNS[table], is_folded)
    else:
        rows = _sum_talkers(pieces) if table is tables.TALKERS else _sum_ports(pieces, is_folded)
        sort_key = [pieces.cells[name] for name in reversed(_CELL_ORDER) if name in pieces.cells]
        order = argsort_uint32(np.lexsort(sort_key).argsort()[rows.cell_indexes])
        parts = (rows.select_rows(order[block]) for block in iter_slices(0, len(order), BLOCK_ROWS))
    for part in parts:
        count = len(part.cell_indexes)
        group_count = max(round(count / _ROW_GROUP_ROWS), 1)
        for row_group in iter_slices(0, count, -(-count // group_count)):
            yield _build_table(pieces.cells, part.select_rows(row_group))


def _sum_ports(pieces: Pieces, is_folded: bool) -> Rows:
    """Retain the known ports, and those that are heavy in their stream's whole segment."""
    blocks = pieces.list_blocks(("proto", "tos", *_PORTS))
    masks = [{name: _IS_KNOWN_PORT.take(rows.keys[name]) for name in _PORTS} for rows in blocks]
    if not is_folded:
        streams = group_rows(pieces.cells["stream"])[1]
        sketch = HeavyHitterSketch([streams], *pieces.cell_totals, HEAVY_PORT_FRACTION)
        for name in _PORTS:
            for mask, is_heavy in zip(masks, _mask_heavy_rows(sketch, blocks, [name]), strict=True):
                mask[name] |= is_heavy
    return sum_groups(map(Rows.fold_values, blocks, masks, strict=True))


def _iter_host_blocks(pieces: Pieces, names: Sequence[str], is_folded: bool) -> Iterator[Rows]:
    """Yield the light rows and then the heavy ones, so that those, or one host, can be read alone.

    Each block of pieces is summed, and the sums are merged in order of host. No hash table then
    outgrows the CPU's cache, however many hosts there are.
    """
    rows = concat_rows([sum_groups([block]) for block in pieces.list_blocks(names)])
    slots = _group_by_slot(pieces.cells)
    sketch = HeavyHitterSketch([slots], *pieces.cell_totals, HEAVY_HOST_FRACTION)
    (is_heavy,) = _mask_heavy_rows(sketch, [rows], names[:2])
    del sketch
    order = _sort_by_host(*(rows.keys[name] for name in names[:2]))
    is_heavy = is_heavy[order]
    for are_heavy in (False, True):
        part = order[is_heavy == are_heavy]
        blocks = (rows.select_rows(part[block]) for block in iter_slices(0, len(part), BLOCK_ROWS))
        if is_folded and len(part):
            folded = (
                block.fold_values(dict.fromkeys(names, np.full(len(block.cell_indexes), are_heavy)))
                for block in blocks
            )
            blocks = (block for block in [sum_groups(folded)])
        for block in blocks:
            merged = block if is_folded else sum_groups([block])
            merged.keys["is_heavy"] = np.full(len(merged.cell_indexes), are_heavy)
            yield merged


def _sort_by_host(hi: Column, lo: Column) -> Column:
    """Return the row indexes by IPv4 address, and then by IPv6 /64."""
    keys = lo.astype(np.uint32)
    ipv6_rows = np.flatnonzero(hi != 0)
    (prefixes,), indexes = group_rows(hi[ipv6_rows])
    # Their ranks take the place of IPv4's reserved range, 240.0.0.0/4.
    keys[ipv6_rows] = (prefixes.argsort().argsort() + (240 << 24))[indexes]
    return argsort_uint32(keys)


def _sum_talkers(pieces: Pieces) -> Rows:
    """Retain an address, AS, port or ToS only where it is heavy on one of the flow's interfaces."""
    blocks = pieces.list_blocks(["proto", *(name for names in _DETAIL_COLUMNS for name in names)])
    sides = [_group_by_slot(pieces.cells, name) for name in INTERFACE_COLUMNS]
    # For each piece, a hash of its retained values, and a bit for each that is retained.
    hashes = [rows.keys["proto"].astype(np.uint64) for rows in blocks]
    flags = [np.zeros(len(rows.cell_indexes), np.uint8) for rows in blocks]
    sketch = HeavyHitterSketch(sides, *pieces.cell_totals, HEAVY_VALUE_FRACTION)
    for bit, names in enumerate(_DETAIL_COLUMNS):
        for index, is_heavy in enumerate(_mask_heavy_rows(sketch, blocks, names, hashes)):
            if names[0] in pieces.keep_masks:
                is_heavy &= blocks[index].keep_masks[names[0]]
            flags[index] += is_heavy.view(np.uint8) * np.uint8(1 << bit)
    blocks = [
        rows._replace(keys={"hash": row_hashes, "flags": row_flags, "proto": rows.keys["proto"]})
        for rows, row_hashes, row_flags in zip(blocks, hashes, flags, strict=True)
    ]
    sketch = HeavyHitterSketch(sides, *pieces.cell_totals, HEAVY_ROW_FRACTION)
    for index, is_heavy in enumerate(_mask_heavy_rows(sketch, blocks, ["hash"])):
        hashes[index] *= is_heavy
        flags[index] *= is_heavy
    sample_pieces = np.empty(len(pieces.cell_indexes), np.uint32)
    sums = sum_groups((rows._replace(keep_masks={}) for rows in blocks), sample_pieces)
    rows = pieces.select_pieces(sample_pieces[: len(sums.cell_indexes)], list(pieces.keys))
    masks = {
        name: sums.keys["flags"] >> bit & 1 != 0
        for bit, names in enumerate(_DETAIL_COLUMNS)
        for name in names
    }
    return rows._replace(sums=sums.sums).fold_values(masks)


def _group_by_slot(cells: Records, *names: str) -> Column:
    """Group the cells by their first and last slot, their stream and the columns `names`."""
    slots = cells["start_ms"] // SLOT_MS, (cells["start_ms"] + cells["duration_ms"] - 1) // SLOT_MS
    return group_rows(*slots, cells["stream"], *(cells[name] for name in names))[1]


def _mask_heavy_rows(
    sketch: HeavyHitterSketch,
    blocks: list[Rows],
    names: Sequence[str],
    hashes: list[Column] | None = None,
) -> list[Column]:
    parts = [
        (rows.cell_indexes, [rows.keys[name] for name in names], rows.sums["bytes"])
        for rows in blocks
    ]
    return sketch.mask_heavy_rows(parts, hashes)


def _build_table(cells: Records, rows: Rows) -> pa.Table:
    """Columns are declared as not nullable where they are, since that is faster to write."""
    nulls = {name: ~mask for name, mask in rows.keep_masks.items()}
    columns = rows.keys | select_rows(cells, rows.cell_indexes.astype(np.intp)) | rows.sums
    arrays = {name: pa.array(column, mask=nulls.get(name)) for name, column in columns.items()}
    fields = [pa.field(name, array.type, name in nulls) for name, array in arrays.items()]
    return pa.table(list(arrays.values()), pa.schema(fields))
