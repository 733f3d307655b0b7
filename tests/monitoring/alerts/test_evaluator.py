import numpy as np
import pytest

from collectors.store import damage
from collectors.store.layout import DAY_S
from monitoring.alerts.evaluator import AlertEvaluator
from monitoring.alerts.models import Alert
from monitoring.core import process_status, runtime
from monitoring.traffic.decoder_service import DecoderService
from monitoring.traffic.exporters import status
from tests.support import datagrams
from tests.support.flows import generate_flows


@pytest.fixture(autouse=True)
def one_device(watch, campus):
    campus.get_switch("a")
    watch.start_monitoring()


def test_health_alert_stalled_process_is_restarted_opens_and_resolves(watch, monkeypatch):
    monkeypatch.setattr("monitoring.core.processes.is_running", lambda _: True)
    process_status.record_restart("poller", stall_duration_s=90)
    watch.run_for(20)
    (title,) = watch.pop_titles()
    assert "the poller process stalled" in title
    watch.run_for(140)
    assert watch.pop_titles() == [f"Resolved: {title}"]
    assert 90 <= Alert.objects.get().duration_s <= 130


def test_health_alert_flow_budget_is_exceeded_precedes_deletion(watch, collector, clock, peakhold):
    for seed in range(4):
        collector.store_records(generate_flows(seed, 1000, int(clock.get_wall_time()) - 3600))
    used_bytes = sum(collector.store.get_used_bytes())
    peakhold("flows", "retention", "--disk-gb", used_bytes * 0.9 / 1e9, "--shorten")
    decoder = DecoderService()
    while decoder.run_step():
        pass
    watch.run_for(20)
    (title,) = watch.pop_titles()
    assert "flows will be deleted before their retention" in title
    assert (
        sum(segment.record_count for segment in collector.store.list_segments("records_bytes"))
        == 4000
    )


def test_health_alert_files_are_quarantined_lasts_until_they_are_deleted(watch, harness, settings):
    harness.flush_store()
    root = runtime.get_series_store().root
    damage.quarantine_file(root, next(root.rglob("*-traffic.rrd")), "its header is invalid")
    (runtime.get_flow_store().directory / "segment.parquet.damaged").touch()
    watch.run_for(120)
    series_title, flow_title = watch.pop_titles()
    assert "-traffic.rrd." in series_title
    assert "flows/segment.parquet.damaged" in flow_title
    for path in (*root.glob("*/*/*.damaged"), *settings.STATE_DIR.glob("flows/*.damaged")):
        path.unlink()
    watch.run_for(140)
    assert watch.list_open_kinds() == []


@pytest.mark.parametrize("outcome", ["forgotten", "retired", "recovered"])
def test_exporter_alert_exporter_changes_state_closes(watch, collector, clock, outcome):
    def send_flow():
        collector.send_datagrams(
            datagrams.build_v5_datagram(clock.get_wall_time() - 30, {}), sender="127.0.9.1"
        )

    send_flow()
    last_flow_at = clock.get_wall_time()
    clock.advance_time(status.IDLE_TIMEOUT_S)
    watch.run_for(220)
    (title,) = (
        title for title in watch.pop_titles() if "No flows received" in title
    )  # polls were late too
    assert Alert.objects.get(kind="exporter").started_at == pytest.approx(last_flow_at, abs=1)
    if outcome == "forgotten":
        status.forget_exporter("127.0.9.1")
    elif outcome == "retired":
        clock.advance_time(status.RETIRED_AFTER_S)
    else:
        send_flow()
    watch.run_for(140)
    prefix = "Resolved" if outcome == "recovered" else "No longer monitored"
    assert f"{prefix}: {title}" in watch.pop_titles()


@pytest.mark.parametrize("defect", ["truncated", "shape"])
def test_evaluator_baseline_file_is_damaged_still_alerts(watch, campus, settings, caplog, defect):
    path = settings.STATE_DIR / "usual.npz"
    np.savez(path, bps=np.zeros(7), light=np.zeros(7))
    if defect == "truncated":
        path.write_bytes(path.read_bytes()[:200])
    watch.evaluator = AlertEvaluator()
    campus.get_port("a:1").set_rates(crc_errors=1)
    watch.run_for(100)
    assert watch.list_open_kinds() == ["crc"]
    assert "usual.npz" in caplog.text


def test_evaluator_one_source_raises_still_alerts_on_ports(watch, monkeypatch, caplog):
    monkeypatch.setattr("monitoring.alerts.conditions.find_idle_exporters", lambda: 1 / 0)
    watch.set_status(False, "a:1")
    watch.run_for(140)
    assert watch.list_open_kinds() == ["link_down"]
    assert "ZeroDivisionError" in caplog.text


def test_evaluator_clock_was_ahead_resolves_and_records(watch, campus, clock):
    clock.step_wall_time(10 * DAY_S)
    campus.get_port("a:1").set_rates(crc_errors=1)
    watch.set_status(False, "a:2")
    watch.run_for(140)
    assert watch.list_open_kinds() == ["crc", "link_down"]
    clock.step_wall_time(-10 * DAY_S)
    watch.set_status(True, "a:2")
    watch.set_status(False, "a:3")
    watch.run_for(140)
    open_alerts = Alert.objects.filter(resolved_at=None)
    assert sorted(open_alerts.values_list("port__name", flat=True)) == ["eth1", "eth3"]
    assert any(anomaly.end <= clock.get_wall_time() + 20 for anomaly in watch.list_anomalies("crc"))
    campus.get_port("a:1").set_rates(crc_errors=0)
    watch.run_for(100)
    assert Alert.objects.get(kind="crc").resolution == "recovered"
    assert all(alert.started_at <= clock.get_wall_time() for alert in Alert.objects.all())
