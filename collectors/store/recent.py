"""recent.sqlite3, which stores each poll until it is flushed, and the reasons for gaps."""

import sqlite3
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import chain, islice, takewhile
from pathlib import Path
from typing import NamedTuple

import numpy as np

from collectors.clock import Clock
from collectors.store import clock_guard, damage, epochs, poll_rows, schema
from collectors.store.gaps import Gap, GapReason
from collectors.store.layout import SERIES_TYPES, FileLayout, SeriesType
from collectors.store.locks import StoreBusyError, make_busy_error
from collectors.store.poll_rows import PollRow, select_intact_rows, select_rows
from collectors.store.samples import Batch, CacheCheckResult, OwnedGap

FLUSH_INTERVAL_S = 1800
# Flushed polls are retained this long, since RecentActivity reads them.
POLL_RETENTION_S = 900
_NO_LIMIT = 1 << 62
_BUSY_TIMEOUT_S = 20
# The last flushed poll of device ?1. A damaged value counts as 0: flushing twice is harmless.
_THROUGH_POLL = (
    "coalesce((SELECT through_poll FROM flushes WHERE device = ?1"
    " AND through_poll <= (SELECT max(id) FROM polls WHERE device = ?1)), 0)"
)
_IS_VALID_GAP = (
    "typeof(start) = 'integer' AND typeof(end) = 'integer' AND start < end"
    f" AND reason IN ({', '.join(str(int(reason)) for reason in GapReason)})"
)


class DatabaseBusyError(StoreBusyError, sqlite3.OperationalError):
    """Another process holds SQLite's write lock. Handlers of either base class catch it."""


class PendingPolls(NamedTuple):
    through_poll: int
    polls: dict[SeriesType, list[tuple[int, bytes]]]
    # The clock stepped back, so these polls take precedence over RRD rows at the same times.
    overrides_files: bool = False


