"""Intervals, late polls and clocks that step."""

import asyncio
from collections import Counter
from itertools import islice

import pytest

from collectors.clock import Clock
from collectors.poller.schedule import Schedule
from collectors.poller.service import Poller
from collectors.poller.targets import DeviceTarget, PortTarget
from collectors.snmp.values import format_oid
from collectors.store.clock_guard import HOLD_S
from collectors.store.gaps import GapReason
from collectors.store.layout import DAY_S, PORT, TRAFFIC
from collectors.store.rrd import read_last_update
from collectors.store.samples import Samples
from collectors.store.store import SeriesStore
from monitoring.inventory import devices
from monitoring.inventory.lookup import find_port
from monitoring.polling import targets


def compute_volume_bits(series):
    return sum(
        (mean or 0) * known_s
        for mean, known_s in zip(series["mean"], series["known_s"], strict=True)
    )


@pytest.mark.parametrize("interval_s", [20, 30, 50, 60, 300])
def test_poller_one_poll_burst_keeps_peak_and_volume(harness, switch, interval_s):
    device = harness.start_monitoring(switch, interval_s)
    port = switch.ports[0]
    if harness.window_start % 20:
        harness.run_polls(polls=1)
        harness.window_start = harness.newest_end
    for bps in (1e9, 9e9, 1e9, 1e9):
        port.set_rates(bps)
        harness.run_polls(polls=1)
    harness.flush_store()
    for points in (1, 3, 1000):
        series = harness.read_series(device, "eth1", points)["series"]["in_bps"]
        assert max(series["max"]) == pytest.approx(9e9, rel=1e-12)
        assert compute_volume_bits(series) == pytest.approx(12e9 * interval_s, rel=1e-9)


def test_poller_changed_interval_leaves_no_gap(harness, switch):
    device = harness.start_monitoring(switch)
    for interval_s in (300, 30, 20, 3600, 50, 20):
        devices.edit_device(device, devices.DeviceSettings(interval_s=interval_s))
        harness.run_polls(polls=3)
        previous_end = harness.newest_end
        harness.run_polls(polls=1)
        assert harness.newest_end - previous_end == interval_s
    assert set(harness.read_means(device)) == {1e9}
    assert harness.read_gap_reasons(device) == []


def test_poller_port_interval_overrides_device_interval(harness, switch):
    device = harness.start_monitoring(switch, 60)
    devices.set_port_interval(find_port(device, "eth1"), 20)
    harness.run_polls(polls=1)
    switch.agent.requests.clear()
    harness.run_polls(polls=6)
    request_counts = Counter(
        name[-1]
        for names in switch.agent.requests
        for name in names
        if format_oid(name).startswith("1.3.6.1.2.1.2.2.1.8.")
    )
    assert request_counts == {1: 6, 2: 2}
    assert set(harness.read_means(device)) == {1e9}


@pytest.mark.parametrize("interval_s", [20, 30, 60, 300])
def test_schedule_many_devices_are_spread_over_interval(interval_s):
    schedules = [
        Schedule(DeviceTarget(device_id, None, interval_s), None) for device_id in range(1, 7681)
    ]
    seconds = Counter(
        (schedule.get_next_slot_time(0) + schedule.offset_s) % interval_s for schedule in schedules
    )
    assert len(seconds) == interval_s
    assert max(seconds.values()) < 1.2 * 7680 / interval_s


def test_poller_late_poll_keeps_slot_until_half_interval(harness, switch, clock):
    device = harness.start_monitoring(switch)
    clock.advance_time(27)
    harness.run_polls(polls=2)
    clock.advance_time(35)
    harness.run_polls(polls=2)
    assert harness.read_means(device) == [1e9, 1e9, None, 1e9]
    assert harness.read_gap_reasons(device) == [GapReason.LATE.text]


def test_poller_pause_and_stop_give_distinct_gap_reasons(harness, switch, clock):
    device = harness.start_monitoring(switch)
    devices.set_paused(device, True)
    switch.agent.requests.clear()
    harness.run_polls(polls=4)
    assert switch.agent.requests == []
    devices.set_paused(device, False)
    harness.run_polls(polls=2)
    harness.flush_store()
    harness.restart_poller()
    clock.advance_time(600)
    harness.run_polls(polls=1)
    assert harness.read_gap_reasons(device) == [
        GapReason.PAUSED.text,
        GapReason.RESUMING.text,
        GapReason.NOT_POLLED.text,
    ]
    assert set(harness.read_means(device)) == {1e9, None}


