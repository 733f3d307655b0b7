"""File locks with a timeout, so that a stopped process cannot block another indefinitely."""

import fcntl
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

_POLL_INTERVAL_S = 0.002
_SLOW_POLL_INTERVAL_S = 0.02
_SLOW_POLL_AFTER_S = 1
# How long a process that re-acquires a lock lets the waiting processes go first.
_YIELD_TIMEOUT_S = 0.05

type ProgressCallback = Callable[[], object]


class StoreBusyError(TimeoutError):
    """A lock of the series store was not acquired in time. The message is one line."""

    lock_path: Path


class LockHolder(NamedTuple):
    pid: int
    is_stopped: bool

    def __str__(self) -> str:
        return f"process {self.pid} (stopped)" if self.is_stopped else f"process {self.pid}"


def ignore_progress() -> None:
    """The default progress callback."""


@contextmanager
def acquire_lock(
    path: Path, mode: int, timeout_s: float, report_progress: ProgressCallback = ignore_progress
) -> Iterator[int]:
    """Hold flock `mode` on `path` and yield its descriptor, or raise StoreBusyError.

    flock has no timeout, so it is polled. Waiters hold a shared lock on a queue file, and an
    exclusive caller yields to them; otherwise a loop of short locks would starve them.
    """
    queue_path = f"{path}.queue"
    with _open_lock_file(path) as descriptor:
        if mode == fcntl.LOCK_EX and timeout_s:
            with _open_lock_file(queue_path) as queue:
                _poll_lock(queue, fcntl.LOCK_EX, _YIELD_TIMEOUT_S, report_progress)
        if not try_lock(descriptor, mode):
            with _open_lock_file(queue_path) as queue:
                _poll_lock(queue, fcntl.LOCK_SH, _YIELD_TIMEOUT_S, report_progress)
                if not _poll_lock(descriptor, mode, timeout_s, report_progress):
                    raise make_busy_error(path, timeout_s)
        yield descriptor


def make_busy_error(path: Path, timeout_s: float) -> StoreBusyError:
    error = StoreBusyError(
        f"The series store is busy: {find_lock_holder(path) or 'another process'} did not "
        f"release {path.name} within {timeout_s:g} s. Try again, or run peakhold doctor."
    )
    error.lock_path = path
    return error


def find_lock_holder(path: Path) -> LockHolder | None:
    """Return a holder in this PID namespace, if any, preferring a stopped one."""
    holders = []
    with suppress(OSError):
        inode = path.stat().st_ino
        for line in Path("/proc/locks").read_text().splitlines():
            _, lock_type, *_, pid, file_id, _, _ = line.split()
            if lock_type == "FLOCK" and file_id.endswith(f":{inode}"):
                state = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0]
                holders.append(LockHolder(int(pid), state in "Tt"))
    return max(holders, key=lambda holder: holder.is_stopped, default=None)


@contextmanager
def _open_lock_file(path: Path | str) -> Iterator[int]:
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def try_lock(descriptor: int, mode: int) -> bool:
    """Take flock `mode` without blocking, and return whether it was acquired."""
    try:
        fcntl.flock(descriptor, mode | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _poll_lock(
    descriptor: int, mode: int, timeout_s: float, report_progress: ProgressCallback
) -> bool:
    started = time.monotonic()
    while not try_lock(descriptor, mode):
        if (elapsed_s := time.monotonic() - started) >= timeout_s:
            return False
        report_progress()
        time.sleep(_POLL_INTERVAL_S if elapsed_s < _SLOW_POLL_AFTER_S else _SLOW_POLL_INTERVAL_S)
    return True
