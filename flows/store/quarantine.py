"""Detects and quarantines damaged Parquet files, so that no query or compaction reads one."""

import logging
import sqlite3
from collections import defaultdict
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path

from flows.store import checksums
from flows.store.checksums import FileChecksum
from flows.store.clock import get_checkpoint_time
from flows.store.losses import Loss, add_loss
from flows.store.store import FlowStore, Segment
from flows.store.tables import RECORDS, ROLLUPS

logger = logging.getLogger(__name__)

DAMAGED_SUFFIX = ".damaged"


def quarantine_damaged_files(
    store: FlowStore, paths: Iterable[str], *, force: bool = False
) -> bool:
    """Verify the `paths` that changed since their last verification, or with `force` all of them.

    Return whether any is no longer in the catalog, in which case a query must be planned again.
    """
    files = {path.rpartition("/")[2] for path in paths}
    files_by_segment = defaultdict(set)
    for file in files if force else find_changed_files(store, files):
        files_by_segment[file.rpartition("-")[0]].add(file)
    is_outdated = False
    verified = dict[str, FileChecksum]()
    for name, suspect_files in files_by_segment.items():
        segment = next(iter(store.list_segments("name = ?", name)), None)
        if not segment or not suspect_files.issubset(segment.files):
            is_outdated = True
            continue
        damaged, intact = _verify_files(store, segment, suspect_files)
        verified |= intact
        if damaged:
            _quarantine_files(store, segment, damaged)
            is_outdated = True
    if verified:
        # This only saves work, so a full disk or a busy catalog must not fail the query.
        with suppress(sqlite3.OperationalError), store.catalog.open_transaction():
            for file, checksum in verified.items():
                checksums.save_checksum(store.catalog, file, checksum)
    return is_outdated


def find_changed_files(store: FlowStore, files: Collection[str]) -> list[str]:
    """Return the `files` whose stat signature has changed since their last verification."""
    stored = checksums.load_checksums(store.catalog, files)
    directory = str(store.segment_dir)
    return [
        file
        for file in files
        if file not in stored
        or stored[file].signature != checksums.read_signature(f"{directory}/{file}")
    ]


def find_damaged_files(store: FlowStore, segment: Segment) -> list[Path]:
    """Verify every file of `segment`, without changing anything."""
    files, _ = _verify_files(store, segment, segment.files)
    # The decoder may have merged or expired it meanwhile.
    is_listed = not files or store.list_segments("name = ?", segment.name) == [segment]
    return [store.segment_dir / file for file in sorted(files) if is_listed]


def _verify_files(
    store: FlowStore, segment: Segment, files: Collection[str]
) -> tuple[set[str], dict[str, FileChecksum]]:
    """Return the damaged files, and the checksums of intact ones that the catalog should save."""
    stored = checksums.load_checksums(store.catalog, segment.files)
    unregistered = set(segment.files) - stored.keys()
    current = {file: _read_checksum(store, file) for file in {*files, *unregistered}}
    damaged = {
        file
        for file, checksum in current.items()
        if not checksum or (file in stored and checksum.crc32 != stored[file].crc32)
    }
    if unregistered:
        from flows.store.validation import find_invalid_files  # pyarrow is slow to import

        damaged |= find_invalid_files(store, segment)
    return damaged, {
        file: checksum
        for file, checksum in current.items()
        if checksum and file not in damaged and checksum != stored.get(file)
    }


def _read_checksum(store: FlowStore, file: str) -> FileChecksum | None:
    store.report_progress()
    try:
        return checksums.compute_checksum(store.segment_dir / file)
    except FileNotFoundError, IsADirectoryError:
        return None
    except OSError as error:
        if error.errno not in checksums.MEDIA_ERRORS:
            raise
        return None


def _quarantine_files(store: FlowStore, segment: Segment, files: set[str]) -> None:
    """Rollups are rebuilt from intact records, and intact rollups replace damaged records."""
    records_file = segment.get_file_name(RECORDS)
    now = get_checkpoint_time(store.catalog)
    has_records = bool(segment.records_bytes) and records_file not in files
    has_rollups = bool(segment.rollup_bytes) and files == {records_file}
    with store.catalog.open_transaction():
        if store.list_segments("name = ?", segment.name) != [segment]:
            return  # merged or quarantined by another process
        if has_records:
            store.catalog.execute_sql(
                "UPDATE segments SET tier = 1, rollup_bytes = 0, transit_count = 0 WHERE name = ?",
                segment.name,
            )
            store.discard_files(map(segment.get_file_name, ROLLUPS), now)
        elif has_rollups:
            store.remove_records(segment, now)
        else:
            store.remove_segment(segment, now)
        if not has_records:
            file = f"{store.segment_dir.name}/{min(files)}"
            loss = Loss(
                file, segment.start_ms, segment.end_ms, segment.record_count, None, has_rollups
            )
            add_loss(store.catalog, loss)
    if has_records:
        result = "it will be rebuilt from the records"
    elif has_rollups:
        result = f"{segment.record_count:,} flows remain only as rollups"
    else:
        result = f"{segment.record_count:,} flows are lost"
    for file in sorted(files):
        with suppress(FileNotFoundError):
            (store.segment_dir / file).replace(store.directory / f"{file}{DAMAGED_SUFFIX}")
        logger.error("%s is damaged and was quarantined; %s.", file, result)
