"""Peakhold and collectd poll one fleet at the same time, on a clock that runs faster."""

import os
import socket
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from benchmarks.fleet.model import Fleet
from benchmarks.fleet.responder import run_responder
from benchmarks.poll import collectd, peakhold, peers
from benchmarks.poll.speed import list_speeds
from benchmarks.processes import find_free_port, get_package_version, sum_cpu_time
from benchmarks.results import (
    BenchmarkResult,
    WrongResultError,
    build_limit_result,
    check_result,
    print_progress,
)
from collectors.store.layout import STEP_S
from collectors.store.recent import FLUSH_INTERVAL_S

# The SNMP version, the fraction of ports that are down, and the target.
CASES = {
    "campus-mix": ("2c", 0.4, 3.0),
    "v2c-all-up": ("2c", 0.0, 2.0),
    "v3-all-up": ("3", 0.0, 2.0),
}
UNIT = "ports per CPU-second"
# 0 chooses the speed. 1 runs in real time, and takes over an hour for each case.
SPEED = int(os.environ.get("BENCH_SPEED", 0))
DEVICES = int(os.environ.get("BENCH_DEVICES", Fleet.devices))
_MIN_COVERAGE = 0.97
_MAX_WATCHER_PERCENT = 15


class _PeerLagError(WrongResultError):
    """collectd did not store the right rates, so the clock is too fast for a fair comparison."""


def run_cases(temp_directory: Path, cases: Sequence[str]) -> Iterator[BenchmarkResult]:
    for case in cases:
        version, down_port_fraction, _ = CASES[case]
        udp_port = find_free_port(socket.SOCK_DGRAM)
        fleet = Fleet(udp_port, time.time(), devices=DEVICES, down_port_fraction=down_port_fraction)
        speeds = [SPEED] if SPEED else list_speeds(temp_directory, fleet, version)
        for speed in speeds:
            try:
                yield from _run_case(
                    temp_directory, case, replace(fleet, since=time.time(), speed=speed)
                )
                break
            except _PeerLagError as error:
                if speed == speeds[-1]:
                    raise
                print_progress(f"  {error}; repeating with a slower clock")


def _run_case(temp_directory: Path, case: str, fleet: Fleet) -> Iterator[BenchmarkResult]:
    version, _, target = CASES[case]
    print_progress(f"{case}: {fleet.devices * fleet.ports:,} ports, at speed {fleet.speed}")
    with run_responder(fleet, temp_directory):
        peakhold_rate, peer_rate, watcher_percent = _measure_pollers(temp_directory, fleet, version)
        peer_name = f"collectd {get_package_version('collectd-core')}"
        yield BenchmarkResult(case, UNIT, peakhold_rate, peer_rate, peer_name, target)
        yield build_limit_result(
            f"{case}/watcher", "% more CPU", watcher_percent, _MAX_WATCHER_PERCENT
        )
        if case == "campus-mix":
            for name, package, measure in (
                ("snmp_exporter", "prometheus-snmp-exporter", peers.measure_snmp_exporter),
                ("MRTG", "mrtg", peers.measure_mrtg),
            ):
                peer_name = f"{name} {get_package_version(package)}"
                peer_rate = measure(temp_directory, fleet)
                yield BenchmarkResult(f"{case}/{name}", UNIT, peakhold_rate, peer_rate, peer_name)


def _measure_pollers(
    temp_directory: Path, fleet: Fleet, version: str
) -> tuple[float, float, float]:
    """Return both rates, and the watcher's CPU time as a percentage of Peakhold's polling."""
    peakhold.add_fleet(temp_directory, fleet, version)
    period_s = FLUSH_INTERVAL_S / fleet.speed
    port_count = fleet.devices * fleet.ports
    with collectd.run_collectd(temp_directory, fleet, version) as peer:
        collectd.wait_for_files(temp_directory, fleet)
        os.sync()
        with peakhold.run_poller(fleet) as (*peakhold_processes, watcher):
            peakhold.wait_for_files(temp_directory, fleet)
            # After one period every batch is full. In the next, each file is flushed once.
            time.sleep(period_s * 1.1)
            start = time.time()
            fleet_start = fleet.clock.get_wall_time()
            spent_s = (sum_cpu_time(*peakhold_processes), sum_cpu_time(peer), sum_cpu_time(watcher))
            time.sleep(period_s)
            peakhold_s = sum_cpu_time(*peakhold_processes) - spent_s[0]
            peer_s = sum_cpu_time(peer) - spent_s[1]
            watcher_s = sum_cpu_time(watcher) - spent_s[2]
            check_result(watcher.poll() is None, "the watcher ended")
            end = time.time()
            fleet_end = fleet.clock.get_wall_time()
    try:
        peer_coverage = collectd.check_rates(temp_directory, fleet, start, end)
        check_result(
            peer_coverage >= _MIN_COVERAGE, f"collectd stored {peer_coverage:.2%} of polls"
        )
    except WrongResultError as error:
        raise _PeerLagError(error) from None
    coverage = peakhold.check_rates(fleet, fleet_start, fleet_end)
    print_progress(f"  correct rates stored: Peakhold {coverage:.2%}, collectd {peer_coverage:.2%}")
    check_result(coverage >= _MIN_COVERAGE, "Peakhold missed too many polls")
    polled = port_count * (fleet_end - fleet_start) / STEP_S
    return (
        polled * coverage / peakhold_s,
        polled * peer_coverage / peer_s,
        watcher_s / peakhold_s * 100,
    )
