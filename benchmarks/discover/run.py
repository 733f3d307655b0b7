"""`peakhold discover` finds a campus while the same `serve` polls another one every 20 s."""

import os
import socket
import subprocess
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

from benchmarks.fleet.model import COMMUNITY, Fleet
from benchmarks.fleet.responder import run_responder
from benchmarks.poll import peakhold
from benchmarks.poll.punctuality import check_polls
from benchmarks.processes import PYTHON, find_free_port, get_package_version, run_server
from benchmarks.results import BenchmarkResult, check_result, print_progress
from collectors.store.layout import STEP_S

# The number of devices, and the limit in seconds.
CASES = {"campus": (200, 60), "large": (500, None)}
_TARGET_RATIO = 0.7
# Everything that the simulated switches serve: mib-2 and LLDP.
_SUBTREES = ("1.3.6.1.2.1", "1.0.8802")
_MAX_CONCURRENT_WALKS = 16  # equal to the crawler's scan concurrency


def run_cases(temp_directory: Path, cases: Sequence[str]) -> Iterator[BenchmarkResult]:
    for case in cases:
        devices, limit_s = CASES[case]
        polled = Fleet(find_free_port(socket.SOCK_DGRAM), time.time(), down_port_fraction=0.4)
        campus = replace(polled, site=polled.site + 1, devices=devices, down_device_fraction=0.05)
        with run_responder(polled, temp_directory), run_responder(campus, temp_directory):
            peakhold.add_fleet(temp_directory, polled, "2c")
            with run_server():
                peakhold.wait_for_files(temp_directory, polled)
                start = time.time()
                peakhold_s = _measure_discovery(campus)
                time.sleep(2 * STEP_S)  # for the creation of the new devices' files
                check_polls(polled, start, time.time() - STEP_S)
                _check_inventory(campus)
            peer_s = _measure_snmpbulkwalk(campus)
        peer_name = f"snmpbulkwalk {get_package_version('snmp')}, given every address"
        yield BenchmarkResult(
            case, "s", peakhold_s, peer_s, peer_name, _TARGET_RATIO, less_is_better=True
        )
        if limit_s:
            yield BenchmarkResult(
                f"{case}/limit", "s", peakhold_s, limit_s, "the limit", 1, less_is_better=True
            )


def _measure_discovery(campus: Fleet) -> float:
    seed = f"{campus.get_host(0)}:{campus.udp_port}"
    started_at = time.perf_counter()
    subprocess.run(
        [*PYTHON, "config.cli", "discover", seed, "--within", f"127.{campus.site}.0.0/16"],
        env=os.environ | {"PEAKHOLD_COMMUNITY": COMMUNITY},
        check=True,
        capture_output=True,
    )
    return time.perf_counter() - started_at


def _check_inventory(campus: Fleet) -> None:
    from monitoring.inventory.models import Device, Port

    devices = Device.objects.filter(host__startswith=f"127.{campus.site}.")
    expected = set(range(campus.devices)) - set(campus.list_down_devices())
    check_result(
        sorted(devices.values_list("name", flat=True)) == sorted(map(campus.get_name, expected)),
        "the devices found are not those that are up",
    )
    ports = Port.objects.filter(device__in=devices)
    check_result(ports.count() == len(expected) * campus.ports, "some ports were not found")
    check_result(not Device.objects.exclude(last_late_poll_at=None).exists(), "a poll was late")
    print_progress(f"{len(expected)} of {campus.devices} devices are up, and were found")


def _measure_snmpbulkwalk(campus: Fleet) -> float:
    def walk_device(device: int) -> bool:
        address = f"{campus.get_host(device)}:{campus.udp_port}"
        command = [
            "snmpbulkwalk",
            "-v2c",
            "-c",
            COMMUNITY,
            "-m",
            "",
            "-On",
            "-Cr100",
            "-r2",
            address,
        ]
        return all(
            subprocess.run([*command, subtree], capture_output=True).returncode == 0
            for subtree in _SUBTREES
        )

    started_at = time.perf_counter()
    with ThreadPoolExecutor(_MAX_CONCURRENT_WALKS) as pool:
        walked = sum(pool.map(walk_device, range(campus.devices)))
    check_result(walked == campus.devices - len(campus.list_down_devices()), "snmpbulkwalk failed")
    return time.perf_counter() - started_at
