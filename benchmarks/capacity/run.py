"""One `serve` polls as many ports as the disk holds, up to the aim, and fewer if it lags."""

import os
import resource
import shutil
import socket
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import psutil

from benchmarks import temp_site
from benchmarks.campus.usage import find_serve_process, get_process_name, read_usage
from benchmarks.fleet import stored
from benchmarks.fleet.model import Fleet
from benchmarks.fleet.responder import run_responder
from benchmarks.processes import find_free_port, run_server
from benchmarks.results import BenchmarkResult, check_result, print_progress
from collectors.clock import Clock
from collectors.store.layout import PACKETS, STEP_S, TRAFFIC, Retention

CASES = ("capacity",)
PORT_COUNT = int(os.environ.get("BENCH_PORTS", 250_000))
# The writer's batches are full only after 30 minutes, so the first three quarters are not measured.
MINUTES = float(os.environ.get("BENCH_MINUTES", 40))
_RETENTION = Retention(1, 1, 1, 1)
_PORTS_PER_DEVICE = 50
_DOWN_PORT_FRACTION = 0.4
# For the files of faults and sensors, the recent samples, and the space that Peakhold reserves.
_DISK_OVERHEAD_FACTOR = 1.25
_REDUCTION_FACTOR = 0.75
_MIN_ON_TIME_FRACTION = 0.999
_MAX_RATE_ERROR = 0.05
_CHECKED_DEVICE_STRIDE = 7  # coprime with the number of polling groups
_SAMPLE_INTERVAL_S = 2
_MAX_CREATION_S = 7200


def run_cases(temp_directory: Path, _cases: Sequence[str]) -> Iterator[BenchmarkResult]:
    free_bytes = shutil.disk_usage(temp_directory).free
    port_bytes = sum(map(_RETENTION.estimate_size_bytes, (TRAFFIC, PACKETS)))
    port_bytes = int(port_bytes * (1 - _DOWN_PORT_FRACTION) * _DISK_OVERHEAD_FACTOR)
    device_count = min(PORT_COUNT, free_bytes // port_bytes) // _PORTS_PER_DEVICE
    udp_port = find_free_port(socket.SOCK_DGRAM)
    fleet = Fleet(udp_port, time.time(), 1, device_count, _PORTS_PER_DEVICE, _DOWN_PORT_FRACTION)
    temp_site.create_site(temp_directory / "site", Clock(), _RETENTION)
    with run_responder(fleet, temp_directory):
        print_progress(f"Finding {fleet.devices * fleet.ports:,} ports")
        stored.add_fleet(fleet)
        with run_server():
            _wait_for_files(fleet)
            limit = "disk space" if free_bytes < PORT_COUNT * port_bytes else ""
            while True:
                loads, is_sustained = _measure_loads(fleet)
                nearest_limit = max(loads, key=loads.__getitem__)
                if is_sustained:
                    break
                limit = nearest_limit
                fleet = _remove_devices(fleet)
    print_progress(f"The limit was {limit}" if limit else f"The nearest limit is {nearest_limit}")
    aim = f"the aim, limited by {limit}" if limit else "the aim"
    yield BenchmarkResult("capacity", "ports", fleet.devices * fleet.ports, PORT_COUNT, aim, 1)
    for name, load in loads.items():
        yield BenchmarkResult(
            f"capacity/{name}", "% used", load * 100, 100, "the limit", less_is_better=True
        )


def _wait_for_files(fleet: Fleet) -> None:
    from monitoring.core import runtime

    recent = runtime.get_series_store().recent
    port_count = sum(len(fleet.list_up_ports(device)) for device in range(fleet.devices))
    started_at = time.monotonic()
    while sum(name == PACKETS.name for *_, name in recent.list_files()) < port_count:
        elapsed_s = time.monotonic() - started_at
        check_result(elapsed_s < _MAX_CREATION_S, f"creating the files took {elapsed_s:.0f} s")
        time.sleep(STEP_S)
    elapsed_s = time.monotonic() - started_at
    print_progress(f"The files of {port_count:,} ports were created in {elapsed_s:.0f} s")


def _measure_loads(fleet: Fleet) -> tuple[dict[str, float], bool]:
    """Return the fraction in use of each resource, and whether polls and flushes were on time."""
    from monitoring.core import runtime
    from monitoring.timeseries.disk_usage import measure_disk_usage

    print_progress(f"Polling {fleet.devices * fleet.ports:,} ports for {MINUTES:g} minutes")
    recent = runtime.get_series_store().recent
    serve = find_serve_process()
    time.sleep(MINUTES * 60 * 3 / 4)
    first = read_usage(serve)
    is_flush_due = []
    while time.time() < first.timestamp + MINUTES * 60 / 4:
        is_flush_due.append(bool(recent.list_due_devices()))
        time.sleep(_SAMPLE_INTERVAL_S)
    last = read_usage(serve)
    elapsed_s = last.timestamp - first.timestamp
    cores = {name: (last.cpu_s[name] - first.cpu_s[name]) / elapsed_s for name in last.cpu_s}
    for name, core_fraction in cores.items():
        print_progress(f"  {name}: {core_fraction:.1%} of a core, {last.megabytes[name]:,} MB")
    poller = next(
        child for child in serve.children(recursive=True) if get_process_name(child) == "poller"
    )
    disk = measure_disk_usage()
    loads = {
        "disk space": disk.used / (disk.used + disk.free),
        "CPU": sum(cores.values()) / (os.process_cpu_count() or 1),
        "poller's core": cores["poller"],
        "watcher's core": cores["watcher"],
        "writer's time": sum(is_flush_due) / len(is_flush_due),
        "memory": last.megabytes.total() * 1e6 / psutil.virtual_memory().total,
        "descriptors": poller.num_fds() / poller.rlimit(resource.RLIMIT_NOFILE)[0],
    }
    on_time_fraction = _check_samples(fleet, first.timestamp, last.timestamp - STEP_S)
    return loads, on_time_fraction >= _MIN_ON_TIME_FRACTION and not all(is_flush_due)


def _check_samples(fleet: Fleet, start: float, end: float) -> float:
    """Return the fraction of the due samples that are stored and accurate, on some devices."""
    unchecked = [device for device in range(fleet.devices) if device % _CHECKED_DEVICE_STRIDE]
    due_count = 0
    accurate_count = 0
    for rates in stored.read_stored_rates(fleet, stored.build_grid(start, end), unchecked):
        due_count += len(rates.bps)
        accurate_count += int((rates.errors.max(axis=1) <= _MAX_RATE_ERROR).sum())
    print_progress(
        f"  {accurate_count:,} of {due_count:,} checked samples were stored and accurate"
    )
    return accurate_count / due_count


def _remove_devices(fleet: Fleet) -> Fleet:
    from monitoring.inventory.models import Device

    device_count = int(fleet.devices * _REDUCTION_FACTOR)
    check_result(device_count, "not even one device was polled on time")
    hosts = [fleet.get_host(device) for device in range(device_count, fleet.devices)]
    Device.objects.filter(host__in=hosts).update(removed_at=time.time())
    return replace(fleet, devices=device_count)
