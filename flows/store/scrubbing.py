"""Verifies every Parquet file in the background, which finds damage that changed no metadata."""

from flows.store import quarantine
from flows.store.store import FlowStore, Segment

SCRUB_INTERVAL_S = 86_400
_SCAN_INTERVAL_S = 60
# Limits per call, so that decoding is never blocked for long.
_MAX_BYTES = 64 << 20
_MAX_SEGMENTS = 100


class Scrubber:
    def __init__(self, store: FlowStore) -> None:
        self._store = store
        self._queue: list[Segment] = []
        self._scanned_at = float("-inf")

    def verify_next_batch(self, now: float) -> None:
        """`now` is store time."""
        if not self._queue and now - self._scanned_at >= _SCAN_INTERVAL_S:
            self._scanned_at = now
            self._queue = self._list_due_segments(now)
        byte_count = 0
        names = list[str]()
        while self._queue and byte_count < _MAX_BYTES and len(names) < _MAX_SEGMENTS:
            segment = self._queue.pop()
            quarantine.quarantine_damaged_files(self._store, segment.files, force=True)
            byte_count += segment.records_bytes + segment.rollup_bytes
            names.append(segment.name)
        if names:
            with self._store.catalog.open_transaction():
                for name in names:
                    update = "UPDATE segments SET verified_at = ? WHERE name = ?"
                    self._store.catalog.execute_sql(update, now, name)

    def _list_due_segments(self, now: float) -> list[Segment]:
        """Return the most urgent last: changed or format-1 files, which a query would verify."""
        segments = self._store.list_segments("TRUE ORDER BY end_ms")
        files = [file for segment in segments for file in segment.files]
        changed_files = set(quarantine.find_changed_files(self._store, files))
        changed = [segment for segment in segments if changed_files.intersection(segment.files)]
        return changed or self._store.list_segments(
            "coalesce(verified_at, stored_at) <= ? "
            "ORDER BY coalesce(verified_at, stored_at) LIMIT ?",
            now - SCRUB_INTERVAL_S,
            _MAX_SEGMENTS,
        )
