"""The decoder service's retention, disk limits and exporter states."""

import shutil
from types import SimpleNamespace

import pytest

from collectors.errors import InputError
from flows.errors import FlowError
from flows.store import budget, retention
from flows.store.retention import DAY_S, FlowRetention
from flows.store.store import FlowStore
from monitoring.alerts.self_checks import list_flow_storage_conditions
from monitoring.core import runtime
from monitoring.core.models import AuditEntry
from monitoring.health.checks.flows import run_flow_checks
from monitoring.timeseries import disk_usage
from monitoring.traffic import decoder_service, storage
from monitoring.traffic.decoder_service import DecoderService
from monitoring.traffic.exporters import allowlist
from monitoring.traffic.exporters.status import list_exporters
from tests.support import datagrams
from tests.support.flows import EXPORTER, downgrade_to_format_1, flip_bit, generate_flows

pytestmark = pytest.mark.usefixtures("site")
GB = 10**9


@pytest.fixture(autouse=True)
def free_disk(monkeypatch):
    usage = SimpleNamespace(free=100 * GB, total=200 * GB)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    return usage


def run_decoder(decoder=None):
    decoder = decoder or DecoderService()
    while decoder.run_step():
        pass
    return decoder


def put_segment(collector, seed=0):
    collector.store_records(generate_flows(seed, 1000, int(collector.clock.get_wall_time()) - 3600))


def count_records(collector):
    return sum(segment.record_count for segment in collector.store.list_segments("records_bytes"))


def list_failures(title):
    (check,) = (
        check for check in run_flow_checks(runtime.get_current_time()) if check.title == title
    )
    return [f"{item.name} {item.detail}" for item in check.failures]


def list_conditions():
    return dict(list_flow_storage_conditions(runtime.get_current_time()))


def test_decoder_default_retention_expires_records_after_30_days(collector, clock):
    put_segment(collector)
    decoder = run_decoder()
    clock.advance_time(30 * DAY_S - 60)
    run_decoder(decoder)
    assert count_records(collector) == 1000
    clock.advance_time(120)
    run_decoder(decoder)
    assert (count_records(collector), collector.query_total().flows) == (0, 1000)


def test_decoder_removed_settings_shorten_nothing(collector, clock, settings, peakhold):
    stored = {"records_days": 365, "rollup_days": 800, "budget_bytes": 70 * GB}
    settings.FLOW_RETENTION_SETTINGS = stored
    put_segment(collector)
    run_decoder()
    settings.FLOW_RETENTION_SETTINGS = {}
    clock.advance_time(364 * DAY_S)
    run_decoder()
    assert count_records(collector) == 1000
    assert peakhold("flows", "retention", "--json").items() >= stored.items()


def test_decoder_setting_applies_only_when_new_or_changed(collector, clock, settings, peakhold):
    settings.FLOW_RETENTION_SETTINGS = {"records_days": 7}
    put_segment(collector)
    run_decoder()
    peakhold("flows", "retention", "--records-days", 90)
    clock.advance_time(10 * DAY_S)
    run_decoder()
    assert count_records(collector) == 1000
    settings.FLOW_RETENTION_SETTINGS = {"records_days": 8}
    run_decoder()
    assert count_records(collector) == 0
    assert AuditEntry.objects.filter(kind="retention").count() == 3


@pytest.mark.parametrize("flag", ["--records-days", "--rollup-days", "--disk-gb"])
def test_retention_command_shorter_value_needs_shorten(collector, peakhold, flag):
    put_segment(collector)
    with pytest.raises(FlowError, match="--shorten"):
        peakhold("flows", "retention", flag, 5)
    assert retention.load_retention(collector.store) == FlowRetention()
    values = peakhold("flows", "retention", flag, 5, "--shorten", "--json").values()
    assert {5, 5 * GB} & set(values)


@pytest.mark.parametrize(
    "argument", ["--records-days=0", "--rollup-days=99999", "--disk-gb=nan", "--disk-gb=-1"]
)
def test_retention_command_invalid_value_is_refused(collector, peakhold, argument):
    with pytest.raises((FlowError, InputError)):
        peakhold("flows", "retention", argument, "--shorten")
    assert retention.load_retention(collector.store) == FlowRetention()


def test_decoder_format_1_store_without_settings_loses_nothing(collector, clock, peakhold):
    for seed in range(2):
        put_segment(collector, seed)
        clock.advance_time(200 * DAY_S)
    collector.store.catalog.set_note("budget", 80 * GB)
    downgrade_to_format_1(collector.store.directory)
    decoder = run_decoder()
    clock.advance_time(500 * DAY_S)
    run_decoder(decoder)
    assert count_records(collector) == 2000
    assert retention.load_retention(collector.store) == (None, None, 80 * GB)
    assert len(list_failures("Flow retention not set")) == 1
    peakhold("flows", "retention", "--records-days", 30, "--rollup-days", 800, "--shorten")
    run_decoder(decoder)
    assert (count_records(collector), list_failures("Flow retention not set")) == (0, [])


