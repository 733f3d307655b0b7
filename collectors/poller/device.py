"""Polls one device, and holds its state between polls."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from collectors.clock import Clock
from collectors.jitter import compute_jitter
from collectors.poller.cache_state import AgentCacheState
from collectors.poller.ports import PortPoller
from collectors.poller.request import PollRequest
from collectors.poller.schedule import PollSlot
from collectors.poller.sensors import SensorPoller
from collectors.poller.targets import DeviceChanges, DeviceTarget
from collectors.poller.uptime import UptimeTracker
from collectors.snmp.errors import SnmpAuthError, SnmpError
from collectors.snmp.session import Session
from collectors.snmp.values import Value
from collectors.store.gaps import GapReason
from collectors.store.layout import PORT, SeriesType

# Port names and speeds rarely change without a status change, so they are reread this often.
_RECHECK_INTERVAL_S = 3600
SLOW_POLL_S = 5
_SLOW_STATE_POLL_COUNT = 3


class PollResult(NamedTuple):
    records: dict[SeriesType, NDArray[np.void]]
    changes: DeviceChanges
    is_provisional: bool = False
    # Whether the provisional polls so far are valid, or None if that is undecided.
    are_polls_valid: bool | None = None


class DevicePoller:
    def __init__(self, target: DeviceTarget, clock: Clock, previous: DevicePoller | None = None):
        self.target = target
        self._clock = clock
        if previous:
            previous.close()
            if previous.target.agent.endpoint != target.agent.endpoint:
                previous = None  # it may be another device, with other counters
        self._sensors: SensorPoller = SensorPoller(
            target.sensors, previous._sensors if previous else None
        )
        self._request = PollRequest(target.ports, self._sensors.oids)
        self._ports: PortPoller = PortPoller(
            target.ports, self._request, previous._ports if previous else None
        )
        self._uptime: UptimeTracker = (
            previous._uptime if previous else UptimeTracker(target.booted_at)
        )
        self._cache_state: AgentCacheState = AgentCacheState(
            target.refresh_s, previous._cache_state if previous else None
        )
        self._session = Session(target.agent, target.limits, clock)
        self._table_marks = list(target.table_marks)
        self._problem: str | None = None
        self._reported = (target.limits, target.booted_at)
        self._recheck_at = clock.get_monotonic_time() + _RECHECK_INTERVAL_S * compute_jitter(
            target.id
        )
        self._duration_s = 0.0
        self._is_slow = target.is_slow
        self._contrary_poll_count = 0
        # A poller that was killed may have left provisional polls behind.
        self._is_cache_result_pending = True

    def close(self) -> None:
        self._session.close()

    @property
    def next_probe_at(self) -> float | None:
        """The monotonic time of the next cache probe reading, or None if there is no probe."""
        probe = self._cache_state.probe
        return probe.next_read_at if probe and not self.target.paused else None

    async def probe_cache(self) -> PollResult:
        changes = DeviceChanges(self.target.id, self._clock.get_wall_time())
        cache_state = self._cache_state
        try:
            if not await cache_state.advance_probe(self._session, self._clock):
                return PollResult({}, changes)
        except SnmpError:
            cache_state.cancel_probe()  # until a poll succeeds
            return PollResult({}, changes)
        changes.refresh_s = cache_state.refresh_s
        self._is_cache_result_pending = False
        if cache_state.refresh_s:
            self._reset_counters(GapReason.CACHED)
        return PollResult({}, changes, are_polls_valid=not cache_state.refresh_s)

    def skip_poll(self, slot: PollSlot, reason: GapReason) -> PollResult:
        records = {PORT: self._ports.build_gap_records(slot, reason)}
        changes = DeviceChanges(
            self.target.id, self._clock.get_wall_time(), was_late=reason == GapReason.LATE
        )
        return PollResult(
            records | self._sensors.build_gap_records(slot.device_span_s, reason), changes
        )

    async def poll_device(self, slot: PollSlot) -> PollResult:
        if self.target.paused:
            return self.skip_poll(slot, GapReason.PAUSED)
        if self._cache_state.needs_new_interval:
            return self.skip_poll(slot, GapReason.CACHED)
        changes = DeviceChanges(self.target.id, self._clock.get_wall_time())
        problem = ""
        try:
            records = await self._read_records(slot)
        except SnmpError as error:
            self._session.close()
            self._ports.request_recheck()
            problem = str(error)
            reason = (
                GapReason.AUTH_FAILED if isinstance(error, SnmpAuthError) else GapReason.NO_RESPONSE
            )
            records = self.skip_poll(slot, reason).records
        self._collect_changes(changes, problem)
        if self._cache_state.probe:
            self._is_cache_result_pending = True
            return PollResult(records, changes, is_provisional=True)
        if self._is_cache_result_pending and not problem:
            self._is_cache_result_pending = False
            return PollResult(records, changes, are_polls_valid=not self._cache_state.refresh_s)
        return PollResult(records, changes)

    async def _read_records(self, slot: PollSlot) -> dict[SeriesType, NDArray[np.void]]:
        request = self._request
        ports = self._ports
        cache_state = self._cache_state
        counted_at = await cache_state.await_refresh(self._session, self._clock, request)
        started = self._clock.get_monotonic_time()
        request.counted_at = counted_at
        request.buffer.clear_values()
        await request.fetch_values(self._session, ports.get_request_oids(slot))
        response_s = self._session.response_s
        (numbers, table_marks, ticks) = request.get_device_values()
        times = request.get_sensor_times()
        restarted = self._update_device_state(table_marks, ticks)
        other_values: dict[int | str, Value | float] = {"response": response_s}
        if slot.device_is_due:
            extra_values = await self._sensors.read_extra_values(self._session, numbers)
            other_values.update(extra_values.items())
        records = {PORT: await ports.process_response(self._session, slot)}
        if slot.device_is_due:
            other_values["uptime"] = None if ticks is None else self._uptime.seconds
            renumbered = ports.get_renumbered_ids() if self._sensors.has_ports else ()
            records |= self._sensors.build_records(
                slot.device_span_s, numbers, times, other_values, renumbered
            )
        self._duration_s = self._clock.get_monotonic_time() - started
        if restarted and self._uptime.seconds < self._duration_s:
            self._reset_counters(GapReason.RESTARTED)  # some of these readings predate the restart
        if cache_state.refresh_s != 0:
            cache_state.record_poll(
                request,
                ports.get_octet_counts(),
                ports.table.get_in_use_mask(),
                self._clock.get_monotonic_time(),
            )
        return records

    def _reset_counters(self, reason: GapReason) -> None:
        self._ports.reset_counters(reason)
        self._sensors.reset_counters(reason)

    def _update_device_state(self, table_marks: list[int | None], ticks: int | None) -> bool:
        """Handle uptime and table changes. Return whether the agent restarted."""
        ports = self._ports
        read_at = self._request.get_uptime_read_time()
        restarted = ticks is not None and self._uptime.record_reading(
            ticks, read_at, self._clock.get_wall_time()
        )
        if restarted:
            self._reset_counters(GapReason.RESTARTED)
        if restarted or table_marks != self._table_marks:
            self._table_marks = table_marks
            ports.table.needs_rescan = True
            ports.request_recheck()
        if self._clock.get_monotonic_time() > self._recheck_at:
            self._recheck_at = self._clock.get_monotonic_time() + _RECHECK_INTERVAL_S
            ports.request_recheck()
        return restarted

    def _collect_changes(self, changes: DeviceChanges, problem: str) -> None:
        if problem != self._problem:
            changes.problem = self._problem = problem
        limits, booted_at = self._reported
        self._reported = (self._session.limits, self._uptime.booted_at)
        if self._session.limits is not limits:
            changes.limits = self._session.limits
        if self._uptime.booted_at != booted_at:
            changes.booted_at = self._uptime.booted_at
        changes.ports = self._ports.pop_changes()
        changes.needs_rescan = self._ports.table.needs_rescan
        self._ports.table.needs_rescan = False
        if not problem:
            self._update_slow_state(changes)

    def _update_slow_state(self, changes: DeviceChanges) -> None:
        is_slow = (
            self._duration_s > SLOW_POLL_S
            or self._session.response_s > self.target.agent.timeout_s / 2
        )
        self._contrary_poll_count = self._contrary_poll_count + 1 if is_slow != self._is_slow else 0
        if self._contrary_poll_count >= _SLOW_STATE_POLL_COUNT:
            self._is_slow = is_slow
            self._contrary_poll_count = 0
            changes.slow_poll_s = self._duration_s if is_slow else 0
