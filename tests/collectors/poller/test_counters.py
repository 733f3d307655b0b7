"""Counter faults, from a real agent through to the series that a user reads."""

import random

import pytest

from collectors import mibs
from collectors.poller.uptime import WRAP_S
from collectors.store.gaps import GapReason
from monitoring.inventory import devices
from monitoring.inventory.lookup import find_port
from tests.support.switch import G

RATE_BPS = 1e9


def test_poller_every_counter_gives_its_series(harness, switch):
    switch.ports[0].set_rates(
        in_multicast=30,
        in_broadcast=5,
        out_multicast=1,
        in_discards=2,
        out_discards=3,
        in_errors=4,
        out_errors=6,
        crc_errors=0.05,
    )
    device = harness.start_monitoring(switch)
    harness.run_polls(polls=2)
    series = harness.read_series(device, "eth1")["series"]
    assert {name: entry["mean"][-1] for name, entry in series.items()} == pytest.approx(
        {
            "in_bps": 1e9,
            "out_bps": 2e9,
            "in_pps": 125_035,
            "out_pps": 250_001,
            "in_nonunicast_pps": 35,
            "out_nonunicast_pps": 1,
            "in_discards": 2,
            "out_discards": 3,
            "in_errors": 4,
            "out_errors": 6,
            "crc_errors": 0.05,
        }
    )


def test_poller_new_device_has_rate_after_two_polls(harness, switch):
    device = harness.add_device(switch)
    switch.agent.requests.clear()
    harness.run_polls(polls=1)
    assert sum(mibs.SYS_UPTIME in names for names in switch.agent.requests) == 2
    assert harness.read_means(device)[-1] == RATE_BPS


def test_poller_cleared_counter_gives_one_gap_and_no_spike(harness, switch):
    device = harness.start_monitoring(switch)
    harness.run_polls(polls=1)
    switch.ports[0].clear_counters()
    harness.run_polls(polls=3)
    assert harness.read_means(device) == [RATE_BPS, None, RATE_BPS, RATE_BPS]
    assert harness.read_means(device, source="in_errors") == [0, None, 0, 0]
    assert harness.read_gap_reasons(device) == [GapReason.COUNTER_RESET.text]
    assert harness.read_means(device, "eth2") == [0] * 4


def test_poller_counter_jump_at_discontinuity_gives_no_spike(harness, switch):
    device = harness.start_monitoring(switch)
    port = switch.ports[0]
    port.set_counters(in_octets=10**12)
    port.discontinuity = 12345
    switch.publish_objects()
    harness.run_polls(polls=2)
    assert harness.read_means(device) == [None, RATE_BPS]


def test_poller_counter_reading_zero_once_gives_no_spike(harness, switch):
    port = switch.ports[0]
    port.set_counters(in_octets=10**12)
    device = harness.start_monitoring(switch)
    true_count = port.read_counter("in_octets")
    port.set_counters(in_octets=-RATE_BPS / 8 * 20)
    harness.run_polls(polls=1)
    port.set_counters(in_octets=true_count + RATE_BPS / 8 * 20)
    harness.run_polls(polls=2)
    assert harness.read_means(device) == [None, None, RATE_BPS]


def test_poller_decreased_error_counter_is_reset_not_wrap(harness, switch):
    device = harness.start_monitoring(switch)
    switch.ports[0].set_counters(crc_errors=0)
    harness.run_polls(polls=2)
    assert harness.read_means(device, source="crc_errors") == [None, 0]
    assert harness.read_gap_reasons(device, source="crc_errors") == [GapReason.COUNTER_RESET.text]
    assert (harness.read_means(device), harness.read_means(device, source="in_errors")) == (
        [RATE_BPS] * 2,
        [0, 0],
    )


def test_poller_wrapped_error_counter_is_counted(harness, switch):
    switch.ports[0].set_counters(in_errors=2**32 - 5)
    device = harness.start_monitoring(switch)
    switch.ports[0].set_rates(in_errors=1)
    harness.run_polls(polls=2)
    assert harness.read_means(device, source="in_errors") == [1, 1]


def test_poller_traffic_above_port_speed_is_not_clipped(harness, switch):
    switch.ports[0].speed_bps = 10_000_000
    switch.ports[0].set_rates(40 * G)
    switch.publish_objects()
    device = harness.start_monitoring(switch)
    harness.run_polls(polls=1)
    assert harness.read_means(device) == [40 * G]


