"""Detects agents that cache their counters, and synchronises polls with the cache refresh.

Polling such an agent too often, or out of phase, gives false peaks and false zeros. `RefreshProbe`
measures the refresh interval, and `RefreshWaiter` timestamps each reading with its refresh.
"""

import math
from collections.abc import Sequence
from itertools import pairwise
from statistics import fmean

from collectors.clock import Clock
from collectors.poller.targets import INTERVAL_MULTIPLE_S, MAX_INTERVAL_S
from collectors.snmp.session import Session
from collectors.snmp.values import Oid, decode_number

PROBED_COUNTER_COUNT = 16
PROBE_INTERVAL_S = 1.0
# Stock snmpd caches for 3 s, which inflates a 20 s sample by at most 5%.
_MAX_IGNORED_REFRESH_S = 3.5
_MAX_REFRESH_S = 65
_MIN_CHANGE_COUNT = 3
_WAIT_POLL_INTERVAL_S = 0.5
_LEAD_TIME_S = 2.0
# An agent refreshes its ports in sequence, so they are read this long after the first changes.
_READ_DELAY_S = 3.0


def align_interval(requested_s: int, refresh_s: float | None) -> int:
    """Return the shortest interval of at least `requested_s` that is a multiple of `refresh_s`."""
    if not refresh_s:
        return requested_s
    for interval_s in range(requested_s, MAX_INTERVAL_S, INTERVAL_MULTIPLE_S):
        refresh_count = round(interval_s / refresh_s)
        # Each refresh is timed only to within the probe interval.
        tolerance_s = 0.04 * interval_s + refresh_count * PROBE_INTERVAL_S / 2
        if refresh_count and abs(interval_s - refresh_count * refresh_s) <= tolerance_s:
            return interval_s
    return MAX_INTERVAL_S


class RefreshProbe:
    """Reads `counters`, largest first, every second, and records when each one changes."""

    def __init__(self, counters: Sequence[Oid], now: float) -> None:
        self._counters = counters
        self._started_at = now
        self.next_read_at = now
        self._last_values: list[int | None] = []
        self._change_times: list[list[float]] = [[] for _ in counters]
        self._increases = [0] * len(counters)
        self.is_finished = False
        self.refresh_s: float | None = None
        self.last_refresh_at = 0.0

    @property
    def has_changes(self) -> bool:
        return any(self._change_times)

    async def read_counters(self, session: Session, clock: Clock) -> None:
        values = [decode_number(value) for value in await session.get_values(self._counters)]
        now = clock.get_monotonic_time()
        self.next_read_at = now + PROBE_INTERVAL_S - min(session.response_s, PROBE_INTERVAL_S / 2)
        for index, (previous, value) in enumerate(zip(self._last_values, values, strict=False)):
            if None not in (previous, value) and value != previous:
                self._change_times[index].append(now)
                self._increases[index] += abs((value or 0) - (previous or 0))
        self._last_values = values
        self._estimate_refresh(now)

    def _estimate_refresh(self, now: float) -> None:
        # A management port may be live while the others are cached, so only the busiest decides.
        busiest = max(range(len(self._increases)), key=self._increases.__getitem__)
        change_times = self._change_times[busiest]
        intervals_s = [later - earlier for earlier, later in pairwise(change_times)]
        has_largest_refreshed = self._change_times[0] or now - self._started_at > _MAX_REFRESH_S
        if len(change_times) >= _MIN_CHANGE_COUNT and has_largest_refreshed:
            if fmean(intervals_s[-2:]) <= _MAX_IGNORED_REFRESH_S:
                self.refresh_s = 0
            elif max(intervals_s) <= min(intervals_s) * 1.2 + PROBE_INTERVAL_S * 1.2:
                self.refresh_s = round(fmean(intervals_s), 1)
                self.last_refresh_at = change_times[-1]
        waited_s = now - (change_times[-1] if change_times else self._started_at)
        is_timed_out = waited_s > _MAX_REFRESH_S or now - self._started_at > 4 * _MAX_REFRESH_S
        self.is_finished = self.refresh_s is not None or is_timed_out


class RefreshWaiter:
    def __init__(self, refresh_s: float, last_refresh_at: float | None = None) -> None:
        self._refresh_s = refresh_s
        self._refreshed_at = last_refresh_at
        self._is_used = False

    async def await_refresh(
        self, session: Session, clock: Clock, active_oids: Sequence[Oid]
    ) -> float:
        """Wait until shortly after the agent's next refresh, and return the refresh time."""
        delay_s = min(_READ_DELAY_S, self._refresh_s / 3)
        period_s = self._refresh_s
        if (
            self._refreshed_at is None
            or self._is_used
            or clock.get_monotonic_time() - self._refreshed_at > delay_s
        ):
            expected_at = clock.get_monotonic_time()
            if self._refreshed_at is not None:
                expected_at = self._refreshed_at + period_s * math.ceil(
                    (expected_at + 0.6 - self._refreshed_at) / period_s
                )
            await clock.sleep(expected_at - _LEAD_TIME_S - clock.get_monotonic_time())
            refreshed_at = None
            if active_oids:
                refreshed_at = await self._wait_for_change(session, clock, active_oids)
            # If no counter changes, none can be mistimed, so the phase is extrapolated.
            self._refreshed_at = refreshed_at or (
                expected_at
                + period_s * max(0, (clock.get_monotonic_time() - expected_at) // period_s)
            )
        self._is_used = True
        await clock.sleep(self._refreshed_at + delay_s - clock.get_monotonic_time())
        return self._refreshed_at

    async def _wait_for_change(
        self, session: Session, clock: Clock, active_oids: Sequence[Oid]
    ) -> float | None:
        previous = await session.get_values(active_oids)
        read_at = clock.get_monotonic_time()
        deadline = read_at + self._refresh_s + _LEAD_TIME_S + _WAIT_POLL_INTERVAL_S
        while read_at < deadline:
            await clock.sleep(_WAIT_POLL_INTERVAL_S)
            values = await session.get_values(active_oids)
            previous_read_at = read_at
            read_at = clock.get_monotonic_time()
            # After a lost reply the change cannot be timed, so the next one is awaited.
            if (
                values != previous
                and read_at - previous_read_at < 3 * _WAIT_POLL_INTERVAL_S + session.response_s
            ):
                return (previous_read_at + read_at) / 2
            if values != previous:
                previous = values
                deadline = min(read_at + self._refresh_s, deadline + self._refresh_s) + 1
        return None
