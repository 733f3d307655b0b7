"""The log of discontinuities in the timestamps, which decides what a clock step corrects.

An epoch begins at each boot and each lasting clock step. A later step in the opposite direction
shows that the epoch's timestamps were wrong, so its samples are moved: that is a retiming.
"""

import sqlite3
from typing import NamedTuple

from collectors.store.layout import DAY_S

# How long an epoch can be corrected, and a step forward delays deletions by age.
CORRECTION_WINDOW_S = 30 * DAY_S
# From this size, a step forward would overwrite rows that are far from expiry.
LARGE_STEP_S = DAY_S
# A step of up to this size is not worth rewriting every file for.
TOLERANCE_S = 60
# A sample ends inside its epoch, but can start up to this long before it.
MAX_SAMPLE_S = 600
_MAX_DRIFT = 500e-6  # the kernel's maximum slew rate


class Epoch(NamedTuple):
    id: int
    previous_end: int  # of the samples before it, or 0 in a new store
    start: int
    shift: int  # the sum of the clock steps that are attributed to its start


class Retiming(NamedTuple):
    """Moves the samples of the epoch at `start`, and of all later ones, by `shift` seconds.

    With a `shift` of 0 it only takes the snapshots that a large gap needs.
    """

    id: int
    first_poll: int  # polls from this ID on have the new timestamps, and wait for the retiming
    previous_end: int
    start: int
    shift: int
    last_path: str = ""  # the files are processed in order of path

    @property
    def new_gap_s(self) -> int:
        """Negative if the epoch will overlap the samples before it."""
        return self.start + self.shift - self.previous_end

    @property
    def moved_after(self) -> int:
        return min(self.start, max(self.previous_end, self.start - MAX_SAMPLE_S))


def list_epochs(database: sqlite3.Connection, now: float) -> list[Epoch]:
    """Return the epochs that can still be corrected, newest first."""
    rows = database.execute(
        "SELECT id, previous_end, start, shift FROM clock_epochs"
        " WHERE start > ? AND typeof(previous_end) = 'integer'"
        " AND typeof(start) = 'integer' AND typeof(shift) = 'integer' ORDER BY id DESC",
        (now - CORRECTION_WINDOW_S,),
    )
    return list(map(Epoch._make, rows))


def add_epoch(database: sqlite3.Connection, previous_end: int, start: int) -> Epoch:
    cursor = database.execute(
        "INSERT INTO clock_epochs VALUES (NULL, ?, ?, 0)", (previous_end, start)
    )
    return Epoch(cursor.lastrowid or 0, previous_end, start, 0)


def attribute_step(epochs: list[Epoch], step_s: int, now: int) -> list[tuple[Epoch, int]]:
    """Return (epoch, shift) for each epoch that `step_s` at `now` corrects, newest first."""
    if corrections := _find_cancelled_steps(epochs, step_s) or _find_late_boot(epochs, step_s):
        return corrections
    for epoch in epochs:
        gap_s = epoch.start - epoch.previous_end
        if abs(step_s) <= max(TOLERANCE_S, (now - epoch.start) * _MAX_DRIFT):
            break  # drift since then explains the remainder
        if gap_s * step_s >= 0:
            continue
        if abs(step_s) <= abs(gap_s) + TOLERANCE_S:
            return [*corrections, (epoch, step_s)]
        if epoch.shift * step_s < 0:  # a gap that no step caused was real downtime
            corrections.append((epoch, -epoch.shift))
            step_s += epoch.shift
    return corrections


def _find_cancelled_steps(epochs: list[Epoch], step_s: int) -> list[tuple[Epoch, int]]:
    """The newest epochs whose steps add up to the opposite of `step_s`, if there are any."""
    corrections: list[tuple[Epoch, int]] = []
    for epoch in epochs if abs(step_s) > TOLERANCE_S else ():
        if epoch.shift and abs(epoch.shift + step_s) <= TOLERANCE_S:
            return [*corrections, (epoch, step_s)]
        if epoch.shift:
            corrections.append((epoch, -epoch.shift))
            step_s += epoch.shift
    return []


def _find_late_boot(epochs: list[Epoch], step_s: int) -> list[tuple[Epoch, int]]:
    """A boot with the clock behind looks like a step back that is short by the downtime."""
    for index, epoch in enumerate(epochs):
        downtime_s = epoch.shift + step_s
        if 0 < downtime_s < min(LARGE_STEP_S, -epoch.shift // 10):
            if epoch.start < epoch.previous_end:
                return [(epoch, step_s)]
            if index:  # the step was attributed to an older epoch, and the next began at the boot
                return [(epochs[index - 1], downtime_s), (epoch, -epoch.shift)]
    return []


def is_correction(epochs: list[Epoch], step_s: int, now: int) -> bool:
    """Whether the step so clearly undoes earlier ones that it needs no hold."""
    corrections = attribute_step(epochs, step_s, now)
    return (
        bool(corrections)
        and sum(correction_s for _, correction_s in corrections) == step_s
        and all(
            abs(epoch.shift + correction_s) <= TOLERANCE_S
            or abs(epoch.start - epoch.previous_end) <= 2 * abs(correction_s)
            for epoch, correction_s in corrections
        )
    )


def accept_step(database: sqlite3.Connection, step_s: int, now: int, first_poll: int) -> None:
    """Record a step that followed the samples ending at `now`, and queue its retimings."""
    for epoch, correction_s in attribute_step(list_epochs(database, now), step_s, now):
        shift_epoch(database, epoch, correction_s, first_poll)
        step_s = step_s - correction_s
        now = now + correction_s
    epoch = add_epoch(database, now, now)
    if step_s < -TOLERANCE_S:
        shift_epoch(database, epoch, step_s, first_poll)
    elif step_s > TOLERANCE_S:  # it only leaves a gap, so no rows move
        _update_epochs(database, epoch, step_s)
        if step_s >= LARGE_STEP_S:
            _queue_retiming(database, epoch._replace(start=now + step_s), 0, first_poll)


def shift_epoch(database: sqlite3.Connection, epoch: Epoch, shift_s: int, first_poll: int) -> None:
    _update_epochs(database, epoch, shift_s)
    _queue_retiming(database, epoch, shift_s, first_poll)


def _queue_retiming(
    database: sqlite3.Connection, epoch: Epoch, shift_s: int, first_poll: int
) -> None:
    database.execute(
        "INSERT INTO retimings VALUES (NULL, ?, ?, ?, ?, '')",
        (first_poll, epoch.previous_end, epoch.start, shift_s),
    )


def _update_epochs(database: sqlite3.Connection, epoch: Epoch, shift_s: int) -> None:
    database.execute(
        "UPDATE clock_epochs SET start = start + ?2, shift = shift + ?2 * (id = ?1),"
        " previous_end = previous_end + ?2 * (id > ?1) WHERE id >= ?1",
        (epoch.id, shift_s),
    )


def get_next_retiming(database: sqlite3.Connection) -> Retiming | None:
    row = database.execute(
        "SELECT id, first_poll, previous_end, start, shift, last_path FROM retimings"
        " ORDER BY id LIMIT 1"
    ).fetchone()
    return Retiming(*row) if row else None
