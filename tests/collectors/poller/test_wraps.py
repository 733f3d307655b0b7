import numpy as np
import pytest

from collectors import mibs
from collectors.poller import wraps
from collectors.poller.rate_calculator import RateCalculator
from collectors.poller.rates import WEIGHTS, PortReading
from collectors.store.gaps import GapReason
from monitoring.health.checks.ports import check_counter_wraps
from monitoring.inventory import devices
from monitoring.inventory.lookup import find_port
from tests.support.switch import G

M = 10**6


def configure_32_bit_port(switch, speed_bps, in_bps):
    port = switch.ports[0]
    port.remove_64_bit_counters()
    port.speed_bps = speed_bps
    port.set_rates(in_bps, 0)
    switch.ports[1].speed_bps = G
    switch.publish_objects()
    return port


@pytest.mark.parametrize("device_interval_s", [0, 300])
def test_poller_32_bit_gigabit_port_at_800_mbps_gives_800(harness, switch, device_interval_s):
    configure_32_bit_port(switch, G, 800 * M)
    device = harness.start_monitoring(switch, device_interval_s)
    harness.run_polls(polls=6)
    assert set(harness.read_means(device)) == {800 * M}
    assert find_port(device, "eth1").interval_s == 20
    assert find_port(device, "eth2").interval_s == (device_interval_s or 60)
    assert not check_counter_wraps().failures


def test_poller_32_bit_port_that_speeds_up_gets_a_shorter_interval(harness, switch):
    port = configure_32_bit_port(switch, 100 * M, 80 * M)
    device = harness.start_monitoring(switch, 0)
    harness.runs_scans = False
    assert find_port(device, "eth1").interval_s == 60
    port.speed_bps = G
    port.set_rates(800 * M)
    switch.set_status(port, True)
    harness.run_polls(polls=5)
    means = harness.read_means(device)
    assert set(means) == {None, 800 * M}
    assert means[-3:] == [800 * M] * 3


@pytest.mark.parametrize("speed_bps", [10 * G, 0, 10 * M])
def test_poller_32_bit_port_too_fast_to_poll_is_unknown_only_at_high_rates(
    harness, switch, speed_bps
):
    port = configure_32_bit_port(switch, speed_bps, 5 * M)
    device = harness.start_monitoring(switch)
    harness.run_polls(polls=3)
    # One wrap and 400 MB each poll, so that mostly no reading decreases.
    port.set_rates((wraps.WRAP + 400 * M) * 8 / 20, crc_errors=2)
    harness.run_polls(polls=3)
    assert harness.read_means(device) == [5 * M] * 3 + [None] * 3
    assert harness.read_gap_reasons(device) == [GapReason.COUNTER_WRAP.text]
    assert harness.read_means(device, source="crc_errors") == [0] * 3 + [2] * 3
    assert len(check_counter_wraps().failures) == (speed_bps != 10 * M)


def test_poller_32_bit_port_without_speed_is_bounded_by_its_capacity(harness, switch):
    configure_32_bit_port(switch, 0, 800 * M)
    device = harness.start_monitoring(switch, 0)
    harness.run_polls(polls=2)
    devices.set_capacity(find_port(device, "eth1"), G, None)
    harness.run_polls(polls=2)
    assert harness.read_means(device) == [None, None, 800 * M, 800 * M]


def test_poller_32_bit_packet_counters_that_can_wrap_twice_are_unknown(harness, switch):
    port = switch.ports[0]
    port.missing_columns |= {mibs.COUNTER_COLUMNS["in_unicast"][0]}
    port.set_rates(9 * G, 0, in_unicast=10 * M, in_errors=5)
    switch.publish_objects()
    device = harness.start_monitoring(switch, 600)
    harness.run_polls(polls=2)
    assert set(harness.read_means(device)) == {9 * G}
    for source in ("in_pps", "in_errors"):
        assert harness.read_gap_reasons(device, source=source) == [GapReason.COUNTER_WRAP.text]


def test_poller_errors_on_a_busy_400_gbps_port_are_counted(harness, switch):
    switch.ports[0].speed_bps = 400 * G
    switch.ports[0].set_rates(390 * G, 0, crc_errors=5)
    switch.publish_objects()
    device = harness.start_monitoring(switch)
    harness.run_polls(polls=3)
    assert harness.read_means(device, source="crc_errors") == [5] * 3


def test_compute_rates_random_traffic_misses_no_wrap():
    rng, port_count = np.random.default_rng(15), 20_000
    line_bps = 10.0 ** rng.integers(7, 12, port_count)
    elapsed_s = rng.choice([20.0, 40, 60, 300, 3600], port_count)
    true_increases = np.zeros((port_count, len(mibs.COUNTERS)))
    for direction in ("in", "out"):
        frame_bytes = rng.choice([64, 500, 1500, 9216], port_count)
        utilisation = 10 ** rng.uniform(-3, 0, port_count)
        packets = np.floor(line_bps * utilisation * elapsed_s / 8 / (frame_bytes + 20))
        counts = {"octets": packets * frame_bytes, "unicast": packets, "errors": packets // 3}
        for name, count in counts.items():
            true_increases[:, mibs.COUNTERS.index(f"{direction}_{name}")] = count
    is_wide = rng.random(true_increases.shape) < 0.3
    line_bps[rng.random(port_count) < 0.2] = np.nan
    increases = np.where(is_wide, true_increases, true_increases % wraps.WRAP)
    reading = PortReading(
        np.zeros(increases.shape, np.uint64),
        np.where(is_wide, 64, 32).astype(np.uint8),
        np.zeros(increases.shape),
    )
    calculator = RateCalculator(reading, np.ones(increases.shape, bool), elapsed_s.tolist())
    arguments = np.ones(port_count, bool), elapsed_s.astype(int), line_bps
    calculator.compute_rates(*arguments)
    reading.values[:] = increases
    reading.read_at[:] = elapsed_s[:, None]
    calculator.compute_rates(*arguments)
    is_ambiguous = np.asarray(calculator.reasons) == GapReason.COUNTER_WRAP
    has_hidden_wrap = (increases != true_increases) @ WEIGHTS > 0
    assert has_hidden_wrap.sum() > 1000
    assert is_ambiguous[has_hidden_wrap].all()
    assert not is_ambiguous[(line_bps <= G) & (elapsed_s == 20)].any()
    np.testing.assert_allclose(
        np.asarray(calculator.sources)[~is_ambiguous],
        (true_increases / elapsed_s[:, None] @ WEIGHTS)[~is_ambiguous],
    )


@pytest.mark.parametrize(
    ("bits", "first", "second", "in_bps"),
    [
        (64, 2**64 - 21, 2**64 - 1, 8),
        (64, 2**63 - 10, 2**63 + 10, 8),
        (64, 2**64 - 1, 19, np.nan),
        (64, 0, 2**64 - 1, np.nan),
        (32, 2**32 - 1, 19, 8),
        (32, 2**31 - 10, 2**64 - 2**31 + 10, 8),  # an INTEGER that turns negative
    ],
)
def test_compute_rates_extreme_counts_give_exact_rate_or_gap(bits, first, second, in_bps):
    shape = 1, len(mibs.COUNTERS)
    reading = PortReading(np.zeros(shape, np.uint64), np.full(shape, bits, "u1"), np.zeros(shape))
    calculator = RateCalculator(reading, np.ones(shape, bool), [20])
    for count in (first, second):
        reading.values[0, 0] = count
        reading.read_at[:] += 20
        calculator.compute_rates(np.array([True]), np.array([20]), np.array([1e9]))
    np.testing.assert_equal(calculator.sources[0, 0], in_bps)
