"""The event timeline shows the figures of its range, and outages for as long as they last."""

import html
import re

import pytest

from collectors.store.layout import DAY_S, floor_to_step
from monitoring.alerts.scopes import Members
from monitoring.core.times import Window
from monitoring.events.models import Anomaly
from monitoring.incidents import anomalies
from monitoring.inventory.models import Device, Port
from monitoring.reports import builder

GBPS = 10**9


@pytest.fixture
def get_text(admin_client):
    def get_timeline_text(start, end):
        page = admin_client.get(f"/happened/?from={start:.0f}&to={end:.0f}").text
        return " ".join(html.unescape(re.sub(r"<[^>]+>", "", page)).split())

    return get_timeline_text


@pytest.fixture
def start(watch, campus, clock):
    """The time at which polling started for a and b, whose first ports are adjacent."""
    campus.connect_ports("a:1", "b:1")
    watch.start_monitoring()
    return floor_to_step(clock.get_wall_time(), 20)


def set_link_status(campus, is_up):
    campus.get_switch("a").set_status(campus.get_port("a:1"), is_up)


def get_report_rows(start, end):
    return builder.build_report(Members.from_text("a eth1"), Window(start, end))


def test_timeline_anomaly_longer_than_range_has_counts_of_report(watch, campus, start, get_text):
    campus.get_port("a:1").set_rates(GBPS, GBPS, crc_errors=7, out_discards=3)
    watch.run_for(400)
    for window in ((start + 100, start + 200), (start + 105, start + 333), (start, start + 900)):
        inbound, outbound = get_report_rows(*window)
        text = get_text(*window)
        assert f"a eth1: {inbound.crc_errors:,.0f} CRC errors" in text
        assert f"a eth1: {outbound.discards:,.0f} outbound discards" in text
    assert "a eth1: 700 CRC errors" in get_text(start + 100, start + 200)


def test_timeline_two_anomalies_in_range_show_total_of_report(watch, campus, start, get_text):
    for rate, duration_s in ((10, 100), (0, 660), (1, 100), (0, 100)):
        campus.get_port("a:1").set_rates(GBPS, crc_errors=rate)
        watch.run_for(duration_s)
    total = get_report_rows(start + 60, start + 1000)[0].crc_errors
    anomaly_total = get_report_rows(start + 60, start + 400)[0].crc_errors
    assert 0 < anomaly_total < total < 1100
    assert f"{anomaly_total:,.0f} CRC errors (of {total:,.0f} in this range)" in get_text(
        start + 60, start + 1000
    )


def test_timeline_range_between_errors_of_one_anomaly_is_empty(watch, campus, start, get_text):
    for rate, duration_s in ((5, 40), (0, 200), (5, 80)):
        campus.get_port("a:1").set_rates(GBPS, crc_errors=rate)
        watch.run_for(duration_s)
    assert len(watch.list_anomalies("crc")) == 1
    assert "Nothing was recorded" in get_text(start + 100, start + 200)


def test_timeline_peaks_outside_range_are_not_displayed(
    watch, campus, start, get_text, admin_client
):
    for rate_bps, cpu_percent in ((9.9 * GBPS, 99), (8.5 * GBPS, 85)):
        campus.get_port("a:1").set_rates(0, rate_bps)
        campus.get_switch("a").cpu_percent = [cpu_percent]
        watch.run_for(160)
    text = get_text(start + 200, start + 300)
    assert "burst of up to 8.5 Gb/s (85%), 106 GB" in text
    assert "CPU up to 85%" in text
    page = admin_client.get(f"/happened/?from={start + 200}&to={start + 300}").text
    evidence_url = html.unescape(re.search(r'data-part="([^"]+)"', page)[1])
    assert "peaked at <b>8.5 Gb/s</b>" in admin_client.get(evidence_url).text


def test_timeline_consolidated_rows_keep_exact_count(watch, campus, start, get_text, clock):
    campus.get_port("a:1").set_rates(GBPS, crc_errors=10)
    watch.run_for(60)
    campus.get_port("a:1").set_rates(GBPS, crc_errors=0)
    watch.run_for(100)
    (anomaly,) = watch.list_anomalies("crc")
    campus.harness.flush_store()
    clock.advance_time(100 * DAY_S)
    assert f"{anomaly.total:,.0f} CRC errors" in get_text(start - 20, start + 120)


