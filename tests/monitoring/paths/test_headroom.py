from zoneinfo import ZoneInfo

import numpy as np
import pytest

from collectors.store.layout import DAY_S, floor_to_step
from monitoring.core import units
from monitoring.paths import charts
from monitoring.paths.analysis import summary, tcp

GBPS = 10**9
TRACE = " 1  192.0.2.1  1 ms\n 2  198.51.100.2  1 ms\n 3  203.0.113.50  50 ms\n"


@pytest.fixture
def loaded_path(campus):
    """Three links of 10 Gb/s, which carry 1, 2 and 3 Gb/s forward and 9 Gb/s in return."""
    campus.add_address("a:1", "192.0.2.1/24")
    campus.add_routed_link("a:2", "b:1", "198.51.100.0/30")
    campus.add_address("b:2", "203.0.113.1/24")
    campus.get_port("a:1").set_rates(1 * GBPS, 9 * GBPS)
    campus.get_port("a:2").set_rates(9 * GBPS, 2 * GBPS)
    campus.get_port("b:1").set_rates(2 * GBPS, 9 * GBPS)
    campus.get_port("b:2").set_rates(9 * GBPS, 3 * GBPS)
    return campus


def start_polling(campus, duration_s=240, **intervals_s):
    campus.scan_devices(**intervals_s)
    campus.run_poller(180)
    start = floor_to_step(campus.harness.clock.get_wall_time(), 60)
    campus.run_poller(duration_s)
    return start


def finish_report(campus, start, text=TRACE, **options):
    campus.run_poller(200)
    return campus.build_report(
        text,
        window=(start, floor_to_step(campus.harness.clock.get_wall_time() - 70, 60)),
        **options,
    )


def format_text(report):
    return " ".join(
        [*summary.format_summary(report, ZoneInfo("UTC")), *summary.format_tcp_requirements(report)]
    )


def test_summary_healthy_only_if_every_segment_is_measured(loaded_path):
    report = finish_report(loaded_path, start := start_polling(loaded_path))
    assert (report.bottleneck_load.name, report.headroom.bottleneck.headroom_bps) == (
        "b eth2 out",
        pytest.approx(7 * GBPS),
    )
    assert "was healthy" in format_text(report)
    assert "3 of 3 segments measured" in format_text(report)
    longer_text = format_text(finish_report(loaded_path, start, TRACE + " 4  233.252.0.1  60 ms"))
    assert ("healthy" in longer_text, "3 of 4 segments measured" in longer_text) == (False, True)


def test_headroom_alternating_bottlenecks_takes_minimum_per_interval(loaded_path):
    start = start_polling(loaded_path)
    for port, baseline_gbps in (("a:2", 2), ("b:2", 3)):
        loaded_path.get_port(port).set_rates(
            out_bps=9.5 * GBPS - baseline_gbps * 1e8, out_discards=baseline_gbps
        )
        loaded_path.run_poller(120)
        loaded_path.get_port(port).set_rates(out_bps=baseline_gbps * GBPS, out_discards=0)
    report = finish_report(loaded_path, start)
    headroom_bps = report.headroom.by_means
    assert (report.bottleneck_load.name, headroom_bps.min(), headroom_bps.max()) == (
        "a eth2 out",
        pytest.approx(0.7 * GBPS),
        pytest.approx(7 * GBPS),
    )
    assert (headroom_bps < GBPS).sum() >= 10
    assert "a eth2 out reached 93%" in format_text(report)
    assert "which would limit it to about" in format_text(report)
    for point_count in (3, 300):
        chart_report = finish_report(loaded_path, start, point_count=point_count)
        chart = charts.build_headroom_chart(chart_report.headroom, chart_report.chart_grid, "")
        assert np.nanmin(chart.lines[0].min) == pytest.approx(0.7 * GBPS)


def test_headroom_mixed_polling_intervals_uses_longest(loaded_path):
    start = start_polling(loaded_path, b=60)
    loaded_path.get_port("a:2").set_rates(out_bps=9.5 * GBPS)
    loaded_path.harness.clock.advance_time(5)
    loaded_path.get_port("a:2").set_rates(out_bps=2 * GBPS)
    loaded_path.get_port("b:2").set_rates(out_bps=GBPS)
    headroom = finish_report(loaded_path, start).headroom
    assert headroom.grid.step_s == 60
    assert np.sort(np.unique(headroom.by_means.round(-6)))[-2] == pytest.approx(
        8 * GBPS - 7.5 * GBPS / 12, 0.05
    )
    assert not np.isnan(headroom.by_means).any()


def test_headroom_gap_on_one_link_is_unknown(loaded_path):
    start = start_polling(loaded_path)
    loaded_path.get_port("b:2").clear_counters()
    loaded_path.get_port("a:2").set_rates(out_bps=9 * GBPS)
    loaded_path.harness.run_polls(polls=2)
    loaded_path.get_port("a:2").set_rates(out_bps=2 * GBPS)
    report = finish_report(loaded_path, start)
    assert np.isnan(report.headroom.by_means).sum() == 1
    assert "unknown for 20 s" in format_text(report)
    assert "healthy" not in format_text(report)


def test_headroom_link_without_capacity_is_ignored(loaded_path):
    loaded_path.get_port("b:2").speed_bps = 0
    report = finish_report(loaded_path, start_polling(loaded_path))
    assert (report.bottleneck_load.name, len(report.measured_segments)) == ("a eth2 out", 2)


def test_headroom_consolidated_rows_gives_means_and_peak_bound(loaded_path, clock):
    start = start_polling(loaded_path, 400)
    loaded_path.get_port("a:2").set_rates(out_bps=10 * GBPS)
    loaded_path.run_poller(60)
    loaded_path.get_port("a:2").set_rates(out_bps=2 * GBPS)
    loaded_path.run_poller(600)
    window = start, clock.get_wall_time() - 60
    loaded_path.harness.flush_store()
    clock.advance_time(20 * DAY_S)
    report = loaded_path.build_report(TRACE, window=window)
    assert report.headroom.bottleneck.headroom_bps > 6 * GBPS
    assert report.headroom.bottleneck_by_peaks.headroom_bps == pytest.approx(0, abs=1e3)
    assert "By peak rates" in format_text(report)


def test_summary_crc_errors_are_read_at_receiving_port(loaded_path):
    start = start_polling(loaded_path)
    loaded_path.get_port("b:1").set_counters(crc_errors=1412)
    loaded_path.get_port("a:2").set_counters(crc_errors=5000)
    assert "Errors: 412 CRC errors at b eth1." in format_text(finish_report(loaded_path, start))


def test_tcp_requirements_reference_values_match():
    assert tcp.TcpRequirements(100e6, 150, 1460, 1).required_window_bytes == 1_875_000
    assert (
        round(tcp.TcpRequirements(1, 50, 1460, units.parse_bytes("85.3 KiB")).max_rate_bps, -4)
        == 13.98e6
    )
    requirements = tcp.TcpRequirements(500e6, 76, tcp.compute_mss(9192, is_ipv6=False), 1)
    assert (requirements.mss_bytes, round(requirements.packets_per_loss, -3)) == (8948, 575_000)
    assert requirements.compute_rate_bps(1 / requirements.packets_per_loss) == pytest.approx(500e6)
