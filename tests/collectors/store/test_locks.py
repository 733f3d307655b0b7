"""A stopped process that holds one of the store's locks blocks no other indefinitely."""

import os
import threading
from contextlib import contextmanager

import pytest

from collectors.store import journal, recent, rrd, writer
from collectors.store.layout import PORT, TRAFFIC
from collectors.store.locks import StoreBusyError
from collectors.store.reader import DeviceReader
from collectors.store.store import SeriesStore
from collectors.store.table import Grid
from collectors.store.writer import get_writer_wait, run_writer
from tests.support import store_processes
from tests.support.clock import MIDNIGHT
from tests.support.samples import build_samples, commit_samples, write_samples

START = MIDNIGHT + 3600


@pytest.fixture(autouse=True)
def short_timeouts(store, monkeypatch):
    monkeypatch.setattr(journal, "READ_TIMEOUT_S", 0.05)
    monkeypatch.setattr(journal, "WRITE_TIMEOUT_S", 0.05)
    monkeypatch.setattr(recent, "_BUSY_TIMEOUT_S", 0.05)
    monkeypatch.setattr(writer, "TICK_S", 0)
    write_samples(store, START, in_bps=[1])
    commit_samples(store, build_samples(START + 20, in_bps=[2]))


@contextmanager
def run_until_stopped(store, function):
    with store_processes.start_process(function, store.root) as process:
        try:
            assert os.WIFSTOPPED(os.waitpid(process.pid, os.WUNTRACED)[1])
            yield process
        finally:
            process.kill()


def read_means(store):
    series = DeviceReader(store, 1).get_series(PORT, 1)
    return series.read_table(TRAFFIC, Grid(START, START + 40, 20)).mean[:, 0].tolist()


def run_writer_until(store, condition):
    """Returns the number of progress reports."""
    stop = threading.Event()
    reports = []

    def report_progress():
        reports.append(None)
        assert len(reports) < 10_000
        if condition():
            stop.set()

    run_writer(store, stop, report_progress)
    return len(reports)


def test_reader_with_writer_stopped_inside_round_raises_and_then_recovers(store):
    with run_until_stopped(store, store_processes.stop_during_update) as process:
        message = rf"process {process.pid} \(stopped\) did not release"
        with pytest.raises(StoreBusyError, match=message):
            read_means(SeriesStore(store.root, store.clock))
        with pytest.raises(StoreBusyError, match=message):
            store.delete_series([(PORT, 1)])
    assert read_means(store) == [1, 2]


@pytest.mark.parametrize(
    "function",
    [store_processes.stop_with_write_lock, store_processes.stop_with_read_lock],
    ids=["backup", "reader"],
)
def test_writer_blocked_by_stopped_process_reports_progress_and_names_it(store, function):
    path = PORT.get_rrd_path(store.root, 1, TRAFFIC)
    with run_until_stopped(store, function) as process:
        assert run_writer_until(store, lambda: get_writer_wait(store)) > 3
        assert get_writer_wait(store)[1:] == (f"process {process.pid} (stopped)", True)
        assert read_means(store) == [1, 2]
    run_writer_until(store, lambda: get_writer_wait(store) is None)
    assert rrd.read_last_update(path) == START + 40


def test_writer_blocked_by_running_backup_is_not_stalled(store, caplog):
    with SeriesStore(store.root, store.clock).journal.lock_for_writing():
        run_writer_until(store, lambda: get_writer_wait(store))
        assert get_writer_wait(store)[1:] == (f"process {os.getpid()}", False)
    assert caplog.records == []


def test_transaction_blocked_by_stopped_process_raises(store):
    with (
        run_until_stopped(store, store_processes.stop_in_transaction),
        pytest.raises(StoreBusyError, match=r"recent\.sqlite3"),
    ):
        store.delete_series([(PORT, 1)])
    assert read_means(store) == [1, 2]


def test_reader_is_not_starved_by_repeated_exclusive_locks(store, monkeypatch):
    monkeypatch.setattr(journal, "READ_TIMEOUT_S", 5)
    monkeypatch.setattr(journal, "WRITE_TIMEOUT_S", 5)
    is_done = threading.Event()

    def lock_repeatedly():
        while not is_done.is_set():
            with store.journal.lock_files():
                is_done.wait(0.01)

    thread = threading.Thread(target=lock_repeatedly)
    thread.start()
    try:
        assert [read_means(store) for _ in range(10)] == [[1, 2]] * 10
    finally:
        is_done.set()
        thread.join()
