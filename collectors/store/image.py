"""An RRD file in memory, for the changes that librrd cannot make: resizing and rewinding."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from collectors.store import header, rrd
from collectors.store.header import DamagedFileError, Header
from collectors.store.layout import DAY_S, FileLayout, floor_to_step


@dataclass
class RrdImage:
    header: Header
    # For each archive, its rows from oldest to newest. The last column is `known`.
    archives: list[NDArray[np.float64]]

    @classmethod
    def from_bytes(cls, content: bytes, file: FileLayout) -> Self:
        file_header = header.parse_series_header(content, file)
        structure = file_header.structure
        if len(content) != structure.file_size:
            raise DamagedFileError(f"it has {len(content):,} bytes of {structure.file_size:,}")
        rows = np.frombuffer(content, np.float64, offset=structure.header_size)
        bounds = np.cumsum([archive.row_count for archive in structure.archives[:-1]])
        rings = np.split(rows.reshape(-1, len(structure.sources)), bounds)
        return cls(
            file_header,
            [
                np.roll(ring, -1 - pointer, axis=0)
                for ring, pointer in zip(rings, file_header.row_pointers, strict=True)
            ],
        )

    def to_bytes(self) -> bytes:
        content = header.set_row_counts(self.header, [len(rows) for rows in self.archives])
        return b"".join((content, *(rows.tobytes() for rows in self.archives)))

    def get_row_ends(self, index: int, last_update: int | None = None) -> NDArray[np.int64]:
        """The end of each row of archive `index`, as at `last_update` if that is given."""
        step_s = self.header.structure.archives[index].step_s
        newest_end = floor_to_step(last_update or self.header.last_update, step_s)
        return newest_end - np.arange(len(self.archives[index]))[::-1] * step_s

    def get_rows(self, index: int, ends: NDArray[np.int64]) -> NDArray[np.float64]:
        """Return archive `index`'s rows that end at `ends`, with absent rows where it has none."""
        stored = self.archives[index]
        step_s = self.header.structure.archives[index].step_s
        positions = (
            len(stored) - 1 - (floor_to_step(self.header.last_update, step_s) - ends) // step_s
        )
        is_stored = (positions >= rrd.SPARE_ROWS) & (positions < len(stored))
        rows = np.tile(self.make_absent_row(index), (len(ends), 1))
        rows[is_stored] = stored[positions[is_stored]]
        return rows

    def make_absent_row(self, index: int) -> NDArray[np.float64]:
        """Return an unknown row, which redirects the reader to a coarser archive if any."""
        archives = self.header.structure.archives
        row = np.full(len(self.header.structure.sources), np.nan)
        if archives[index].step_s < archives[-1].step_s:
            row[-1] = rrd.ONLY_IN_COARSER
        return row

    def resize_archives(self, row_counts: list[int]) -> None:
        for index, row_count in enumerate(row_counts):
            if row_count != len(self.archives[index]):
                step_s = self.header.structure.archives[index].step_s
                ends = self.get_row_ends(index)[-1] - np.arange(row_count)[::-1] * step_s
                self.archives[index] = self.get_rows(index, ends)

    def rollback_rows(self, timestamp: int) -> None:
        """Drop all rows after the midnight at or before `timestamp`."""
        midnight = floor_to_step(timestamp, DAY_S)
        self.archives = [
            self.get_rows(index, self.get_row_ends(index, midnight))
            for index in range(len(self.archives))
        ]
        self.header = header.reset_state(self.header, midnight)
