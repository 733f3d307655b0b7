import os
import random
import shutil

import pytest

from flows.store import checksums, parquet, quarantine, retention, scrubbing
from flows.store.losses import list_losses
from flows.store.scrubbing import Scrubber
from flows.store.store import FINAL_TIER, FOLDED_TIER, FlowStore
from flows.store.tables import PORTS, RECORDS, ROLLUPS
from tests.support.clock import MIDNIGHT
from tests.support.flows import (
    FlowHarness,
    downgrade_to_format_1,
    flip_bit,
    generate_flows,
    overwrite_bytes,
)

RECORD_COUNT = 2000


def store_segments(collector, count=2, *, is_final=True):
    for seed in range(count):
        collector.store_records(generate_flows(seed, RECORD_COUNT, MIDNIGHT), is_final=is_final)
    return collector.store.list_segments()


def get_path(collector, segment, table=RECORDS):
    return collector.store.segment_dir / segment.get_file_name(table)


def list_all_losses(collector):
    return list_losses(collector.store.catalog, 0, 2**62)


def list_quarantined_files(collector):
    return [path.stem for path in collector.store.directory.glob("*.damaged")]


def reopen_as_format_1(collector):
    downgrade_to_format_1(collector.store.directory)
    return FlowHarness(FlowStore(collector.store.directory), collector.clock)


def hide_change(collector, path):
    """Update the signature, since media damage changes no metadata."""
    signature = checksums.read_signature(str(path))
    collector.store.catalog.execute_sql(
        "UPDATE checksums SET signature = ? WHERE file = ?", signature, path.name
    )


@pytest.fixture
def read_files(monkeypatch):
    names = []
    compute_checksum = checksums.compute_checksum

    def record_read(path):
        names.append(path.name)
        return compute_checksum(path)

    monkeypatch.setattr(checksums, "compute_checksum", record_read)
    return names


@pytest.mark.parametrize("seed", range(4))
def test_query_flipped_bit_in_final_records_uses_rollups(collector, seed):
    segment, _ = store_segments(collector)
    expected = collector.query_total()[:3]
    assert len(collector.list_records()) == 2 * RECORD_COUNT
    path = get_path(collector, segment)
    flip_bit(path, random.Random(seed).randrange(path.stat().st_size))
    assert len(collector.list_records()) == RECORD_COUNT
    assert collector.query_total()[:3] == pytest.approx(expected)
    assert list_quarantined_files(collector) == [path.name]
    (loss,) = list_all_losses(collector)
    assert loss[1:] == (segment.start_ms, segment.end_ms, RECORD_COUNT, None, True)
    assert list_losses(collector.store.catalog, 0, segment.start_ms) == []


def test_query_flipped_bit_in_rollup_loses_nothing(collector):
    segment, _ = store_segments(collector)
    expected = collector.query_total()[:3]
    flip_bit(get_path(collector, segment, PORTS), 200)
    assert collector.query_total()[:3] == pytest.approx(expected)
    collector.compact_segments(finalise=True)
    assert [segment.tier for segment in collector.store.list_segments()] == [FINAL_TIER, FINAL_TIER]
    assert collector.query_total()[:3] == pytest.approx(expected)
    assert (list_quarantined_files(collector), list_all_losses(collector)) == (
        [segment.get_file_name(PORTS)],
        [],
    )


def test_query_zeroed_block_in_unfinalised_records_reports_loss(collector):
    segment, _ = store_segments(collector, is_final=False)
    overwrite_bytes(get_path(collector, segment), 4096, bytes(4096))
    assert collector.query_total().flows == RECORD_COUNT
    assert [loss[3:] for loss in list_all_losses(collector)] == [(RECORD_COUNT, None, False)]


def test_compaction_damage_without_metadata_change_merges_the_rest(collector):
    segment, *_ = store_segments(collector, 3, is_final=False)
    path = get_path(collector, segment)
    overwrite_bytes(path, 4096, bytes(4096))
    hide_change(collector, path)
    collector.compact_segments(finalise=True)
    assert [segment[1:3] for segment in collector.store.list_segments()] == [
        (FINAL_TIER, 2 * RECORD_COUNT)
    ]
    assert list_quarantined_files(collector) == [path.name]


