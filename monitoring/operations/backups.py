"""Creates and restores point-in-time backups of the data directory and the database."""

import os
import shutil
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from django.conf import settings
from django.db import OperationalError

from collectors.errors import InputError
from collectors.files import TEMP_SUFFIX
from flows import spool
from flows.store import catalog
from flows.store.retention import copy_retention
from flows.store.store import FlowStore
from monitoring.core import audit, data_format, processes, runtime
from monitoring.operations import archive, database, saved_settings

_FILE_PATTERNS = (
    data_format.VERSION_FILE,
    saved_settings.FILE,
    "usual.npz",
    "keys/*",
    "profiles/*",
    "imports/*",
    "series/retention.json",
    "series/*/*/*",
)
_RECENT_POLLS_FILE = "series/recent.sqlite3"


def create_backup(
    path: Path, report_progress: Callable[[int, int], None], *, include_flows: bool
) -> int:
    """Return the number of files. Polling continues; only the RRD writer is blocked."""
    state_dir = settings.STATE_DIR
    store = runtime.get_series_store()
    if path.exists():
        raise InputError(f"{path} exists. Give the name of a new file, such as peakhold.tar.zst.")
    if not (database.has_devices_or_users() or _has_measurements()):
        raise InputError(
            f"{state_dir} holds no device, user or flow. Set PEAKHOLD_DATA_DIR to the directory "
            "that peakhold serve uses."
        )
    store.recent.is_holding()  # creates recent.sqlite3 if it is missing
    try:
        with _create_staging_directory() as staging, archive.create_archive(path) as writer:
            with store.journal.lock_for_writing():
                files = [
                    file
                    for pattern in _FILE_PATTERNS
                    for file in state_dir.glob(pattern)
                    if file.suffix != TEMP_SUFFIX and file.is_file()
                ]
                for done_count, file in enumerate(archive.prefetch_files(files), 1):
                    with suppress(FileNotFoundError):
                        writer.add_file(file, str(file.relative_to(state_dir)))
                    report_progress(done_count, len(files))
                # Last, so that they include the polls since the start, and each file's port.
                (staging / "series").mkdir()
                database.snapshot_sqlite_file(
                    state_dir / _RECENT_POLLS_FILE, staging / _RECENT_POLLS_FILE
                )
                database.export_sqlite_file(staging / data_format.DATABASE_FILE)
            if include_flows:
                _link_flow_files(runtime.get_flow_store(), staging / "flows")
            else:
                copy_retention(runtime.get_flow_store(), staging / "flows")
            for file in filter(Path.is_file, sorted(staging.rglob("*"))):
                writer.add_file(file, str(file.relative_to(staging)))
    except (OSError, sqlite3.Error, OperationalError) as error:
        raise InputError(
            f"{path} was not written: {getattr(error, 'strerror', None) or error}."
        ) from None
    audit.record_change("backup", path, "written")
    return len(writer.checksums)


def restore_backup(path: Path, report_progress: Callable[[int, int], None]) -> int:
    """Return the number of files. The data directory and the database must be empty."""
    state_dir = settings.STATE_DIR
    database.require_empty_database()
    if _has_measurements():
        raise InputError(f"{state_dir} has series or flows. Use an empty data directory.")
    with _create_staging_directory() as staging:
        for member_count in archive.extract_archive(path, staging):
            report_progress(member_count, 0)
        data_format.check_version(staging, "This backup")
        os.sync()
        database_path = staging / data_format.DATABASE_FILE
        # The database is loaded last, so that an interrupted restore is detected at the start.
        (state_dir / data_format.STAMP_FILE).unlink(missing_ok=True)
        for entry in sorted(set(staging.iterdir()) - {database_path}):
            shutil.rmtree(state_dir / entry.name, ignore_errors=True)
            entry.replace(state_dir / entry.name)
        database.load_sqlite_file(database_path)
    for name in (_RECENT_POLLS_FILE, f"flows/{catalog.CATALOG_FILE_NAME}"):
        if (state_dir / name).exists():
            with closing(sqlite3.connect(state_dir / name)) as connection:
                connection.execute("PRAGMA journal_mode = WAL")  # a snapshot does not use WAL
    audit.record_change("backup", path, "restored")
    return member_count - 1  # without the manifest


def _has_measurements() -> bool:
    patterns = ("series/*/*/*", "flows/segments/*")
    return any(any(settings.STATE_DIR.glob(pattern)) for pattern in patterns)


@contextmanager
def _create_staging_directory() -> Iterator[Path]:
    with processes.use_process_lock("backup"):
        directory = settings.STATE_DIR / "staging"
        shutil.rmtree(directory, ignore_errors=True)
        directory.mkdir()
        try:
            yield directory
        finally:
            shutil.rmtree(directory)


def _link_flow_files(store: FlowStore, directory: Path) -> None:
    """Flow files are immutable, so a hard link preserves one that the decoder then deletes."""
    for name in ("spool", "segments"):
        (directory / name).mkdir(parents=True)
    with store.catalog.open_transaction():
        database.snapshot_sqlite_file(
            store.directory / catalog.CATALOG_FILE_NAME, directory / catalog.CATALOG_FILE_NAME
        )
        segment_paths = [
            store.segment_dir / name for segment in store.list_segments() for name in segment.files
        ]
        for path in (*spool.list_spool_files(store.spool_dir).values(), *segment_paths):
            with suppress(FileNotFoundError):
                (directory / path.parent.name / path.name).hardlink_to(path)
