"""Runs one device's polls on schedule, through clock steps, suspends and errors."""

import asyncio
import logging
from collections.abc import Callable

from collectors.clock import Clock
from collectors.errors import describe_internal_error
from collectors.poller.device import DevicePoller, PollResult
from collectors.poller.schedule import Schedule
from collectors.poller.targets import MAX_INTERVAL_S, DeviceChanges, DeviceTarget
from collectors.store.clock_guard import STEP_TOLERANCE_S, compute_grid_shift
from collectors.store.gaps import GapReason
from collectors.store.layout import COUNTER, PORT, STEP_S
from collectors.store.samples import Batch, CacheCheckResult

logger = logging.getLogger(__name__)

_ERROR_RETRY_S = 60


def report_polling_error(device_id: int, error: Exception, clock: Clock) -> DeviceChanges:
    """Log `error`, and return the change that reports the device on System health."""
    logger.error("Polling device %d failed", device_id, exc_info=error)
    return DeviceChanges(
        device_id, clock.get_wall_time(), problem=describe_internal_error("Polling", error)
    )


class DeviceRunner:
    def __init__(
        self,
        target: DeviceTarget,
        clock: Clock,
        deliver: Callable[[list[Batch | CacheCheckResult], DeviceChanges], None],
    ) -> None:
        self._clock = clock
        self._deliver = deliver
        self._clock_offset = clock.get_wall_time() - clock.get_monotonic_time()
        self._wakeup: asyncio.Future[None] | None = None
        self._next_target: DeviceTarget | None = None
        self._target = target
        self._reset_poller(target)

    def _reset_poller(self, target: DeviceTarget) -> None:
        self._poller = DevicePoller(target, self._clock)
        self._schedule = Schedule(target, None)
        self._last_slot_time = self._clock.get_wall_time() - self._schedule.offset_s
        self._has_failed = False

    def set_target(self, target: DeviceTarget) -> None:
        """Replace the target before the next poll."""
        self._target = self._next_target = target
        self._trigger_wakeup()

    async def run_schedule(self) -> None:
        try:
            while True:
                await self._wait_for_wakeup(await self.try_step())
        finally:
            self.close()

    def close(self) -> None:
        self._poller.close()

    async def try_step(self) -> float:
        """Call `run_step`. After an exception, report it and reset the poller at the next step."""
        try:
            if self._has_failed:
                self._next_target = None
                self._reset_poller(self._target)
            return await self.run_step()
        except Exception as error:
            self._has_failed = True
            self._poller.close()
            self._deliver([], report_polling_error(self._target.id, error, self._clock))
            return _ERROR_RETRY_S

    async def run_step(self) -> float:
        """Run the poll or probe that is due, if any. Return the seconds until the next step."""
        self._handle_clock_step()
        if self._get_slot_time() - self._last_slot_time > 3 * MAX_INTERVAL_S:  # after a suspend
            self._poller.close()
            self._reset_poller(self._poller.target)
        if target := self._next_target:
            self._next_target = None
            self._poller = DevicePoller(target, self._clock, self._poller)
            self._schedule = Schedule(target, self._schedule)
            # Under a new interval, slots that have passed were not missed.
            self._last_slot_time = max(self._last_slot_time, self._get_slot_time() - STEP_S / 4)
        schedule = self._schedule
        slot_time = schedule.get_next_slot_time(self._last_slot_time)
        late_s = self._get_slot_time() - slot_time
        if schedule.has_unpolled_rows:
            slot_time, first_slot = schedule.claim_first_slot(self._clock.get_wall_time())
            self._deliver_result(slot_time, await self._poller.poll_device(first_slot))
        elif late_s >= 0:
            slot = schedule.claim_slot(slot_time)
            self._last_slot_time = slot_time
            if slot and late_s > schedule.min_interval_s / 2:
                self._deliver_result(slot_time, self._poller.skip_poll(slot, GapReason.LATE))
            elif slot:
                self._deliver_result(slot_time, await self._poller.poll_device(slot))
        elif self._is_probe_due():
            self._deliver_result(slot_time, await self._poller.probe_cache())
        # At most one RRD step, so that a clock step is detected promptly.
        wait_s = min(
            STEP_S + 1,
            self._schedule.get_next_slot_time(self._last_slot_time) - self._get_slot_time(),
        )
        probe_at = self._poller.next_probe_at
        return (
            wait_s if probe_at is None else min(wait_s, probe_at - self._clock.get_monotonic_time())
        )

    def _is_probe_due(self) -> bool:
        probe_at = self._poller.next_probe_at
        return probe_at is not None and probe_at <= self._clock.get_monotonic_time()

    def _get_slot_time(self) -> float:
        """Return the wall time minus the device's polling offset."""
        return self._clock.get_wall_time() - self._schedule.offset_s

    def _handle_clock_step(self) -> None:
        offset = self._clock.get_wall_time() - self._clock.get_monotonic_time()
        if abs(offset - self._clock_offset) > STEP_TOLERANCE_S:
            shift = compute_grid_shift(self._clock_offset, offset)
            self._schedule.shift_slots(shift)
            self._last_slot_time += shift
            self._clock_offset = offset

    def _deliver_result(self, slot_time: int, result: PollResult) -> None:
        device_id = result.changes.device_id
        entries: list[Batch | CacheCheckResult] = (
            []
            if result.are_polls_valid is None
            else [CacheCheckResult(device_id, result.are_polls_valid)]
        )
        for kind, records in result.records.items():
            if len(records):
                # A counter cache distorts rates, but not gauges.
                is_provisional = result.is_provisional and kind in (PORT, COUNTER)
                entries.append(
                    Batch(device_id, kind, slot_time, records, self._clock_offset, is_provisional)
                )
        self._deliver(entries, result.changes)

    async def _wait_for_wakeup(self, seconds: float) -> None:
        if self._next_target:
            return
        loop = asyncio.get_running_loop()
        self._wakeup = loop.create_future()
        # The loop's timers can fire a millisecond early, which would cost a second wake-up.
        timer = loop.call_later(
            self._clock.to_real_seconds(max(seconds, 0)) + 0.002, self._trigger_wakeup
        )
        try:
            await self._wakeup
        finally:
            timer.cancel()

    def _trigger_wakeup(self) -> None:
        if self._wakeup and not self._wakeup.done():
            self._wakeup.set_result(None)
