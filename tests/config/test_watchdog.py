"""Stall detection, on real processes. The watchdog's clock is injected."""

import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress

import psutil
import pytest
from django.db import OperationalError

from collectors.store.locks import StoreBusyError
from config import celery
from config.watchdog import Watchdog
from monitoring.core import heartbeats, process_status, processes
from monitoring.core.systemd import SystemdWatchdog
from monitoring.inventory.models import Device
from tests.support.installation import PEAKHOLD, Installation, copy_migrated_database
from tests.support.waiting import wait_until


@pytest.fixture
def start_process(site, tmp_path):
    """Starts a real command as supervisor does, in the data directory of `site`."""
    children = []
    copy_migrated_database(tmp_path)

    def start_command(name):
        environment = Installation(tmp_path).environment
        children.append(subprocess.Popen([PEAKHOLD, name], env=environment, process_group=0))
        wait_until(lambda: processes.is_running(name), 60)
        return psutil.Process(children[-1].pid)

    yield start_command
    for process in children:
        process.kill()
        process.wait()


def run_watchdog(watchdog, clock, duration_s):
    for _ in range(duration_s // 2):
        clock.advance_time(2)
        watchdog.kill_stalled_processes()


def wait_for_progress(name):
    heartbeat = heartbeats.read_heartbeat(name)
    wait_until(lambda: heartbeats.read_heartbeat(name) > heartbeat)


@pytest.mark.parametrize("name", ["poller", "writer"])
def test_stopped_process_is_named_and_killed_within_two_minutes(
    name, start_process, clock, admin_client, monkeypatch
):
    process = start_process(name)
    watchdog = Watchdog(os.getpid(), lambda: {process.pid: name}, {}, clock.get_monotonic_time)
    for _ in range(2):
        run_watchdog(watchdog, clock, 80)
        wait_for_progress(name)
    clock.advance_time(86400)  # the machine was suspended
    watchdog.kill_stalled_processes()
    assert process.status() != psutil.STATUS_ZOMBIE
    assert admin_client.get("/healthz").json()[name] is True

    process.suspend()
    wait_until(lambda: process.status() == psutil.STATUS_STOPPED)
    with monkeypatch.context() as patch:
        patch.setattr(time, "monotonic", lambda real=time.monotonic: real() + 61)
        assert admin_client.get("/healthz").json()[name] is False
        assert "has made no progress for" in admin_client.get("/health/").text
    run_watchdog(watchdog, clock, 92)
    wait_until(lambda: process.status() == psutil.STATUS_ZOMBIE)

    start_process(name)
    problems = {problem.name: problem for problem in process_status.list_process_problems()}
    assert problems[name].text == "stalled, and was restarted"
    assert clock.get_wall_time() - problems[name].since == pytest.approx(92, abs=6)
    clock.advance_time(601)
    assert name not in [problem.name for problem in process_status.list_process_problems()]


def test_starting_process_is_killed_only_once_it_stops_using_cpu(site, clock):
    code = "from signal import *; signal(SIGUSR1, lambda *_: pause())\nwhile True: pass"
    process = psutil.Popen([sys.executable, "-c", code], process_group=0)
    try:
        watchdog = Watchdog(
            os.getpid(), lambda: {process.pid: "worker"}, {}, clock.get_monotonic_time
        )
        for _ in range(3):
            cpu_time_s = process.cpu_times().user
            wait_until(lambda before=cpu_time_s: process.cpu_times().user > before + 0.1)
            run_watchdog(watchdog, clock, 80)
        assert process.poll() is None
        process.send_signal(signal.SIGUSR1)
        wait_until(lambda: process.status() == psutil.STATUS_SLEEPING)
        run_watchdog(watchdog, clock, 94)
        assert process.wait(10) == -signal.SIGKILL
    finally:
        with suppress(psutil.NoSuchProcess):
            process.kill()


def test_unfinished_operation_is_a_stall_while_the_main_loop_reports(monkeypatch, clock):
    monkeypatch.setattr(time, "monotonic", clock.get_monotonic_time)
    monkeypatch.setattr(heartbeats, "_progress_times", {"poller": clock.get_monotonic_time()})
    with heartbeats.track_operation():
        clock.advance_time(70)
        heartbeats.report_progress("poller")
        assert heartbeats.get_stall_duration() == 70
    assert heartbeats.get_stall_duration() == 0


def test_systemd_watchdog_sends_its_timeout_and_hides_the_socket(monkeypatch):
    name = f"peakhold-test-{os.getpid()}"
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as listener:
        listener.bind(f"\0{name}")
        monkeypatch.setenv("NOTIFY_SOCKET", f"@{name}")
        SystemdWatchdog().report_alive()
        assert listener.recv(100, socket.MSG_DONTWAIT) == b"WATCHDOG_USEC=90000000\nWATCHDOG=1"
    assert "NOTIFY_SOCKET" not in os.environ


def test_network_tasks_with_no_free_slot_are_skipped_and_others_run(monkeypatch):
    from monitoring.paths.tasks import read_due_tables

    calls = []

    def read_tables():
        calls.append("tables")
        celery.report_worker_progress()
        read_due_tables()  # the next run starts before this one ends

    monkeypatch.setattr(read_due_tables, "run", read_tables)
    monkeypatch.setattr(heartbeats, "report_progress", calls.append)
    for _ in range(2):
        calls.clear()
        read_due_tables()
        assert calls == ["tables", "worker"] * 8


@pytest.mark.parametrize("error", [StoreBusyError("process 7"), OperationalError("process 7")])
def test_lock_timeout_gives_503_for_pages_and_the_api(error, site, admin_client, monkeypatch):
    def raise_error(*_):
        raise error

    monkeypatch.setattr(Device.objects, "get_queryset", raise_error)
    for path, content_type in (("/health/", "text/html"), ("/api/v1/devices", "application/json")):
        response = admin_client.get(path)
        assert (response.status_code, response["Retry-After"]) == (503, "15")
        assert response["Content-Type"].startswith(content_type)
        assert "busy or unreachable" in response.text
        assert "process 7" not in response.text
