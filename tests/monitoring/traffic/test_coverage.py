"""Means and coverage are over the time in which an exporter sent."""

import numpy as np
import pytest

from flows.query.activity import Activity, _join_spans
from monitoring.inventory.lookup import find_port
from tests.support.exporting import MB, Exporters

OLD_EXPORTER = "192.0.2.8"
NEW_EXPORTER = "192.0.2.9"
LINK_BPS = 10**9


@pytest.fixture
def exporters(site, collector, clock):
    return Exporters(collector, clock)


@pytest.fixture
def run_link(harness, exporters):
    """Poll for 10 minutes, in which each of `senders` exports all that its interface carried."""

    def poll_and_export(**senders):
        for _ in range(2):
            until = harness.clock.get_wall_time() + 300
            while harness.clock.get_wall_time() < until:
                harness.run_polls(polls=1)
            for name, (in_if, out_if) in senders.items():
                exporters.send_flow(name, in_if, out_if, LINK_BPS / 8 * 300 / MB, seconds=300)

    return poll_and_export


@pytest.fixture
def get_talkers(admin_client):
    def get_page(device, since):
        url = f"/links/{find_port(device, 'eth1').link.pk}/talkers/"
        return admin_client.get(url, {"from": since, "direction": "in"})

    return get_page


def assert_link_is_explained(page):
    fraction, _, reason = page.context["flow_coverage"]
    assert (fraction, reason) == (pytest.approx(1, abs=0.02), "")
    assert page.context["tables"]["sources"].rows[0].mean_bps == pytest.approx(LINK_BPS, rel=0.01)
    known_bps = [bps for bps in page.context["chart"].stacked_tops[-1] if not np.isnan(bps)]
    assert known_bps == pytest.approx([LINK_BPS] * len(known_bps), rel=0.02)


def test_link_coverage_new_exporter_covers_only_its_active_time(
    harness, switch, exporters, run_link, get_talkers, clock
):
    exporters.send_flow(OLD_EXPORTER, 1, 2)
    clock.advance_time(7200)
    device = harness.start_monitoring(switch, 60)
    run_link()
    run_link(switch=(1, 2))
    exporters.send_flow(OLD_EXPORTER, 1, 2, seconds=7200)
    for is_finalised in (False, True):
        if is_finalised:
            exporters.finalise_segments()
        for since in ("now-1h", "now-1d", "now-365d"):
            page = get_talkers(device, since)
            assert_link_is_explained(page)
            assert np.isnan(page.context["chart"].stacked_tops[-1][0])
            assert "Means are over the time in which flows were sent, 10 min" in page.text


def test_link_with_paused_and_stopped_exporter_has_gaps(
    harness, switch, exporters, run_link, get_talkers
):
    device = harness.start_monitoring(switch, 60)
    for senders in ({"switch": (1, 2)}, {}, {"switch": (1, 2)}, {}):
        run_link(**senders)
    exporters.finalise_segments()
    assert_link_is_explained(get_talkers(device, "now-365d"))
    assert_link_is_explained(page := get_talkers(device, "now-1h"))
    assert len(page.context["chart"].gaps) == 3
    page = get_talkers(device, "now-5m")
    assert "No flows from switch are stored for this range" in page.text
    assert "Flows explain" not in page.text


def test_link_uses_far_exporter_while_near_one_is_not_sending(
    harness, make_switch, run_link, get_talkers
):
    near = make_switch(name="near")
    far = make_switch(name="far", host="127.0.0.2")
    near.ports[0].set_rates(LINK_BPS, 0)
    near.connect_port(1, far, 2)
    harness.add_device(far, 60)
    device = harness.start_monitoring(near, 60)
    run_link(far=(1, 2))
    run_link(near=(1, 2))
    page = get_talkers(device, "now-1h")
    assert_link_is_explained(page)
    assert page.context["top"].total.bytes == pytest.approx(LINK_BPS / 8 * 1200, rel=0.01)


def test_explorer_mean_per_exporter_covers_its_active_time(exporters, admin_client, clock):
    exporters.send_flow(OLD_EXPORTER, 1, 2, 3600, seconds=3600)
    exporters.send_flow(NEW_EXPORTER, 1, 2, 600, seconds=600)
    page = admin_client.get("/flows/", {"from": "now-6h", "by": "exporter"})
    assert [row.mean_bps for row in page.context["table"].rows] == [8 * MB, 8 * MB]
    old_band, new_band = (band.mean for band in page.context["chart"].stack)
    assert np.isnan(new_band).sum() > np.isnan(old_band).sum() > 0
    page = admin_client.get("/flows/", {"from": "now-6h", "filter": f"exporter {NEW_EXPORTER}"})
    assert page.context["table"].total.mean_bps == 8 * MB


@pytest.mark.parametrize("sample_count", [1, 3, 40])
def test_explorer_mean_of_sparse_samples_includes_the_gaps(
    exporters, admin_client, clock, sample_count
):
    exporters.send_flow(OLD_EXPORTER, 1, 2, 1, seconds=0)
    clock.advance_time(3600)
    start = clock.get_wall_time()
    rng = np.random.default_rng(0)
    for offset_s in np.sort(rng.uniform(0, 6 * 3600, sample_count)):
        clock.advance_to_time(start + offset_s)
        exporters.send_flow(OLD_EXPORTER, 1, 2, 1, seconds=0)
    clock.advance_to_time(start + 7 * 3600)
    exporters.send_flow(OLD_EXPORTER, 1, 2, 1, seconds=0)
    page = admin_client.get("/flows/", {"from": int(start), "to": int(start) + 6 * 3600})
    expected_bps = sample_count * 8 * MB / (6 * 3600)
    assert page.context["table"].total.mean_bps == pytest.approx(expected_bps, rel=0.1)


def test_chart_short_last_cell_has_no_false_peak(exporters, admin_client, clock):
    clock.advance_to_time((clock.get_wall_time() // 20 + 1) * 20 + 2)
    for _ in range(10):
        exporters.send_flow(OLD_EXPORTER, 1, 2, 20, seconds=0)
        clock.advance_time(20)
    chart = admin_client.get("/flows/", {"from": "now-15m"}).context["chart"]
    assert np.nanmax(chart.stacked_tops[-1]) == pytest.approx(8 * MB)


@pytest.mark.parametrize("seed", range(20))
def test_activity_arithmetic_matches_sets_of_seconds(seed):
    rng = np.random.default_rng(seed)
    spans = [np.sort(rng.integers(0, 100, (4, 2))).tolist() for _ in range(2)]
    first, second = (Activity.from_spans((a * 1000, b * 1000) for a, b in pairs) for pairs in spans)
    first_s, second_s = ({s for a, b in pairs for s in range(a, b)} for pairs in spans)
    for activity, seconds in (
        (first.subtract_spans(second), first_s - second_s),
        (Activity.from_union([first, second]), first_s | second_s),
        (first.invert_spans(20_000, 70_000), set(range(20, 70)) - first_s),
    ):
        assert set(np.flatnonzero(activity.measure_cells(np.arange(101)))) == seconds
        assert activity.duration_s == len(seconds)


def test_activity_of_flows_that_end_just_before_an_edge_fills_the_cell():
    activity = _join_spans([(3, 200_000), (100_000, 299_999)], 10**6, list)
    assert activity.measure_cells(np.array([0, 300])).tolist() == [300]
