"""Each process's time of last progress, which it writes into its lock file.

Times are CLOCK_MONOTONIC, so neither a clock step nor a suspend looks like a stall.
"""

import asyncio
import os
import struct
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from threading import Thread
from typing import NoReturn

from monitoring.core import processes

# Without progress for this long, a process is shown as stalled; and then it is killed.
STALL_TIMEOUT_S = 60
KILL_TIMEOUT_S = 90
_WRITE_INTERVAL_S = 1
_HEARTBEAT = struct.Struct("<d")

# By process name, the last report; by any other key, the start of an unfinished operation.
_progress_times: dict[object, float] = {}


def start_heartbeat(name: str) -> None:
    """Publish this process's progress as that of `name`, until it exits."""
    _progress_times[name] = time.monotonic()
    descriptor = processes.open_lock_file(name)
    _write_heartbeat(descriptor)
    # On a thread, so that reporting never waits for the disk.
    Thread(target=_write_heartbeats, args=[descriptor], daemon=True).start()


def report_progress(name: str) -> None:
    """Record that the main loop of `name` advanced. In any other process this does nothing."""
    if name in _progress_times:
        _progress_times[name] = time.monotonic()


async def report_event_loop_progress() -> NoReturn:
    """Report progress for as long as the running event loop schedules this task."""
    while True:
        for key in _progress_times.copy():
            if isinstance(key, str):
                report_progress(key)
        await asyncio.sleep(_WRITE_INTERVAL_S)


@contextmanager
def track_operation() -> Iterator[None]:
    """Count the process as stalled while this block lasts, whatever its main loop reports."""
    key = object()
    _progress_times[key] = time.monotonic()
    try:
        yield
    finally:
        del _progress_times[key]


def get_stall_duration() -> float:
    """Return the seconds since this process, whose heartbeat is started, made progress."""
    return time.monotonic() - _get_progress_time()


def read_heartbeat(name: str) -> float | None:
    """Return the monotonic time of the last progress of `name`, or None if it never reported."""
    descriptor = processes.open_lock_file(name)
    try:
        content = os.pread(descriptor, _HEARTBEAT.size, 0)
    finally:
        os.close(descriptor)
    return _HEARTBEAT.unpack(content)[0] if len(content) == _HEARTBEAT.size else None


def _get_progress_time() -> float:
    return min(_progress_times.copy().values())


def _write_heartbeat(descriptor: int) -> None:
    # In place, since a new file cannot be written while the disk is full.
    with suppress(OSError):
        os.pwrite(descriptor, _HEARTBEAT.pack(_get_progress_time()), 0)


def _write_heartbeats(descriptor: int) -> NoReturn:
    while True:
        time.sleep(_WRITE_INTERVAL_S)
        _write_heartbeat(descriptor)
