import os
import shutil
from types import SimpleNamespace

import numpy as np
import pytest

from benchmarks.flows.traffic import TrafficGenerator
from flows import ingest, records, spool
from flows.errors import FlowError
from flows.store import budget, retention, writer
from flows.store.retention import DAY_S
from flows.store.scrubbing import Scrubber
from flows.store.store import FINAL_TIER, FOLDED_TIER
from tests.support import datagrams as d
from tests.support.clock import MIDNIGHT
from tests.support.flows import generate_flows

GB = 10**9


def expire_and_compact(collector):
    retention.expire_flows(collector.store, collector.clock.get_wall_time())
    collector.compact_segments()


def test_compaction_many_batches_are_merged_and_finalised_without_loss(collector, clock):
    for _ in range(25):
        collector.send_datagrams(d.build_v5_datagram(clock.get_wall_time(), {}, {}))
        collector.compact_segments()
        clock.advance_time(3)
    assert sorted(segment.tier for segment in collector.store.list_segments()) == [0] * 5 + [1] * 2
    clock.advance_time(3 * 3600)
    collector.compact_segments()
    clock.advance_time(200)
    expire_and_compact(collector)
    (segment,) = collector.store.list_segments()
    assert (segment.tier, collector.query_total()[:2]) == (FINAL_TIER, (50, 50_000))
    assert {path.name for path in collector.store.segment_dir.iterdir()} == set(
        map(segment.get_file_name, segment.tables)
    )


def test_ingest_failed_batch_is_retried_and_counted_once(collector, clock, monkeypatch):
    collector.send_datagrams(d.build_v5_datagram(clock.get_wall_time(), {}))
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", lambda _: os.close(-1))
        with pytest.raises(OSError, match="Bad file"):
            collector.send_datagrams(d.build_v5_datagram(clock.get_wall_time(), {}))
    collector.restart_ingester()
    collector.send_datagrams()
    assert (collector.query_total().flows, collector.load_stats().datagrams) == (2, 2)


def test_ingest_truncated_frame_loses_only_itself(collector, clock):
    collector.spool_datagrams(*[d.build_v5_datagram(clock.get_wall_time(), {})] * 3)
    (file,) = collector.store.spool_dir.iterdir()
    os.truncate(file, file.stat().st_size - 5)
    restarted = type(collector)(collector.store, clock)
    restarted.send_datagrams(d.build_v5_datagram(clock.get_wall_time(), {}))
    assert (restarted.query_total().flows, restarted.load_stats().malformed) == (3, 0)


def test_retention_expired_records_leave_totals_and_heavy_hosts_in_rollups(collector, clock):
    for seed in range(3):
        flows = generate_flows(seed, 4000, MIDNIGHT + seed * 3600, hosts=2000)
        collector.store_records(flows)
    window = MIDNIGHT + 1800, MIDNIGHT + 9000

    def query_results():
        totals = [collector.query_total(text, *window)[:3] for text in ("", "port 443", "out if 3")]
        return totals, collector.query_bytes_by("srcip", "", *window, limit=3)

    totals, top_hosts = query_results()
    clock.advance_time(31 * DAY_S)
    expire_and_compact(collector)
    assert [
        (segment.tier, segment.records_bytes) for segment in collector.store.list_segments()
    ] == [(FOLDED_TIER, 0)]
    assert query_results() == (
        [pytest.approx(total) for total in totals],
        pytest.approx(top_hosts, 0.01),
    )
    assert (
        collector.build_query("in if 1", *window).query_top_rows(["srcip", "dstip"], 5).is_rolled_up
    )
    with pytest.raises(FlowError, match="only as rollups"):
        collector.query_total("flags S")
    clock.advance_time(370 * DAY_S)
    expire_and_compact(collector)
    assert collector.query_total().flows == 0


def test_budget_exceeded_deletes_oldest_records_first(collector):
    for seed in range(4):
        flows = generate_flows(seed, 20_000, MIDNIGHT + seed * 3600, 200, hosts=5)
        collector.store_records(flows | {"duration_ms": flows["duration_ms"] % 50_000})
    budget_bytes = int(sum(collector.store.get_used_bytes()) * 0.7)
    retention.change_retention(collector.store, {"budget_bytes": budget_bytes}, allow_shorter=True)
    for elapsed_s in (0, budget.GRACE_PERIOD_S):
        budget.enforce_limits(collector.store, 0, collector.clock.get_wall_time() + elapsed_s)
    collector.compact_segments()
    has_records = [
        bool(segment.records_bytes)
        for segment in collector.store.list_segments("1 ORDER BY end_ms")
    ]
    assert (has_records[0], has_records[-2:], collector.query_total().flows) == (
        False,
        [True, True],
        80_000,
    )
    assert sum(collector.store.get_used_bytes()) <= budget_bytes


def test_disk_limit_reserves_space_for_series(collector, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=20 * GB))
    assert budget.compute_disk_limit(collector.store, 15 * GB) == 5 * GB - 2**30
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=100 << 20))
    assert budget.compute_disk_limit(collector.store, 0) == 256 << 20
    assert not spool.SpoolWriter(collector.store.spool_dir).append_frames(b"a frame")


def test_sweep_unregistered_files_are_deleted(collector, clock):
    flows = generate_flows(0, 10, MIDNIGHT)
    collector.store_records(flows, is_final=False)
    writer.write_final_segment(collector.store, flows, clock.get_wall_time())
    collector.store.delete_orphan_files(now=2**33)
    assert len(list(collector.store.segment_dir.iterdir())) == 1
    assert collector.query_total().flows == records.count_records(flows)


@pytest.mark.parametrize(
    ("table", "expected_count"), [("sources", 2000), ("records", 2000), ("", 1000)]
)
def test_query_truncated_file_loses_only_its_own_flows(collector, table, expected_count):
    for seed in range(2):
        collector.store_records(
            TrafficGenerator(seed).generate_flows(1000, 1e9, 1e9 + 600)
            | {"stream": np.ones(1000, "u4")}
        )
    first = collector.store.list_segments()[0]
    for path in collector.store.segment_dir.glob(f"{first.name}-{table}*"):
        os.truncate(path, 50)
    for _ in range(2):
        assert collector.build_query().query_top_rows([], 1).total.flows == expected_count
        # A query verifies only the files that it reads.
        Scrubber(collector.store).verify_next_batch(collector.clock.get_wall_time())
        collector.compact_segments(finalise=True)
    assert list(collector.store.directory.glob("*.damaged"))


def test_records_truncated_file_does_not_affect_other_files(collector):
    for seed in range(2):
        collector.store_records(generate_flows(seed, 1000, 10**9))
    os.truncate(next(collector.store.segment_dir.glob("*-records.parquet")), 50)
    assert len(collector.list_records()) == 1000


def test_ingester_waits_only_while_the_spool_will_soon_fill_a_segment(
    collector, clock, monkeypatch
):
    monkeypatch.setattr(ingest, "FINALISE_MIN_RECORDS", 100)
    ingester = ingest.Ingester(collector.store, lambda _: True)
    now = clock.get_wall_time()
    datagram = d.build_v5_datagram(now, *[{}] * 10)
    collector.spool_datagrams(datagram)
    ingester.ingest_batch(now)
    collector.spool_datagrams(*[datagram] * 5)
    assert [ingester.is_filling_segment(now + delay_s) for delay_s in (3, 6)] == [True, False]
    collector.spool_datagrams(*[datagram] * 6)
    assert not ingester.is_filling_segment(now + 3)
    ingester.ingest_batch(now + 3)
    assert [segment.tier for segment in collector.store.list_segments()] == [0, FINAL_TIER]
