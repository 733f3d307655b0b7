"""Reads each part of a time range from the most suitable tier of an RRD file."""

import math
import os
import struct
from array import array
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import accumulate
from typing import NamedTuple

import cython
import numpy as np
from cython.cimports.libc.stdint import int64_t
from numpy.typing import NDArray

from collectors.store import rrd
from collectors.store.header import DamagedFileError, Header, Structure, get_last_values
from collectors.store.layout import STEP_S, Tier, ceil_to_step, floor_to_step
from collectors.store.rrd import RrdRows
from collectors.store.table import Grid

_VALUE = struct.Struct("=d")
_UNKNOWN = _VALUE.pack(math.nan)
_ONLY_IN_COARSER = _VALUE.pack(rrd.ONLY_IN_COARSER)


class TierRange(NamedTuple):
    step_s: int
    start: int
    end: int


class TierRows(NamedTuple):
    """Consecutive rows as an RRD file stores them: a double for each source, and `known`."""

    start: int
    step_s: int
    means: bytes
    peaks: bytes


def read_tier_rows(
    path: str, header: Header, grid: Grid, strict: bool, extreme: str
) -> tuple[list[TierRows], int]:
    """Return the rows for `grid`, and the longest row step that spans several cells."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_RANDOM)  # see `read_header`
        file: _OpenFile = _OpenFile(descriptor, header)
        pieces, coarsest_s = file.read_tiers(file.tiers, grid, strict, extreme)
    finally:
        os.close(descriptor)
    step_start = floor_to_step(header.last_update, STEP_S)
    if step_start < min(header.last_update, grid.end):  # the unfinished step has no row yet
        values = array("d", get_last_values(header)).tobytes()
        pieces.append(TierRows(step_start, header.last_update - step_start, values, values))
    return pieces, coarsest_s


def concatenate_rows(pieces: Sequence[TierRows], width: int) -> RrdRows:
    """`width` is the number of sources."""
    mean = np.frombuffer(b"".join(piece.means for piece in pieces)).reshape(-1, width + 1)
    peak = np.frombuffer(b"".join(piece.peaks for piece in pieces)).reshape(-1, width + 1)
    starts, ends = np.zeros((2, len(mean)), np.int64)
    stop = 0
    for piece in pieces:
        first = stop
        stop += len(piece.means) // (_VALUE.size * (width + 1))
        starts[first:stop] = piece.start + np.arange(stop - first) * piece.step_s
        ends[first:stop] = starts[first:stop] + piece.step_s
    return RrdRows(starts, ends, mean[:, :-1], peak[:, :-1], np.nan_to_num(mean[:, -1]))


@cython.final
@cython.cclass
class _OpenFile:
    """Reads rows at the offsets that a validated header gives.

    librrd's fetch would open and map the file again for each archive and range.
    """

    tiers: tuple[Tier, ...]
    _descriptor: cython.int
    _last_update: int64_t
    _row_pointers: tuple[int, ...]
    _column_count: int64_t
    _locations: dict[tuple[str, int], tuple[int, int, int]]

    def __init__(self, descriptor: int, header: Header) -> None:
        self._descriptor = descriptor
        self._last_update = header.last_update
        self._row_pointers = header.row_pointers
        self._column_count = len(header.structure.sources)
        self.tiers, self._locations = _locate_archives(header.structure)

    def read_tiers(
        self, tiers: tuple[Tier, ...], grid: Grid, strict: bool, extreme: str
    ) -> tuple[list[TierRows], int]:
        pieces = []
        coarsest_s = STEP_S
        for step_s, first, last in plan_tier_ranges(
            tiers, self._last_update, grid.start, grid.end, grid.step_s
        ):
            if strict:
                first = ceil_to_step(max(first, grid.start), step_s)
                last = floor_to_step(min(last, grid.end), step_s)
            if first >= last:
                continue
            means = self._read_archive("AVERAGE", step_s, first, last)
            if means.startswith(_ONLY_IN_COARSER, (self._column_count - 1) * 8):
                absent_count = np.flatnonzero(self._get_known(means) == rrd.ONLY_IN_COARSER)[-1] + 1
                tiers = self._shorten_tiers(tiers, step_s, first + int(absent_count) * step_s)
                return self.read_tiers(tiers, grid, strict, extreme)
            peaks = means if step_s == STEP_S else self._read_archive(extreme, step_s, first, last)
            pieces.append(TierRows(first, step_s, means, peaks))
            if grid.step_s % step_s and np.nan_to_num(self._get_known(means)).any():
                coarsest_s = max(coarsest_s, step_s)
        return pieces, coarsest_s

    def _get_known(self, rows: bytes) -> NDArray[np.float64]:
        return np.frombuffer(rows)[self._column_count - 1 :: self._column_count]

    def _shorten_tiers(
        self, tiers: tuple[Tier, ...], max_step_s: int, since: int
    ) -> tuple[Tier, ...]:
        """Return `tiers`, of which those up to `max_step_s` begin no earlier than `since`."""
        return tuple(
            Tier(step_s, min(retention_s, floor_to_step(self._last_update, step_s) - since))
            if step_s <= max_step_s
            else Tier(step_s, retention_s)
            for step_s, retention_s in tiers
        )

    @cython.cfunc
    def _read_archive(self, function: str, step_s: int64_t, start: int64_t, end: int64_t) -> bytes:
        """`start` is within the archive's retention. Rows after its newest are unknown."""
        offset: int64_t
        row_count: int64_t
        index, offset, row_count = self._locations[function, step_s]
        newest_row: int64_t = self._row_pointers[index]
        row_size: int64_t = self._column_count * 8
        requested_count: int64_t = (end - start) // step_s
        age_rows: int64_t = max(self._last_update // step_s - start // step_s, 0)
        count: int64_t = min(requested_count, age_rows)
        first: int64_t = (newest_row + 1 - age_rows) % row_count
        unwrapped_count: int64_t = min(count, row_count - first)
        content = os.pread(self._descriptor, unwrapped_count * row_size, offset + first * row_size)
        if unwrapped_count < count:
            content += os.pread(self._descriptor, (count - unwrapped_count) * row_size, offset)
        if len(content) != count * row_size:
            raise DamagedFileError("it was truncated while it was read")
        if count < requested_count:
            content += _UNKNOWN * (self._column_count * (requested_count - count))
        return content


@lru_cache(maxsize=64)
def _locate_archives(
    structure: Structure,
) -> tuple[tuple[Tier, ...], dict[tuple[str, int], tuple[int, int, int]]]:
    """Return the tiers; and each archive's index, offset and row count by function and step."""
    locations = {}
    offset = structure.header_size
    for index, archive in enumerate(structure.archives):
        locations[archive.function, archive.step_s] = index, offset, archive.row_count
        offset += archive.row_count * len(structure.sources) * _VALUE.size
    return tuple(rrd.get_tiers(Header(b"", structure, 0))), locations


@lru_cache(maxsize=64)  # a page reads the same range from many files that were updated together
def plan_tier_ranges(
    tiers: tuple[Tier, ...], last_update: int, start: int, end: int, requested_step_s: int
) -> Sequence[TierRange]:
    """Return ranges in time order, each from the coarsest tier that divides `requested_step_s`.

    Finer tiers fill the edges, including the unfinished row. Where they have expired, a range may
    extend past `start` or `end`.
    """
    steps = [tier.step_s for tier in tiers]
    end = min(end, floor_to_step(last_update, steps[0]))
    coarsest_index = max(
        index for index, step_s in enumerate(steps) if requested_step_s % step_s == 0
    )
    # The time from which each tier is the finest one retained, on a row boundary of the next.
    horizons = [
        ceil_to_step(floor_to_step(last_update, step_s) - retention_s, coarser_s)
        for (step_s, retention_s), coarser_s in zip(tiers, [*steps[1:], steps[-1]], strict=True)
    ]
    horizons = list(accumulate(reversed(horizons), max))[::-1]
    ranges: list[TierRange] = []
    for finest_index in reversed(range(len(tiers))):
        until = min(end, horizons[finest_index - 1]) if finest_index else end
        usable_steps = steps[finest_index : max(finest_index, coarsest_index) + 1]
        ranges += _split_range(usable_steps, max(start, horizons[finest_index]), until)
    return ranges


def _split_range(steps: Sequence[int], start: int, end: int) -> Iterator[TierRange]:
    if start >= end:
        return
    *finer_steps, step_s = steps
    first = ceil_to_step(start, step_s)
    last = floor_to_step(end, step_s)
    if not finer_steps:
        yield TierRange(step_s, floor_to_step(start, step_s), ceil_to_step(end, step_s))
    elif first >= last:
        yield from _split_range(finer_steps, start, end)
    else:
        yield from _split_range(finer_steps, start, first)
        yield TierRange(step_s, first, last)
        yield from _split_range(finer_steps, last, end)
