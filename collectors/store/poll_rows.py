"""Rows of the tables `polls` and `late`, with the checksum that detects a damaged one."""

import sqlite3
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from zlib_ng import zlib_ng

from collectors.store.layout import SERIES_TYPES

# The casts give each column its type even in a damaged row.
_COLUMNS = (
    "id, CAST(device AS INTEGER), CAST(kind AS BLOB), CAST(end AS INTEGER),"
    " CAST(provisional AS INTEGER), CAST(records AS BLOB), CAST(checksum AS INTEGER)"
)
# The name and the record size of each kind, by its stored name.
_KINDS = {name.encode(): (name, kind.record_dtype.itemsize) for name, kind in SERIES_TYPES.items()}


class PollRow(NamedTuple):
    id: int
    device_id: int
    kind: str
    end: int
    is_provisional: bool
    records: bytes
    is_intact: bool


def compute_checksum(
    device_id: int, kind: str, end: int, is_provisional: bool, records: bytes | memoryview
) -> int:
    """`end` is added, not hashed, so that one UPDATE can shift it and the checksum together."""
    key = b"%d %b %d" % (device_id, kind.encode(), is_provisional)
    return end + zlib_ng.crc32(records, zlib_ng.crc32(key))


def select_rows(
    database: sqlite3.Connection, clause: str, parameters: Sequence[object] = ()
) -> Iterator[PollRow]:
    """`clause` follows FROM. A format-1 row has no checksum, so only its shape is validated."""
    cursor = database.execute(f"SELECT {_COLUMNS} FROM {clause}", parameters)
    try:
        for poll_id, device_id, kind_name, end, provisional, records, checksum in cursor:
            kind, record_bytes = _KINDS.get(kind_name, ("", 0))
            is_intact = (
                bool(kind)
                and None not in (device_id, end, provisional, records)
                and len(records) % record_bytes == 0
                and (
                    checksum is None
                    or checksum == compute_checksum(device_id, kind, end, provisional, records)
                )
            )
            yield PollRow(poll_id, device_id, kind, end, bool(provisional), records, is_intact)
    finally:
        cursor.close()


def select_intact_rows(
    database: sqlite3.Connection, clause: str, parameters: Sequence[object] = ()
) -> Iterator[PollRow]:
    return (row for row in select_rows(database, clause, parameters) if row.is_intact)


def shift_polls(
    database: sqlite3.Connection, shift_s: int, condition: str, parameters: Sequence[object]
) -> None:
    database.execute(
        f"UPDATE polls SET end = end + ?, checksum = checksum + ? WHERE {condition}",
        (shift_s, shift_s, *parameters),
    )


def get_next_poll_id(database: sqlite3.Connection) -> int:
    row = database.execute("SELECT seq FROM sqlite_sequence WHERE name = 'polls'").fetchone()
    return int(row[0]) + 1 if row else 1
