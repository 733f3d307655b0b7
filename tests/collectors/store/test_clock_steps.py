"""Clock steps, short and lasting, on the real librrd."""

import random
import sqlite3
import threading
from contextlib import closing

import numpy as np
import pytest

from collectors.store import integrity, retiming, rewinding, rrd, schema
from collectors.store.clock_guard import HOLD_S
from collectors.store.gaps import Gap, GapReason
from collectors.store.layout import (
    CRC,
    DAY_S,
    HOUR_S,
    LEVEL,
    PORT,
    TRAFFIC,
    Retention,
    floor_to_step,
)
from collectors.store.reader import DeviceReader
from collectors.store.samples import Batch
from collectors.store.store import SeriesStore
from collectors.store.table import Grid
from collectors.store.writer import flush_all_devices, run_writer
from tests.support.samples import build_samples, create_store, write_samples

YEAR_S = 365 * DAY_S


class ClockScenario:
    """One port's store and true rates, with a clock that may be wrong by `error_s`."""

    def __init__(self, root, clock, retention=None, interval_s=20):
        self.store = create_store(root, retention or Retention(2, 4, 40, 40), clock)
        self.clock = clock
        self.interval_s = interval_s
        self.error_s = 0
        self.start = int(clock.get_wall_time())
        self.rates = []
        self.rng = np.random.default_rng(0)
        self.path = PORT.get_rrd_path(root, 1, TRAFFIC)

    @property
    def end(self):
        return self.start + len(self.rates) * 20

    def make_rates(self, duration_s):
        rates = self.rng.integers(1, 1000, duration_s // self.interval_s).astype(float)
        self.rates += np.repeat(rates, self.interval_s // 20).tolist()
        return rates

    def write_history(self, duration_s):
        start = int(self.clock.get_wall_time())
        write_samples(self.store, start, self.interval_s, in_bps=self.make_rates(duration_s))

    def commit_polls(self, duration_s, *, flush=True):
        start = floor_to_step(self.clock.get_wall_time(), 20)
        rates = self.make_rates(duration_s)
        polls = list(build_samples(start, self.interval_s, in_bps=rates).to_polls())
        for index in (slice(1), slice(1, None)):  # the first poll detects a step
            if polls[index]:
                self.clock.advance_time(len(polls[index]) * self.interval_s)
                offset = self.clock.get_wall_time() - self.clock.get_monotonic_time()
                self.store.commit_polls([Batch(1, PORT, *poll, offset) for poll in polls[index]])
        if flush:
            flush_all_devices(self.store)

    def set_error(self, error_s):
        self.clock.step_wall_time(error_s - self.error_s)
        self.error_s = error_s

    def reopen_store(self):
        self.store = SeriesStore(self.store.root, self.clock)

    def reboot_host(self, downtime_s):
        self.rates += [np.nan] * (downtime_s // 20)
        self.clock.simulate_reboot(downtime_s)
        self.reopen_store()

    def read_table(self, start, end, step_s=20, file=TRAFFIC):
        return (
            DeviceReader(self.store, 1)
            .get_series(PORT, 1)
            .read_table(file, Grid(start, end, step_s))
        )

    def assert_history(self, duration_s=DAY_S):
        """The last `duration_s` at 20 s, and the volume and the peak of everything."""
        start = max(self.start, self.end - duration_s)
        expected = self.rates[(start - self.start) // 20 :]
        np.testing.assert_allclose(self.read_table(start, self.end).mean[:, 0], expected, rtol=1e-9)
        for step_s in (300, HOUR_S, DAY_S):
            table = self.read_table(floor_to_step(self.start, DAY_S), self.end + DAY_S, step_s)
            assert table.total[:, 0].sum() == pytest.approx(np.nansum(self.rates) * 20)
            assert np.nanmax(table.peak[:, 0]) == pytest.approx(np.nanmax(self.rates))
        assert integrity.scan_for_damage(self.store) == []

    def assert_recording(self):
        self.commit_polls(HOLD_S + 200)
        now = self.end + self.error_s
        assert rrd.read_last_update(self.path) == now
        stored = rrd.fetch_rows(self.path, 20, now - HOLD_S, now).mean[:, 0]
        np.testing.assert_allclose(stored, self.rates[-HOLD_S // 20 :], rtol=1e-9)

    def list_snapshots(self):
        return list(self.store.root.glob("*/*/*.zst"))


@pytest.fixture
def scenario(tmp_path, clock):
    scenario = ClockScenario(tmp_path, clock)
    scenario.write_history(3 * DAY_S)
    scenario.commit_polls(600)
    return scenario


@pytest.mark.parametrize("restarts", [False, True])
@pytest.mark.parametrize(
    "error_s",
    [10 * DAY_S, 10 * DAY_S + 1220, 20 * YEAR_S, 2 * HOUR_S, 200, -200, -2 * HOUR_S, -10 * DAY_S],
)
def test_clock_wrong_for_hours_then_corrected_keeps_all_samples(scenario, error_s, restarts):
    scenario.set_error(error_s)
    scenario.assert_recording()
    if restarts:
        scenario.reopen_store()
    scenario.commit_polls(400, flush=False)
    scenario.set_error(0)
    scenario.commit_polls(200)
    assert rrd.read_last_update(scenario.path) == scenario.end
    scenario.assert_history(DAY_S if abs(error_s) < DAY_S else 2 * DAY_S - 600)
    assert (
        DeviceReader(scenario.store, 1)
        .get_series(PORT, 1)
        .list_gaps("in_bps", scenario.start, 1 << 32)
        == []
    )
    assert scenario.list_snapshots() == []


@pytest.mark.parametrize("error_s", [10 * DAY_S + 1220, -10 * DAY_S - 1220])
def test_clock_wrong_for_longer_than_finest_tier_keeps_volume_and_peak(tmp_path, clock, error_s):
    scenario = ClockScenario(tmp_path, clock, Retention(1, 9, 40, 40), interval_s=300)
    scenario.write_history(DAY_S)
    scenario.commit_polls(600)
    scenario.set_error(error_s)
    scenario.commit_polls(3 * DAY_S)
    scenario.set_error(0)
    scenario.commit_polls(300)
    scenario.assert_history(DAY_S - 600)


def test_clock_corrected_before_flush_shows_new_samples(scenario):
    scenario.set_error(10 * DAY_S)
    scenario.commit_polls(2 * HOUR_S)
    scenario.commit_polls(200, flush=False)
    scenario.set_error(0)
    scenario.commit_polls(200, flush=False)
    assert (
        scenario.read_table(scenario.end - 200, scenario.end).mean[:, 0].tolist()
        == scenario.rates[-10:]
    )


def test_clock_wrong_twice_then_corrected_once_keeps_all_samples(scenario):
    for error_s in (10 * DAY_S, 15 * DAY_S, 4 * DAY_S, 0):
        scenario.set_error(error_s)
        scenario.assert_recording()
    scenario.assert_history()


@pytest.mark.parametrize("seed", range(8))
def test_random_clock_steps_ending_correct_keep_all_samples(scenario, seed):
    rng = random.Random(seed)
    for _ in range(3):
        scenario.set_error(rng.choice([1, -1]) * rng.randrange(10, 50_000) * 20)
        scenario.commit_polls(rng.choice([200, HOLD_S + 200]), flush=rng.random() < 0.8)
    scenario.set_error(0)
    scenario.assert_recording()
    scenario.assert_history(DAY_S // 2)


@pytest.mark.parametrize("wrong_for_s", [600, 2 * HOUR_S])
@pytest.mark.parametrize("error_s", [10 * DAY_S, -10 * DAY_S, -2 * HOUR_S])
def test_clock_corrected_by_reboot_keeps_all_samples(scenario, error_s, wrong_for_s):
    scenario.set_error(error_s)
    scenario.commit_polls(wrong_for_s)
    scenario.set_error(0)
    scenario.reboot_host(180)
    scenario.commit_polls(200)
    scenario.assert_history()


@pytest.mark.parametrize("wrong_for_s", [600, 2 * HOUR_S])
@pytest.mark.parametrize("error_s", [10 * DAY_S, 8 * HOUR_S, -10 * DAY_S])
def test_clock_wrong_from_boot_then_corrected_keeps_all_samples(scenario, error_s, wrong_for_s):
    scenario.set_error(error_s)
    scenario.reboot_host(180)
    scenario.commit_polls(wrong_for_s)
    scenario.set_error(0)
    scenario.assert_recording()
    scenario.assert_history()


def test_clock_wrong_across_reboot_then_corrected_keeps_all_samples(scenario):
    scenario.set_error(10 * DAY_S)
    scenario.commit_polls(600)
    scenario.reboot_host(180)
    scenario.commit_polls(2 * HOUR_S)
    scenario.set_error(0)
    scenario.commit_polls(200)
    scenario.assert_history()


def test_clock_ahead_since_installation_moves_all_samples_back(tmp_path, clock):
    scenario = ClockScenario(tmp_path, clock)
    scenario.set_error(10 * DAY_S)
    scenario.commit_polls(2 * HOUR_S)
    scenario.set_error(0)
    scenario.assert_recording()
    scenario.assert_history()
    assert (
        scenario.read_table(scenario.start, scenario.end, file=CRC).known_s.sum()
        == scenario.end - scenario.start
    )


def test_lasting_step_back_at_old_site_replaces_only_the_overlap(scenario):
    scenario.clock.advance_time(40 * DAY_S)
    scenario.start = int(scenario.clock.get_wall_time())
    scenario.rates = []
    scenario.commit_polls(4 * HOUR_S)
    old_rates = scenario.rates.copy()
    scenario.set_error(-2 * HOUR_S)
    scenario.commit_polls(200)
    cut = scenario.start + 2 * HOUR_S
    assert scenario.read_table(cut, cut + 200).mean[:, 0].tolist() == scenario.rates[-10:]
    scenario.assert_recording()
    np.testing.assert_allclose(scenario.read_table(scenario.start, cut).mean[:, 0], old_rates[:360])
    assert scenario.list_snapshots()
    scenario.set_error(0)
    scenario.commit_polls(200)
    scenario.assert_history()


def test_lasting_step_forward_leaves_gap_and_snapshots_expire(scenario):
    step_time = scenario.end
    scenario.set_error(DAY_S)
    scenario.assert_recording()
    gaps = (
        DeviceReader(scenario.store, 1)
        .get_series(PORT, 1)
        .list_gaps("in_bps", scenario.start, 1 << 32)
    )
    assert gaps == [Gap(step_time, step_time + DAY_S, GapReason.NOT_POLLED)]
    retiming.delete_expired_snapshots(scenario.store)
    assert len(scenario.list_snapshots()) == 2
    scenario.clock.advance_time(31 * DAY_S)
    retiming.delete_expired_snapshots(scenario.store)
    assert scenario.list_snapshots() == []


def test_correction_moves_gaps_faults_and_minima(scenario):
    scenario.set_error(10 * DAY_S)
    scenario.commit_polls(2 * HOUR_S)
    true_start = scenario.end
    start = int(scenario.clock.get_wall_time())
    write_samples(scenario.store, start, in_bps=[1, np.nan, 1], crc_errors=[0, 0, 5])
    write_samples(scenario.store, start, kind=LEVEL, value=[-3, -40, -3])
    scenario.commit_polls(20)
    scenario.set_error(0)
    scenario.commit_polls(20)
    reader = DeviceReader(scenario.store, 1)
    grid = Grid(true_start - 20, true_start + 60, 20)
    np.testing.assert_equal(
        reader.get_series(PORT, 1).read_table(CRC, grid).mean[:, 0], [0, 0, np.nan, 5]
    )
    assert reader.get_series(PORT, 1).list_gaps("in_bps", scenario.start, 1 << 32) == [
        Gap(true_start + 20, true_start + 40, GapReason.NO_RESPONSE)
    ]
    assert reader.get_series(LEVEL, 1).read_negated_table(LEVEL.files[0], grid).max_peak == 40


@pytest.mark.parametrize("function_name", ["prepare_retiming", "commit_pending"])
@pytest.mark.parametrize("call_count", [0, 1])
def test_interrupted_retiming_resumes_and_moves_each_file_once(
    scenario, monkeypatch, function_name, call_count
):
    scenario.set_error(10 * DAY_S)
    scenario.commit_polls(2 * HOUR_S)
    scenario.set_error(0)
    function = getattr(rewinding, function_name)
    calls = []

    def fail_after_calls(*arguments):
        if len(calls) == call_count:
            raise OSError("killed")
        calls.append(arguments)
        return function(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(rewinding, function_name, fail_after_calls)
        patch.setattr(retiming, "_FILES_PER_LOCK", 1)
        with pytest.raises(OSError, match="killed"):
            scenario.commit_polls(200)
    scenario.reopen_store()
    scenario.commit_polls(200)
    scenario.assert_history()
    assert (
        rrd.read_last_update(PORT.get_rrd_path(scenario.store.root, 1, PORT.files[1]))
        == scenario.end
    )


def test_file_ahead_of_clock_without_recorded_step_is_rewound(scenario):
    """As format 1 left it, or as a copy from a backup taken with a wrong clock."""
    write_samples(scenario.store, scenario.end + DAY_S, in_bps=[5])
    scenario.clock.advance_time(scenario.end - scenario.clock.get_wall_time())
    assert rrd.read_last_update(scenario.path) > scenario.clock.get_wall_time() + DAY_S
    scenario.commit_polls(200)
    scenario.assert_history(DAY_S // 2)


def test_remote_polls_after_step_back_are_recorded(scenario):
    scenario.set_error(10 * DAY_S)
    scenario.commit_polls(2 * HOUR_S)
    scenario.set_error(0)
    for rate in scenario.make_rates(60):
        (poll,) = build_samples(int(scenario.clock.get_wall_time()), in_bps=[rate]).to_polls()
        scenario.clock.advance_time(20)
        scenario.store.recent.commit_remote_polls([Batch(1, PORT, *poll)])
    flush_all_devices(scenario.store)
    scenario.assert_history()


def test_expiry_time_ignores_step_forward_for_30_days(scenario):
    scenario.set_error(10 * DAY_S)
    assert scenario.store.get_expiry_time() == scenario.end
    scenario.commit_polls(200)
    assert scenario.store.get_expiry_time() == scenario.end
    scenario.commit_polls(2 * HOUR_S)
    scenario.reboot_host(180)
    assert scenario.store.get_expiry_time() == scenario.end
    scenario.commit_polls(20)
    scenario.clock.advance_time(31 * DAY_S)
    assert scenario.store.get_expiry_time() == scenario.clock.get_wall_time()


def test_expiry_time_without_polls_ignores_step_forward(store, clock):
    def run_one_tick():
        stop = threading.Event()
        run_writer(store, stop, stop.set)

    run_one_tick()
    clock.step_wall_time(YEAR_S)
    for _ in range(3):
        run_one_tick()
        clock.advance_time(HOLD_S)
    assert store.get_expiry_time() == clock.get_wall_time() - YEAR_S


def test_history_written_into_downtime_is_not_moved(scenario):
    """As when the demo backfills after a long stop."""
    scenario.clock.simulate_reboot(0)
    scenario.reopen_store()
    scenario.write_history(2 * DAY_S)
    scenario.assert_recording()
    scenario.assert_history()


def test_migration_keeps_hold_of_format_1_step(tmp_path, clock):
    start = int(clock.get_wall_time())
    clock.step_wall_time(10 * DAY_S)
    clock.advance_time(40)
    with closing(sqlite3.connect(tmp_path / "recent.sqlite3")) as database, database:
        for statement in (*schema._VERSION_1, "PRAGMA user_version = 1"):
            database.execute(statement)
        for rate, poll_start in ((1, start), (2, start + 20 + 10 * DAY_S)):
            ((end, records),) = build_samples(poll_start, in_bps=[rate]).to_polls()
            row = end, records.tobytes()
            database.execute("INSERT INTO polls VALUES (NULL, 1, 'port', ?, 0, ?)", row)
        epoch_row = (
            clock.read_boot_id(),
            clock.get_wall_time() - clock.get_monotonic_time(),
            2,
            clock.get_monotonic_time() + HOLD_S,
        )
        database.execute("INSERT INTO era VALUES (?, ?, ?, ?)", epoch_row)
    scenario = ClockScenario(tmp_path, clock)
    scenario.start = start
    scenario.rates = [1, 2]
    scenario.error_s = 10 * DAY_S
    assert scenario.store.recent.is_holding()
    scenario.assert_recording()
    scenario.set_error(0)
    scenario.commit_polls(200)
    scenario.assert_history()


@pytest.mark.parametrize("interval_s", [20, 30, 60])
def test_poller_with_clock_ahead_for_over_an_hour_records_true_times(
    harness, switch, clock, interval_s
):
    device = harness.start_monitoring(switch, interval_s)
    harness.runs_scans = False
    harness.run_polls(polls=2)
    clock.step_wall_time(10 * DAY_S + 7)
    harness.run_polls(polls=HOLD_S // interval_s + 2)
    harness.flush_store()
    assert not harness.store.recent.is_holding()
    clock.step_wall_time(-10 * DAY_S - 7)
    harness.run_polls(polls=2)
    harness.flush_store()
    assert set(harness.read_means(device)) == {1e9}
    assert harness.read_gap_reasons(device) == []
