"""wrk sends requests at full speed, while the same `serve` polls 4,800 ports every 20 s."""

import socket
import subprocess
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks import campus_site, temp_site
from benchmarks.fleet.model import Fleet
from benchmarks.fleet.responder import run_responder
from benchmarks.poll import peakhold
from benchmarks.poll.punctuality import check_polls
from benchmarks.processes import fetch_page, find_free_port, run_server
from benchmarks.results import BenchmarkResult, build_limit_result, check_result, print_progress
from collectors.store.layout import DAY_S, STEP_S

CASES = ("popular", "abused")
_SECONDS = 40
_CONNECTIONS = 16
_GOAL_PER_S = 500
_LIMIT_MS = 100
_NOC_LIMIT_MS = 300
_REPORT = """
function done(summary, latency)
  local e = summary.errors
  print("=", summary.requests / summary.duration * 1e6, latency:percentile(95) / 1000,
    summary.requests, e.status, e.connect + e.read + e.write + e.timeout)
end"""
_SCRIPTS = {
    "popular": """
local names = {"", "embed", "1-traffic.png", "2-traffic.png", "3-traffic.png", "1-traffic.json",
  "1-traffic.svg?from=now-1d&to=now&bare=1&width=900&height=220", "2-traffic.png?from=now-7d"}
function request() return wrk.format(nil, wrk.path .. names[math.random(#names)]) end""",
    "abused": """
function request()
  return wrk.format(nil, wrk.path .. "1-traffic.png?from=now-" .. math.random(600, 600000) ..
    "s&width=" .. math.random(300, 2000) .. "&height=" .. math.random(100, 800))
end""",
}


class LoadResult(NamedTuple):
    per_s: float
    p95_ms: float
    requests: float
    refused: float
    failed: float


def run_cases(temp_directory: Path, cases: Sequence[str]) -> Iterator[BenchmarkResult]:
    fleet = Fleet(find_free_port(socket.SOCK_DGRAM), time.time(), down_port_fraction=0.4)
    with run_responder(fleet, temp_directory):
        peakhold.add_fleet(temp_directory, fleet, "2c")
        share, page = _create_share()
        cookie = temp_site.create_session_cookie()
        with run_server() as port:
            time.sleep(3 * STEP_S)  # until every port has had its first samples
            start = time.time()
            if "popular" in cases:
                load = _run_wrk(temp_directory, port, share, "popular")
                check_result(not load.refused + load.failed, f"some requests failed: {load}")
                yield BenchmarkResult(
                    "popular", "requests/s", load.per_s, _GOAL_PER_S, "the goal", 1
                )
                yield build_limit_result("popular-p95", "ms", load.p95_ms, _LIMIT_MS)
            if "abused" in cases:
                yield from _measure_abuse(temp_directory, port, share, page, cookie)
            time.sleep(STEP_S)
            check_polls(fleet, start, time.time() - STEP_S)


def _create_share() -> tuple[str, str]:
    """Share three links with a week of history. Return the share's path and a link's page."""
    from monitoring.core import runtime
    from monitoring.inventory.models import Device, PortAttribute
    from monitoring.sharing import shares

    device = Device.objects.earliest("pk")
    since = runtime.get_current_time() - 8 * DAY_S
    ports = list(device.ports.exclude(first_up_at=None)[:3])
    device.ports.filter(pk__in=[port.pk for port in ports]).update(
        discovered_at=since, first_up_at=since
    )
    PortAttribute.objects.filter(port__in=ports).update(since=since)
    campus_site.store_history(device, [port.ifindex for port in ports], 7, np.random.default_rng())
    share = shares.create_share(
        [shares.ShareEntry(port.link) for port in ports], shares.ShareSettings("Physics")
    )
    return f"/s/{share.token}/", ports[0].get_absolute_url()


def _run_wrk(temp_directory: Path, port: int, path: str, name: str) -> LoadResult:
    script = temp_directory / "load.lua"
    script.write_text(_SCRIPTS[name] + _REPORT)
    options = f"-t1 -c{_CONNECTIONS} -d{_SECONDS} --timeout 10".split()
    stdout = subprocess.check_output(
        ["wrk", *options, "-s", script, f"http://127.0.0.1:{port}{path}"], text=True
    )
    return LoadResult(*map(float, stdout.rpartition("=")[2].split()))


def _measure_abuse(
    temp_directory: Path, port: int, share: str, page: str, cookie: str
) -> Iterator[BenchmarkResult]:
    times: dict[str, list[float]] = {page: [], f"{share}1-traffic.png": []}
    with ThreadPoolExecutor(1) as pool:
        abuse = pool.submit(_run_wrk, temp_directory, port, share, "abused")
        while not abuse.done():
            for path, samples_ms in times.items():
                samples_ms.append(fetch_page(port, path, cookie)[0] * 1000)
            time.sleep(0.2)
    load = abuse.result()
    print_progress(
        f"{load.refused:,.0f} of the abuser's {load.requests:,.0f} requests were refused"
    )
    check_result(load.refused > load.requests / 2, "the abuser was not limited")
    for case, samples_ms in zip(
        ("abused-noc-p95", "abused-visitor-p95"), times.values(), strict=True
    ):
        yield build_limit_result(case, "ms", float(np.percentile(samples_ms, 95)), _NOC_LIMIT_MS)
