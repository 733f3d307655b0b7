"""Kills any process of `peakhold serve` that makes no progress, so that supervisor restarts it."""

import logging
import os
import signal
import time
from collections.abc import Callable, Mapping
from contextlib import closing, suppress
from dataclasses import dataclass
from http.client import HTTPConnection, HTTPException
from threading import Thread
from typing import NoReturn

import psutil
from django.conf import settings

from collectors.snmp.agent import Endpoint
from monitoring.core import heartbeats, process_status, processes

logger = logging.getLogger(__name__)

_CHECK_INTERVAL_S = 2
# A longer pause between checks means that the whole machine was suspended, which is not a stall.
_MAX_COUNTED_INTERVAL_S = 5
_PROBE_INTERVAL_S = 5


def request_health(endpoint: Endpoint, timeout_s: float) -> int | None:
    """Return the HTTP status of /healthz, or None if there is no response."""
    host = settings.ALLOWED_HOSTS[0].strip(".").replace("*", "localhost")
    try:
        with closing(HTTPConnection(endpoint.host, endpoint.port, timeout_s)) as connection:
            connection.request("GET", "/healthz", headers={"Host": host})
            return connection.getresponse().status
    except OSError, HTTPException:
        return None


class HttpProbe:
    """A web server's progress is any response, since its threads may all hang in requests."""

    def __init__(self, endpoint: Endpoint) -> None:
        self.response_count = 0
        Thread(target=self._send_requests, args=[endpoint], daemon=True).start()

    def _send_requests(self, endpoint: Endpoint) -> NoReturn:
        while True:
            if request_health(endpoint, heartbeats.STALL_TIMEOUT_S) is not None:
                self.response_count += 1
            time.sleep(_PROBE_INTERVAL_S)


@dataclass
class _ProcessState:
    name: str
    progress: float | None = None
    cpu_time_s: float = 0
    stall_duration_s: float = 0


class Watchdog:
    """Watches supervisor's children: by their probe if they have one, or else their heartbeat."""

    def __init__(
        self,
        supervisor_pid: int,
        get_child_names: Callable[[], Mapping[int, str]],
        probes: Mapping[str, HttpProbe],
        get_monotonic_time: Callable[[], float] = time.monotonic,
    ) -> None:
        self._supervisor = psutil.Process(supervisor_pid)
        self._get_child_names = get_child_names
        self._probes = probes
        self._get_monotonic_time = get_monotonic_time
        self._checked_at = get_monotonic_time()
        self._states: dict[psutil.Process, _ProcessState] = {}

    def kill_stalled_processes(self) -> None:
        now = self._get_monotonic_time()
        if now - self._checked_at < _CHECK_INTERVAL_S:
            return
        elapsed_s = min(now - self._checked_at, _MAX_COUNTED_INTERVAL_S)
        self._checked_at = now
        try:
            if self._supervisor.status() == psutil.STATUS_STOPPED:
                self._supervisor.resume()  # killing it would end every process
            children = self._supervisor.children()
        except psutil.NoSuchProcess:
            return
        self._states = {child: self._states[child] for child in self._states.keys() & children}
        for child in children:
            with suppress(psutil.Error, OSError):  # it has exited meanwhile
                self._check_process(child, elapsed_s)

    def _check_process(self, process: psutil.Process, elapsed_s: float) -> None:
        if process not in self._states:
            if name := self._get_child_names().get(process.pid):
                self._states[process] = _ProcessState(name)
            return
        state = self._states[process]
        probe = self._probes.get(state.name)
        progress = probe.response_count if probe else heartbeats.read_heartbeat(state.name)
        has_advanced = progress != state.progress
        state.progress = progress
        if not (progress if probe else processes.is_running(state.name)):
            # Until it has started, it reports nothing, and a loaded machine can take minutes.
            cpu_time_s = sum(process.cpu_times()[:2])
            has_advanced |= cpu_time_s > state.cpu_time_s
            state.cpu_time_s = cpu_time_s
        if process.status() == psutil.STATUS_STOPPED:
            has_advanced = False  # the workers of a stopped gunicorn master still respond
        state.stall_duration_s = 0 if has_advanced else state.stall_duration_s + elapsed_s
        if state.stall_duration_s >= heartbeats.KILL_TIMEOUT_S:
            process_status.record_restart(state.name, state.stall_duration_s)
            logger.error(
                "The %s process made no progress for %d s, and is killed.",
                state.name,
                state.stall_duration_s,
            )
            del self._states[process]
            os.killpg(process.pid, signal.SIGKILL)  # supervisor gives each its own group