@pytest.mark.parametrize("step_s", [30 * DAY_S, 47, -3600, -30 * DAY_S])
def test_poller_corrected_clock_step_loses_and_shifts_nothing(harness, switch, clock, step_s):
    device = harness.start_monitoring(switch)
    path = PORT.get_rrd_path(harness.store.root, find_port(device, "eth1").pk, TRAFFIC)
    harness.runs_scans = False
    clock.step_wall_time(step_s)
    harness.run_polls(polls=3)
    harness.flush_store()
    assert read_last_update(path) == harness.window_start
    clock.step_wall_time(-step_s)
    harness.run_polls(polls=2)
    assert harness.read_means(device) == [1e9] * 5
    clock.advance_time(HOLD_S)
    harness.flush_store()
    assert read_last_update(path) == harness.newest_end


def test_poller_uncorrected_clock_step_is_accepted_after_hold(harness, switch, clock):
    device = harness.start_monitoring(switch)
    harness.run_polls(polls=1)
    clock.step_wall_time(100)
    harness.run_polls(polls=2)
    assert harness.store.recent.is_holding()
    clock.advance_time(HOLD_S)
    assert not harness.store.recent.is_holding()
    assert harness.read_means(device) == [1e9, *[None] * 5, 1e9, 1e9]


class FastClock(Clock):
    SPEED = 100

    def __init__(self):
        self._started_at = super().get_monotonic_time()

    def get_monotonic_time(self):
        return (super().get_monotonic_time() - self._started_at) * self.SPEED

    def get_wall_time(self):
        return 1_800_000_000 + self.get_monotonic_time()

    def to_real_seconds(self, seconds):
        return seconds / self.SPEED


class FakeInventory:
    """Adds one of `targets` at each reload."""

    def __init__(self, targets):
        self._pending_targets = iter(targets)
        self._device_ids = [target.id for target in targets]

    def read_targets(self):
        return list(islice(self._pending_targets, 1)), self._device_ids

    def record_changes(self, changes):
        pass


def test_poller_service_with_down_device_polls_newly_added_device(tmp_path, make_switch):
    up_switch = make_switch(ports=1)
    down_switch = make_switch(ports=1)
    down_switch.set_unresponsive()
    store = SeriesStore(tmp_path, FastClock())
    stop = asyncio.Event()

    def build_target(device_id, switch, timeout_s):
        agent = type(switch.agent.target)(
            switch.agent.target.endpoint, switch.agent.target.credentials, timeout_s
        )
        return DeviceTarget(
            device_id,
            agent,
            20,
            [PortTarget(device_id, 20, {"in_octets": "1.3.6.1.2.1.2.2.1.10.1"})],
        )

    def read_pending_samples(device_id):
        return Samples.from_polls(
            PORT, store.recent.read_pending_polls(device_id, with_held=True).polls[PORT]
        )

    inventory = FakeInventory([build_target(1, down_switch, 600), build_target(2, up_switch, 2)])

    async def run_poller():
        polling = asyncio.create_task(
            Poller(inventory, store.clock, store.commit_polls).run_polling(stop)
        )
        async with asyncio.timeout(30):
            while (read_pending_samples(2).reasons[:, 0] == GapReason.MEASURED).sum() < 4:
                await asyncio.sleep(0.05)
        stop.set()
        await polling

    asyncio.run(run_poller())
    assert read_pending_samples(2).get_contiguous_mask()[1:].all()
    assert (len(down_switch.agent.requests), len(read_pending_samples(1))) == (1, 0)


def test_read_targets_more_devices_than_one_call_returns_each_once(
    harness, make_switch, monkeypatch
):
    monkeypatch.setattr(targets, "MAX_DEVICES_PER_CALL", 2)
    ids = [harness.add_device(make_switch(name=name, ports=1)).pk for name in "abc"]
    inventory = targets.DatabaseInventory()
    calls = [inventory.read_targets() for _ in range(3)]
    assert [[target.id for target in changed] for changed, _ in calls] == [ids[:2], ids[2:], []]
    assert [list(device_ids) for _, device_ids in calls] == [ids] * 3