class RecentSamples:
    """One connection, for one thread at a time."""

    def __init__(self, path: Path, clock: Clock) -> None:
        self.path = path
        self._clock = clock
        self._boot_id = clock.read_boot_id()
        self._database = sqlite3.connect(
            path, timeout=_BUSY_TIMEOUT_S, isolation_level=None, check_same_thread=False
        )
        self._database.text_factory = partial(str, errors="replace")  # in a damaged row
        schema.migrate_database(self._database, path.parent)
        # Debian's SQLite otherwise overwrites every deleted poll with zeros.
        self._database.executescript("PRAGMA synchronous = NORMAL; PRAGMA secure_delete = OFF")

    def close(self) -> None:
        self._database.close()

    @contextmanager
    def open_transaction(self, *, is_durable: bool = False) -> Iterator[sqlite3.Connection]:
        """With `is_durable`, the commit also survives a power cut."""
        if is_durable:
            self._database.execute("PRAGMA synchronous = FULL")
        try:
            with self._database as database:
                database.execute("BEGIN IMMEDIATE")
                yield database
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY:
                raise
            busy_error = DatabaseBusyError(*make_busy_error(self.path, _BUSY_TIMEOUT_S).args)
            busy_error.lock_path = self.path
            raise busy_error from None
        finally:
            if is_durable:
                self._database.execute("PRAGMA synchronous = NORMAL")

    def commit_polls(self, entries: Iterable[Batch | CacheCheckResult]) -> None:
        with self.open_transaction() as database:
            offset = clock_guard.sync_clock_offset(database, self._clock, self._boot_id)
            for entry in entries:
                if isinstance(entry, CacheCheckResult):
                    self._finalise_provisional_polls(entry)
                    continue
                self._insert_batch(
                    "polls",
                    entry,
                    entry.end + clock_guard.compute_grid_shift(entry.clock_offset, offset),
                )

    def commit_remote_polls(self, entries: Iterable[Batch | CacheCheckResult]) -> None:
        """Queue out-of-order polls in `late`, except duplicates and provisional polls."""
        with self.open_transaction() as database:
            clock_guard.sync_clock_offset(database, self._clock, self._boot_id)
            # Polls from before a step back are not newer, whatever their timestamps.
            first_poll = clock_guard.find_first_held_poll(database, only_stepped_back=True) or 0
            for entry in entries:
                if isinstance(entry, CacheCheckResult):
                    self._finalise_provisional_polls(entry)
                    continue
                newest_end = self.get_newest_end(entry.device_id, first_poll)
                duplicate = None
                if entry.end <= newest_end:
                    clause = "polls WHERE device = ? AND kind = ? AND end = ? AND id >= ?"
                    key = entry.device_id, entry.kind.name, entry.end, first_poll
                    duplicate = next(select_intact_rows(database, clause, key), None)
                if entry.end >= newest_end and not duplicate:
                    self._insert_batch("polls", entry, entry.end)
                elif not (
                    entry.is_provisional
                    or (duplicate and _has_same_coverage(entry, duplicate.records))
                ):
                    self._insert_batch("late", entry, entry.end)

    def list_late_polls(self, limit: int) -> list[PollRow]:
        """Return up to `limit` late polls of one device, in arrival order."""
        clause = (
            "late WHERE device IS (SELECT device FROM late ORDER BY id LIMIT 1) ORDER BY id LIMIT ?"
        )
        rows = list(select_rows(self._database, clause, (limit,)))
        self._quarantine_damaged_rows("late", rows)
        return [row for row in rows if row.is_intact]

    def delete_late_polls(self, poll_ids: Iterable[int]) -> None:
        with self.open_transaction() as database:
            database.executemany("DELETE FROM late WHERE id = ?", zip(poll_ids))

    def get_newest_end(self, device_id: int | None = None, first_poll: int = 0) -> int:
        clause = f"polls WHERE {'device = ?' if device_id else '? IS NULL'} AND id >= ?"
        rows = select_intact_rows(
            self._database, f"{clause} ORDER BY id DESC", (device_id, first_poll)
        )
        return next((row.end for row in rows), 0)

    def _insert_batch(self, table: str, batch: Batch, end: int) -> None:
        row = batch.device_id, batch.kind.name, end, batch.is_provisional, batch.records.data
        self._database.execute(
            f"INSERT INTO {table} (device, kind, end, provisional, records, checksum)"
            " VALUES (?, ?, ?, ?, ?, ?)",
            (*row, poll_rows.compute_checksum(*row)),
        )

    def _finalise_provisional_polls(self, result: CacheCheckResult) -> None:
        clause = "polls WHERE device = ? AND provisional"
        for row in list(select_intact_rows(self._database, clause, (result.device_id,))):
            records = np.frombuffer(row.records, SERIES_TYPES[row.kind].record_dtype).copy()
            if not result.are_polls_valid:
                records["reasons"][records["reasons"] == GapReason.MEASURED] = GapReason.CACHED
                records["values"] = np.nan
            checksum = poll_rows.compute_checksum(
                row.device_id, row.kind, row.end, False, records.data
            )
            self._database.execute(
                "UPDATE polls SET provisional = 0, records = ?, checksum = ? WHERE id = ?",
                (records.data, checksum, row.id),
            )
            self._database.execute(
                "UPDATE flushes SET due_at = 0 WHERE device = ?", (result.device_id,)
            )

    def _quarantine_damaged_rows(self, table: str, rows: Iterable[PollRow]) -> None:
        for row in rows:
            if not row.is_intact:
                row_path = Path(f"{self.path}.{table}-{row.id}")
                row_path.write_bytes(row.records or b"")
                reason = f"row {row.id} of the table {table} is invalid, and its poll is lost"
                damage.quarantine_file(self.path.parent, row_path, reason)
                with self.open_transaction() as database:
                    database.execute(f"DELETE FROM {table} WHERE id = ?", (row.id,))

    def count_damaged_rows(self) -> int:
        rows = chain(select_rows(self._database, "polls"), select_rows(self._database, "late"))
        query = f"SELECT count(*) FROM gaps WHERE ({_IS_VALID_GAP}) IS NOT TRUE"
        (gap_count,) = self._database.execute(query).fetchone()
        return int(gap_count) + sum(not row.is_intact for row in rows)

    def is_holding(self) -> bool:
        """Whether a recent clock step keeps new polls out of the RRD files."""
        current = clock_guard.load_current_epoch(self._database)
        is_held = bool(current and current.held_until)
        return (
            is_held and not clock_guard.is_hold_over(current, self._clock, self._boot_id)
        ) or bool(self.get_next_retiming())

    def track_clock(self) -> None:
        if clock_guard.needs_tracking(self._database, self._clock, self._boot_id):
            with self.open_transaction() as database:
                clock_guard.track_clock(database, self._clock, self._boot_id)

    def accept_lasting_step(self) -> None:
        """End a hold that has lasted HOLD_S, which may queue retimings."""
        if clock_guard.is_hold_over(
            clock_guard.load_current_epoch(self._database), self._clock, self._boot_id
        ):
            with self.open_transaction() as database:
                current = clock_guard.load_current_epoch(database)
                if current and clock_guard.is_hold_over(current, self._clock, self._boot_id):
                    clock_guard.accept_held_step(database, current)
                    database.execute("UPDATE flushes SET due_at = 0")

    def get_next_retiming(self) -> epochs.Retiming | None:
        return epochs.get_next_retiming(self._database)

    def get_expiry_time(self) -> float:
        return clock_guard.get_expiry_time(self._database, self._clock, self._boot_id)

    def list_due_devices(self, *, include_all: bool = False) -> list[int]:
        now = self._clock.get_wall_time()
        # A time more than a period ahead was set by a clock that has since stepped back.
        rows = self._database.execute(
            "SELECT device FROM flushes WHERE ? OR (due_at BETWEEN ? AND ?) IS NOT TRUE"
            " ORDER BY due_at",
            (include_all, now, now + FLUSH_INTERVAL_S),
        )
        return [device_id for (device_id,) in rows]

    def read_pending_polls(
        self, device_id: int, *, with_held: bool, limit: int = -1
    ) -> PendingPolls:
        """The writer passes `with_held=False`, which also quarantines damaged rows."""
        boundary = clock_guard.find_first_held_poll(self._database, only_stepped_back=with_held)
        rows = list(
            select_rows(
                self._database,
                f"polls WHERE device = ?1 AND id < ?2 AND id > {_THROUGH_POLL}"
                " ORDER BY id LIMIT ?3",
                (device_id, _NO_LIMIT if with_held or boundary is None else boundary, limit),
            )
        )
        if not with_held:
            self._quarantine_damaged_rows("polls", rows)
        rows = [row for row in rows if row.is_intact]
        new_ends = [row.end for row in rows if boundary is not None and row.id >= boundary]
        if boundary is not None and new_ends:
            rows = [row for row in rows if row.id >= boundary or row.end < new_ends[0]]
        if not with_held:
            rows = list(takewhile(lambda row: not row.is_provisional, rows))
        polls = defaultdict(list)
        for row in rows:
            polls[SERIES_TYPES[row.kind]].append((row.end, row.records))
        return PendingPolls(rows[-1].id if rows else 0, polls, bool(new_ends))

    def get_last_flush_end(self, device_id: int) -> int:
        rows = select_intact_rows(self._database, f"polls WHERE id = {_THROUGH_POLL}", (device_id,))
        return next((row.end for row in rows), 0)

    def mark_flushed(
        self, through_polls: dict[int, int], gaps: Iterable[tuple[SeriesType, OwnedGap]]
    ) -> None:
        """Record each device's last flushed poll. Call it only after the files are synced."""
        with self.open_transaction() as database:
            self._insert_gaps(gaps)
            for device_id, through_poll in through_polls.items():
                database.execute(
                    f"UPDATE flushes SET through_poll = max({_THROUGH_POLL}, ?2) WHERE device = ?1",
                    (device_id, through_poll),
                )
                database.execute(
                    "DELETE FROM polls WHERE device = ?1 AND (end BETWEEN ?2 AND ?3) IS NOT TRUE"
                    f" AND id < {_THROUGH_POLL}",
                    (
                        device_id,
                        self._clock.get_wall_time() - POLL_RETENTION_S,
                        self._clock.get_wall_time() + POLL_RETENTION_S,
                    ),
                )

    def set_due_times(self, due_at: dict[int, int]) -> None:
        with self.open_transaction() as database:
            database.executemany(
                "UPDATE flushes SET due_at = ?2 WHERE device = ?1", list(due_at.items())
            )

    def add_gaps(self, gaps: Iterable[tuple[SeriesType, OwnedGap]]) -> None:
        with self.open_transaction():
            self._insert_gaps(gaps)

    def _insert_gaps(self, gaps: Iterable[tuple[SeriesType, OwnedGap]]) -> None:
        for kind, (owner, source, (start, end, reason)) in gaps:
            row = (kind.name, owner, end, source, start, int(reason))
            extended = self._database.execute(
                "UPDATE OR IGNORE gaps SET end = ?3 WHERE kind = ?1 AND owner = ?2"
                " AND end = ?5 AND source = ?4 AND reason = ?6",
                row,
            )
            if not extended.rowcount:
                self._database.execute("INSERT OR IGNORE INTO gaps VALUES (?, ?, ?, ?, ?, ?)", row)

    def list_gaps(self, kind: SeriesType, owner: int, start: int, end: int) -> list[OwnedGap]:
        rows = self._database.execute(
            "SELECT source, start, end, reason FROM gaps"
            f" WHERE kind = ? AND owner = ? AND end > ? AND start < ? AND {_IS_VALID_GAP}",
            (kind.name, owner, start, end),
        )
        return [OwnedGap(owner, row[0], Gap(row[1], row[2], GapReason(row[3]))) for row in rows]

    def list_polls_after(
        self, poll_id: int, kind: SeriesType, ending_after: float, limit: int = -1
    ) -> list[tuple[int, int, bytes]]:
        """Return (id, end, records) of all devices' non-provisional polls, flushed or not."""
        rows = select_intact_rows(
            self._database,
            "polls WHERE id > ? AND kind = ? AND end > ? AND NOT provisional ORDER BY id",
            (poll_id, kind.name, ending_after),
        )
        return [
            (row.id, row.end, row.records) for row in islice(rows, None if limit < 0 else limit)
        ]

    def list_all_polls_after(
        self, poll_id: int, limit: int
    ) -> list[tuple[int, str, int, int, bytes]]:
        """Return (id, kind, end, provisional, records) in arrival order."""
        rows = select_intact_rows(self._database, "polls WHERE id > ? ORDER BY id", (poll_id,))
        return [
            (row.id, row.kind, row.end, row.is_provisional, row.records)
            for row in islice(rows, limit)
        ]

    def get_creation_times(self, kind: SeriesType, owners: list[int]) -> dict[tuple[int, str], int]:
        """When each RRD file of `owners` was first created, by owner and layout name."""
        rows = self._database.execute(
            "SELECT owner, name, coalesce(CAST(created_at AS INTEGER), 0) FROM files"
            " WHERE kind = ? AND owner IN (SELECT value FROM json_each(?))",
            (kind.name, str(owners)),
        )
        return {(owner, name): created_at for owner, name, created_at in rows}

    def add_files(self, kind: SeriesType, files: Iterable[tuple[int, FileLayout, int]]) -> None:
        """Record each file's owner, layout and creation time, so that its loss is detected."""
        with self.open_transaction() as database:
            database.executemany(
                "INSERT OR IGNORE INTO files VALUES (?, ?, ?, ?)",
                [(kind.name, owner, file.name, created_at) for owner, file, created_at in files],
            )

    def list_files(self) -> list[tuple[str, int, str]]:
        """The kind, owner and layout name of every RRD file that should exist."""
        query = "SELECT kind, owner, name FROM files WHERE typeof(owner) = 'integer'"
        return self._database.execute(query).fetchall()

    def delete_device(self, device_id: int) -> None:
        with self.open_transaction() as database:
            for table in ("polls", "late", "flushes"):
                database.execute(f"DELETE FROM {table} WHERE device = ?", (device_id,))

    def delete_owners(self, owners: Iterable[tuple[SeriesType, int]]) -> None:
        with self.open_transaction() as database:
            keys = [(kind.name, owner) for kind, owner in owners]
            for table in ("gaps", "files"):
                database.executemany(f"DELETE FROM {table} WHERE kind = ? AND owner = ?", keys)


def _has_same_coverage(batch: Batch, stored: bytes) -> bool:
    """Whether `batch` and the `stored` records have the same owners, spans and reasons."""
    records = np.frombuffer(stored, batch.kind.record_dtype)
    return all(
        np.array_equal(records[field], batch.records[field])
        for field in ("owner", "span_s", "reasons")
    )
