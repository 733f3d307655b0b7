import csv
import io
import json
import shutil

import pytest

from monitoring.alerts.evaluator import AlertEvaluator
from monitoring.core.times import Window
from monitoring.incidents import anomalies, correlation, measurements
from monitoring.incidents.models import Incident
from monitoring.inventory.models import Device, Port
from monitoring.polling import fast_polling


@pytest.fixture
def burst(watch, campus):
    """A burst from a to b. Meanwhile c has a bad cable, and microbursts come later."""
    campus.connect_ports("a:1", "b:1")
    campus.get_switch("c")
    watch.start_monitoring()
    start = campus.harness.newest_end
    for scale in (1, 0):
        campus.get_port("a:1").set_rates(0, 9.6e9 * scale, out_discards=500 * scale)
        campus.get_port("b:1").set_rates(9.6e9 * scale)
        campus.get_port("c:1").set_rates(1e8, crc_errors=scale)
        watch.run_for(60 if scale else 200)
    campus.get_port("c:2").set_rates(0, 1e8, out_discards=1)
    watch.run_for(80)
    return Window(start - 100, campus.harness.newest_end)


def build_query(window):
    return f"?from={window.start:.0f}&to={window.end:.0f}"


def test_timeline_burst_is_measured_and_grouped_along_link(watch, burst, admin_client):
    (outbound,) = (
        anomaly for anomaly in watch.list_anomalies("burst") if anomaly.direction == "out"
    )
    assert outbound.end - outbound.start == 40  # the polls at its two ends are not near capacity
    assert (outbound.peak, outbound.total, outbound.load) == pytest.approx(
        (9.6e9, 4.8e10, 0.96), rel=0.01
    )
    groups = correlation.group_anomalies(anomalies.load_anomalies(burst, burst.end)[0], burst)
    titles = [
        group.build_title(measurements.get_stored_measurements(group.primary_anomaly))
        for group in groups
    ]
    sizes = [len(group.anomalies) for group in groups]
    assert list(zip((title.split(":")[0] for title in titles), sizes, strict=True)) == [
        ("Congestion", 3),
        ("Physical errors", 1),
        ("Discards at low utilisation", 1),
    ]
    page = admin_client.get(f"/happened/{build_query(burst)}").text
    assert "a eth1</a>: 30,000 outbound discards." in page
    assert "probably microbursts" in page
    assert "<b>9.6 Gb/s</b> then, and at <b>–" in admin_client.get(f"/happened/{outbound.pk}/").text
    chart = admin_client.get(
        f"{outbound.port.get_absolute_url()}traffic.json{build_query(burst)}"
    ).json()
    assert {mark["text"] for mark in chart["marks"]} == {"burst", "discards"}


def test_recorder_reboot_speed_change_and_high_cpu_are_anomalies(watch, campus, admin_client):
    device = campus.get_switch("a")
    watch.start_monitoring()
    device.cpu_percent = [95]
    device.ports[0].speed_bps = 10**9
    device.reboot()
    watch.run_for(120)
    peaks = [
        [anomaly.peak for anomaly in watch.list_anomalies(kind)]
        for kind in ("reboot", "speed", "cpu")
    ]
    assert peaks == [[0], [1e9], [95]]
    marks = admin_client.get(f"{Device.objects.get().get_absolute_url()}cpu.json").json()["marks"]
    assert {mark["text"] for mark in marks} == {"reboot", "high CPU"}


def test_incident_outlives_its_samples_and_devices(burst, admin_client, harness):
    form_data = {"title": "Slow <copy>", "links": "a eth1", "expected": "9 Gb/s"}
    url = admin_client.post(f"/happened/incidents/new/{build_query(burst)}", form_data).url
    run = {
        "start": {
            "timestamp": {"timesecs": burst.start + 100},
            "connected": [{"local_host": "192.0.2.1", "remote_host": "192.0.2.2"}],
        },
        "intervals": [{"sum": {"seconds": 1, "bits_per_second": bps}} for bps in (1e8, 2e8, 6e8)],
    }
    run_json = json.dumps(run)
    invalid_runs = [
        run_json.replace('"seconds": 1', f'"seconds": {value}') for value in (0, -1, "NaN", 1e17)
    ]
    for text in (
        f"$ iperf3 -J\n{run_json}",
        "<script>{ping}</script>",
        run_json[:-9],
        *invalid_runs,
    ):
        assert admin_client.post(f"{url}attach/", {"text": text}).status_code == 302
    harness.flush_store()
    shutil.rmtree(harness.store.root / "port")
    Device.objects.all().delete()
    report = admin_client.get(f"{url}report.html").text
    for expected in ("Slow &lt;copy&gt;", "9 Gb/s", "30,000 outbound discards", "300 Mb/s for 3 s"):
        assert expected in report
    assert "<script" not in report
    assert report.count("src=") == report.count('src="data:image/png') >= 3
    text = admin_client.get(f"{url}samples.csv").content.decode("utf-8-sig")
    rows = [row for row in csv.DictReader(io.StringIO(text)) if row["series"] == "out_bps"]
    assert sum(float(row["mean"] or 0) for row in rows) == pytest.approx(3 * 9.6e9, rel=0.01)
    admin_client.post(f"{url}delete/", {"sure": ""})
    assert not Incident.objects.exists()


@pytest.mark.parametrize("kind", ["link", "device"])
def test_fast_polling_shortens_interval_marks_chart_and_expires(
    harness, switch, admin_client, kind
):
    switch.ports[0].set_rates(1e8)
    device = harness.start_monitoring(switch, interval_s=60)
    link = device.ports.first().link

    def measure_interval_s():
        harness.run_polls(polls=2)
        before = harness.newest_end
        harness.run_polls(polls=1)
        return harness.newest_end - before

    admin_client.post(f"/closer/{kind}/{(link if kind == 'link' else device).pk}/", {"minutes": 5})
    fast_polling.end_expired_fast_polling()
    assert measure_interval_s() == 20
    assert Port.objects.last().interval_s == (60 if kind == "link" else 20)
    harness.clock.advance_time(300)
    fast_polling.end_expired_fast_polling()
    assert measure_interval_s() == 60
    marks = admin_client.get(f"{link.get_absolute_url()}traffic.json").json()["marks"]
    assert [mark["text"] for mark in marks] == ["fast polling started", "fast polling ended"]


@pytest.mark.parametrize("stopped_s", [0, 3000, 30_000])
def test_recorder_restart_records_no_anomaly_twice(watch, burst, clock, stopped_s):
    before = [(anomaly.pk, anomaly.total) for anomaly in watch.list_anomalies("drops")]
    clock.advance_time(stopped_s)
    watch.evaluator = AlertEvaluator()
    watch.evaluator.run_step()
    assert (
        [(anomaly.pk, anomaly.total) for anomaly in watch.list_anomalies("drops")] == before != []
    )


def test_incident_edit_adds_evidence_and_retains_existing(burst, admin_client):
    form_data = {"title": "Slow", "links": "a eth1"}
    url = admin_client.post(f"/happened/incidents/new/{build_query(burst)}", form_data).url
    first = Incident.objects.get().evidence.get(kind="link")
    admin_client.post(f"{url}edit/", {"title": "Slow", "links": "a eth1\nc eth1", "notes": "Fixed"})
    links = first.incident.evidence.filter(kind="link")
    assert [link.title for link in links] == ["a eth1", "c eth1"]
    text = admin_client.post(f"{url}delete/{first.pk}/", {"sure": ""}, follow=True).text
    assert ("Fixed" in text, "<h2>c eth1" in text, "<h2>a eth1" in text) == (True, True, False)
