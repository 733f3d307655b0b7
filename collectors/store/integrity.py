"""Lists the store's damaged and quarantined files, for System health and `peakhold doctor`."""

import sqlite3
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from collectors.store import backfill_rows, damage, header, mean_archive, resize, retention_file
from collectors.store.header import DamagedFileError
from collectors.store.layout import SERIES_TYPES
from collectors.store.store import SeriesStore


class Damage(NamedTuple):
    path: Path
    reason: str
    is_quarantined: bool


def list_damage(store: SeriesStore) -> list[Damage]:
    """Return the indexed damage that still exists. Only the indexed files are read."""
    entries = []
    for path, recorded_reason in damage.read_damage_index(store.root).items():
        is_quarantined = path.suffix == damage.QUARANTINE_SUFFIX
        if not path.exists():
            reason = None
        else:
            reason = recorded_reason if is_quarantined else _check_file(store, path)
        if reason is None:
            damage.clear_damage(store.root, path)
        else:
            entries.append(Damage(path, reason, is_quarantined))
    return entries


def scan_for_damage(store: SeriesStore) -> list[Damage]:
    """Check every RRD header, every other file and every poll, and index the damage."""
    paths = [*store.root.glob("*.*"), *store.root.glob("*/*/*")]
    for path in paths:
        if path.suffix == damage.QUARANTINE_SUFFIX:
            damage.record_damage(store.root, path, "it was quarantined")
        elif reason := _check_file(store, path):
            damage.record_damage(store.root, path, reason)
    entries = list_damage(store)
    try:
        entries += _check_database(store)
    except sqlite3.DatabaseError as error:
        entries.append(Damage(store.root / "recent.sqlite3", str(error), False))
    return entries


def _check_database(store: SeriesStore) -> Iterator[Damage]:
    layouts = {
        (kind.name, file.name): file for kind in SERIES_TYPES.values() for file in kind.files
    }
    for kind_name, owner, name in store.recent.list_files():
        if file := layouts.get((kind_name, name)):
            path = Path(SERIES_TYPES[kind_name].get_rrd_path(store.root, owner, file))
            if not path.exists():
                yield Damage(path, "it is missing", False)
    if row_count := store.recent.count_damaged_rows():
        reason = f"{row_count:,} of its rows are invalid, and are ignored"
        yield Damage(store.recent.path, reason, False)


def count_unresized_files(store: SeriesStore) -> int:
    """Count the intact RRD files whose retention differs from the store's."""
    retention = store.retention
    file_count = 0
    for path, file in resize.list_rrd_files(store):
        with suppress(DamagedFileError), store.journal.lock_for_reading():
            if file_header := header.read_header(str(path)):
                file_count += not resize.has_retention(file_header, file, retention)
    return file_count


def _check_file(store: SeriesStore, path: Path) -> str | None:
    """Return the reason why `path` is damaged, or None."""
    try:
        if path.suffix == ".rrd":
            with store.journal.lock_for_reading():
                header.read_header(str(path))
        elif path.suffix == ".npy":
            backfill_rows.load_rows(str(path))
        elif path.suffix == mean_archive.SUFFIX and mean_archive.is_damaged(path):
            return "some of its frames do not match their checksums, and are ignored"
        elif path.name == retention_file.FILE_NAME:
            retention_file.parse_retention(path.read_bytes())
    except FileNotFoundError:
        return None
    except (DamagedFileError, PermissionError, IsADirectoryError) as error:
        return str(error)
    return None
