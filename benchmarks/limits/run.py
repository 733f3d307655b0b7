from collections.abc import Iterator, Sequence
from pathlib import Path

from benchmarks.limits import commands, web
from benchmarks.results import BenchmarkResult

CASES = {"commands": commands.measure_limits, "web": web.measure_limits}


def run_cases(temp_directory: Path, cases: Sequence[str]) -> Iterator[BenchmarkResult]:
    for case in cases:
        yield from CASES[case](temp_directory)
