import json
import math
import random
import statistics
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from benchmarks import campus_site, temp_site
from benchmarks.processes import fetch_page, run_server
from benchmarks.results import BenchmarkResult, check_result, print_progress
from collectors.clock import Clock
from collectors.store import librrd
from collectors.store.layout import DAY_S, PORT, STEP_S, TRAFFIC, floor_to_step
from collectors.traces.parser import parse_trace

# The path suffix, the number of days, and the target.
CASES = {"day": ("", 1, 1), "day-json": ("report.json", 1, 1), "week": ("", 6, 1)}
_DEVICES = 1000
_DAYS = 7
_LIMIT_MS = 300
_ROUNDS = 30
_WARM_UP = 6


def run_cases(temp_directory: Path, cases: Sequence[str]) -> Iterator[BenchmarkResult]:
    page, files, cookie = _prepare_site(temp_directory)
    with run_server() as port:
        for case in cases:
            name, days, target = CASES[case]
            times = []
            for _ in range(_WARM_UP + _ROUNDS):
                end = int(time.time()) - random.randrange(600)
                times.append(
                    fetch_page(port, f"{page}{name}?from={end - days * DAY_S}&to={end}", cookie)[0]
                )
            median_ms = statistics.median(times[_WARM_UP:]) * 1000
            yield BenchmarkResult(
                case, "ms", median_ms, _LIMIT_MS, "the limit", target, less_is_better=True
            )
        end = floor_to_step(time.time() - 3600, STEP_S)
        report = json.loads(
            fetch_page(port, f"{page}report.json?from={end - DAY_S}&to={end}", cookie)[1]
        )
    check_result(
        report["measured_segments"] == campus_site.ROUTER_COUNT, "not every segment was measured"
    )
    peak_bps = max(_read_peak(file, column, end) for file, column in files)
    check_result(
        math.isclose(report["headroom_bps"], max(campus_site.SPEED_BPS - peak_bps, 0), abs_tol=1),
        "the headroom is wrong",
    )


def _prepare_site(temp_directory: Path) -> tuple[str, list[tuple[str, int]], str]:
    """Return the path's URL, the RRD file and column of each segment, and a session cookie."""
    temp_site.create_site(temp_directory / "site", Clock())
    from monitoring.core import runtime
    from monitoring.graphs.rendering import highcharts
    from monitoring.paths import saved_paths

    temp_site.use_highcharts()
    check_result(
        highcharts.get_active_version(),
        "Highcharts is needed, or the page would contain no chart data",
    )
    print_progress(f"Storing {_DEVICES * campus_site.PORTS_PER_DEVICE:,} ports")
    routers = campus_site.add_devices(_DEVICES, time.time() - (_DAYS + 1) * DAY_S)[
        : campus_site.ROUTER_COUNT
    ]
    for router in routers:
        campus_site.store_history(router, (1, 2), _DAYS, np.random.default_rng())
    hops = (
        f"{number + 1} {campus_site.get_uplink_address(number, 2)} {number + 1} ms"
        for number in range(len(routers))
    )
    path = saved_paths.create_path([parse_trace("\n".join(hops))])
    ends = [(routers[0], 1), *((router, 2) for router in routers[:-1])]
    root = runtime.get_series_store().root
    files = [
        (PORT.get_rrd_path(root, router.ports.get(ifindex=number).pk, TRAFFIC), number - 1)
        for router, number in ends
    ]
    return path.get_absolute_url(), files, temp_site.create_session_cookie()


def _read_peak(file: str, column: int, end: int) -> float:
    rows = librrd.fetch_rows(file, "AVERAGE", STEP_S, end - DAY_S, end - 1)
    return float(rows[:, column].max())
