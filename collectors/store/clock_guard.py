"""Detects clock steps, and keeps samples out of the RRD files until a step has persisted.

The current epoch is the period in which wall time has advanced with monotonic time. It is the one
row of the table `era`. After a step, new polls are held for HOLD_S, and are shifted by any further
step in that time. `epochs.py` then records the step.
"""

import logging
import sqlite3
from typing import NamedTuple

from collectors.clock import Clock
from collectors.store import epochs, poll_rows
from collectors.store.epochs import LARGE_STEP_S, MAX_SAMPLE_S, TOLERANCE_S
from collectors.store.header import MIN_TIMESTAMP
from collectors.store.layout import HOUR_S, STEP_S, floor_to_step

logger = logging.getLogger(__name__)

HOLD_S = HOUR_S
STEP_TOLERANCE_S = STEP_S / 2
_SEEN_INTERVAL_S = 600
_NEWEST_POLL_COUNT = 200  # devices commit slightly out of order


class ClockEpoch(NamedTuple):
    boot_id: str
    clock_offset: float
    first_poll: int
    held_until: float  # monotonic time, or 0 once the step is accepted
    previous_end: int  # of the samples before the step
    shift: int  # the size of the step
    seen_at: int  # when the writer last ran, used if there are no polls

    def is_current(self, clock: Clock, boot_id: str) -> bool:
        offset = clock.get_wall_time() - clock.get_monotonic_time()
        return self.boot_id == boot_id and abs(offset - self.clock_offset) <= STEP_TOLERANCE_S


def compute_grid_shift(from_offset: float, to_offset: float) -> int:
    """Return the size of a clock step, rounded to STEP_S to keep timestamps on the RRD grid."""
    return round((to_offset - from_offset) / STEP_S) * STEP_S


def sync_clock_offset(database: sqlite3.Connection, clock: Clock, boot_id: str) -> float:
    """Return the clock offset for new timestamps, starting a new epoch if the clock has stepped."""
    current = load_current_epoch(database)
    if current and current.is_current(clock, boot_id):
        return current.clock_offset
    monotonic_time = clock.get_monotonic_time()
    now = floor_to_step(clock.get_wall_time(), STEP_S)
    offset = clock.get_wall_time() - monotonic_time
    first_poll = poll_rows.get_next_poll_id(database)
    previous_end = _find_newest_end(database, current)
    if current is None or current.boot_id != boot_id:
        previous_end, shift = _handle_boot(database, current, previous_end, now, first_poll)
    else:
        logger.warning("The clock stepped by %+.0f s.", offset - current.clock_offset)
        shift = compute_grid_shift(current.clock_offset, offset)
        if current.held_until:
            poll_rows.shift_polls(database, shift, "id >= ?", (current.first_poll,))
            first_poll = current.first_poll
            previous_end = current.previous_end
            shift = current.shift + shift
    held_until = monotonic_time + HOLD_S if shift else 0.0
    if shift and epochs.is_correction(
        epochs.list_epochs(database, previous_end), shift, previous_end
    ):
        epochs.accept_step(database, shift, previous_end, first_poll)
        held_until = 0.0
    database.execute("DELETE FROM era")
    database.execute(
        "INSERT INTO era (boot_id, clock_offset, first_poll, held_until, previous_end, shift,"
        " seen_at) VALUES (?, ?, ?, ?, ?, ?, ?)",
        (boot_id, offset, first_poll, held_until, previous_end, shift, now),
    )
    return offset


def needs_tracking(database: sqlite3.Connection, clock: Clock, boot_id: str) -> bool:
    current = load_current_epoch(database)
    return not (
        current
        and current.is_current(clock, boot_id)
        and clock.get_wall_time() - current.seen_at < _SEEN_INTERVAL_S
    )


def track_clock(database: sqlite3.Connection, clock: Clock, boot_id: str) -> None:
    """Detect a step even when nothing is polled, as at a site that only collects flows."""
    sync_clock_offset(database, clock, boot_id)
    database.execute("UPDATE era SET seen_at = ?", (floor_to_step(clock.get_wall_time(), STEP_S),))


def is_hold_over(current: ClockEpoch | None, clock: Clock, boot_id: str) -> bool:
    return bool(
        current
        and 0 < current.held_until <= clock.get_monotonic_time()
        and current.is_current(clock, boot_id)
        and clock.get_wall_time() > 2 * MIN_TIMESTAMP  # a clock reset to 1970 is never right
    )


def accept_held_step(database: sqlite3.Connection, current: ClockEpoch) -> None:
    epochs.accept_step(database, current.shift, current.previous_end, current.first_poll)
    database.execute("UPDATE era SET held_until = 0")


