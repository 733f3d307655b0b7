"""Peakhold and rrdtool alternate on windows with random end times, which prevents caching."""

import json
import math
import random
import statistics
import subprocess
import time
from collections.abc import Iterator, Sequence
from http.client import HTTPConnection
from pathlib import Path

from benchmarks.graph.link import FullLink, prepare_link
from benchmarks.processes import get_package_version, run_server
from benchmarks.results import BenchmarkResult, check_result
from collectors.store.layout import DAY_S

# The length of the window, our format, and the target.
CASES = {
    "day": (DAY_S, "json", 5.0),
    "year": (365 * DAY_S, "json", 5.0),
    "week": (7 * DAY_S - 3600, "json", None),
    "month": (31 * DAY_S, "json", None),
    "day-png": (DAY_S, "png", 2.0),
    "year-png": (365 * DAY_S, "png", 2.0),
}
_ROUNDS = 60
_WARM_UP = 10
_POINTS = 750
_HEIGHT = 208  # the size of the plot, in both images


def run_cases(temp_directory: Path, cases: Sequence[str]) -> Iterator[BenchmarkResult]:
    link = prepare_link(temp_directory)
    rng = random.Random()
    with run_server() as port:
        connection = HTTPConnection("127.0.0.1", port)

        def fetch_chart(suffix: str, start: int, end: int) -> bytes:
            size = f"width={_POINTS + 84}" if suffix == "png" else f"points={_POINTS}"
            path = f"{link.page}traffic.{suffix}?from={start}&to={end}&{size}"
            connection.request("GET", path, headers={"Cookie": link.cookie})
            response = connection.getresponse()
            check_result(response.status == 200, f"{path} gave {response.status}")
            return response.read()

        for case in cases:
            length_s, suffix, target = CASES[case]
            peakhold_times = []
            peer_times = []
            for _ in range(_WARM_UP + _ROUNDS):
                end = int(time.time()) - rng.randrange(600)
                started_at = time.perf_counter()
                fetch_chart(suffix, end - length_s, end)
                peakhold_times.append(time.perf_counter() - started_at)
                started_at = time.perf_counter()
                _run_rrdtool_graph(link, end - length_s, end, temp_directory)
                peer_times.append(time.perf_counter() - started_at)
            # Whole days, since rrdtool omits an incomplete row.
            end = int(time.time()) // DAY_S * DAY_S - DAY_S
            window = (end - length_s // DAY_S * DAY_S, end)
            summary = json.loads(fetch_chart("json", *window))["lines"][0]["summary"]
            check_result(length_s < 7 * DAY_S or summary["p95"], f"{case}: there is no percentile")
            check_result(
                math.isclose(
                    summary["peak"], _run_rrdtool_graph(link, *window, temp_directory), rel_tol=1e-6
                ),
                f"{case}: the peaks differ",
            )
            peakhold_ms = statistics.median(peakhold_times[_WARM_UP:]) * 1000
            peer_ms = statistics.median(peer_times[_WARM_UP:]) * 1000
            name = f"rrdtool graph {get_package_version('rrdtool')}"
            yield BenchmarkResult(
                case, "ms", peakhold_ms, peer_ms, name, target, less_is_better=True
            )


def _run_rrdtool_graph(link: FullLink, start: int, end: int, temp_directory: Path) -> float:
    """Draw the same chart (mean and peak in both directions). Return the inbound peak."""
    elements = []
    for source, colour in (("in_bps", "0072b2"), ("out_bps", "d55e00")):
        elements += [
            f"DEF:{source}={link.traffic_file}:{source}:AVERAGE",
            f"DEF:{source}_max={link.traffic_file}:{source}:MAX:reduce=MAX",
            f"VDEF:{source}_peak={source}_max,MAXIMUM",
            f"VDEF:{source}_p95={source},95,PERCENTNAN",
            f"AREA:{source}_max#{colour}60",
            f"LINE1:{source}#{colour}:{source}",
            f"GPRINT:{source}_peak:peak %.1lf%S",
            f"GPRINT:{source}_p95:95th %.1lf%S",
        ]
    size = ("--width", str(_POINTS), "--height", str(_HEIGHT))
    command = [
        "rrdtool",
        "graph",
        str(temp_directory / "peer.png"),
        "--start",
        str(start),
        "--end",
        str(end - 1),
        *size,
    ]
    return float(
        subprocess.check_output([*command, *elements, "PRINT:in_bps_peak:%.3lf"]).split()[-1]
    )
