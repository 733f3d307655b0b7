"""Builds the RRD updates that store a device's samples."""

import logging
from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from collectors.store import damage, header, mean_archive, rewinding, rrd
from collectors.store.epochs import MAX_SAMPLE_S, Retiming
from collectors.store.gaps import Gap, GapReason
from collectors.store.header import DamagedFileError, Header
from collectors.store.journal import JournalEntry
from collectors.store.layout import PORT, TRAFFIC, FileLayout
from collectors.store.samples import OwnedGap, Samples
from collectors.store.store import SeriesStore
from collectors.store.update_text import UpdateBuilder

logger = logging.getLogger(__name__)


class RrdUpdates:
    """The journal entries that append `samples` to their files, and the samples' gaps.

    It needs `Journal.lock_for_writing`, since it creates missing files and quarantines damaged
    ones. `flushed_until` is the end of the device's last flush.
    """

    def __init__(self, store: SeriesStore, samples: Samples, flushed_until: int = 0) -> None:
        self._store = store
        self._samples = samples
        self._flushed_until = flushed_until
        self._builder = UpdateBuilder(samples)
        owners, first_rows = np.unique(samples.owners, return_index=True)
        bounds = pairwise([*first_rows.tolist(), len(samples)])
        # Each owner, the start of its first sample, and its rows.
        self._owners = [
            (samples.owners.item(first), samples.starts.item(first), slice(first, stop))
            for first, stop in bounds
        ]
        self._creation_times = store.recent.get_creation_times(samples.kind, owners.tolist())
        self._unrecorded_files: list[tuple[int, FileLayout, int]] = []
        self._max_update = (
            max(store.clock.get_wall_time(), int(samples.ends.max(initial=0))) + MAX_SAMPLE_S
        )
        self.gaps: list[OwnedGap] = []
        self.entries = [entry for file in samples.kind.files for entry in self._build_entries(file)]
        self.gaps += samples.iter_gaps()
        if self._unrecorded_files:
            store.recent.add_files(samples.kind, self._unrecorded_files)

    def _build_entries(self, file: FileLayout) -> Iterator[JournalEntry]:
        kind = self._samples.kind
        columns = kind.get_columns(file)
        for owner, start, rows in self._owners:
            path = kind.get_rrd_path(self._store.root, owner, file)
            is_recorded = (owner, file.name) in self._creation_times
            file_header, is_lost = self._open_file(path, start)
            is_lost |= is_recorded
            # Once a fault file is lost, zeros are no longer implied and must be stored.
            needs_fault = file.is_created_on_first_fault and not is_lost
            if file_header is None and self._builder.has_value(rows, columns, needs_fault):
                self._store.journal.report_progress()
                if is_lost:
                    logger.error("%s was damaged or deleted, and is recreated.", path)
                rrd.create_file(path, file, self._store.retention, start, is_replacement=is_lost)
                file_header = header.read_header(path)
            elif file_header and file is kind.files[0]:
                self._record_downtime(owner, file_header.last_update, start)
            if not is_recorded and (file_header or is_lost):
                created_at = 0 if is_lost or not file_header else file_header.metadata.started_at
                self._unrecorded_files.append((owner, file, created_at))
            if file_header:
                yield JournalEntry(path, file_header, self._builder.build_updates(rows, columns))

    def _open_file(self, path: str, start: int) -> tuple[Header | None, bool]:
        """Return the header of a file that accepts samples from `start`, and if it was damaged."""
        try:
            file_header = header.read_header(path)
        except DamagedFileError as error:
            damage.quarantine_file(self._store.root, path, str(error))
            return None, True
        if file_header and file_header.last_update > self._max_update:
            # No retiming covers it: format 1 wrote it, or it was restored, with a wrong clock.
            end = file_header.last_update
            logger.error("%s ends %d s in the future, and is rewound.", path, end - start)
            retiming = Retiming(0, 0, end, end, start - end)
            for pending_path in rewinding.prepare_retiming(self._store.root, path, retiming):
                with self._store.journal.lock_files():
                    rewinding.commit_pending(pending_path)
            file_header = header.read_header(path)
        return file_header, False

    def _record_downtime(self, owner: int, last_update: int, start: int) -> None:
        if start > self._flushed_until and last_update < start:
            gap = Gap(last_update, start, GapReason.NOT_POLLED)
            self.gaps.append(OwnedGap(owner, self._samples.kind.sources[0], gap))
        if self._samples.kind is PORT and start - last_update > mean_archive.MAX_UNARCHIVED_GAP_S:
            # The update that ends the gap may overwrite 5-minute rows that are not archived yet.
            self._store.journal.report_progress()
            mean_archive.archive_before_gap(
                PORT.get_rrd_path(self._store.root, owner, TRAFFIC), start
            )
