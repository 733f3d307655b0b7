"""The flow store. A segment is an immutable file of records and, once final, their rollups."""

import os
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock, Timeout

from flows.store.catalog import Catalog
from flows.store.tables import RECORDS, ROLLUPS, SegmentTable

FINAL_TIER = 9
FOLDED_TIER = 10
# Longer than any query that has listed a file may run.
DELETION_DELAY_S = 150
_ORPHAN_MIN_AGE_S = 3600
_FILE_NAME = re.compile(
    rf"-?[0-9]+-[0-9a-f]{{12}}-({'|'.join(table.name for table in (RECORDS, *ROLLUPS))})\.parquet"
)


class Segment(NamedTuple):
    """A row of the catalog's `segments`. The fields are in the order of _SEGMENT_COLUMNS."""

    name: str
    tier: int  # the number of merges of its records, or FINAL_TIER or FOLDED_TIER
    record_count: int
    start_ms: int
    end_ms: int
    stored_at: float  # in store time
    records_bytes: int  # 0 once only the rollups remain
    rollup_bytes: int
    transit_count: int = 0  # see transit.py
    # The resolution of the ports and talkers rollups, if the first has the heavy ports. Otherwise
    # it is 0, and the resolution is a slot.
    step_ms: int = 0

    @property
    def tables(self) -> list[SegmentTable]:
        tables = [RECORDS] if self.records_bytes else []
        if self.rollup_bytes:
            tables += ROLLUPS
        return tables

    @property
    def files(self) -> list[str]:
        return [self.get_file_name(table) for table in self.tables]

    def get_file_name(self, table: SegmentTable) -> str:
        return f"{self.name}-{table.name}.parquet"


_SEGMENT_COLUMNS = (
    "name, tier, records, start_ms, end_ms, stored_at, records_bytes, rollup_bytes, transit_count, "
    "step_ms"
)


def _serialize_segment(segment: Segment) -> tuple[object, ...]:
    """Return the values of _SEGMENT_COLUMNS."""
    return (
        segment.name,
        segment.tier,
        segment.record_count,
        segment.start_ms,
        segment.end_ms,
        segment.stored_at,
        segment.records_bytes,
        segment.rollup_bytes,
        segment.transit_count,
        segment.step_ms,
    )


class FlowStore:
    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.segment_dir = directory / "segments"
        self.spool_dir = directory / "spool"
        self.temp_dir = directory / "scratch"
        self.import_lock = directory / "import.lock"
        for subdirectory in (self.segment_dir, self.temp_dir):
            subdirectory.mkdir(parents=True, exist_ok=True)
        self.catalog = Catalog(directory)
        # Called during long operations. The decoder's process replaces it with its heartbeat.
        self.report_progress: Callable[[], None] = lambda: None

    def list_segments(self, condition: str = "TRUE", *values: object) -> list[Segment]:
        """`condition` is an SQL WHERE clause, with a placeholder for each of `values`."""
        rows = self.catalog.execute_sql(
            f"SELECT {_SEGMENT_COLUMNS} FROM segments WHERE {condition}", *values
        )
        return list(map(Segment._make, rows))

    def list_overlapping_segments(self, start_ms: int, end_ms: int) -> list[Segment]:
        return self.list_segments("end_ms >= ? AND start_ms < ?", start_ms, end_ms)

    def get_used_bytes(self) -> tuple[int, int]:
        """Return the bytes used by records, and by rollups."""
        sums = "SELECT total(records_bytes), total(rollup_bytes) FROM segments"
        records_bytes, rollup_bytes = self.catalog.execute_sql(sums).fetchone()
        return int(records_bytes), int(rollup_bytes)

    def get_start_times(self) -> tuple[float | None, float | None]:
        """Return the epoch seconds at which the records start, and at which the rollups start."""
        starts = "min(start_ms) FILTER (WHERE records_bytes) / 1000, min(start_ms) / 1000"
        records_start, rollups_start = self.catalog.execute_sql(
            f"SELECT {starts} FROM segments"
        ).fetchone()
        return records_start, rollups_start

    def get_discarded_bytes(self) -> int:
        total = 0
        for (file,) in self.catalog.execute_sql("SELECT file FROM litter").fetchall():
            with suppress(FileNotFoundError):
                total += (self.segment_dir / file).stat().st_size
        return total

    def add_segment(self, segment: Segment) -> None:
        self.catalog.execute_sql(
            f"INSERT INTO segments ({_SEGMENT_COLUMNS}) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
            *_serialize_segment(segment),
        )

    def remove_segment(self, segment: Segment, now: float) -> None:
        self.catalog.execute_sql("DELETE FROM segments WHERE name = ?", segment.name)
        self.discard_files(segment.files, now)

    def remove_records(self, segment: Segment, now: float) -> None:
        self.catalog.execute_sql(
            "UPDATE segments SET records_bytes = 0 WHERE name = ?", segment.name
        )
        self.discard_files([segment.get_file_name(RECORDS)], now)

    def discard_files(self, files: Iterable[str], now: float) -> None:
        """Leave `files` to `delete_discarded_files`, since a query may still be reading them."""
        for file in files:
            self.catalog.execute_sql("REPLACE INTO litter VALUES (?, ?)", file, now)

    def delete_discarded_files(self, before: float) -> None:
        expired = self.catalog.execute_sql(
            "SELECT file FROM litter WHERE since <= ?", before
        ).fetchall()
        self._delete_files([file for (file,) in expired])

    def delete_orphan_files(self, now: float) -> None:
        """Delete the files that a killed process wrote and never registered. `now` is wall time."""
        try:
            with FileLock(self.import_lock, blocking=False):
                orphans = [path for path in self._list_unlisted_paths() if self._is_orphan(path)]
        except Timeout:
            return  # an import registers its files only when it has written them all
        for path in (*orphans, *self.temp_dir.rglob("*")):
            with suppress(FileNotFoundError, IsADirectoryError):
                if abs(now - path.stat().st_mtime) > _ORPHAN_MIN_AGE_S:
                    path.unlink()
                    self.catalog.execute_sql("DELETE FROM checksums WHERE file = ?", path.name)

    def list_stray_paths(self) -> list[Path]:
        """Return the entries of segments/ that this store did not write, and never touches."""
        return [path for path in self._list_unlisted_paths() if not self._is_orphan(path)]

    def _list_unlisted_paths(self) -> list[Path]:
        names = set(os.listdir(self.segment_dir))  # noqa: PTH208 - a Path for each costs more
        names.difference_update(*(segment.files for segment in self.list_segments()))
        names.difference_update(
            file for (file,) in self.catalog.execute_sql("SELECT file FROM litter")
        )
        return [self.segment_dir / name for name in sorted(names)]

    def _is_orphan(self, path: Path) -> bool:
        """A file older than the catalog may be the only copy of flows whose catalog was lost."""
        try:
            is_newer = path.stat().st_mtime >= self.catalog.get_note("created_at", 0)
        except FileNotFoundError:
            return not path.is_symlink()  # deleted since it was listed
        return bool(is_newer and _FILE_NAME.fullmatch(path.name) and not path.is_dir())

    def _delete_files(self, files: list[str]) -> None:
        if not files:
            return
        # Before the transaction, which on a full disk needs the space.
        for file in files:
            with suppress(IsADirectoryError):
                (self.segment_dir / file).unlink(missing_ok=True)
        with self.catalog.open_transaction():
            for file in files:
                self.catalog.execute_sql("DELETE FROM litter WHERE file = ?", file)
                self.catalog.execute_sql("DELETE FROM checksums WHERE file = ?", file)
