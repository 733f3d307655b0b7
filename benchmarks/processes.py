"""Starts, times and stops the processes that a benchmark compares."""

import os
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import Request, urlopen

from benchmarks.results import check_result

PYTHON = [sys.executable, "-m"]


@contextmanager
def run_process(
    command: Sequence[str | Path],
    environment: Mapping[str, str] | None = None,
    *,
    quiet: bool = False,
) -> Iterator[subprocess.Popen[bytes]]:
    output = subprocess.DEVNULL if quiet else sys.stderr
    process = subprocess.Popen(
        ["setpriv", "--pdeathsig", "KILL", *command],
        env={**os.environ, **(environment or {})},
        stdin=subprocess.DEVNULL,
        stdout=output,
        stderr=output,
    )
    try:
        yield process
    finally:
        process.terminate()
        process.wait(300)


def sum_cpu_time(*processes: subprocess.Popen[bytes]) -> float:
    """Return the user and system time of all threads of `processes`, to the nanosecond."""
    for process in processes:
        check_result(process.poll() is None, f"{process.args!r} has ended")
    return sum(get_cpu_time(process.pid) for process in processes)


def get_cpu_time(pid: int) -> float:
    # The ID of a process's CPU clock, as clock_getcpuclockid(3) computes it on Linux.
    return time.clock_gettime(~pid << 3 | 2)


def wait_until(condition: Callable[[], object], description: str, timeout_s: float = 300) -> None:
    deadline = time.monotonic() + timeout_s
    while not condition():
        check_result(time.monotonic() < deadline, f"{description} took over {timeout_s} s")
        time.sleep(0.1)


def find_free_port(kind: int = socket.SOCK_STREAM) -> int:
    with socket.socket(socket.AF_INET, kind) as test_socket:
        test_socket.bind(("127.0.0.1", 0))
        return int(test_socket.getsockname()[1])


def is_listening(port: int) -> bool:
    with socket.socket() as test_socket:
        return test_socket.connect_ex(("127.0.0.1", port)) == 0


def fetch_page(port: int, path: str, cookie: str = "") -> tuple[float, bytes]:
    """Return the response time in seconds, and the body."""
    started_at = time.perf_counter()
    request = Request(f"http://127.0.0.1:{port}{path}", headers={"Cookie": cookie})
    try:
        with urlopen(request) as response:
            body = response.read()
    except HTTPError as error:
        error.add_note(f"The response to {path} ends with {error.read()[-1000:]!r}")
        raise
    check_result(response.url.endswith(path), f"{path} redirected to {response.url}")
    return time.perf_counter() - started_at, body


def get_package_version(package: str) -> str:
    stdout = subprocess.check_output(
        ["dpkg-query", "-Wf", "${source:Upstream-Version}", package], text=True
    )
    return stdout.partition("+")[0]


def is_healthy(port: int) -> bool:
    try:
        return bool(urlopen(f"http://127.0.0.1:{port}/healthz", timeout=5).status == 200)
    except OSError:
        return False


@contextmanager
def run_server(flow_port: int = 0, prefix: Sequence[str] = ()) -> Iterator[int]:
    """Run `peakhold serve`, and yield its HTTP port."""
    port = find_free_port()

    with run_process(
        [
            *prefix,
            *PYTHON,
            "config.cli",
            "serve",
            "--listen",
            f"127.0.0.1:{port}",
            "--trap-listen",
            f"127.0.0.1:{find_free_port(socket.SOCK_DGRAM)}",
            "--flow-listen",
            f"127.0.0.1:{flow_port or find_free_port(socket.SOCK_DGRAM)}",
        ],
        quiet=not os.environ.get("BENCH_LOG"),
    ):
        wait_until(lambda: is_healthy(port), "the start of peakhold serve")
        yield port
