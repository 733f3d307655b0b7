"""Which background processes are stopped or stalled, and which the watchdog has restarted."""

import time
from contextlib import suppress
from typing import NamedTuple

from monitoring.core import heartbeats, processes, runtime, units

_RESTARTS_STATUS = "restarts"


class ProcessProblem(NamedTuple):
    name: str
    text: str
    since: float | None  # the wall time of the last progress; None if it is not running
    is_resolved: bool = False


def is_healthy(name: str) -> bool:
    return _find_current_problem(name) is None


def list_process_problems(restarts_within_s: float = 600) -> list[ProcessProblem]:
    """Return one problem at most per process: its current one, or else its last restart."""
    problems = {}
    for name, restart in processes.read_status(_RESTARTS_STATUS).items():
        if abs(runtime.get_current_time() - restart["restarted_at"]) < restarts_within_s:
            text = "stalled, and was restarted"
            problems[name] = ProcessProblem(name, text, restart["stalled_at"], is_resolved=True)
    for name in processes.list_background_processes():
        if problem := _find_current_problem(name):
            problems[name] = problem
    return list(problems.values())


def record_restart(name: str, stall_duration_s: float) -> None:
    now = runtime.get_current_time()
    restart = {"stalled_at": now - stall_duration_s, "restarted_at": now}
    with suppress(OSError):  # a full disk must not end the watchdog
        processes.write_status(
            _RESTARTS_STATUS, processes.read_status(_RESTARTS_STATUS) | {name: restart}
        )


def _find_current_problem(name: str) -> ProcessProblem | None:
    if not processes.is_running(name):
        return ProcessProblem(name, "is not running", None)
    heartbeat = heartbeats.read_heartbeat(name)
    stall_duration_s = 0 if heartbeat is None else time.monotonic() - heartbeat
    if stall_duration_s < heartbeats.STALL_TIMEOUT_S:
        return None
    text = f"has made no progress for {units.format_duration(stall_duration_s)}"
    return ProcessProblem(name, text, runtime.get_current_time() - stall_duration_s)