def test_timeline_clipped_anomaly_without_samples_reports_stored_total(start, get_text):
    port = Port.objects.get(device__name="a", name="eth1")
    started_at = start - 10 * DAY_S
    Anomaly.objects.create(
        kind="crc",
        device=port.device,
        port=port,
        direction="in",
        start=started_at,
        end=started_at + 9000,
        peak=1,
        peak_at=started_at,
        total=45_977,
        weight=60,
    )
    assert re.search(
        r"No samples are stored for this range. Over .*: 45,977",
        get_text(started_at, started_at + 60),
    )


def test_timeline_link_still_down_is_ongoing(watch, campus, start, get_text, clock):
    set_link_status(campus, False)
    watch.run_for(100)
    clock.advance_time(3 * 3600)
    watch.run_for(20)
    now = clock.get_wall_time()
    for text in (get_text(start - 60, now), get_text(now - 3600, now)):
        assert "Still down: a eth1." in text
        assert re.search(r"A link is down.*a eth1: Down since .*, and ongoing: 3 h", text)
    assert "1 h of it in this range" in get_text(start + 3600, start + 7200)
    set_link_status(campus, True)
    watch.run_for(60)
    text = get_text(start + 3600, start + 7200)
    assert ("a eth1: Down for 3 h" in text, "ongoing" in text) == (True, False)


def test_timeline_flaps_count_outages_and_downtime(watch, campus, start, get_text):
    for is_up in (False, True) * 3:
        set_link_status(campus, is_up)
        watch.run_for(40)
    assert re.search(r"a eth1: 3 outages, for 2 min", get_text(start - 60, start + 300))


def test_timeline_access_port_down_is_not_listed(watch, campus, start, get_text):
    Port.objects.filter(name="eth3").update(role="access")
    campus.get_switch("a").set_status(campus.get_port("a:3"), False)
    watch.run_for(60)
    Anomaly.objects.all().delete()
    assert "eth3" not in get_text(start, start + 100)


def test_timeline_shut_down_link_is_no_outage(watch, campus, start, get_text):
    campus.get_switch("a").add_objects({"M.2.2.1.7.1": 2})
    set_link_status(campus, False)
    watch.run_for(200)
    text = get_text(start - 60, start + 300)
    assert ("a eth1: Was shut down" in text, "ongoing" in text) == (True, False)


def test_timeline_paused_device_link_is_not_ongoing(watch, campus, start, get_text):
    set_link_status(campus, False)
    watch.run_for(60)
    Device.objects.filter(name="a").update(paused=True)
    text = get_text(start - 60, start + 300)
    assert ("until polling stopped" in text, "ongoing" in text) == (True, False)


def test_timeline_device_down_for_days_is_one_outage(watch, campus, start, get_text, clock):
    campus.get_switch("b").set_unresponsive()
    watch.run_for(80)
    for _ in range(5):
        clock.advance_time(DAY_S / 2)
        watch.evaluator.run_step()
    assert len(watch.list_anomalies("silence")) > 1
    window = start + DAY_S * 1.25, start + DAY_S * 1.25 + 3600
    assert re.search(r"Still down: b\..*b: Down since .*ongoing: 2 d 12 h", get_text(*window))
    campus.get_switch("b").set_unresponsive(False)
    campus.harness.restart_poller()
    watch.run_for(80)
    text = get_text(*window)
    assert re.search(r"b: Down for 2 d 12 h, .*; 1 h of it in this range", text)
    assert "ongoing" not in text


def test_timeline_over_anomaly_limit_keeps_ongoing(watch, campus, start, get_text, monkeypatch):
    monkeypatch.setattr(anomalies, "MAX_ANOMALIES", 1)
    set_link_status(campus, False)
    campus.get_port("b:2").set_rates(GBPS, crc_errors=1e6)
    Port.objects.filter(name="eth2").update(role="core")
    watch.run_for(100)
    Anomaly.objects.filter(kind="crc").update(weight=200)
    text = get_text(start - 60, start + 200)
    assert ("Still down: a eth1." in text, "Narrow the range" in text) == (True, True)
