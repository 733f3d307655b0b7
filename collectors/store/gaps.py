"""Time ranges in which a series was not measured, and the reasons."""

from collections.abc import Iterable
from enum import IntEnum
from typing import NamedTuple


class GapReason(IntEnum):
    """The numbers are stored and the texts are documented JSON values, so neither may change."""

    MEASURED = 0
    NOT_POLLED = 1
    NO_RESPONSE = 2
    AUTH_FAILED = 3
    MISSING = 4
    COUNTER_RESET = 5
    RESTARTED = 6
    RENUMBERED = 7
    RESUMING = 8
    LATE = 9
    PAUSED = 10
    UNSUPPORTED = 11
    NEVER_UP = 12
    NOT_MONITORED = 13
    CACHED = 14
    DAMAGED = 15
    COUNTER_WRAP = 16
    MEMBER_REMOVED = 17

    @property
    def text(self) -> str:
        return _TEXTS[self]


_TEXTS = {
    GapReason.MEASURED: "measured",
    GapReason.NOT_POLLED: "Peakhold was not polling",
    GapReason.NO_RESPONSE: "the device did not answer",
    GapReason.AUTH_FAILED: "the device refused the credentials",
    GapReason.MISSING: "missing from the device's reply",
    GapReason.COUNTER_RESET: "the counters were reset",
    GapReason.RESTARTED: "the device or its agent restarted",
    GapReason.RENUMBERED: "the interfaces were renumbered",
    GapReason.RESUMING: "first reading after a gap",
    GapReason.LATE: "the poll could not start in time",
    GapReason.PAUSED: "polling was paused",
    GapReason.UNSUPPORTED: "unsupported by the device",
    GapReason.NEVER_UP: "the port had never been up",
    GapReason.NOT_MONITORED: "not monitored then",
    GapReason.CACHED: "the agent's counters proved to be cached",
    GapReason.DAMAGED: "the series file was damaged or deleted",
    GapReason.COUNTER_WRAP: "a 32-bit counter may have wrapped more than once",
    GapReason.MEMBER_REMOVED: "a member was removed",
}


class Gap(NamedTuple):
    start: int
    end: int
    reason: GapReason


def merge_gaps(gaps: Iterable[Gap], fallback_gaps: Iterable[Gap]) -> list[Gap]:
    """Return `gaps` and the parts of `fallback_gaps` outside them, sorted and coalesced."""
    primary_gaps = sorted(gaps)
    pieces = list(primary_gaps)
    first_index = 0
    for start, end, reason in sorted(fallback_gaps):
        while first_index < len(primary_gaps) and primary_gaps[first_index].end <= start:
            first_index += 1
        uncovered_start = start
        index = first_index
        while index < len(primary_gaps) and primary_gaps[index].start < end:
            pieces.append(Gap(uncovered_start, primary_gaps[index].start, reason))
            uncovered_start = max(uncovered_start, primary_gaps[index].end)
            index += 1
        pieces.append(Gap(uncovered_start, end, reason))
    merged: list[Gap] = []
    for gap in sorted(piece for piece in pieces if piece.start < piece.end):
        if merged and merged[-1].end >= gap.start and merged[-1].reason == gap.reason:
            merged[-1] = merged[-1]._replace(end=max(gap.end, merged[-1].end))
        else:
            merged.append(gap)
    return merged


def subtract_ranges(gaps: Iterable[Gap], ranges: Iterable[tuple[int, int]]) -> list[Gap]:
    """Return the parts of `gaps` outside the (start, end) `ranges`."""
    measured = [Gap(start, end, GapReason.MEASURED) for start, end in ranges]
    return [gap for gap in merge_gaps(measured, gaps) if gap.reason != GapReason.MEASURED]


def clip_gaps(gaps: Iterable[Gap], start: int, end: int) -> list[Gap]:
    clipped = (Gap(max(gap.start, start), min(gap.end, end), gap.reason) for gap in gaps)
    return [gap for gap in clipped if gap.start < gap.end]
