import os
import random
import socket
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from benchmarks import temp_site
from benchmarks.campus.usage import Usage, find_serve_process, read_usage
from benchmarks.fleet import stored
from benchmarks.fleet.exporters import export_flows
from benchmarks.fleet.model import Fleet
from benchmarks.fleet.responder import run_responder, set_conditions
from benchmarks.pages import routes, timing
from benchmarks.processes import fetch_page, find_free_port, run_server, wait_until
from benchmarks.results import BenchmarkResult, build_limit_result, check_result, print_progress
from collectors.clock import Clock
from collectors.store.table import Grid

CASES = ("campus",)
DEVICES = int(os.environ.get("BENCH_DEVICES", 1000))
MINUTES = float(os.environ.get("BENCH_MINUTES", 20))
_FLOWS_PER_S = 20_000
_USER_COUNT = 3
_THINK_TIME_S = 2
_SAMPLE_INTERVAL_S = 10
_MAX_MB = 1200
_MAX_GROWTH_PERCENT = 5
_MAX_ERROR_PERCENT = 2


def run_cases(temp_directory: Path, _cases: Sequence[str]) -> Iterator[BenchmarkResult]:
    fleet = Fleet(
        find_free_port(socket.SOCK_DGRAM),
        time.time(),
        1,
        DEVICES,
        50,
        0.4,
        down_device_fraction=0.02,
    )
    temp_site.create_site(temp_directory / "site", Clock(), stored.RETENTION)
    temp_site.use_highcharts()
    from monitoring.inventory.models import Device

    with run_responder(fleet, temp_directory, has_down_devices=False):
        print_progress(f"Finding {fleet.devices * fleet.ports:,} ports")
        stored.add_fleet(fleet)
        set_conditions(temp_directory, has_down_devices=True, slow_fraction=0.03)
        up_devices = Device.objects.exclude(
            host__in=list(map(fleet.get_host, fleet.list_down_devices()))
        )
        hops = [fleet.get_host(device) for device in (0, 1, 9, 73) if device < fleet.devices]
        format_route = routes.create_route_objects(
            list(up_devices.order_by("pk")[:50]), hops, temp_directory
        )
        cookie = temp_site.create_session_cookie()
        flow_port = find_free_port(socket.SOCK_DGRAM)
        with run_server(flow_port) as port:
            with export_flows(fleet, flow_port, _FLOWS_PER_S, temp_directory) as sent:
                _wait_for_files(temp_directory, fleet)
                print_progress(f"Measuring for {MINUTES:g} minutes")
                start = time.time()
                (usages, times) = _measure_usage(port, cookie, format_route)
                yield from timing.measure_commands("campus", format_route)
            yield _measure_flow_loss(sent.datagrams, sent.flows)
    yield from _measure_polls(fleet, stored.build_grid(start, usages[-1].timestamp - 20))
    yield from _summarise_usage(usages)
    yield from timing.summarise_pages("campus", times)


def _wait_for_files(temp_directory: Path, fleet: Fleet) -> None:
    """Wait for the RRD files. Their creation happens once, so it is not measured."""
    up_devices = set(range(fleet.devices)) - set(fleet.list_down_devices())
    count = sum(len(fleet.list_up_ports(device)) for device in up_devices)
    started_at = time.time()
    while len(list(temp_directory.glob("site/series/port/*/*-packets.rrd"))) < count:
        check_result(
            time.time() - started_at < 1800, "the RRD files were not all created in 1800 s"
        )
        time.sleep(5)
    print_progress(f"The files of {count:,} ports were created in {time.time() - started_at:.0f} s")


def _measure_usage(
    port: int, cookie: str, format_route: Callable[[str], str]
) -> tuple[list[Usage], dict[str, list[float]]]:
    deadline = time.time() + MINUTES * 60
    times = defaultdict[str, list[float]](list)

    def browse_pages() -> None:
        while True:
            for page in random.sample(routes.PAGES, len(routes.PAGES)):
                if time.time() > deadline:
                    return
                times[page].append(fetch_page(port, format_route(page), cookie)[0])
                time.sleep(random.uniform(0, 2 * _THINK_TIME_S))

    serve = find_serve_process()
    usages = []
    with ThreadPoolExecutor(_USER_COUNT) as pool:
        futures = [pool.submit(browse_pages) for _ in range(_USER_COUNT)]
        while time.time() < deadline:
            usages.append(read_usage(serve))
            time.sleep(_SAMPLE_INTERVAL_S)
        usages.append(read_usage(serve))
        for future in futures:
            future.result()
    return usages, times


def _measure_flow_loss(datagrams: int, flows: int) -> BenchmarkResult:
    from monitoring.core import processes, runtime

    time.sleep(3)  # for the receiver's next report
    status = processes.read_status("flowreceiver")
    store = runtime.get_flow_store()
    lost = datagrams - status["received"] + status["dropped_for_room"]
    if not lost:
        wait_until(
            lambda: sum(segment.record_count for segment in store.list_segments()) == flows,
            "storing every flow",
            60,
        )
    print_progress(f"{flows:,} flows were sent in {datagrams:,} datagrams")
    return build_limit_result("datagrams-lost", "datagrams", lost, 0)


def _measure_polls(fleet: Fleet, grid: Grid) -> Iterator[BenchmarkResult]:
    """A late poll leaves a gap, so the sample count measures punctuality."""
    due_count = 0
    stored_count = 0
    worst = 0.0
    worst_mean = 0.0
    for rates in stored.read_stored_rates(fleet, grid, excluded_devices=fleet.list_down_devices()):
        due_count = due_count + len(rates.bps)
        stored_count = stored_count + len(rates.errors)
        worst = max(worst, rates.errors.max(initial=0))
        worst_mean = max(worst_mean, *np.abs(np.nanmean(rates.bps, axis=0) / rates.true_bps - 1))
    print_progress(f"{stored_count:,} of {due_count:,} samples were taken")
    yield BenchmarkResult("polls-on-time", "%", stored_count / due_count * 100, 99.9, "the goal", 1)
    yield build_limit_result("worst-sample", "% from the truth", worst * 100, _MAX_ERROR_PERCENT)
    yield build_limit_result(
        "worst-mean", "% from the truth", worst_mean * 100, _MAX_ERROR_PERCENT / 10
    )


def _summarise_usage(usages: list[Usage]) -> Iterator[BenchmarkResult]:
    first = usages[0]
    last = usages[-1]
    quarters = np.array_split(np.arange(len(usages)), 4)
    for process_name in last.cpu_s:
        cores = (last.cpu_s[process_name] - first.cpu_s[process_name]) / (
            last.timestamp - first.timestamp
        )
        means = ", ".join(
            f"{np.mean([usages[index].megabytes[process_name] for index in indexes]):.0f}"
            for indexes in quarters
        )
        print_progress(
            f"{process_name}: {cores:.1%} of a core; MB in each quarter of the run: {means}"
        )
    totals = np.array([usage.megabytes.total() for usage in usages])
    cores = (last.cpu_s.total() - first.cpu_s.total()) / (last.timestamp - first.timestamp)
    yield build_limit_result("cpu", "% of a core", cores * 100, 100)
    yield build_limit_result("memory", "MB at most", float(totals.max()), _MAX_MB)
    growth = totals[quarters[3]].mean() / totals[quarters[2]].mean() - 1
    yield build_limit_result(
        "growth", "% from the third quarter to the last", max(growth * 100, 0), _MAX_GROWTH_PERCENT
    )