def find_first_held_poll(
    database: sqlite3.Connection, *, only_stepped_back: bool = False
) -> int | None:
    """Return the ID of the first poll that waits for a hold to end or a retiming to finish."""
    (first_poll,) = database.execute(
        "SELECT min(first_poll) FROM (SELECT first_poll, shift FROM era WHERE held_until"
        " UNION ALL SELECT first_poll, shift FROM retimings) WHERE shift < 0 OR NOT ?",
        (only_stepped_back,),
    ).fetchone()
    return first_poll if isinstance(first_poll, int) else None


def get_expiry_time(database: sqlite3.Connection, clock: Clock, boot_id: str) -> float:
    """Return the wall time minus every forward step that may still be corrected."""
    now = clock.get_wall_time()
    undetected_s = 0.0
    if (current := load_current_epoch(database)) is None:
        return now
    if current.boot_id == boot_id:
        undetected_s = compute_grid_shift(current.clock_offset, now - clock.get_monotonic_time())
    elif (downtime_s := now - _find_newest_end(database, current)) >= LARGE_STEP_S:
        undetected_s = downtime_s
    held_shift_s = current.shift if current.held_until else 0
    expiry_time = now - max(undetected_s + held_shift_s, 0)
    # The first epoch has no samples before it that a step could age.
    return expiry_time - sum(
        max(epoch.shift, 0)
        for epoch in epochs.list_epochs(database, expiry_time)
        if epoch.previous_end
    )


def load_current_epoch(database: sqlite3.Connection) -> ClockEpoch | None:
    """Return None in a new store, or if the row is damaged."""
    row = database.execute(
        "SELECT CAST(boot_id AS BLOB), CAST(clock_offset AS REAL), CAST(first_poll AS INTEGER),"
        " CAST(held_until AS REAL), CAST(previous_end AS INTEGER), CAST(shift AS INTEGER),"
        " CAST(seen_at AS INTEGER) FROM era"
    ).fetchone()
    if row is None or None in row or not all(abs(value) < 1 << 40 for value in row[1:]):
        return None
    boot_id, clock_offset, first_poll, held_until, previous_end, shift, seen_at = row
    return ClockEpoch(
        boot_id=boot_id.decode(errors="replace"),
        clock_offset=clock_offset,
        first_poll=first_poll,
        held_until=held_until,
        previous_end=previous_end,
        shift=shift,
        seen_at=seen_at,
    )


def _find_newest_end(database: sqlite3.Connection, current: ClockEpoch | None) -> int:
    """Return the end of the newest sample of the `current` epoch, or 0 in a new store."""
    rows = poll_rows.select_intact_rows(
        database,
        "polls WHERE id >= ? ORDER BY id DESC LIMIT ?",
        (current.first_poll if current else 0, _NEWEST_POLL_COUNT),
    )
    if current is None:
        return max((row.end for row in rows), default=0)
    epoch_start = current.previous_end + current.shift
    newest_end = max((row.end for row in rows), default=epoch_start)
    return max(newest_end, current.seen_at - MAX_SAMPLE_S)


def _handle_boot(
    database: sqlite3.Connection,
    current: ClockEpoch | None,
    previous_end: int,
    now: int,
    first_poll: int,
) -> tuple[int, int]:
    """Return the end of the earlier samples, and the step to hold, which is 0 after most boots.

    Monotonic time restarts at boot, so a step cannot be distinguished exactly from downtime.
    """
    if current and current.held_until:
        if _is_undone_by_boot(current.shift, now - previous_end):
            poll_rows.shift_polls(database, -current.shift, "id >= ?", (current.first_poll,))
            previous_end -= current.shift
        else:
            accept_held_step(database, current)
    for epoch in epochs.list_epochs(database, previous_end):
        if _is_undone_by_boot(epoch.shift, now - previous_end):
            epochs.shift_epoch(database, epoch, -epoch.shift, first_poll)
            previous_end -= epoch.shift
            break
    if previous_end and not -TOLERANCE_S <= now - previous_end < LARGE_STEP_S:
        logger.warning("The clock is %+d s from the newest sample.", now - previous_end)
        return previous_end, floor_to_step(now - previous_end, STEP_S) - STEP_S  # the first sample
    epochs.add_epoch(database, previous_end, max(now, previous_end))
    return max(now, previous_end), 0


def _is_undone_by_boot(shift_s: int, gap_s: int) -> bool:
    """Whether a boot `gap_s` after the newest sample is better explained without the step."""
    downtime_s = gap_s + shift_s
    return abs(shift_s) > MAX_SAMPLE_S and -TOLERANCE_S <= downtime_s < min(
        LARGE_STEP_S, abs(shift_s) - TOLERANCE_S
    )