def test_copy_retention_gives_an_empty_store_with_the_same_retention(collector, peakhold, tmp_path):
    put_segment(collector)
    peakhold("flows", "retention", "--records-days", 365)
    retention.copy_retention(collector.store, tmp_path / "copy")
    assert [path.name for path in (tmp_path / "copy").iterdir()] == ["catalog.sqlite3"]
    copy = FlowStore(tmp_path / "copy")
    assert (retention.load_retention(copy).records_days, copy.list_segments()) == (365, [])


@pytest.mark.parametrize("has_rebooted", [False, True])
@pytest.mark.parametrize("step_days", [40, 3650, -3650])
def test_decoder_wrong_clock_changes_no_flow_age(collector, clock, step_days, has_rebooted):
    allowlist.accept_exporter(EXPORTER)
    put_segment(collector)
    router = datagrams.Router(clock)
    template = router.build_template_set()
    collector.spool_datagrams(router.build_datagram(router.build_data_set({})))
    run_decoder()
    clock.step_wall_time(step_days * DAY_S)
    if has_rebooted:
        clock.current_boot_id = "second boot"
    collector.spool_datagrams(datagrams.build_v5_datagram(clock.get_wall_time(), {}))
    decoder = run_decoder()
    clock.advance_time(3600)
    run_decoder(decoder)
    clock.step_wall_time(-step_days * DAY_S)
    collector.spool_datagrams(router.build_datagram(template))
    run_decoder(decoder)
    clock.advance_time(29 * DAY_S)
    run_decoder(decoder)
    assert count_records(collector) == 1002
    clock.advance_time(2 * DAY_S)
    run_decoder(decoder)
    assert count_records(collector) == 0


@pytest.mark.parametrize("limit", ["budget", "disk"])
def test_decoder_over_limit_warns_before_deleting(
    collector, clock, peakhold, free_disk, monkeypatch, limit
):
    for seed in range(4):
        put_segment(collector, seed)
    decoder = run_decoder()
    used_bytes = sum(collector.store.get_used_bytes())
    assert list_conditions() == {}
    if limit == "budget":
        peakhold("flows", "retention", "--disk-gb", used_bytes * 0.9 / GB, "--shorten")
    else:
        monkeypatch.setattr(budget, "_MIN_DISK_LIMIT_BYTES", 0)
        free_disk.free = 2**30 - used_bytes // 10
    run_decoder(decoder)
    clock.advance_time(budget.GRACE_PERIOD_S - 1)
    run_decoder(decoder)
    assert "will be deleted" in list_conditions()[f"flow {limit}"]
    assert count_records(collector) == 4000
    clock.advance_time(1)
    decoder.run_step()
    assert "are being deleted" in list_conditions()[f"flow {limit}"]
    assert 0 < count_records(collector) < 4000
    free_disk.free = 100 * GB
    peakhold("flows", "retention", "--disk-gb", 50)
    run_decoder(decoder)
    assert list_conditions() == {}
    (failure,) = list_failures("Flows deleted early")
    assert "were deleted before their retention" in failure