def test_poller_port_missing_from_one_response_gives_gap_and_no_spike(harness, switch):
    device = harness.start_monitoring(switch)
    port = switch.ports[0]
    objects = switch.agent.objects
    switch.agent.set_objects(
        {name: value for name, value in objects.items() if name not in port.build_objects()}
    )
    harness.run_polls(polls=1)
    switch.publish_objects()
    harness.run_polls(polls=2)
    assert harness.read_means(device) == [None, RATE_BPS, RATE_BPS]
    assert harness.read_means(device, source="crc_errors") == [None, 0, 0]
    assert harness.read_gap_reasons(device) == [GapReason.MISSING.text]


def test_poller_device_down_gives_no_response_gap(harness, switch):
    device = harness.start_monitoring(switch)
    switch.set_unresponsive()
    harness.run_polls(polls=1)
    device.refresh_from_db()
    assert (device.state, device.problem[:16]) == ("silent", "No response from")
    switch.set_unresponsive(False)
    harness.run_polls(polls=2)
    device.refresh_from_db()
    assert device.state == "ok"
    assert harness.read_means(device) == [None, RATE_BPS, RATE_BPS]
    assert harness.read_gap_reasons(device) == [GapReason.NO_RESPONSE.text]
    assert [gap["reason"] for gap in harness.read_series(device)["gaps"]] == [
        GapReason.NO_RESPONSE.text
    ]


def test_poller_sysuptime_wrap_is_not_reboot(harness, switch, clock):
    switch.booted_at = clock.get_monotonic_time() - WRAP_S + 90
    device = harness.start_monitoring(switch)
    harness.run_polls(polls=5)
    harness.restart_poller()
    harness.run_polls(polls=1)
    assert harness.read_means(device)[:5] == [RATE_BPS] * 5
    assert harness.read_series(device)["series"]["uptime_s"]["max"][-1] == pytest.approx(
        switch.get_uptime_s(), abs=1
    )
    device.refresh_from_db()
    assert clock.get_wall_time() - device.booted_at == pytest.approx(switch.get_uptime_s(), abs=1)


def test_poller_reboot_with_higher_counters_gives_gap(harness, switch):
    device = harness.start_monitoring(switch)
    switch.reboot()
    switch.ports[0].set_counters(in_octets=10**12)
    harness.run_polls(polls=2)
    assert harness.read_means(device) == [None, RATE_BPS]
    assert harness.read_gap_reasons(device) == [GapReason.RESTARTED.text]


@pytest.mark.parametrize("reboots", [True, False])
@pytest.mark.parametrize("have_same_name", [False, True])
def test_poller_changed_ifindex_keeps_port_history(harness, switch, reboots, have_same_name):
    first, second = switch.ports
    second.set_rates(5 * G)
    second.name = first.name if have_same_name else second.name
    switch.publish_objects()
    device = harness.start_monitoring(switch)
    ports = [f"id:{port.pk}" for port in device.ports.all()]
    first.ifindex, second.ifindex = second.ifindex, first.ifindex
    if reboots:
        switch.reboot()
    else:
        switch.publish_objects()
    harness.runs_scans = False  # the poller must be correct even while Celery is slow
    harness.run_polls(polls=2)
    assert harness.read_gap_reasons(device, ports[0]) == [GapReason.RENUMBERED.text]
    harness.runs_scans = True
    harness.run_polls(polls=3)
    assert harness.read_means(device, ports[0]) == [None] * 3 + [RATE_BPS] * 2
    assert harness.read_means(device, ports[1]) == [None] * 3 + [5 * G] * 2
    indexes = find_port(device, ports[0]).attributes.filter(kind="ifindex").order_by("since")
    assert [(attribute.value, attribute.until is None) for attribute in indexes] == [
        (1, False),
        (2, True),
    ]


def test_poller_32_bit_counter_wrapping_once_gives_exact_rate(harness, switch):
    port = switch.ports[0]
    port.remove_64_bit_counters()
    port.speed_bps = G
    port.set_rates(0.95 * G, 0.1 * G)
    switch.publish_objects()
    device = harness.start_monitoring(switch)
    harness.run_polls(polls=5)
    assert harness.read_means(device) == [0.95 * G] * 5
    assert not find_port(device, "eth1").may_wrap_twice


def test_poller_32_bit_counter_after_reset_or_missed_poll_gives_gap(harness, switch):
    port = switch.ports[0]
    port.remove_64_bit_counters()
    port.speed_bps = G
    port.set_rates(0.9 * G, 0)
    switch.publish_objects()
    device = harness.start_monitoring(switch)
    port.clear_counters()
    harness.run_polls(polls=2)
    switch.set_unresponsive()
    harness.run_polls(polls=1)
    switch.set_unresponsive(False)
    harness.run_polls(polls=2)
    assert harness.read_means(device) == [None, 0.9 * G, None, None, 0.9 * G]


