"""The ways in which RRD files can lose a peak or a volume, tested on the real librrd."""

import os
import subprocess
import threading
from pathlib import Path

import numpy as np
import pytest

from collectors.store import librrd, rrd
from collectors.store.gaps import Gap, GapReason
from collectors.store.header import MAX_HEADER_BYTES
from collectors.store.layout import (
    CRC,
    DAY_S,
    DISCARDS,
    HOUR_S,
    PORT,
    READING,
    SENSOR,
    SERIES_TYPES,
    TRAFFIC,
    Retention,
)
from collectors.store.reader import DeviceReader
from collectors.store.store import SeriesStore
from collectors.store.table import Grid
from collectors.store.writer import flush_all_devices
from tests.support import store_processes
from tests.support.clock import MIDNIGHT
from tests.support.samples import build_samples, commit_samples, create_store, write_samples

NAN = float("nan")


def read_table(store, start, end, step_s=20, file=TRAFFIC, kind=PORT):
    return DeviceReader(store, 1).get_series(kind, 1).read_table(file, Grid(start, end, step_s))


def fetch_with_rrdtool(path, function, step_s, start, end):
    """Return the first source's known values, as `rrdtool fetch` prints them."""
    window = ["-r", step_s, "-s", start, "-e", end - 1]
    output = subprocess.check_output(
        ["rrdtool", "fetch", path, function, *map(str, window)], text=True
    )
    values = [float(line.split()[1]) for line in output.splitlines()[2:]]
    return [value for value in values if not np.isnan(value)]


