import json
import subprocess
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from benchmarks import campus_site, temp_site
from benchmarks.importing import volumes
from benchmarks.processes import PYTHON
from benchmarks.results import BenchmarkResult, build_limit_result, check_result, print_progress
from collectors.clock import Clock
from collectors.store import librrd, rrd
from collectors.store.layout import DAY_S, TRAFFIC, floor_to_step
from collectors.store.table import Grid

CASES = ("mrtg-log", "mrtg-rrd", "cacti-rrd", "cacti-xml", "volumes")
_FILES = 1000
_PATTERNS = 10
_LIMIT_S = 120
_DAYS = 790
_STEPS = (1, 6, 24, 288)
_ROWS = {"mrtg": (800, 800, 800, 800), "cacti": (600, 700, 775, 797)}


def run_cases(temp_directory: Path, cases: Sequence[str]) -> Iterator[BenchmarkResult]:
    end = floor_to_step(time.time(), DAY_S)
    rng = np.random.default_rng()
    patterns = rng.lognormal(13, 1, (_PATTERNS, _DAYS * 288, 2)).round()
    for case in cases:
        if case == "volumes":
            yield volumes.compare_volumes(temp_directory)
            continue
        temp_site.create_site(temp_directory / "site", Clock())
        campus_site.add_devices(_FILES // campus_site.PORTS_PER_DEVICE, end)
        print_progress(f"{case}: writing {_FILES:,} files")
        arguments = _write_installation(temp_directory / case, case, patterns, end)
        started_at = time.perf_counter()
        command = [*PYTHON, "config.cli", "history", "import", *arguments, "--json"]
        report = json.loads(subprocess.check_output(command))
        elapsed_s = time.perf_counter() - started_at
        check_result(
            [link["outcome"] for link in report["links"]] == ["imported"] * _FILES, "some failed"
        )
        _check_series(patterns, end)
        yield build_limit_result(case, "s", elapsed_s, _LIMIT_S)


def _write_installation(
    directory: Path, case: str, patterns: NDArray[np.float64], end: int
) -> list[str]:
    """Write 10 histories for 100 ports each. Return the arguments of `history import`."""
    directory.mkdir()
    tool, file_format = case.split("-")
    contents = [
        build_history_file(directory / "pattern", tool, file_format, pattern, end)
        for pattern in patterns
    ]
    lines = [f"WorkDir: {directory}"] if tool == "mrtg" else ["hostname,ifName,data_source_path"]
    for number in range(_FILES):
        (directory / f"{number}.{file_format}").write_bytes(contents[number % _PATTERNS])
        device, port = divmod(number, campus_site.PORTS_PER_DEVICE)
        lines.append(
            f"Target[{number}]: #Te1/0/{port + 1}:x@127.80.0.{device + 1}:9"
            if tool == "mrtg"
            else f"box-{device},Te1/0/{port + 1},<path_rra>/{number}.rrd"
        )
    listing = directory / "listing"
    listing.write_text("\n".join(lines))
    return [str(listing)] if tool == "mrtg" else [str(directory), "--ports", str(listing)]


def build_history_file(
    path: Path, tool: str, file_format: str, rates: NDArray[np.float64], end: int
) -> bytes:
    if file_format == "log":
        return _build_mrtg_log(rates, end)
    names = ("ds0", "ds1") if tool == "mrtg" else ("traffic_in", "traffic_out")
    functions = ("AVERAGE", "MAX") if tool == "mrtg" else ("AVERAGE", "MIN", "MAX", "LAST")
    sizes = list(zip(_STEPS, _ROWS[tool], strict=True))
    definitions = [f"DS:{name}:GAUGE:600:0:U" for name in names]
    definitions += [
        f"RRA:{function}:0.5:{steps}:{rows}" for function in functions for steps, rows in sizes
    ]
    start = end - len(rates) * 300
    librrd.create_file(str(path), start, 300, definitions)
    updates = np.column_stack((np.arange(start, end, 300) + 300, rates))
    rrd.update_file(str(path), rrd.format_updates(updates.astype(float)))
    return (
        subprocess.check_output(["rrdtool", "dump", path])
        if file_format == "xml"
        else path.read_bytes()
    )


def _build_mrtg_log(rates: NDArray[np.float64], end: int) -> bytes:
    """Return a log in rateup's format. Running rateup for two years of updates takes an hour."""
    lines = [f"{end} 1 1"]
    remaining = len(rates)
    for steps, rows in zip(_STEPS, (600, 600, 605, 732), strict=True):
        for _ in range(min(rows, remaining // steps)):
            window = rates[remaining - steps : remaining]
            timestamp = end - (len(rates) - remaining) * 300
            values = (*window.mean(axis=0), *window.max(axis=0))
            lines.append(" ".join(f"{value:.0f}" for value in (timestamp, *values)))
            remaining -= steps
    return "\n".join(lines).encode()


def _check_series(patterns: NDArray[np.float64], end: int) -> None:
    from monitoring.inventory.models import Port
    from monitoring.timeseries.base import ReaderCache
    from monitoring.timeseries.links import LinkSeries

    grid = Grid(end - 700 * DAY_S, end, DAY_S)
    for number, port in enumerate(Port.objects.order_by("pk")):
        table = LinkSeries.from_port(port, ReaderCache()).read_table(TRAFFIC, grid)
        days = patterns[number % _PATTERNS][-700 * 288 :].reshape(700, 288, 2) * 8
        check_result(np.allclose(table.peak, days.max(axis=1)), f"{port} has the wrong peaks")
        check_result(
            np.allclose(table.total, days.sum(axis=1) * 300), f"{port} has the wrong volumes"
        )
