import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from benchmarks import campus_site, temp_site
from benchmarks.fleet.stored import RETENTION
from benchmarks.pages import replay, routes, timing
from benchmarks.processes import fetch_page, run_server
from benchmarks.results import BenchmarkResult, print_progress
from collectors.clock import Clock
from collectors.store.layout import DAY_S, PORT, STEP_S, floor_to_step
from collectors.store.recent import POLL_RETENTION_S

# The devices, of 50 ports each, and the millions of flows.
_SIZES = {"500": (10, 10), "5000": (100, 10), "50000": (1000, 10), "100m-flows": (10, 100)}
CASES = (*_SIZES, "replay")
_HISTORY_DEVICE_COUNT = 6
_WARM_UP = 4
_ROUNDS = 10


def run_cases(temp_directory: Path, cases: Sequence[str]) -> Iterator[BenchmarkResult]:
    for case in cases:
        if case == "replay":
            yield replay.measure_replay(temp_directory)
            continue
        count, millions = _SIZES[case]
        includes_all_routes = case.isdecimal()
        temp_site.create_site(temp_directory / "site", Clock(), RETENTION)
        temp_site.use_highcharts()
        print_progress(f"{case}: storing {count * campus_site.PORTS_PER_DEVICE:,} ports, and flows")
        devices = campus_site.add_devices(count, time.time() - 2 * DAY_S)
        rng = np.random.default_rng()
        for device in devices[:_HISTORY_DEVICE_COUNT]:
            campus_site.store_history(device, range(campus_site.PORTS_PER_DEVICE + 1), 1, rng)
        campus_site.store_flows([device.host for device in devices], millions)
        polls_start = floor_to_step(time.time(), STEP_S) - POLL_RETENTION_S
        for device in devices[_HISTORY_DEVICE_COUNT:]:  # the campus-wide rankings read these
            port_ids = [port.pk for port in device.ports.all()]
            campus_site.store_polls(device.pk, PORT, port_ids, polls_start, rng)
        hops = [
            campus_site.get_uplink_address(router, 2) for router in range(_HISTORY_DEVICE_COUNT)
        ]
        format_route = routes.create_route_objects(devices[:4], hops, temp_directory)
        cookie = temp_site.create_session_cookie()
        pages = [
            page
            for page in routes.PAGES
            if includes_all_routes or "flows" in page or "talkers" in page
        ]
        with run_server() as port:
            times = {}
            for page in pages:
                samples = [
                    fetch_page(port, format_route(page), cookie)[0]
                    for _ in range(_WARM_UP + _ROUNDS)
                ]
                times[page] = samples[_WARM_UP:]
            yield from timing.summarise_pages(case, times)
            if includes_all_routes:
                yield from timing.measure_commands(case, format_route)