@pytest.mark.parametrize("interval_s", [20, 30, 40, 50, 60, 300])
@pytest.mark.parametrize(
    ("kind", "file"),
    [(PORT, TRAFFIC), (PORT, DISCARDS), (PORT, CRC), (SENSOR, READING)],
    ids=lambda parameter: parameter.name,
)
def test_store_one_poll_peak_survives_in_every_tier_at_every_phase(
    tmp_path, clock, interval_s, kind, file
):
    for phase_s in {0, interval_s % 20, 280, 280 + interval_s % 20}:
        store = create_store(tmp_path / str(phase_s), Retention(3, 3, 3, 3), clock)
        values = np.full(2 * DAY_S // interval_s, 10.0)
        values[(HOUR_S - 300) // interval_s] = 1000
        write_samples(store, MIDNIGHT + phase_s, interval_s, kind=kind, **{file.sources[0]: values})
        path = kind.get_rrd_path(store.root, 1, file)
        for step_s in (20, 300, HOUR_S, DAY_S):
            assert max(fetch_with_rrdtool(path, "MAX", step_s, MIDNIGHT, MIDNIGHT + DAY_S)) == 1000
            table = read_table(store, MIDNIGHT, MIDNIGHT + DAY_S, step_s, file, kind)
            assert np.nanmax(table.peak[:, 0]) == pytest.approx(1000, rel=1e-14)


def test_store_mostly_unknown_row_keeps_peak_and_volume(store):
    write_samples(store, MIDNIGHT + 5 * HOUR_S, in_bps=[800])
    write_samples(store, MIDNIGHT + 9 * DAY_S, in_bps=[1])
    assert fetch_with_rrdtool(
        PORT.get_rrd_path(store.root, 1, TRAFFIC), "MAX", DAY_S, MIDNIGHT, MIDNIGHT + DAY_S
    ) == [800]
    for step_s in (300, HOUR_S, DAY_S):
        table = read_table(store, MIDNIGHT, MIDNIGHT + DAY_S, step_s)
        assert (
            np.nanmax(table.peak[:, 0]),
            table.known_s[:, 0].sum(),
            table.total[:, 0].sum(),
        ) == pytest.approx((800, 20, 16_000))


def test_reader_unfinished_row_is_filled_from_finer_tiers_and_recent_samples(store):
    write_samples(store, MIDNIGHT, 300, in_bps=[5] * 300)
    end = int(store.clock.get_wall_time())
    write_samples(store, end, in_bps=[700, 5])
    assert read_table(store, MIDNIGHT - 363 * DAY_S, end + 100, DAY_S).peak[-1, 0] == 700
    commit_samples(store, build_samples(end + 40, in_bps=[900]))
    assert read_table(store, MIDNIGHT - 363 * DAY_S, end + 100, DAY_S).peak[-1, 0] == 900


def test_store_missed_poll_is_not_interpolated(store):
    commit_samples(store, build_samples(MIDNIGHT, in_bps=[1, NAN, 3]))
    commit_samples(store, build_samples(MIDNIGHT + 80, in_bps=[5]))
    flush_all_devices(store)
    commit_samples(store, build_samples(MIDNIGHT + 120, in_bps=[7]))
    flush_all_devices(store)
    assert fetch_with_rrdtool(
        PORT.get_rrd_path(store.root, 1, TRAFFIC), "AVERAGE", 20, MIDNIGHT, MIDNIGHT + 140
    ) == [1, 3, 5, 7]
    assert DeviceReader(store, 1).get_series(PORT, 1).list_gaps(
        "out_errors", MIDNIGHT, MIDNIGHT + 140
    ) == [
        Gap(MIDNIGHT + 20, MIDNIGHT + 40, GapReason.NO_RESPONSE),
        Gap(MIDNIGHT + 60, MIDNIGHT + 80, GapReason.NOT_POLLED),
        Gap(MIDNIGHT + 100, MIDNIGHT + 120, GapReason.NOT_POLLED),
    ]


def test_writer_stale_sample_keeps_rest_of_batch(store):
    write_samples(store, MIDNIGHT, in_bps=[1, 2])
    for start, value in (
        (MIDNIGHT + 40, 3),
        (MIDNIGHT, 99),
        (MIDNIGHT + 40, 99),
        (MIDNIGHT + 60, 4),
    ):
        commit_samples(store, build_samples(start, in_bps=[value]))
    flush_all_devices(store)
    assert read_table(store, MIDNIGHT, MIDNIGHT + 80).mean[:, 0].tolist() == [1, 2, 3, 4]


@pytest.mark.parametrize("reboots", [False, True])
def test_writer_sample_a_month_ahead_keeps_finest_tier(tmp_path, store, clock, reboots):
    start = int(clock.get_wall_time())
    commit_samples(store, build_samples(start, in_bps=[1, 2]))
    clock.step_wall_time(30 * DAY_S)
    if reboots:
        clock.current_boot_id = "second boot"
        store = SeriesStore(store.root, clock)
    commit_samples(store, build_samples(start + 40 + 30 * DAY_S, in_bps=[3]))
    flush_all_devices(store)
    clock.step_wall_time(-30 * DAY_S)
    commit_samples(store, build_samples(start + 60, in_bps=[4]))
    clock.advance_time(HOUR_S)
    flush_all_devices(store)
    assert fetch_with_rrdtool(
        PORT.get_rrd_path(store.root, 1, TRAFFIC), "AVERAGE", 20, start, start + 80
    ) == [
        1,
        2,
        3,
        4,
    ]


def test_set_retention_longer_keeps_existing_files_and_maxima(store, clock):
    """Rebuilding them with `create --source` would fill the maxima from means."""
    write_samples(store, MIDNIGHT, in_bps=[1000] + [1] * 20)
    longer = create_store(store.root, Retention(30, 90, 800, 4000), clock)
    write_samples(longer, MIDNIGHT + 10 * DAY_S, in_bps=[1])
    assert read_table(longer, MIDNIGHT, MIDNIGHT + HOUR_S).peak[0, 0] == 1000
    assert read_table(longer, MIDNIGHT, MIDNIGHT + HOUR_S).coarsest_s == 300


def test_rrd_with_rrdcached_address_set_ignores_it(tmp_path, monkeypatch):
    monkeypatch.setenv("RRDCACHED_ADDRESS", f"unix:{tmp_path}/absent")
    path = str(tmp_path / "reading.rrd")
    rrd.create_file(path, READING, Retention(1, 1, 1, 1), MIDNIGHT)
    rrd.update_file(path, f"{MIDNIGHT + 20}:7:1")
    assert rrd.read_last_update(path) == MIDNIGHT + 20
    assert rrd.fetch_rows(path, 20, MIDNIGHT, MIDNIGHT + 20).mean.tolist() == [[7]]


def test_create_file_new_file_is_dropped_from_page_cache(store, monkeypatch):
    fadvise_calls = []
    monkeypatch.setattr(
        os, "posix_fadvise", lambda fd, *rest: fadvise_calls.append((os.fstat(fd).st_size, *rest))
    )
    path = PORT.get_rrd_path(store.root, 1, TRAFFIC)
    rrd.create_file(path, TRAFFIC, store.retention, MIDNIGHT)
    assert fadvise_calls == [(Path(path).stat().st_size, 0, 0, os.POSIX_FADV_DONTNEED)]


def test_writer_flush_updates_each_file_in_one_call(store, monkeypatch):
    calls = []
    update = librrd.update_file
    monkeypatch.setattr(
        librrd,
        "update_file",
        lambda *arguments: (calls.append(len(arguments[-1].split())), update(*arguments)),
    )
    commit_samples(store, build_samples(MIDNIGHT, in_bps=range(45), in_pps=range(45)))
    flush_all_devices(store)
    assert calls == [46, 46]  # the first row marks the time before them as unknown


def test_store_concurrent_readers_and_writer_do_not_fail(store, caplog):
    write_samples(store, MIDNIGHT, in_bps=[1])
    results = []
    done = threading.Event()

    def read_repeatedly():
        while not done.is_set():
            mean = read_table(store, MIDNIGHT, MIDNIGHT + 2000).mean[:, 0]
            results.append(mean[~np.isnan(mean)].tolist())

    readers = [threading.Thread(target=read_repeatedly) for _ in range(2)]
    for thread in readers:
        thread.start()
    for number in range(1, 30):
        commit_samples(store, build_samples(MIDNIGHT + number * 20, in_bps=[number + 1]))
        flush_all_devices(store)
    done.set()
    for thread in readers:
        thread.join()
    assert all(values == list(range(1, len(values) + 1)) for values in results)
    assert len({len(values) for values in results}) > 3
    assert caplog.records == []


def test_writer_file_locked_by_other_program_keeps_samples_pending(store):
    write_samples(store, MIDNIGHT, in_bps=[1])
    path = PORT.get_rrd_path(store.root, 1, TRAFFIC)
    with store_processes.start_process(
        store_processes.acquire_shared_lock, path, stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as holder:
        holder.stdout.readline()
        commit_samples(store, build_samples(MIDNIGHT + 20, in_bps=[2]))
        flush_all_devices(store)
        assert rrd.read_last_update(path) == MIDNIGHT + 20
        assert read_table(store, MIDNIGHT, MIDNIGHT + 40).mean[:, 0].tolist() == [1, 2]
        holder.communicate(b"\n")
    flush_all_devices(store)
    assert fetch_with_rrdtool(path, "AVERAGE", 20, MIDNIGHT, MIDNIGHT + 40) == [1, 2]


def test_store_default_retention_gives_documented_sizes(store):
    write_samples(store, MIDNIGHT, in_bps=[1])
    assert 4e6 < sum(path.stat().st_size for path in store.root.glob("port/*/*")) <= 4.6e6
    for kind in SERIES_TYPES.values():
        for file in kind.files:
            rrd.create_file(
                path := kind.get_rrd_path(store.root, 2, file), file, store.retention, MIDNIGHT
            )
            assert librrd.read_info(path)["header_size"] <= MAX_HEADER_BYTES
    retention_days = {
        tier.step_s: tier.retention_s // DAY_S
        for tier in rrd.read_tiers(PORT.get_rrd_path(store.root, 1, TRAFFIC))
    }
    assert retention_days == {20: 7, 300: 62, HOUR_S: 401, DAY_S: 3654}


@pytest.mark.parametrize("size", [0, 100, 100_000])
def test_store_truncated_file_is_quarantined_and_affects_no_other(store, size):
    write_samples(store, MIDNIGHT, in_bps=[1], in_pps=[1], crc_errors=[1])
    for file in (TRAFFIC, CRC):
        os.truncate(PORT.get_rrd_path(store.root, 1, file), size)
    commit_samples(store, build_samples(MIDNIGHT + 20, in_bps=[2], in_pps=[2]))
    for _ in range(3):  # before detection, after quarantine, and from the new file
        assert np.nan_to_num(
            read_table(store, MIDNIGHT, MIDNIGHT + 40).mean[:, 0], nan=-1
        ).tolist() == [
            -1,
            2,
        ]
        assert np.nan_to_num(
            read_table(store, MIDNIGHT, MIDNIGHT + 40, file=CRC).mean[:, 0], nan=-1
        ).tolist() == [-1, 0]
        flush_all_devices(store)
    assert read_table(store, MIDNIGHT, MIDNIGHT + 40, file=PORT.files[1]).mean[:, 0].tolist() == [
        1,
        2,
    ]
    assert len(list(store.root.glob("port/*/*.damaged"))) == 2
