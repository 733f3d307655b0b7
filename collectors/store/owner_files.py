"""Reads one port's or sensor's RRD files, followed by its samples that are not flushed yet."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from collectors.store import damage, header, rrd
from collectors.store.gaps import Gap, GapReason, clip_gaps
from collectors.store.header import DamagedFileError, Header
from collectors.store.layout import (
    STEP_S,
    FileLayout,
    floor_to_step,
)
from collectors.store.locks import StoreBusyError
from collectors.store.rrd import RrdRows
from collectors.store.samples import Samples
from collectors.store.store import SeriesStore
from collectors.store.table import Floats, Grid, SeriesTable
from collectors.store.tiers import TierRows, concatenate_rows, read_tier_rows

logger = logging.getLogger(__name__)


@dataclass
class OwnerFiles:
    _store: SeriesStore
    _owner: int
    _recent: Samples
    # The clock stepped back, so `_recent` takes precedence over rows at the same times.
    _overrides_files: bool
    # None for a file that is missing or unreadable.
    _headers: dict[FileLayout, Header | None] = field(default_factory=dict)
    _unreadable: set[FileLayout] = field(default_factory=set)
    _is_locked: bool = False

    @contextmanager
    def hold_lock(self) -> Iterator[None]:
        """Lock the store once for all reads in this block."""
        with self._store.journal.lock_for_reading():
            self._is_locked = True
            try:
                yield
            finally:
                self._is_locked = False

    def read_table(
        self, file: FileLayout, grid: Grid, strict: bool, *, is_negated: bool = False
    ) -> SeriesTable:
        pieces, coarsest_s, file_end = self._read_file_before_recent(
            file, grid, strict, "MIN" if is_negated else "MAX"
        )
        consolidator = grid.create_consolidator(len(file.sources), -1 if is_negated else 1)
        for piece in pieces:
            consolidator.add_tier_rows(*piece, file_end)
        if len(self._recent):
            starts, ends, known_fraction = self._recent_spans
            values = self._recent.values[:, self._recent.kind.get_columns(file)]
            consolidator.add_rows(starts, ends, values, values, known_fraction, file_end)
        return SeriesTable.from_consolidator(consolidator, grid, coarsest_s)

    @cached_property
    def _recent_spans(self) -> tuple[Floats, Floats, Floats]:
        """The recent samples' starts, ends and known fractions."""
        recent = self._recent
        return (
            recent.starts.astype(np.float64),
            recent.ends.astype(np.float64),
            np.ones(len(recent)),
        )

    def _get_path(self, file: FileLayout) -> str:
        return self._recent.kind.get_rrd_path(self._store.root, self._owner, file)

    def _read_file(
        self, file: FileLayout, grid: Grid | None, strict: bool = False, extreme: str = "MAX"
    ) -> tuple[list[TierRows], int]:
        """Validate the header, cache it in `_headers`, and read the rows of `grid`, if any."""
        path = self._get_path(file)
        self._headers[file] = None
        try:
            with nullcontext() if self._is_locked else self._store.journal.lock_for_reading():
                file_header = self._headers[file] = header.read_header(path)
                if file_header and grid:
                    return read_tier_rows(path, file_header, grid, strict, extreme)
        except StoreBusyError:
            raise
        except (OSError, rrd.RrdError) as error:
            self._headers[file] = None
            self._unreadable.add(file)
            if isinstance(error, DamagedFileError):
                damage.record_damage(self._store.root, path, str(error))
            else:
                logger.error("%s cannot be read: %s", path, error)
        return [], STEP_S

    def get_header(self, file: FileLayout) -> Header | None:
        if file not in self._headers:
            self._read_file(file, None)
        return self._headers[file]

    @cached_property
    def _creation_times(self) -> dict[tuple[int, str], int]:
        return self._store.recent.get_creation_times(self._recent.kind, [self._owner])

    def is_lost(self, file: FileLayout) -> bool:
        return self.get_header(file) is None and (
            file in self._unreadable or (self._owner, file.name) in self._creation_times
        )

    def list_lost_ranges(self, file: FileLayout) -> list[Gap]:
        """Return the time range that a damaged or deleted file held, if any."""
        if (file_header := self.get_header(file)) and file_header.metadata.is_replacement:
            end = file_header.metadata.started_at
        elif self.is_lost(file):
            now = floor_to_step(self._store.clock.get_wall_time(), STEP_S)
            end = int(self._recent.starts.min(initial=now))
        elif file.is_created_on_first_fault and file is not (
            first_file := self._recent.kind.files[0]
        ):
            # The zeros before the first fault are implied by the first file, and lost with it.
            started_at = file_header.metadata.started_at if file_header else 1 << 62
            return clip_gaps(self.list_lost_ranges(first_file), 0, started_at)
        else:
            return []
        return [Gap(self._creation_times.get((self._owner, file.name), 0), end, GapReason.DAMAGED)]

    def _read_file_before_recent(
        self, file: FileLayout, grid: Grid, strict: bool, extreme: str
    ) -> tuple[list[TierRows], int, int]:
        """Like `_read_file`, and also return the time from which the recent samples apply."""
        recent = self._recent
        file_end = 1 << 62
        if self._overrides_files and len(recent) and grid.start < recent.ends[-1]:
            file_end = int(recent.starts[0])
            grid = Grid(grid.start, max(grid.start, min(grid.end, file_end)), grid.step_s)
        # Whatever is flushed after the header was read is also in `recent`.
        cached_header = self._headers.get(file)
        if cached_header and cached_header.last_update <= grid.start:
            return [], STEP_S, min(cached_header.last_update, file_end)
        pieces, coarsest_s = self._read_file(file, grid, strict, extreme)
        file_header = self._headers[file]
        return pieces, coarsest_s, min(file_header.last_update, file_end) if file_header else 0

    def read_rows(self, file: FileLayout, grid: Grid) -> RrdRows:
        """Return the rows that `read_table` would consolidate."""
        pieces, _, file_end = self._read_file_before_recent(file, grid, False, "MAX")
        recent = self._recent[self._recent.ends > file_end]
        values = recent.values[:, recent.kind.get_columns(file)]
        starts = np.maximum(recent.starts, file_end)
        recent_rows = RrdRows(starts, recent.ends, values, values, np.ones(len(recent)))
        stored_rows = concatenate_rows(pieces, len(file.sources))
        return RrdRows(*map(np.concatenate, zip(stored_rows, recent_rows, strict=True)))
