import argparse
import importlib
import json
import sys
import tempfile
from pathlib import Path

from benchmarks.results import BenchmarkResult, WrongResultError

NAMES = (
    "poll",
    "graph",
    "discover",
    "flows",
    "path",
    "share",
    "incident",
    "import",
    "pages",
    "campus",
    "capacity",
    "cluster",
    "faults",
    "limits",
    "writes",
    "operations",
)


def main() -> None:
    parser = argparse.ArgumentParser("scripts/bench")
    parser.add_argument("name", choices=NAMES)
    parser.add_argument("--json", action="store_true", help="print JSON, not a table")
    parser.add_argument("--case", action="append", help="run only this case; may be repeated")
    options = parser.parse_args()
    package = "importing" if options.name == "import" else options.name
    benchmark = importlib.import_module(f"benchmarks.{package}.run")
    if unknown := set(options.case or ()) - set(benchmark.CASES):
        parser.error(f"no case {min(unknown)}; there are {', '.join(benchmark.CASES)}")
    results: list[BenchmarkResult] = []
    try:
        # /tmp may be in memory, which would hide the cost of disk writes.
        with tempfile.TemporaryDirectory(prefix="peakhold-bench-", dir="/var/tmp") as directory:
            for result in benchmark.run_cases(Path(directory), options.case or benchmark.CASES):
                results.append(result)
                if not options.json:
                    print(result.format_line(), flush=True)
    except WrongResultError as error:
        sys.exit(f"Wrong result: {error}")
    if options.json:
        print(json.dumps([result.to_dict() for result in results], indent=1))
    if missed := [result.case for result in results if result.misses_target]:
        sys.exit(f"Missed the target: {', '.join(missed)}")


main()
