"""The tables of recent.sqlite3, and their migration from format 1."""

import sqlite3
from contextlib import suppress
from pathlib import Path

from collectors.store import damage, header
from collectors.store.header import DamagedFileError, Metadata
from collectors.store.layout import SERIES_TYPES

VERSION = 2

_VERSION_1 = (
    """CREATE TABLE polls (
        id INTEGER PRIMARY KEY AUTOINCREMENT, device INTEGER, kind TEXT, end INTEGER,
        provisional INTEGER, records BLOB)""",
    "CREATE INDEX polls_by_device ON polls (device, id)",
    """CREATE TABLE flushes (
        device INTEGER PRIMARY KEY, through_poll INTEGER DEFAULT 0, due_at INTEGER DEFAULT 0)""",
    """CREATE TRIGGER first_poll AFTER INSERT ON polls
        BEGIN INSERT OR IGNORE INTO flushes (device) VALUES (NEW.device); END""",
    """CREATE TABLE gaps (
        kind TEXT, owner INTEGER, end INTEGER, source TEXT, start INTEGER, reason INTEGER,
        PRIMARY KEY (kind, owner, end, source)) WITHOUT ROWID""",
    """CREATE TABLE late (
        id INTEGER PRIMARY KEY, device INTEGER, kind TEXT, end INTEGER, records BLOB)""",
    "CREATE INDEX late_by_device ON late (device)",
    "CREATE TABLE era (boot_id TEXT, clock_offset REAL, first_poll INTEGER, held_until REAL)",
)
_VERSION_2 = (
    "ALTER TABLE polls ADD checksum INTEGER",
    "ALTER TABLE late ADD provisional INTEGER DEFAULT 0",
    "ALTER TABLE late ADD checksum INTEGER",
    "ALTER TABLE era ADD previous_end INTEGER DEFAULT 0",
    "ALTER TABLE era ADD shift INTEGER DEFAULT 0",
    "ALTER TABLE era ADD seen_at INTEGER DEFAULT 0",
    # Format 1 left `held_until` set after a hold, and did not record the size of the step.
    "UPDATE era SET held_until = 0 WHERE first_poll <= (SELECT max(through_poll) FROM flushes)",
    """UPDATE era SET previous_end = coalesce(
        (SELECT end FROM polls WHERE id < first_poll ORDER BY id DESC LIMIT 1), 0)""",
    """UPDATE era SET shift = coalesce(
        (SELECT end FROM polls WHERE id >= first_poll ORDER BY id LIMIT 1) - previous_end - 20, 0)
        / 20 * 20 WHERE held_until AND previous_end""",
    """CREATE TABLE clock_epochs (
        id INTEGER PRIMARY KEY, previous_end INTEGER, start INTEGER, shift INTEGER)""",
    """CREATE TABLE retimings (
        id INTEGER PRIMARY KEY, first_poll INTEGER, previous_end INTEGER, start INTEGER,
        shift INTEGER, last_path TEXT DEFAULT '')""",
    """CREATE TABLE files (
        kind TEXT, owner INTEGER, name TEXT, created_at INTEGER,
        PRIMARY KEY (kind, owner, name)) WITHOUT ROWID""",
)


def migrate_database(database: sqlite3.Connection, root: Path) -> None:
    if _get_version(database) >= VERSION:
        return
    database.execute("PRAGMA journal_mode = WAL")
    with database:
        database.execute("BEGIN IMMEDIATE")
        if (version := _get_version(database)) < VERSION:  # another process may have migrated it
            statements = _VERSION_2 if version else (*_VERSION_1, *_VERSION_2)
            for statement in statements:
                database.execute(statement)
            _register_existing_files(database, root)
            database.execute(f"PRAGMA user_version = {VERSION}")


def _get_version(database: sqlite3.Connection) -> int:
    return int(database.execute("PRAGMA user_version").fetchone()[0])


def _register_existing_files(database: sqlite3.Connection, root: Path) -> None:
    for kind_name in SERIES_TYPES:
        for path in root.glob(f"{kind_name}/*/*-*.rrd*"):
            stem = path.name.partition(".")[0]
            owner, _, name = stem.partition("-")
            is_quarantined = path.suffix == damage.QUARANTINE_SUFFIX
            if owner.isdecimal() and (is_quarantined or path.name == f"{stem}.rrd"):
                row = kind_name, int(owner), name
                database.execute("INSERT OR IGNORE INTO files VALUES (?, ?, ?, 0)", row)
            if is_quarantined:
                damage.record_damage(root, path, "it was quarantined before the upgrade")
                _disable_implied_zeros(str(path.with_name(f"{stem}.rrd")))


def _disable_implied_zeros(path: str) -> None:
    """The file at `path` replaced a damaged one, so the time before it is unknown and not 0."""
    with suppress(DamagedFileError):
        file_header = header.read_header(path)
        if file_header and not file_header.metadata.started_at:
            header.write_checksum(path, Metadata(started_at=header.MIN_TIMESTAMP))
