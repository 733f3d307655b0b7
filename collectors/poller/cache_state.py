"""One device's cache detection state: unknown, being probed, or a known refresh interval."""

import numpy as np
from numpy.typing import NDArray

from collectors.clock import Clock
from collectors.poller.cache_detection import PROBED_COUNTER_COUNT, RefreshProbe, RefreshWaiter
from collectors.poller.request import PollRequest
from collectors.snmp.session import Session

_WAIT_COUNTER_COUNT = 4
# Counters that change without a period in this many probes are not cached.
_MAX_APERIODIC_PROBES = 3


class AgentCacheState:
    def __init__(self, refresh_s: float | None, previous: AgentCacheState | None) -> None:
        self.refresh_s = self._target_refresh_s = refresh_s
        self.probe: RefreshProbe | None = None
        self.waiter = RefreshWaiter(refresh_s) if refresh_s else None
        self._has_probed = False
        self._active_probe_count = 0
        self._counts: NDArray[np.uint64] | None = None
        self._increases: NDArray[np.uint64] | None = None
        # The last result may not have reached the inventory yet.
        if previous and refresh_s in (previous._target_refresh_s, previous.refresh_s):
            self.refresh_s = previous.refresh_s
            self.probe = previous.probe
            self._has_probed = previous._has_probed
            self._active_probe_count = previous._active_probe_count
            self.waiter = previous.waiter

    @property
    def needs_new_interval(self) -> bool:
        """The agent caches, but the target's intervals do not yet allow for it."""
        return bool(self.refresh_s) and not self._target_refresh_s

    def record_poll(
        self,
        request: PollRequest,
        counts: NDArray[np.uint64],
        in_use: NDArray[np.bool_],
        now: float,
    ) -> None:
        """Record the ports' octet `counts`, and start a probe if the refresh is still unknown."""
        previous_counts = self._counts
        self._counts = counts.copy()
        self._increases = (
            None
            if previous_counts is None
            else np.where(counts > previous_counts, counts - previous_counts, 0)
        )
        if self.refresh_s is None and not self.probe:
            scores = self._increases if self._has_probed else counts * in_use[:, None]
            if scores is not None and (
                counters := request.select_octet_counters(scores, PROBED_COUNTER_COUNT)
            ):
                self.probe = RefreshProbe(counters, now)

    async def advance_probe(self, session: Session, clock: Clock) -> bool:
        """Take the probe's next reading, and return whether the probe has finished."""
        if not (probe := self.probe):
            return False
        await probe.read_counters(session, clock)
        if probe.is_finished:
            self.probe = None
            self._has_probed = True
            self.refresh_s = probe.refresh_s
            self._active_probe_count += probe.has_changes
            if probe.refresh_s:
                self.waiter = RefreshWaiter(probe.refresh_s, probe.last_refresh_at)
            elif self._active_probe_count >= _MAX_APERIODIC_PROBES:
                self.refresh_s = 0
        return probe.is_finished

    def cancel_probe(self) -> None:
        self.probe = None
        self._has_probed = False

    async def await_refresh(
        self, session: Session, clock: Clock, request: PollRequest
    ) -> float | None:
        """Return when the counters about to be read were refreshed, or None if not cached."""
        if not self.waiter:
            return None
        scores = self._counts if self._increases is None else self._increases
        if scores is None:
            scores = np.ones((len(request.supported), 2), np.uint64)
        max_count = _WAIT_COUNTER_COUNT if self._counts is not None else 8 * PROBED_COUNTER_COUNT
        return await self.waiter.await_refresh(
            session, clock, request.select_octet_counters(scores, max_count)
        )
