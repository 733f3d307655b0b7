import numpy as np
import pytest

from tests.support import datagrams as d
from tests.support.datagrams import Router

UPTIMES = {d.FIRST: 4, d.LAST: 4}
ABSOLUTE = {d.START_MS: 8, d.END_MS: 8}
NTP_EPOCH = 2_208_988_800


def decode_flow_times(collector, router, fields, row):
    """Return the stored flow's start, in seconds from now, and its duration."""
    collector.send_datagrams(
        router.build_datagram(
            router.build_template_set(fields=d.BASIC_FIELDS | fields), router.build_data_set(row)
        )
    )
    (stored,) = collector.list_records()
    return stored["start_ms"] / 1000 - router.clock.get_wall_time(), stored["duration_ms"] / 1000


def test_query_long_flow_is_prorated_over_its_duration(collector, clock):
    router = Router(clock)
    now = int(clock.get_wall_time())
    row = {d.FIRST: router.uptime_ms - 1_800_000, d.LAST: router.uptime_ms, d.BYTES: 30_000}
    assert decode_flow_times(collector, router, UPTIMES, row) == (-1800, 1800)
    for _ in range(2):
        assert collector.query_total("", now - 700, now - 640)[:2] == (1, 1000)
        edges = np.arange(now - 2100, now + 301, 300)
        sums = collector.build_query("", edges[0], edges[-1]).query_series(edges).sums[0]
        assert sums.tolist() == pytest.approx([0, *[5000] * 6, 0])
        collector.compact_segments(finalise=True)


@pytest.mark.parametrize(
    ("uptime_ms", "fields", "first", "last", "expected"),
    [
        pytest.param(10**8, UPTIMES, 10**8 - 2000, 10**8 - 2004, (-2.004, 0.004), id="reversed"),
        pytest.param(3000, UPTIMES, 2**32 - 7000, 1000, (-10, 8), id="wraps within the flow"),
        pytest.param(3000, UPTIMES, 2**32 - 7000, 2**32 - 2000, (-10, 5), id="wraps after it"),
        pytest.param(10**8, {d.FIRST: 8, d.LAST: 8}, 10**8 - 9000, 10**8, (-9, 9), id="8 bytes"),
        pytest.param(10**9, UPTIMES, 0, 0, (0, 0), id="zeros"),
        pytest.param(10**8, UPTIMES, 10**9, 10**9 + 3000, (-3, 3), id="in the future"),
        pytest.param(10**8, {}, 0, 0, (0, 0), id="no times"),
    ],
)
def test_times_wrapped_or_invalid_uptimes_give_plausible_duration(
    collector, clock, uptime_ms, fields, first, last, expected
):
    router = Router(clock)
    router.uptime_ms = uptime_ms
    actual = decode_flow_times(collector, router, fields, {d.FIRST: first, d.LAST: last})
    assert actual == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(
    ("elements", "size", "encode_time"),
    [
        ((150, 151), 4, int),
        ((152, 153), 8, lambda timestamp: int(timestamp * 1000)),
        ((154, 155), 8, lambda timestamp: int(timestamp + NTP_EPOCH) << 32),
        ((156, 157), 8, lambda timestamp: int(timestamp + NTP_EPOCH) << 32),
    ],
)
def test_times_every_ipfix_encoding_is_decoded(collector, clock, elements, size, encode_time):
    row = {
        element: encode_time(clock.get_wall_time() - age_s)
        for element, age_s in zip(elements, (50, 20), strict=True)
    }
    assert decode_flow_times(collector, Router(clock, 10), dict.fromkeys(elements, size), row) == (
        -50,
        30,
    )


@pytest.mark.parametrize("end_ms", [0, 2**64 - 1])
def test_times_implausible_end_is_replaced_by_arrival(collector, clock, end_ms):
    assert decode_flow_times(collector, Router(clock, 10), ABSOLUTE, {d.END_MS: end_ms}) == (0, 0)


def test_times_missing_start_gives_zero_duration(collector, clock):
    row = {d.START_MS: 0, d.END_MS: int(clock.get_wall_time() - 4) * 1000}
    assert decode_flow_times(collector, Router(clock, 10), ABSOLUTE, row) == (-4, 0)


@pytest.mark.parametrize("skew_s", [3600, -3600, 45, -1_700_000_000])
def test_times_exporter_clock_skew_is_corrected_and_reported(collector, clock, skew_s):
    router = Router(clock, 10)
    exporter_now_ms = int(clock.get_wall_time() + skew_s) * 1000
    router.skew_s = skew_s
    row = {d.START_MS: exporter_now_ms - 70_000, d.END_MS: exporter_now_ms - 10_000}
    assert decode_flow_times(collector, router, ABSOLUTE, row) == (-70, 60)
    assert collector.load_stats().skew_s == skew_s
