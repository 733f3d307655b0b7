"""When each of a device's ports is polled, and the timestamp of its sample.

A slot time is a sample's timestamp. A device is polled at a fixed offset from its slot times, which
spreads the load while the timestamps stay on the RRD grid, exactly one interval apart.
"""

from dataclasses import dataclass
from math import gcd

import numpy as np
from numpy.typing import NDArray

from collectors.poller.targets import DeviceTarget
from collectors.store.layout import STEP_S, ceil_to_step

# A first reading may be this much later than its timestamp, so that the first rate comes sooner.
_FIRST_READING_TOLERANCE_S = 3


# Rows that share an interval and were last polled together.
Cohort = tuple[int, ...]


@dataclass(frozen=True, eq=False)
class PollSlot:
    """What is due at a slot time. Equal slots are one object, so a slot can be a cache key."""

    due: NDArray[np.bool_]  # for each port
    span_s: NDArray[np.int64]  # 0 for a first reading, which gives no sample
    device_is_due: bool
    device_span_s: int


class Schedule:
    def __init__(self, target: DeviceTarget, previous: Schedule | None) -> None:
        self.offset_s = _compute_offset(target.id)
        # The last row is the device's own, under an ID that no port has.
        intervals_s = {port.id: port.interval_s for port in target.ports} | {0: target.interval_s}
        self._ids = list(intervals_s)
        self._phases = {
            interval_s: _compute_phase(target, interval_s)
            for interval_s in set(intervals_s.values())
        }
        self.min_interval_s = min(self._phases)
        self._slot_cache: dict[tuple[tuple[Cohort, int], ...], PollSlot] = {}
        self._cohorts: dict[tuple[int, int], Cohort] = {}  # by interval and last slot time
        last_times = previous._get_last_slot_times() if previous else {}
        for row, (row_id, interval_s) in enumerate(intervals_s.items()):
            self._extend_cohort(interval_s, last_times.get(row_id, 0), (row,))
        self.has_unpolled_rows = not all(last_time for _, last_time in self._cohorts)

    def claim_first_slot(self, now: float) -> tuple[int, PollSlot]:
        """Return a slot for the unpolled rows now, so that their next slot gives a rate."""
        slot_time = ceil_to_step(now - self.offset_s - _FIRST_READING_TOLERANCE_S, STEP_S)
        self.has_unpolled_rows = False
        return slot_time, self._advance_cohorts(
            slot_time, [key for key in self._cohorts if not key[1]]
        )

    def get_next_slot_time(self, after: float) -> int:
        return min(
            int((after - phase_s) // interval_s + 1) * interval_s + phase_s
            for interval_s, phase_s in self._phases.items()
        )

    def claim_slot(self, slot_time: int) -> PollSlot | None:
        """Return what is due at `slot_time`, if anything, and mark it as polled."""
        due = [
            (interval_s, last_time)
            for interval_s, last_time in self._cohorts
            if (slot_time - self._phases[interval_s]) % interval_s == 0
            # A sample's peak survives only if it covers a whole step; after a change it may not.
            and slot_time - last_time >= STEP_S + slot_time % STEP_S
        ]
        return self._advance_cohorts(slot_time, due) if due else None

    def shift_slots(self, seconds: int) -> None:
        """Shift the last slot times after a wall clock step."""
        self._cohorts = {
            (interval_s, last_time and last_time + seconds): rows
            for (interval_s, last_time), rows in self._cohorts.items()
        }

    def _get_last_slot_times(self) -> dict[int, int]:
        return {
            self._ids[row]: slot_time
            for (_, slot_time), rows in self._cohorts.items()
            for row in rows
        }

    def _extend_cohort(self, interval_s: int, last_time: int, rows: Cohort) -> None:
        self._cohorts[interval_s, last_time] = self._cohorts.get((interval_s, last_time), ()) + rows

    def _advance_cohorts(self, slot_time: int, keys: list[tuple[int, int]]) -> PollSlot:
        spans = []
        for interval_s, last_time in sorted(keys):
            rows = self._cohorts.pop((interval_s, last_time))
            self._extend_cohort(interval_s, slot_time, rows)
            spans.append((rows, last_time and slot_time - last_time))
        if (key := tuple(spans)) not in self._slot_cache:
            span_s = np.full(len(self._ids), -1)
            for rows, seconds in spans:
                span_s[list(rows)] = seconds
            due = span_s >= 0
            span_s = span_s.clip(min=0)
            self._slot_cache[key] = PollSlot(due[:-1], span_s[:-1], bool(due[-1]), int(span_s[-1]))
        return self._slot_cache[key]


def _compute_offset(device_id: int) -> int:
    """Return an offset that polls devices in groups of 20 or more, which halves the CPU cost.

    The first devices form five groups, 4 s apart. Higher IDs use the seconds in between.
    """
    return device_id % 5 * 4 + device_id // 128 % 4 - STEP_S // 2


def _compute_phase(target: DeviceTarget, interval_s: int) -> int:
    if target.refresh_s:  # each poll waits for a refresh, so the intervals must share a phase
        return target.id // 5 % 3 * STEP_S
    grid_s = gcd(interval_s, STEP_S)
    return target.id // 5 % (interval_s // grid_s) * grid_s
