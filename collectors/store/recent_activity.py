"""The last 15 minutes of every port, for pages that rank all ports."""

import threading
from collections.abc import Iterable
from compression import zstd
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from collectors.store.layout import PORT, floor_to_step
from collectors.store.recent import POLL_RETENTION_S
from collectors.store.store import SeriesStore

WINDOW_S = POLL_RETENTION_S
_MINUTE_S = 60
_GRACE_S = 40
_POLL_BATCH_SIZE = 1000
_MAX_SPARE_PORTS = 4096
_TRAFFIC_COLUMNS = [PORT.sources.index(source) for source in ("in_bps", "out_bps")]
FAULTS = ("in_discards", "out_discards", "in_errors", "out_errors", "crc_errors")
_FAULT_COLUMNS = [PORT.sources.index(source) for source in FAULTS]


@dataclass
class PortActivity:
    """Arrays indexed by port ID. Unknown is NaN."""

    peak_bps: NDArray[np.float64]  # in, out
    faults: NDArray[np.float64]  # counts, in the order of FAULTS

    @classmethod
    def create_empty(cls, size: int) -> PortActivity:
        return cls(np.full((size, 2), np.nan), np.full((size, len(FAULTS)), np.nan))

    def __len__(self) -> int:
        return len(self.peak_bps)

    def grow_arrays(self, size: int) -> PortActivity:
        if size <= len(self):
            return self
        # With a margin, since ports arrive in order of ID, a batch at a time.
        grown = PortActivity.create_empty(max(size, min(2 * len(self), size + _MAX_SPARE_PORTS)))
        grown.peak_bps[: len(self)] = self.peak_bps
        grown.faults[: len(self)] = self.faults
        return grown

    def merge_activity(self, ports: slice | NDArray[np.uint32], other: PortActivity) -> None:
        self.peak_bps[ports] = np.fmax(self.peak_bps[ports], other.peak_bps)
        previous = self.faults[ports]
        # Counts are not negative, so the maximum is the sum unless one of them is unknown.
        self.faults[ports] = np.fmax(previous + other.faults, np.fmax(previous, other.faults))

    def compress_arrays(self) -> bytes:
        """Most ports have no faults, and many are down, so the result is a fraction of the size."""
        return zstd.compress(self.peak_bps.tobytes() + self.faults.tobytes(), level=1)


def _decompress_activity(activity: PortActivity | bytes) -> PortActivity:
    if isinstance(activity, PortActivity):
        return activity
    values = np.frombuffer(bytearray(zstd.decompress(activity)))
    peak_bps, faults = np.split(values, [len(values) // (2 + len(FAULTS)) * 2])
    return PortActivity(peak_bps.reshape(-1, 2), faults.reshape(-1, len(FAULTS)))


def _sum_activities(activities: Iterable[PortActivity | bytes], size: int) -> PortActivity:
    total = PortActivity.create_empty(size)
    for activity in map(_decompress_activity, activities):
        total = total.grow_arrays(len(activity))
        total.merge_activity(slice(len(activity)), activity)
    return total


class RecentActivity:
    """Aggregates each poll into its minute once, so that a call reads only the new polls."""

    def __init__(self, store: SeriesStore) -> None:
        self._store = store
        self._lock = threading.Lock()
        # All but the two newest are compressed.
        self._minutes: dict[int, PortActivity | bytes] = {}
        self._last_poll_id = 0
        # The cached sum of all but the two newest minutes, and the minutes in that sum.
        self._older_total = PortActivity.create_empty(0)
        self._older_minutes = set[int]()
        # By port ID: in_bps, out_bps, and the time at which the next sample is overdue.
        self._latest = np.zeros((0, 3))

    def get_port_activity(self, size: int) -> PortActivity:
        """Return the activity of the last WINDOW_S, in arrays of at least `size` rows."""
        now = self._store.clock.get_wall_time()
        with self._lock:
            self._read_new_polls(now - WINDOW_S)
            self._minutes = {
                minute: activity
                for minute, activity in self._minutes.items()
                if now - WINDOW_S <= minute < now + _MINUTE_S
            }
            older = set(sorted(self._minutes)[:-2])
            if older != self._older_minutes:
                self._older_total = _sum_activities([self._minutes[minute] for minute in older], 0)
                self._older_minutes = older
            newer = [self._minutes[minute] for minute in self._minutes.keys() - older]
            return _sum_activities([self._older_total, *newer], max(size, len(self._latest)))

    def get_current_bps(self) -> tuple[NDArray[np.intp], NDArray[np.float64]]:
        """Return the IDs of the ports whose newest sample is current, and their in and out b/s."""
        now = self._store.clock.get_wall_time()
        with self._lock:
            self._read_new_polls(now - WINDOW_S)
            ports = np.flatnonzero(self._latest[:, 2] >= now)
            return ports, self._latest[ports, :2]

    def _read_new_polls(self, since: float) -> None:
        while polls := self._store.recent.list_polls_after(
            self._last_poll_id, PORT, since, _POLL_BATCH_SIZE
        ):
            self._aggregate_polls(polls)
        for minute in sorted(self._minutes)[:-2]:
            if isinstance(activity := self._minutes[minute], PortActivity):
                self._minutes[minute] = activity.compress_arrays()

    def _aggregate_polls(self, polls: list[tuple[int, int, bytes]]) -> None:
        blobs_by_end: dict[int, list[bytes]] = {}
        for poll_id, end, blob in polls:
            blobs_by_end.setdefault(end, []).append(blob)
            self._last_poll_id = poll_id
        for end, blobs in sorted(blobs_by_end.items()):
            records = np.frombuffer(b"".join(blobs), PORT.record_dtype)
            ports = records["owner"]
            values = records["values"]
            faults = values[:, _FAULT_COLUMNS] * records["span_s"][:, None]
            minute = floor_to_step(end, _MINUTE_S)
            if minute in self._older_minutes:
                self._older_minutes = {-1}  # invalidates the cached sum
            activity = _decompress_activity(self._minutes.get(minute, PortActivity.create_empty(0)))
            activity = self._minutes[minute] = activity.grow_arrays(int(ports.max()) + 1)
            activity.merge_activity(ports, PortActivity(values[:, _TRAFFIC_COLUMNS], faults))
            if (missing_count := len(activity) - len(self._latest)) > 0:
                self._latest = np.pad(self._latest, ((0, missing_count), (0, 0)))
            overdue_at = end + _GRACE_S + records["span_s"].astype(float)
            self._latest[ports] = np.column_stack((values[:, _TRAFFIC_COLUMNS], overdue_at))
