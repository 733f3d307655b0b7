"""The SQLite database that lists the valid Parquet files and stores the decoder's state."""

import sqlite3
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import orjson

CATALOG_FILE_NAME = "catalog.sqlite3"
# Table and column names are part of the stored format. `litter` lists discarded files, `held` has
# the sets that wait for a template, and `learnt` and `counted` are an exporter's state and stats.
_SCHEMA = """
CREATE TABLE IF NOT EXISTS segments (
    name TEXT PRIMARY KEY, tier INTEGER, records INTEGER, start_ms INTEGER, end_ms INTEGER,
    stored_at REAL, records_bytes INTEGER, rollup_bytes INTEGER);
CREATE INDEX IF NOT EXISTS segments_by_end ON segments (end_ms);
CREATE INDEX IF NOT EXISTS segments_by_tier ON segments (tier);
CREATE TABLE IF NOT EXISTS litter (file TEXT PRIMARY KEY, since REAL);
CREATE TABLE IF NOT EXISTS streams (
    id INTEGER PRIMARY KEY, opened_at REAL, exporter TEXT, protocol TEXT, domain INTEGER,
    sampler INTEGER, template INTEGER, rate REAL, source TEXT, has_packets INTEGER,
    is_egress INTEGER);
CREATE TABLE IF NOT EXISTS exporters (address TEXT PRIMARY KEY, learnt BLOB, counted BLOB);
CREATE TABLE IF NOT EXISTS held (
    id INTEGER PRIMARY KEY, exporter TEXT, protocol TEXT, domain INTEGER, template INTEGER,
    arrived_ms INTEGER, exported_ms INTEGER, uptime_ms INTEGER, body BLOB);
CREATE INDEX IF NOT EXISTS held_by_template ON held (exporter, protocol, domain, template);
CREATE TABLE IF NOT EXISTS imports (fingerprint TEXT PRIMARY KEY);
CREATE TABLE IF NOT EXISTS imported_files (path TEXT PRIMARY KEY, size INTEGER, changed_at REAL);
CREATE TABLE IF NOT EXISTS as_names (number INTEGER PRIMARY KEY, name TEXT);
CREATE TABLE IF NOT EXISTS notes (name TEXT PRIMARY KEY, value BLOB);
"""
# A minute early, since the modification times that it is compared with are coarse.
_SET_CREATION_TIME = (
    "INSERT OR IGNORE INTO notes VALUES ('created_at', CAST(strftime('%s') - 60 AS TEXT));"
)
# Format 1 is the schema above.
_TO_VERSION_2 = (
    "ALTER TABLE segments ADD COLUMN transit_count INTEGER NOT NULL DEFAULT 0",
    "ALTER TABLE segments ADD COLUMN verified_at REAL",
    "ALTER TABLE held ADD COLUMN stored_at REAL",
    "CREATE INDEX held_by_age ON held (stored_at)",
    "CREATE TABLE checksums (file TEXT PRIMARY KEY, crc32 INTEGER, signature TEXT) WITHOUT ROWID",
    """CREATE TABLE losses (
        file TEXT, start_ms INTEGER, end_ms INTEGER, record_count INTEGER, frame_count INTEGER,
        has_rollups INTEGER, detected_at REAL)""",
    "CREATE TABLE forgotten_exporters (address TEXT, first_seen REAL, last_seen REAL)",
    "CREATE TABLE exporter_gaps (address TEXT, start REAL, end REAL)",
    "CREATE INDEX exporter_gaps_by_address ON exporter_gaps (address)",
    # Format 1 did not store its retention, so that of existing flows is unknown.
    "INSERT INTO notes SELECT 'is_retention_unknown', 'true' FROM segments LIMIT 1",
)
_TO_VERSION_3 = (
    "ALTER TABLE held ADD COLUMN port INTEGER NOT NULL DEFAULT 0",
    "DROP INDEX held_by_template",
    "CREATE INDEX held_by_template ON held (exporter, protocol, domain, template, port)",
    "ALTER TABLE streams ADD COLUMN sequence INTEGER",
    "ALTER TABLE streams ADD COLUMN port INTEGER NOT NULL DEFAULT 0",
    "CREATE TABLE flow_counters (id INTEGER PRIMARY KEY, owner TEXT, entries BLOB)",
)
_TO_VERSION_4 = ("ALTER TABLE segments ADD COLUMN step_ms INTEGER NOT NULL DEFAULT 0",)
# By the `user_version` that each results in.
_MIGRATIONS = {2: _TO_VERSION_2, 3: _TO_VERSION_3, 4: _TO_VERSION_4}


class Catalog:
    def __init__(self, directory: Path | None) -> None:
        """If `directory` is None, the catalog is in memory."""
        self._path = directory / CATALOG_FILE_NAME if directory else ":memory:"
        self._local = threading.local()

    @property
    def _connection(self) -> sqlite3.Connection:
        if not hasattr(self._local, "connection"):
            self._local.connection = self._open_connection()
        connection: sqlite3.Connection = self._local.connection
        return connection

    def _open_connection(self) -> sqlite3.Connection:
        connection = sqlite3.connect(self._path, timeout=60, isolation_level=None)
        if not connection.execute("SELECT 1 FROM sqlite_master WHERE name = 'notes'").fetchone():
            connection.executescript(
                "PRAGMA auto_vacuum = FULL; PRAGMA journal_mode = WAL; "
                f"BEGIN IMMEDIATE; {_SCHEMA} {_SET_CREATION_TIME} COMMIT"
            )
        _migrate_schema(connection)
        connection.execute("PRAGMA journal_size_limit = 4000000")
        return connection

    def close(self) -> None:
        """Close this thread's connection."""
        self._connection.close()
        del self._local.connection

    def execute_sql(self, statement: str, *values: object) -> sqlite3.Cursor:
        return self._connection.execute(statement, values)

    @contextmanager
    def open_transaction(self) -> Iterator[None]:
        self.execute_sql("BEGIN IMMEDIATE")
        with self._connection:
            yield

    def get_note(self, name: str, default: Any = None) -> Any:
        """Return the JSON value that is stored under `name`, or `default`."""
        row = self.execute_sql("SELECT value FROM notes WHERE name = ?", name).fetchone()
        return orjson.loads(row[0]) if row else default

    def set_note(self, name: str, value: object) -> None:
        self.execute_sql("REPLACE INTO notes VALUES (?, ?)", name, orjson.dumps(value))


def _migrate_schema(connection: sqlite3.Connection) -> None:
    if _get_version(connection) >= max(_MIGRATIONS):
        return
    connection.execute("BEGIN IMMEDIATE")
    with connection:
        for version, statements in _MIGRATIONS.items():
            # Another process may have migrated it while this one waited for the lock.
            if _get_version(connection) < version:
                for statement in (*statements, f"PRAGMA user_version = {version}"):
                    connection.execute(statement)


def _get_version(connection: sqlite3.Connection) -> int:
    return int(connection.execute("PRAGMA user_version").fetchone()[0])
