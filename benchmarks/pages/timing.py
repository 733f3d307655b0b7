import subprocess
import time
from collections.abc import Callable, Iterator, Mapping

import numpy as np

from benchmarks.pages.routes import COMMANDS
from benchmarks.processes import PYTHON
from benchmarks.results import BenchmarkResult, build_limit_result

_PAGE_MS = 300
_COMMAND_MS = 1000
_COMMAND_ROUNDS = 3


def summarise_pages(case: str, times_s: Mapping[str, list[float]]) -> Iterator[BenchmarkResult]:
    """Yield each page's 95th percentile, slowest first."""
    p95_ms = {page: float(np.percentile(times, 95)) * 1000 for page, times in times_s.items()}
    for page in sorted(p95_ms, key=p95_ms.__getitem__, reverse=True):
        yield build_limit_result(f"{case} {page}", "ms", p95_ms[page], _PAGE_MS)


def measure_commands(case: str, format_route: Callable[[str], str]) -> Iterator[BenchmarkResult]:
    """Time each command from start to exit, which is stricter than the target requires."""
    for command in COMMANDS:
        times = []
        for _ in range(_COMMAND_ROUNDS):
            started_at = time.perf_counter()
            arguments = [*PYTHON, "config.cli", *format_route(command).split()]
            subprocess.run(arguments, check=True, stdout=subprocess.DEVNULL)
            times.append(time.perf_counter() - started_at)
        name = " ".join(command.split()[:2]).partition(" {")[0]
        yield build_limit_result(
            f"{case} peakhold {name}", "ms", float(np.median(times)) * 1000, _COMMAND_MS
        )
