import os
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from benchmarks import campus_site, temp_site
from benchmarks.fleet.stored import RETENTION
from benchmarks.operations import imports, series
from benchmarks.results import BenchmarkResult, print_progress
from collectors.clock import Clock
from collectors.store.layout import DAY_S

_SERIES_CASES = {"backup": series.measure_backup, "retention": series.measure_retention}
_IMPORT_CASES = {
    "port-list": imports.measure_port_list,
    "nfcapd": imports.measure_nfcapd,
    "prefix-list": imports.measure_prefix_list,
    "device-list": imports.measure_device_list,
}
CASES = (*_SERIES_CASES, *_IMPORT_CASES)
DEVICES = int(os.environ.get("BENCH_DEVICES", 1000))


def run_cases(temp_directory: Path, cases: Sequence[str]) -> Iterator[BenchmarkResult]:
    site_dir = temp_directory / "site"
    temp_site.create_site(site_dir, Clock(), RETENTION)
    print_progress(f"Storing {DEVICES * campus_site.PORTS_PER_DEVICE:,} ports")
    devices = campus_site.add_devices(DEVICES, time.time() - 2 * DAY_S)
    if _SERIES_CASES.keys() & cases:
        series.store_files(site_dir, devices)
    for case in cases:
        if case in _SERIES_CASES:
            yield from _SERIES_CASES[case](site_dir)
        else:
            yield from _IMPORT_CASES[case](temp_directory, devices)