def test_poller_unpopulated_64_bit_counter_falls_back_to_32_bit(harness, switch):
    column_64_bit = mibs.COUNTER_COLUMNS["in_octets"][0]
    switch.extra_objects[(*column_64_bit, 1)] = switch.agent.objects[(*column_64_bit, 1)]().clone(0)
    switch.ports[0].speed_bps = G
    switch.ports[0].set_rates(out_bps=0)
    switch.publish_objects()
    device = harness.start_monitoring(switch)
    harness.run_polls(polls=1)
    assert (harness.read_means(device), find_port(device, "eth1").counter_bits) == ([RATE_BPS], 32)


def test_poller_absent_counter_is_unsupported_not_zero(harness, switch):
    switch.ports[0].missing_columns = {
        *mibs.COUNTER_COLUMNS["crc_errors"],
        *mibs.COUNTER_COLUMNS["out_discards"],
    }
    switch.publish_objects()
    device = harness.start_monitoring(switch)
    harness.run_polls(polls=2)
    for points in (1, 100):
        series = harness.read_series(device, "eth1", points)["series"]
        for name in ("crc_errors", "out_discards"):
            assert (series[name]["supported"], set(series[name]["max"])) == (False, {None})
        assert (series["in_discards"]["supported"], set(series["in_discards"]["max"])) == (
            True,
            {0},
        )
    assert harness.read_gap_reasons(device, source="crc_errors") == [GapReason.UNSUPPORTED.text]


def test_capacity_after_speed_change_is_dated_and_can_be_overridden(harness, switch, clock):
    device = harness.start_monitoring(switch)
    port = switch.ports[0]
    for speed_bps in (G, 0):
        port.speed_bps = speed_bps
        switch.set_status(port, is_up=True)
        harness.run_polls(polls=3)
    spans = harness.read_series(device, "eth1")["capacity"]
    assert [span["bps"] for span in spans] == [10 * G, G]
    assert spans[0]["to"] == spans[1]["from"] < spans[1]["to"] < harness.newest_end
    assert find_port(device, "eth1").capacity_bps is None
    devices.set_capacity(find_port(device, "eth1"), 2 * G, since=spans[1]["from"] + 20)
    assert [span["bps"] for span in harness.read_series(device, "eth1")["capacity"]] == [
        10 * G,
        G,
        2 * G,
    ]


def test_poller_non_utf8_description_keeps_counters(harness, switch):
    switch.ports[0].alias = b"Z\xfcrich\x00\x1b[2J"
    switch.publish_objects()
    device = harness.start_monitoring(switch)
    harness.run_polls(polls=1)
    assert (harness.read_means(device), find_port(device, "eth1").alias) == (
        [RATE_BPS],
        "Zürich  [2J",
    )


def test_poller_multiple_cpus_keep_separate_peaks(harness, switch):
    switch.cpu_percent = [10, 20]
    switch.publish_objects()
    device = harness.start_monitoring(switch)
    for percent in (10, 97, 10):
        switch.cpu_percent[0] = percent
        harness.run_polls(polls=1)
    series = harness.read_series(device, points=1)["series"]
    cpus = {
        entry["name"]: (*entry["mean"], *entry["max"])
        for key, entry in series.items()
        if "cpu" in key
    }
    assert cpus == {"CPU 1": (39, 97), "CPU 2": (20, 20)}


def test_poller_random_events_give_true_rates_or_reset_gaps(harness, make_switch):
    switch = make_switch(ports=4)
    rng = random.Random(12)
    switch.ports[0].remove_64_bit_counters()
    switch.ports[1].missing_columns = set(mibs.COUNTER_COLUMNS["crc_errors"])
    rates = {port.name: (8e6, 1) for port in switch.ports}
    for port in switch.ports:
        port.speed_bps = G
        port.set_rates(8e6, 0, in_errors=1)
    switch.publish_objects()
    device = harness.start_monitoring(switch)
    expected = {name: [] for name in rates}
    for _ in range(60):
        port = rng.choice(switch.ports)
        event = rng.randrange(10)
        is_cleared = event in (1, 2) and rates[port.name][0] > 0
        if event == 0:
            rates[port.name] = (0, 0)
            switch.set_status(port, not port.is_up)
        elif is_cleared:
            port.clear_counters()
        elif port.is_up:
            rates[port.name] = (rng.randrange(20) * 8e6, rng.randrange(2))
        port.set_rates(rates[port.name][0], 0, in_errors=rates[port.name][1])
        harness.run_polls(polls=1)
        for name, values in expected.items():
            values.append((None, None) if is_cleared and name == port.name else rates[name])
    for name, values in expected.items():
        means = (harness.read_means(device, name, source) for source in ("in_bps", "in_errors"))
        assert list(zip(*means, strict=True)) == values
    assert {(None, None), (0, 0)} <= {pair for values in expected.values() for pair in values}
