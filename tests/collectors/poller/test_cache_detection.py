"""Agents that cache their counters."""

import math

import pytest

from collectors.poller.cache_detection import align_interval
from collectors.store import rrd
from collectors.store.gaps import GapReason
from collectors.store.layout import PORT, TRAFFIC, floor_to_step
from monitoring.inventory.lookup import find_port
from monitoring.inventory.models import Device


def enable_periodic_cache(port, clock, period_s, phase_s):
    def read_counter(name):
        if name != "in_octets":
            return 0
        return round(
            1e9 / 8 * period_s * math.floor((clock.get_monotonic_time() + phase_s) / period_s)
        )

    port.read_counter = read_counter


def enable_on_demand_cache(port, clock, period_s, _phase_s):
    loaded_at = -math.inf

    def read_counter(name):
        nonlocal loaded_at
        if clock.get_monotonic_time() - loaded_at >= period_s:
            loaded_at = clock.get_monotonic_time()
        return round(1e9 / 8 * loaded_at) if name == "in_octets" else 0

    port.read_counter = read_counter


def read_stored_means(harness, device):
    harness.flush_store()
    path = PORT.get_rrd_path(harness.store.root, find_port(device, "eth1").pk, TRAFFIC)
    rows = rrd.fetch_rows(
        path, 20, floor_to_step(device.added_at, 20), floor_to_step(rrd.read_last_update(path), 20)
    )
    return [value for value in rows.mean[:, 0].tolist() if not math.isnan(value)]


@pytest.mark.parametrize("enable_cache", [enable_periodic_cache, enable_on_demand_cache])
@pytest.mark.parametrize(
    ("period_s", "phase_s", "interval_s"),
    [
        (5, 1, 20),
        (15, 0, 30),
        (15.3, 7, 30),
        (20, 6, 20),
        (30.4, 11, 30),
        (45, 20, 90),
        (60, 59, 60),
    ],
)
def test_poller_caching_agent_at_constant_load_stores_no_false_peak_or_zero(
    harness, make_switch, clock, enable_cache, period_s, phase_s, interval_s
):
    switch = make_switch(ports=1)
    enable_cache(switch.ports[0], clock, period_s, phase_s)
    switch.publish_objects()
    device = harness.add_device(switch, refresh_s=None)
    while clock.get_wall_time() < device.added_at + 4 * period_s + 8 * interval_s:
        harness.run_polls(polls=1)
        harness.flush_store()
    device.refresh_from_db()
    assert (device.refresh_s, device.min_interval_s) == (
        pytest.approx(period_s, abs=1),
        interval_s,
    )
    stored = read_stored_means(harness, device)
    assert len(stored) * 20 >= 6 * interval_s
    assert 0.9e9 < min(stored) <= max(stored) < 1.1e9
    assert (
        0.9e9
        < min(filter(None, harness.read_means(device)))
        <= max(filter(None, harness.read_means(device)))
        < 1.1e9
    )
    assert 0 not in harness.read_means(device)


def test_poller_restart_during_cache_probe_keeps_samples_out_of_files(harness, switch, clock):
    enable_periodic_cache(switch.ports[0], clock, 60, 0)
    switch.ports[1].set_counters(in_octets=0, out_octets=0)
    switch.publish_objects()
    device = harness.add_device(switch, refresh_s=None)
    harness.run_polls(polls=4)
    harness.flush_store()
    assert 0 in harness.read_means(device)
    assert list(harness.store.root.glob("port/*/*")) == []
    harness.restart_poller()
    harness.run_polls(polls=14)
    assert {mean and round(mean, -8) for mean in harness.read_means(device)} == {None, 1e9}
    assert GapReason.CACHED.text in harness.read_gap_reasons(device)


@pytest.mark.parametrize("background_bps", [0, 1e6])
def test_poller_one_poll_burst_on_uncached_agent_keeps_exact_peak(harness, switch, background_bps):
    port = switch.ports[0]
    port.set_rates(background_bps, 0)
    device = harness.add_device(switch, refresh_s=None)
    for bps in (background_bps, 9e9, background_bps, 9e9, *[background_bps] * 7):
        port.set_rates(bps)
        harness.run_polls(polls=1)
    assert [
        value
        for value in read_stored_means(harness, device)
        if value != pytest.approx(background_bps)
    ] == [9e9, 9e9]
    device.refresh_from_db()
    assert device.refresh_s == 0


def test_cache_probe_with_live_management_port_detects_cache(harness, switch, clock):
    enable_periodic_cache(switch.ports[0], clock, 30, 0)
    switch.ports[1].set_rates(8000)
    switch.publish_objects()
    device = harness.add_device(switch, refresh_s=None)
    harness.run_polls(polls=8)
    device.refresh_from_db()
    assert device.refresh_s == 30


def test_cache_probe_uncached_agent_stops_after_four_readings(harness, switch, clock):
    clock.advance_time(60)  # so that the busy port has the largest counter
    device = harness.add_device(switch, refresh_s=None)
    switch.agent.requests.clear()
    harness.run_polls(polls=3)
    device.refresh_from_db()
    assert (device.refresh_s, sum(len(names) == 4 for names in switch.agent.requests)) == (0, 4)


def test_align_interval_any_refresh_is_at_least_requested_and_refresh():
    for refresh_s in range(4, 66):
        for requested_s in (20, 30, 60, 300, 3600):
            interval_s = align_interval(requested_s, refresh_s)
            assert interval_s % 10 == 0
            assert (
                max(requested_s, refresh_s * 0.94)
                <= interval_s
                <= max(requested_s + 70, 4 * refresh_s)
            )


@pytest.mark.parametrize(("period_s", "phase_s"), [(15, 4), (20, 6), (30, 0), (30, 17)])
@pytest.mark.parametrize("device_id", [5, 10, 26])
def test_poller_two_intervals_on_caching_agent_share_refreshes(
    harness, make_switch, clock, period_s, phase_s, device_id
):
    switch = make_switch(ports=2)
    for port in switch.ports:
        enable_periodic_cache(port, clock, period_s, phase_s)
    switch.publish_objects()
    endpoint = switch.agent.target.endpoint
    Device.objects.create(pk=device_id, host=endpoint.host, udp_port=endpoint.port, added_at=0)
    device = harness.add_device(switch, interval_s=60, refresh_s=period_s)
    device.ports.filter(name="eth1").update(interval_override_s=20)
    harness.run_polls(polls=4)
    harness.window_start = harness.newest_end
    harness.run_polls(polls=12)
    harness.flush_store()
    assert GapReason.LATE.text not in harness.read_gap_reasons(device) + harness.read_gap_reasons(
        device, "eth2"
    )
    for port in ("eth1", "eth2"):
        assert {
            round(mean, -8) for mean in harness.read_means(device, port) if mean is not None
        } == {1e9}
