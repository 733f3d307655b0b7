"""Partitions records into row groups that each cover a range of sources and of destinations.

A host or prefix, internal or external, then lies in few groups, which Parquet statistics identify.
Long flows have separate groups, so that a window's edge need not read the others.
"""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from flows.records import Column, Records, argsort_uint32, count_records, iter_slices, select_rows

GROUP_ROWS = 32_768
_LONG_FLOW_MS = 65_000  # just over the typical active timeout
_SAMPLE_ROWS = 32_768
_MIN_SPLIT_ROWS = 4096  # with fewer, a second row group costs a query more than it saves
_COLUMNS = ("start_ms", "duration_ms", "src_hi", "src_lo", "dst_hi", "dst_lo")
# A sort key has a category's or a slab's index above this many bits of an address.
_ADDRESS_BITS = 56


def sort_into_tiles(records: Records) -> list[slice]:
    """Replace each column by a reordered copy, and return the rows of each row group."""
    positions, tile_sizes = _compute_positions({name: records[name] for name in _COLUMNS})
    # Writing to the new positions reads each column once, and `take` would do so for each tile.
    for name, column in records.items():
        records[name] = np.empty_like(column)
        records[name][positions] = column
    return list(_iter_row_groups(tile_sizes))


def split_by_duration(records: Records) -> list[Column]:
    """Return the rows of each row group, without sorting. Only the long flows are set apart."""
    if (count := count_records(records)) < _MIN_SPLIT_ROWS:
        return [np.arange(count)]
    is_long = records["duration_ms"] > _LONG_FLOW_MS
    return [
        rows[block]
        for rows in (np.flatnonzero(~is_long), np.flatnonzero(is_long))
        for block in iter_slices(0, len(rows), 2 * GROUP_ROWS)
    ]


def _compute_positions(records: Records) -> tuple[Column, Column]:
    """Return each record's position, and each tile's size. A tile is sorted by start time."""
    count = count_records(records)
    sample = select_rows(records, slice(None, None, count // _SAMPLE_ROWS + 1))
    grid = _Grid({name: column.copy() for name, column in sample.items()}, count)
    time_bits = 32 - grid.tile_count.bit_length()
    min_start_ms = records["start_ms"].min()
    time_shift = max(int(records["start_ms"].max() - min_start_ms).bit_length() - time_bits, 0)
    keys = np.empty(count, np.uint32)
    tile_sizes = np.zeros(grid.tile_count, np.intp)
    for block in iter_slices(0, count, GROUP_ROWS // 4):
        tiles = grid.find_tiles(select_rows(records, block))
        tile_sizes += np.bincount(tiles, minlength=grid.tile_count)
        offsets: Column = records["start_ms"][block] - min_start_ms
        keys[block] = (tiles << time_bits) | (offsets >> time_shift)
    order = argsort_uint32(keys)
    positions = np.empty(count, np.intp)
    for block in iter_slices(0, count, GROUP_ROWS):
        positions[order[block]] = np.arange(block.start, block.stop)
    return positions, tile_sizes


def _iter_row_groups(tile_sizes: Column) -> Iterator[slice]:
    """One address, such as a flood's target, can fill a tile that needs many groups."""
    for start, end in pairwise([0, *tile_sizes[tile_sizes > 0].cumsum().tolist()]):
        group_count = max(round((end - start) / GROUP_ROWS), 1)
        yield from iter_slices(start, end, -((start - end) // group_count))


class _Grid:
    """Splits each category into slabs by source, and each slab into tiles by destination."""

    def __init__(self, sample: Records, record_count: int) -> None:
        # The local network is inferred from the most frequent /16s, so it needs no configuration.
        is_ipv4 = sample["src_hi"] == 0
        prefixes = [_get_prefixes(sample[name][is_ipv4]) for name in ("src_lo", "dst_lo")]
        counts = np.bincount(np.concatenate(prefixes), minlength=1 << 16)
        self._prefix_counts = counts.clip(max=2**16 - 1).astype(np.uint16)
        groups_per_row = record_count / count_records(sample) / GROUP_ROWS
        sources = self._build_source_keys(sample)
        self._slab_bounds = _choose_bounds(sources, groups_per_row, 0.5)
        destinations = self._build_destination_keys(sample)
        self._tile_bounds = _choose_bounds(destinations, groups_per_row, 1)
        self.tile_count = len(self._tile_bounds) + 1

    def find_tiles(self, records: Records) -> Column:
        return self._tile_bounds.searchsorted(self._build_destination_keys(records), "right")

    def _build_source_keys(self, records: Records) -> Column:
        source, destination = (
            self._prefix_counts.take(_get_prefixes(records[name])) for name in ("src_lo", "dst_lo")
        )
        is_ipv6 = records["src_hi"] != 0
        is_long = records["duration_ms"] > _LONG_FLOW_MS
        is_inbound = (destination > source) & ~(is_ipv6 | is_long)
        categories = is_long * np.uint8(4) + is_ipv6 * np.uint8(2) + is_inbound
        return _build_keys(categories, records["src_hi"], records["src_lo"])

    def _build_destination_keys(self, records: Records) -> Column:
        slabs = self._slab_bounds.searchsorted(self._build_source_keys(records), "right")
        return _build_keys(slabs, records["dst_hi"], records["dst_lo"])


def _get_prefixes(addresses: Column) -> Column:
    return (addresses >> 16 & 0xFFFF).view(np.intp)


def _build_keys(groups: Column, hi: Column, lo: Column) -> Column:
    """An IPv4 address is whole, and an IPv6 one is cut to its first _ADDRESS_BITS."""
    keys: Column = (lo & 0xFFFFFFFF) * (hi == 0)
    keys |= hi >> 64 - _ADDRESS_BITS
    keys |= groups.astype(np.uint64) << _ADDRESS_BITS
    return keys


def _choose_bounds(keys: Column, groups_per_row: float, exponent: float) -> Column:
    """Split the keys with each index at quantiles, into (their row groups) ** `exponent` parts."""
    keys = np.sort(keys)
    indexes, starts, counts = np.unique(keys >> _ADDRESS_BITS, True, return_counts=True)
    bounds = [indexes << _ADDRESS_BITS]
    for start, count in zip(starts, counts, strict=True):
        part_count = max(round((count * groups_per_row) ** exponent), 1)
        bounds.append(keys[start + np.arange(1, part_count) * count // part_count])
    return np.unique(np.concatenate(bounds))
