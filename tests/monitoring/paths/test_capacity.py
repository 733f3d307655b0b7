"""A path's figures over a range in which a capacity changed, or a link was down."""

import html
import re
from itertools import pairwise

import numpy as np
import pytest

from collectors.store.layout import DAY_S, floor_to_step
from collectors.traces.parser import parse_trace
from monitoring.inventory.port_attributes import Span
from monitoring.paths import saved_paths
from monitoring.paths.analysis import capacity

GBPS = 10**9
TRACE = "192.0.2.1 198.51.100.2"


@pytest.fixture
def path_url(campus):
    """a eth1 in, then a eth2 out, at 10 Gb/s."""
    campus.add_address("a:1", "192.0.2.1/24")
    campus.add_routed_link("a:2", "b:1", "198.51.100.0/30")
    campus.get_port("a:1").set_rates(GBPS)
    campus.get_port("a:2").set_rates(0, GBPS)
    campus.scan_devices()
    campus.run_poller(100)
    return saved_paths.create_path([parse_trace(TRACE)]).get_absolute_url()


def run_link(campus, speed_bps, load_bps, duration_s=120):
    for name in ("a:2", "b:1"):
        campus.get_port(name).speed_bps = speed_bps
        campus.get_switch(name[0]).set_status(campus.get_port(name), True)
    campus.get_port("a:2").set_rates(0, load_bps)
    campus.run_poller(duration_s)


def build_query(start, clock):
    return f"?from={start}&to={floor_to_step(clock.get_wall_time() - 40, 20)}"


def test_path_capacity_reduced_after_peak_uses_capacity_at_peak(
    campus, path_url, admin_client, clock
):
    start = floor_to_step(clock.get_wall_time(), 20)
    run_link(campus, 10 * GBPS, 9.85 * GBPS)
    run_link(campus, 2.5 * GBPS, GBPS)
    query = build_query(start, clock)
    page = admin_client.get(path_url + query).text
    assert "peak 9.85 Gb/s (98.5% of 10 Gb/s)" in page
    assert "a eth2 out reached 98.5% of its capacity." in page
    assert "capacity was between 2.5 Gb/s and 10 Gb/s" in page
    document = admin_client.get(f"{path_url}report.json{query}").json()
    segment = document["segments"][1]
    assert (segment["capacity_bps"], segment["min_capacity_bps"]) == (10 * GBPS, 2.5 * GBPS)
    assert segment["max_utilisation_percent"] == pytest.approx(98.5)
    assert document["headroom_bps"] == pytest.approx(0.15 * GBPS, rel=1e-3)
    strip = admin_client.get(f"{path_url}strip-1.json{query}").json()
    assert strip["lines"][0]["summary"]["peak_utilisation"] == pytest.approx(0.985)


def test_path_highest_utilisation_apart_from_peak_shows_both(campus, path_url, admin_client, clock):
    start = floor_to_step(clock.get_wall_time(), 20)
    run_link(campus, 2.5 * GBPS, 2.4 * GBPS)
    run_link(campus, 10 * GBPS, 6 * GBPS)
    page = admin_client.get(path_url + build_query(start, clock)).text
    assert "peak 6 Gb/s (60% of 10 Gb/s)" in page
    assert "highest utilisation 96% (2.4 Gb/s of 2.5 Gb/s)" in page
    assert "a eth2 out reached 96% of its capacity." in page
    assert "The minimum headroom was 100 Mb/s" in page


@pytest.mark.parametrize(
    ("age_days", "range_days"), [(0, 30), (20, 30), (100, 200)], ids=["samples", "5min", "hourly"]
)
def test_path_capacity_change_inside_row_reports_no_overload(
    campus, path_url, clock, age_days, range_days
):
    campus.run_poller(300 - clock.get_wall_time() % 300)
    run_link(campus, 10 * GBPS, 6 * GBPS)
    run_link(campus, 2.5 * GBPS, GBPS, 4000 if age_days == 100 else 500)
    campus.harness.flush_store()
    clock.advance_time(age_days * DAY_S)
    report = campus.build_report(
        TRACE, window=(clock.get_wall_time() - range_days * DAY_S, clock.get_wall_time())
    )
    load = report.loads[1]
    assert (load.peak.capacity_bps, load.max_utilisation_percent) == (10 * GBPS, pytest.approx(60))
    assert report.headroom.bottleneck.headroom_bps > GBPS
    if not age_days:
        assert report.headroom.bottleneck_by_peaks.headroom_bps == pytest.approx(1.5 * GBPS)


def test_path_past_range_ignores_later_speed_mismatch(campus, path_url, admin_client, clock):
    query = build_query(floor_to_step(clock.get_wall_time() - 80, 20), clock)
    campus.get_port("b:1").speed_bps = GBPS
    campus.scan_devices()
    campus.run_poller(100)
    assert "differ in speed" not in admin_client.get(path_url + query).text
    assert "differ in speed" in admin_client.get(f"{path_url}?from=now-1m").text


def test_path_link_down_has_no_headroom(campus, path_url, admin_client, clock):
    start = floor_to_step(clock.get_wall_time(), 20)
    campus.run_poller(60)
    campus.get_port("a:2").set_rates(0, 0)
    campus.get_switch("a").set_status(campus.get_port("a:2"), False)
    campus.run_poller(120)
    run_link(campus, 10 * GBPS, GBPS)
    document = admin_client.get(f"{path_url}report.json{build_query(start, clock)}").json()
    assert (document["headroom_bps"], document["bottleneck"]["interface"]) == (0, "eth2")
    assert re.search(r"a eth2 out was down for 2 min", document["verdict"])
    assert document["segments"][1]["down_s"] == pytest.approx(120, abs=21)


def test_path_exports_fetched_later_match_page(campus, path_url, admin_client, clock):
    page = admin_client.get(f"{path_url}?from=now-5m&to=now").text
    urls = [html.unescape(url) for url in re.findall(r'"(/paths/\d+/[\w-]+\.\w+\?[^"]+)"', page)]
    urls = [url for url in urls if ".json" in url or ".csv" in url]
    expected = [admin_client.get(url).content for url in urls]
    run_link(campus, 10 * GBPS, 9 * GBPS, 300)
    assert len(urls) >= 3
    assert [admin_client.get(url).content for url in urls] == expected
    report = admin_client.get(next(url for url in urls if "report.json" in url))
    assert report.json()["verdict"].splitlines()[0] in html.unescape(page)
    assert re.search(r"\d{8}T\d{6}Z-\d{8}T\d{6}Z\.json", report["Content-Disposition"])


@pytest.mark.parametrize("seed", range(20))
def test_capacity_statistics_random_spans_match_per_second_values(seed):
    rng = np.random.default_rng(seed)
    bounds = np.unique(rng.integers(0, 200, 12)).tolist()
    spans = [
        Span(start, end, int(rng.integers(1, 9)))
        for start, end in pairwise(bounds)
        if rng.random() < 0.8
    ]
    per_second = np.full(200, np.nan)
    for start, end, value in spans:
        per_second[start:end] = value
    starts = np.arange(0, 200, 20)
    statistics = capacity.compute_statistics(spans, starts, starts + 20)
    cells = np.ma.masked_invalid(per_second.reshape(-1, 20))
    for actual, expected in zip(
        statistics, (cells.min(1), cells.mean(1), cells.max(1)), strict=True
    ):
        np.testing.assert_allclose(actual, expected.filled(np.nan))