def test_watcher_over_budget_notifies_before_any_deletion(collector, watch, peakhold):
    watch.campus.get_switch("a")
    watch.start_monitoring()
    put_segment(collector)
    peakhold("flows", "retention", "--disk-gb", 1e-6, "--shorten")
    decoder = run_decoder()
    watch.run_for(budget.GRACE_PERIOD_S // 2)
    run_decoder(decoder)
    (title,) = watch.pop_titles()
    assert "flows will be deleted" in title
    assert count_records(collector) == 1000


def test_decoder_restart_restarts_the_grace_period(collector, clock, peakhold):
    put_segment(collector)
    peakhold("flows", "retention", "--disk-gb", 1e-6, "--shorten")
    run_decoder()
    clock.advance_time(DAY_S)
    run_decoder()
    assert (count_records(collector), list(list_conditions())) == (1000, ["flow budget"])


@pytest.mark.parametrize(("age_days", "expected"), [(10, ["flow budget"]), (29.9, [])])
def test_decoder_near_budget_warns_only_if_it_will_be_exceeded(
    collector, clock, peakhold, age_days, expected
):
    put_segment(collector)
    decoder = run_decoder()
    clock.advance_time(age_days * DAY_S)
    peakhold(
        "flows",
        "retention",
        "--disk-gb",
        sum(collector.store.get_used_bytes()) * 1.05 / GB,
        "--shorten",
    )
    run_decoder(decoder)
    assert list(list_conditions()) == expected


def test_decoder_ports_never_up_reserve_no_disk(collector, harness, switch, free_disk):
    for port in switch.ports[1:]:
        switch.set_status(port, is_up=False)
    harness.add_device(switch)
    assert (
        0
        < disk_usage.measure_disk_usage().pending
        < disk_usage.measure_disk_usage().with_every_port_up - disk_usage.measure_disk_usage().used
    )
    harness.run_polls(polls=3)
    harness.flush_store()
    disk_usage._measure_directory.cache_clear()
    free_disk.free = 20 * GB
    run_decoder()
    assert disk_usage.measure_disk_usage().with_every_port_up > disk_usage.measure_disk_usage().used
    assert collector.store.catalog.get_note("budget") == 20 * GB - 2**30


def test_health_damaged_and_stray_files_are_named(collector, clock):
    allowlist.accept_exporter(EXPORTER)
    put_segment(collector)
    collector.spool_datagrams(*[datagrams.build_v5_datagram(clock.get_wall_time(), {})] * 3)
    (spool_path,) = collector.store.spool_dir.iterdir()
    (records_path,) = collector.store.segment_dir.glob("*-records.parquet")
    for path in (spool_path, records_path):
        shutil.copy(path, path.with_stem(f"{path.stem} (copy)"))
        flip_bit(path, 130)
    assert f"flows/spool/{spool_path.name}" in [
        problem.subject for problem in storage.list_storage_problems()
    ]
    decoder = run_decoder()
    spool_failure, *segment_failures = sorted(list_failures("Damaged flow files"), reverse=True)
    assert (
        spool_failure
        == f"flows/spool/{spool_path.name} was damaged: at least 1 datagram was skipped"
    )
    assert [records_path.name in failure for failure in segment_failures] == [True, True]
    assert ["(copy)" in failure for failure in list_failures("Stray flow files")] == [True, True]
    for elapsed_s in (3, 8 * DAY_S):
        clock.advance_time(elapsed_s)
        run_decoder(decoder)
    next(collector.store.directory.glob("*.damaged")).unlink()
    assert list_failures("Damaged flow files") == []


def test_exporter_no_flows_for_a_week_is_retired_and_not_idle(collector, clock):
    collector.send_datagrams(datagrams.build_v5_datagram(clock.get_wall_time(), {}))
    states = []
    for elapsed_s in (0, 3600, 7 * DAY_S):
        clock.advance_time(elapsed_s)
        states += [(exporter.is_idle, exporter.is_retired) for exporter in list_exporters()]
    assert states == [(False, False), (True, False), (False, True)]
    assert list_failures("Unknown sampling rates") == []


def test_forget_command_confirmed_removes_exporter_and_keeps_flows(collector, clock, peakhold):
    router = datagrams.Router(clock)
    router.build_template_set()
    collector.send_datagrams(
        datagrams.build_v5_datagram(clock.get_wall_time(), {}),
        router.build_datagram(router.build_data_set({})),
    )
    with pytest.raises(InputError, match="--yes"):
        peakhold("flows", "forget", EXPORTER)
    assert len(list_exporters()) == 1
    peakhold("flows", "forget", EXPORTER, "--yes")
    clock.advance_time(3 * 3600)
    collector.send_datagrams()
    assert (list_exporters(), collector.query_bytes_by("exporter")) == ([], {EXPORTER: 1000})
    with pytest.raises(InputError, match="is not an exporter"):
        peakhold("flows", "forget", EXPORTER, "--yes")
    assert [entry.subject for entry in AuditEntry.objects.filter(action="forgotten")] == [EXPORTER]
    collector.send_datagrams(datagrams.build_v5_datagram(clock.get_wall_time(), {}))
    assert [exporter.stats.datagrams for exporter in list_exporters()] == [1]


def test_forget_page_changes_nothing_until_posted(collector, clock, admin_client):
    collector.send_datagrams(datagrams.build_v5_datagram(clock.get_wall_time(), {}))
    url = f"/flows/exporters/{EXPORTER}/forget/"
    assert url in admin_client.get(f"/flows/exporters/{EXPORTER}/").text
    assert "stored flows are kept" in admin_client.get(url).text
    assert len(list_exporters()) == 1
    assert "was forgotten" in admin_client.post(url, follow=True).text
    assert (list_exporters(), admin_client.post(url).status_code) == ([], 404)
    assert AuditEntry.objects.get(action="forgotten").actor == "admin"


def test_decoder_registers_transit_interfaces_once_a_minute(clock, monkeypatch):
    call_times = []
    start = clock.get_wall_time()
    monkeypatch.setattr(
        decoder_service,
        "register_transit_interfaces",
        lambda: call_times.append(clock.get_wall_time() - start),
    )
    decoder = DecoderService()
    for _ in range(3):
        decoder.run_step()
        clock.advance_time(30)
    assert call_times == [0, 60]


def test_query_command_after_spool_damage_is_not_marked_exact(collector, clock, peakhold):
    collector.spool_datagrams(*[datagrams.build_v5_datagram(clock.get_wall_time(), {}, rate=1)] * 3)
    flip_bit(next(collector.store.spool_dir.iterdir()), 130)
    collector.send_datagrams()
    clock.advance_time(5)
    result = peakhold("flows", "query", "--json")
    assert (result["total"]["flows"], result["total"]["error"]) == (2, None)
    assert result["is_incomplete"]
    assert "exact" not in peakhold("flows", "query")
    assert "lost to a damaged file" in peakhold.printed.err
