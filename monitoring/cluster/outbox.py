"""A remote poller's polls, queued on its disk until the server acknowledges them."""

import sqlite3
import threading
from collections.abc import Iterable
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

import numpy as np

from collectors.store.clock_guard import compute_grid_shift
from collectors.store.layout import SERIES_TYPES
from collectors.store.samples import Batch, CacheCheckResult

_MAX_MESSAGE_BYTES = 4 << 20
# The stored and transmitted format, by position: device ID, series type, end, is_provisional and
# records. A CacheCheckResult has no series type, and its flag says whether the provisional polls
# are confirmed.
OutboxRow = tuple[int, str, int, bool, bytes]


class OutboxBatch(NamedTuple):
    last_id: int
    rows: list[OutboxRow]


class Outbox:
    def __init__(self, path: Path) -> None:
        self._lock = threading.Lock()
        self._database = sqlite3.connect(path, check_same_thread=False)
        self._database.executescript(
            "PRAGMA auto_vacuum = FULL; PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;"
            "CREATE TABLE IF NOT EXISTS polls (id INTEGER PRIMARY KEY AUTOINCREMENT,"
            " device INTEGER, kind TEXT, end INTEGER, flag INTEGER, records BLOB)"
        )

    def __len__(self) -> int:
        with self._lock:
            sql = "SELECT (SELECT max(id) FROM polls) - (SELECT min(id) FROM polls) + 1"
            return self._database.execute(sql).fetchone()[0] or 0

    def add_polls(self, entries: Iterable[Batch | CacheCheckResult], clock_offset: float) -> None:
        rows = [_serialize_entry(entry, clock_offset) for entry in entries]
        with self._lock, self._database as database:
            database.executemany("INSERT INTO polls VALUES (NULL, ?, ?, ?, ?, ?)", rows)

    def read_oldest_batch(self) -> OutboxBatch | None:
        """Return the oldest rows, up to the size of one message, without deleting them."""
        rows: list[OutboxRow] = []
        size_bytes = 0
        last_id = 0
        sql = "SELECT id, device, kind, end, flag, records FROM polls ORDER BY id"
        with self._lock, closing(self._database.execute(sql)) as cursor:
            for row_id, device_id, type_name, end, flag, records in cursor:
                rows.append((device_id, type_name, end, flag, records))
                last_id = row_id
                size_bytes += len(records)
                if size_bytes >= _MAX_MESSAGE_BYTES:
                    break
        return OutboxBatch(last_id, rows) if rows else None

    def delete_batch(self, batch: OutboxBatch) -> None:
        with self._lock, self._database as database:
            database.execute("DELETE FROM polls WHERE id <= ?", (batch.last_id,))


def _serialize_entry(entry: Batch | CacheCheckResult, clock_offset: float) -> OutboxRow:
    if isinstance(entry, CacheCheckResult):
        return entry.device_id, "", 0, entry.are_polls_valid, b""
    end = entry.end + compute_grid_shift(entry.clock_offset, clock_offset)
    return entry.device_id, entry.kind.name, end, entry.is_provisional, entry.records.tobytes()


def deserialize_entry(row: OutboxRow) -> Batch | CacheCheckResult:
    device_id, type_name, end, flag, records = row
    if not type_name:
        return CacheCheckResult(device_id, bool(flag))
    series_type = SERIES_TYPES[type_name]
    values = np.frombuffer(records, series_type.record_dtype)
    return Batch(device_id, series_type, end, values, 0, bool(flag))
