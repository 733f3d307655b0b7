"""Runs a command, and measures its time, its memory and how long it blocks other processes."""

import json
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.processes import PYTHON
from benchmarks.results import BenchmarkResult, build_limit_result, check_result

_MAX_MEMORY_MB = 500
_MAX_BLOCKED_S = 5
_PROBE_INTERVAL_S = 0.05


class Measurement(NamedTuple):
    output: Any
    elapsed_s: float
    peak_mb: float
    database_blocked_s: float
    writer_blocked_s: float

    def list_results(self, case: str, *, blocks_writer: bool = False) -> Iterator[BenchmarkResult]:
        yield build_limit_result(f"{case}/memory", "MB", self.peak_mb, _MAX_MEMORY_MB)
        yield build_limit_result(
            f"{case}/database-blocked", "s", self.database_blocked_s, _MAX_BLOCKED_S
        )
        limit_s = self.elapsed_s if blocks_writer else _MAX_BLOCKED_S
        yield build_limit_result(f"{case}/writer-blocked", "s", self.writer_blocked_s, limit_s)


def measure_command(*arguments: str | Path, prefix: Sequence[str] = ()) -> Measurement:
    """Run `peakhold`, while two threads keep taking the database's and the RRD writer's locks."""
    from django.db import transaction

    from monitoring.core import runtime

    journal = runtime.get_series_store().journal
    stop = threading.Event()
    with ThreadPoolExecutor() as pool, tempfile.TemporaryFile() as stdout:
        waits = [
            pool.submit(_measure_longest_wait, take_lock, stop)
            for take_lock in (transaction.atomic, lambda: journal.lock_for_writing(3600))
        ]
        command = [*prefix, *PYTHON, "config.cli", *map(str, arguments), "--json"]
        started_at = time.perf_counter()
        peak_mb = 0.0
        with subprocess.Popen(command, stdout=stdout) as process:
            while process.poll() is None:
                peak_mb = max(peak_mb, _read_peak_mb(process.pid))
                with suppress(subprocess.TimeoutExpired):
                    process.wait(_PROBE_INTERVAL_S)
        elapsed_s = time.perf_counter() - started_at
        stop.set()
        check_result(process.returncode == 0, f"peakhold {arguments[0]} failed")
        stdout.seek(0)
        return Measurement(json.load(stdout), elapsed_s, peak_mb, *(w.result() for w in waits))


def measure_peer(shell_command: str, directory: Path) -> float:
    started_at = time.perf_counter()
    subprocess.run(["bash", "-eo", "pipefail", "-c", shell_command], cwd=directory, check=True)
    return time.perf_counter() - started_at


def _measure_longest_wait(
    take_lock: Callable[[], AbstractContextManager[object]], stop: threading.Event
) -> float:
    from django.db import connection

    longest_s = 0.0
    while not stop.wait(_PROBE_INTERVAL_S):
        started_at = time.perf_counter()
        with take_lock():
            longest_s = max(longest_s, time.perf_counter() - started_at)
    connection.close()
    return longest_s


def _read_peak_mb(pid: int) -> float:
    """A child's `ru_maxrss` would include the memory that this process had at the fork."""
    for line in Path(f"/proc/{pid}/status").read_text().splitlines():
        if line.startswith("VmHWM:"):
            return int(line.split()[1]) / 1024
    return 0  # a zombie has no such line