def test_folding_damaged_rollup_folds_the_other_segments(collector, clock):
    segment, _ = store_segments(collector)
    retention.expire_flows(collector.store, clock.get_wall_time() + 31 * retention.DAY_S)
    flip_bit(get_path(collector, segment, ROLLUPS[-1]), 100)
    collector.compact_segments()
    assert [segment[1:3] for segment in collector.store.list_segments()] == [
        (FOLDED_TIER, RECORD_COUNT)
    ]
    assert [loss.has_rollups for loss in list_all_losses(collector)] == [False]


def test_query_unchanged_files_are_not_read_whole(collector, read_files):
    segment, _ = store_segments(collector)
    read_files.clear()
    collector.query_total()
    collector.list_records()
    assert read_files == []
    get_path(collector, segment).touch()
    assert [len(collector.list_records()) for _ in range(2)] == [2 * RECORD_COUNT] * 2
    assert read_files == [segment.get_file_name(RECORDS)]


def test_scrubber_damage_without_metadata_change_is_found_within_a_day(
    collector, clock, read_files
):
    segment, _ = store_segments(collector)
    path = get_path(collector, segment)
    flip_bit(path, 5000)
    hide_change(collector, path)
    scrubber = Scrubber(collector.store)
    scrubber.verify_next_batch(clock.get_wall_time() + scrubbing.SCRUB_INTERVAL_S)
    assert list_quarantined_files(collector) == [path.name]
    read_files.clear()
    scrubber.verify_next_batch(clock.get_wall_time() + scrubbing.SCRUB_INTERVAL_S + 3600)
    assert read_files == []


@pytest.mark.parametrize("age_days", [0, 31])
def test_scrubber_format_1_segments_get_checksums(collector, clock, age_days):
    store_segments(collector)
    retention.expire_flows(collector.store, clock.get_wall_time() + age_days * retention.DAY_S)
    collector.compact_segments()
    store_segments(collector, 1, is_final=False)
    expected = collector.query_total()
    upgraded = reopen_as_format_1(collector)
    Scrubber(upgraded.store).verify_next_batch(clock.get_wall_time())
    segments = upgraded.store.list_segments()
    files = [file for segment in segments for file in segment.files]
    assert (quarantine.find_changed_files(upgraded.store, files), upgraded.query_total()) == (
        [],
        expected,
    )
    path = get_path(upgraded, segments[-1])
    flip_bit(path, 5000)
    assert quarantine.find_damaged_files(upgraded.store, segments[-1]) == [path]


@pytest.mark.parametrize("fault", ["zeroed block", "flipped counter"])
def test_query_format_1_segment_damaged_before_upgrade_is_quarantined(
    collector, fault, monkeypatch
):
    dictionaries = parquet.Encodings(parquet.Encoding(None, "none"), {})  # as in format 1
    monkeypatch.setitem(parquet.FINAL_ENCODINGS, RECORDS, dictionaries)
    flows = generate_flows(0, RECORD_COUNT, MIDNIGHT)
    flows["bytes"][0] = 0x12345678
    marker = 0x12345678
    collector.store_records(flows)
    expected = collector.query_total()[:3]
    upgraded = reopen_as_format_1(collector)
    path = get_path(upgraded, upgraded.store.list_segments()[0])
    if fault == "zeroed block":
        overwrite_bytes(path, 4096, bytes(4096))
    else:
        flip_bit(path, path.read_bytes().index(marker.to_bytes(8, "little")) + 1)
    upgraded.query_bytes_by("srcip dstip")
    assert upgraded.query_total()[:3] == pytest.approx(expected)
    assert list_quarantined_files(upgraded) == [path.name]


def test_sweep_stray_entries_are_listed_and_left_alone(collector):
    segment, _ = store_segments(collector)
    path = get_path(collector, segment)
    copy = path.with_stem(f"{path.stem} (copy)")
    shutil.copy(path, copy)
    directory = path.with_name("old")
    directory.mkdir()
    collector.store.delete_orphan_files(now=2**33)
    assert collector.store.list_stray_paths() == [copy, directory]
    assert len(collector.list_records()) == 2 * RECORD_COUNT


def test_sweep_segments_older_than_the_catalog_are_not_deleted(collector, tmp_path):
    store_segments(collector)
    shutil.copytree(collector.store.segment_dir, tmp_path / "recovered" / "segments")
    store = FlowStore(tmp_path / "recovered")
    for path in store.segment_dir.iterdir():
        os.utime(path, (10**9, 10**9))
    store.delete_orphan_files(now=2**33)
    assert len(store.list_stray_paths()) == 10
