"""Imports of device lists, prefix lists, another monitor's history and nfcapd files."""

import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from benchmarks import campus_site
from benchmarks.flows.traffic import TrafficGenerator
from benchmarks.importing.run import build_history_file
from benchmarks.limits import inputs
from benchmarks.operations.measurement import measure_command
from benchmarks.results import BenchmarkResult, build_limit_result, check_result
from collectors.store.layout import DAY_S, TRAFFIC, floor_to_step
from collectors.store.table import Grid
from flows.nfdump import export

if TYPE_CHECKING:
    from monitoring.inventory.models import Device

_LIST_LIMIT_S = 10
_FILES_PER_DEVICE = 5
_HISTORY_DAYS = 790
_NFCAPD_FILE_COUNT = 4


def measure_device_list(directory: Path, devices: Sequence[Device]) -> Iterator[BenchmarkResult]:
    from monitoring.inventory.models import Device

    count = min(10 * len(devices), 20_000)
    path = directory / "devices.csv"
    path.write_text(inputs.generate_device_list(count))
    result = measure_command("device", "import", path)
    check_result(Device.objects.filter(zone="unpolled").count() == count, "a device was not added")
    yield build_limit_result("device-list", "s", result.elapsed_s, _LIST_LIMIT_S)
    yield from result.list_results("device-list")


def measure_prefix_list(directory: Path, devices: Sequence[Device]) -> Iterator[BenchmarkResult]:
    from monitoring.traffic import prefixes

    count = min(20 * len(devices), 20_000)
    path = directory / "prefixes.txt"
    path.write_text(inputs.generate_prefixes(count))
    result = measure_command("flows", "names", path)
    stored_count = len(prefixes.format_prefix_list().splitlines())
    check_result(stored_count == count, f"{stored_count} of {count} prefixes were stored")
    yield build_limit_result("prefix-list", "s", result.elapsed_s, _LIST_LIMIT_S)
    yield from result.list_results("prefix-list")


def measure_port_list(directory: Path, devices: Sequence[Device]) -> Iterator[BenchmarkResult]:
    """Import a Cacti installation that lists every port, and has a file for every tenth."""
    from monitoring.timeseries.base import ReaderCache
    from monitoring.timeseries.links import LinkSeries

    rrd_dir = directory / "cacti"
    rrd_dir.mkdir()
    end = floor_to_step(time.time(), DAY_S) - 2 * DAY_S
    rates = np.random.default_rng().lognormal(13, 1, (_HISTORY_DAYS * 288, 2)).round()
    content = build_history_file(directory / "pattern", "cacti", "rrd", rates, end)
    lines = ["hostname,ifName,data_source_path"]
    for device in devices:
        for ifindex in range(1, campus_site.PORTS_PER_DEVICE + 1):
            lines.append(f"{device.host},Te1/0/{ifindex},<path_rra>/{len(lines)}.rrd")
            if ifindex <= _FILES_PER_DEVICE:
                (rrd_dir / f"{len(lines) - 1}.rrd").write_bytes(content)
    port_list = directory / "ports.csv"
    port_list.write_text("\n".join(lines))
    result = measure_command("history", "import", rrd_dir, "--ports", port_list)
    imported_count = sum(link["outcome"] == "imported" for link in result.output["links"])
    check_result(imported_count == len(devices) * _FILES_PER_DEVICE, "a file was not imported")
    peaks = rates[-700 * 288 :].reshape(700, 288, 2).max(axis=1) * 8
    for device in devices[::10]:
        series = LinkSeries.from_port(device.ports.get(ifindex=1), ReaderCache())
        table = series.read_table(TRAFFIC, Grid(end - 700 * DAY_S, end, DAY_S))
        check_result(np.allclose(table.peak, peaks), f"{device} has the wrong peaks")
    yield BenchmarkResult(
        "port-list", "files/s", imported_count / result.elapsed_s, 50, "the target", 1
    )
    yield from result.list_results("port-list")


def measure_nfcapd(directory: Path, devices: Sequence[Device]) -> Iterator[BenchmarkResult]:
    from monitoring.core import runtime

    archive_dir = directory / "nfcapd"
    archive_dir.mkdir()
    traffic = TrafficGenerator(1)
    flow_count = 0
    for index in range(_NFCAPD_FILE_COUNT):
        start = floor_to_step(time.time(), 300) - (_NFCAPD_FILE_COUNT + 1 - index) * 300
        flows = traffic.generate_flows(250 * len(devices), start, start + 300)
        (directory / str(index)).mkdir()
        path, count = export.write_file(
            [flows | {"rate": np.ones(len(flows["bytes"]))}], directory / str(index)
        )
        path.rename(archive_dir / f"nfcapd.{index}")
        flow_count += count
    result = measure_command("flows", "import", archive_dir)
    stored_count = sum(segment.record_count for segment in runtime.get_flow_store().list_segments())
    check_result(stored_count == flow_count, f"{stored_count} of {flow_count} flows were stored")
    yield BenchmarkResult(
        "nfcapd", "flows/s", flow_count / result.elapsed_s, 20_000, "the target", 1
    )
    yield from result.list_results("nfcapd")
