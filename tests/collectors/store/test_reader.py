import random

import numpy as np
import pytest

from collectors.store.gaps import Gap, GapReason, merge_gaps
from collectors.store.layout import CRC, DAY_S, HOUR_S, PACKETS, PORT, TRAFFIC, Retention
from collectors.store.reader import DeviceReader
from collectors.store.recent import FLUSH_INTERVAL_S
from collectors.store.recent_activity import WINDOW_S, RecentActivity
from collectors.store.table import Grid
from collectors.store.writer import flush_all_devices, flush_devices
from tests.support.clock import MIDNIGHT
from tests.support.samples import build_samples, commit_samples, create_store, write_samples

NAN = float("nan")


@pytest.mark.parametrize("seed", range(6))
def test_read_table_any_range_and_step_gives_true_peak_volume_and_coverage(tmp_path, clock, seed):
    rng = np.random.default_rng(seed)
    store = create_store(tmp_path, Retention(1, 2, 4, 30), clock)
    expected_by_source = {name: [] for name in ("in_bps", "in_pps", "crc_errors")}
    end = MIDNIGHT
    while end < MIDNIGHT + 6 * DAY_S:
        interval_s = int(rng.choice([20, 40, 60, 300]))
        count = int(rng.integers(1, 400))
        base = np.where(rng.random(count) < 0.05, NAN, rng.lognormal(10, 2, count))
        base[:] = base[0] if rng.random() < 0.2 else base
        is_polled = rng.random() < 0.85
        faults = (end > MIDNIGHT + 2 * DAY_S) * (base > 1e6)
        columns = {"in_bps": base, "in_pps": base / 7, "crc_errors": base * faults}
        if is_polled and end > MIDNIGHT + 5.8 * DAY_S:
            commit_samples(store, build_samples(end, interval_s, **columns))
        elif is_polled:
            write_samples(store, end, interval_s, **columns)
        for name, column in columns.items():
            expected_by_source[name] += np.repeat(
                column if is_polled else column * NAN, interval_s // 20
            ).tolist()
        end += interval_s * count
    series = DeviceReader(store, 1).get_series(PORT, 1)
    for _ in range(60):
        file = (TRAFFIC, PACKETS, CRC)[rng.integers(3)]
        # Where only coarse rows are left, only a window of whole rows can be exact.
        unit, earliest = ((20, end - DAY_S), (HOUR_S, end - 4 * DAY_S), (DAY_S, MIDNIGHT))[
            rng.integers(3)
        ]
        start, stop = sorted(
            rng.choice(np.arange(-(-earliest // unit), end // unit + 1), 2, replace=False) * unit
        )
        grid = Grid.fit_range(
            start, stop, int(rng.integers(1, 900)), store.retention.list_tiers(file), end
        )
        table = series.read_table(file, grid)
        expected = np.array(
            expected_by_source[file.sources[0]][(start - MIDNIGHT) // 20 : (stop - MIDNIGHT) // 20]
        )
        assert table.known_s[:, 0].sum() == pytest.approx((~np.isnan(expected)).sum() * 20)
        assert table.total[:, 0].sum() == pytest.approx(np.nansum(expected) * 20)
        assert np.fmax.reduce(table.peak[:, 0]) == pytest.approx(
            np.fmax.reduce(expected), nan_ok=True, rel=1e-12
        )
        assert (np.isnan(table.mean) == np.isnan(table.peak)).all()


def test_grid_fit_any_range_has_at_most_requested_points():
    rng = random.Random(7)
    tiers = Retention().list_tiers(TRAFFIC)
    for _ in range(2000):
        end = MIDNIGHT - rng.uniform(0, 10 ** rng.uniform(1, 8))
        start = end - 10 ** rng.uniform(0, 8.7)
        points = int(10 ** rng.uniform(0, 4))
        grid = Grid.fit_range(start, end, points, tiers, MIDNIGHT)
        assert 1 <= len(grid) <= points
        assert start - 20 < grid.edges[0] <= start < end <= grid.edges[-1] < end + 20
        assert (np.diff(grid.edges) > 0).all()


def test_read_table_faults_before_file_creation_are_zero_where_polled(store):
    write_samples(store, MIDNIGHT, in_bps=[1, NAN, 1])
    assert not list(store.root.glob("port/*/*-crc.rrd"))
    write_samples(store, MIDNIGHT + 60, in_bps=[1, 1], crc_errors=[0.5, 0])
    table = (
        DeviceReader(store, 1)
        .get_series(PORT, 1)
        .read_table(CRC, Grid(MIDNIGHT - 20, MIDNIGHT + 100, 20))
    )
    assert np.nan_to_num(table.mean[:, 0], nan=-1).tolist() == [-1, 0, -1, 0, 0.5, 0]
    assert sorted(path.name for path in store.root.glob("port/*/*")) == [
        "1-crc.rrd",
        "1-packets.rrd",
        "1-traffic.rrd",
    ]


def test_merge_gaps_random_gaps_match_per_second_reference():
    rng = random.Random(8)

    def generate_gaps():
        edges = sorted(rng.choices(range(60), k=2 * rng.randrange(5)))
        return [
            Gap(*edges[index : index + 2], rng.choice(list(GapReason)[1:3]))
            for index in range(0, len(edges), 2)
        ]

    def map_reasons_by_second(gaps):
        return {second: gap.reason for gap in gaps for second in range(gap.start, gap.end)}

    for _ in range(500):
        primary = generate_gaps()
        fallback = generate_gaps()
        result = merge_gaps(primary, fallback)
        assert map_reasons_by_second(result) == map_reasons_by_second(
            fallback
        ) | map_reasons_by_second(primary)
        assert sum(gap.end - gap.start for gap in result) == len(map_reasons_by_second(result))


def test_writer_new_devices_flush_at_once_and_then_staggered(store, clock):
    for device_id in range(1, 31):
        commit_samples(
            store,
            build_samples(int(clock.get_wall_time()) - 20, owner=device_id, in_bps=[NAN]),
            device_id,
        )
    flush_devices(store, due := store.recent.list_due_devices())
    assert len(due) == 30
    rounds = []
    for _ in range(FLUSH_INTERVAL_S // 120):
        clock.advance_time(120.01)
        rounds.append(store.recent.list_due_devices())
        flush_devices(store, rounds[-1])
    assert sorted(device for device_ids in rounds for device in device_ids) == due
    assert max(map(len, rounds)) <= 3


def test_recent_activity_late_poll_is_added_to_a_compressed_minute(store, clock):
    start = int(clock.get_wall_time())
    recent_activity = RecentActivity(store)
    commit_samples(store, build_samples(start, in_bps=[7] + [1] * 20, crc_errors=[0.5] * 21))
    assert recent_activity.get_port_activity(0).faults[1, -1] == 210
    commit_samples(store, build_samples(start, owner=9000, in_bps=[4]), device_id=2)
    activity = recent_activity.get_port_activity(0)
    assert (activity.peak_bps[[1, 9000], 0].tolist(), activity.faults[1, -1]) == ([7, 4], 210)


def test_recent_activity_across_flush_covers_its_window(store, clock):
    start = int(clock.get_wall_time())
    recent_activity = RecentActivity(store)
    commit_samples(
        store,
        build_samples(
            start, owner=3, in_bps=[5, 9, NAN], out_bps=[1, 1, 1], crc_errors=[0.1, 0.2, 0]
        ),
    )
    flush_all_devices(store)
    commit_samples(store, build_samples(start + 60, owner=3, in_bps=[2], crc_errors=[0.05]))
    for reader in (recent_activity, recent_activity, RecentActivity(store)):
        activity = reader.get_port_activity(5)
        assert (activity.peak_bps[3].tolist(), activity.faults[3].tolist()) == (
            [9, 1],
            [0, 0, 0, 0, 7],
        )
        assert np.isnan(activity.faults[4]).all()
    clock.advance_time(WINDOW_S)
    assert np.isnan(recent_activity.get_port_activity(5).peak_bps).all()
