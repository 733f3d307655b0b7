"""The CPU cost of flow ingest, and the highest rate without loss."""

import os
import socket
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import psutil

from benchmarks import temp_site
from benchmarks.flows import collector, datagrams
from benchmarks.processes import (
    find_free_port,
    get_cpu_time,
    get_package_version,
    run_server,
    sum_cpu_time,
    wait_until,
)
from benchmarks.results import BenchmarkResult, check_result, print_progress
from collectors.clock import Clock
from flows.store.compaction import FINALISE_MIN_RECORDS
from flows.store.store import FINAL_TIER, FlowStore

# By workload, the rate that must be sustained on one core. The flood is sent as IPFIX.
PROTOCOLS = {"v5": 200_000, "v9": 200_000, "ipfix": 200_000, "sflow": 50_000, "flood": 200_000}
_TARGET_RATIO = 0.5
_MAX_MB = 400
# The rollups of `bytes-per-flow` take about 6.
_MAX_FLOOD_ROLLUP_BYTES = 7
# Slightly over whole segments, since the flows that are left over count only as a cost.
_SUSTAINED_FLOWS = 6_200_000
_MAX_SENDING_S = 66
_BURST_S = 10
_MIN_RATE = 400_000
_MAX_RATE = 8_000_000
_BISECTION_STEPS = 6


@contextmanager
def _run_peakhold(temp_directory: Path) -> Iterator[tuple[int, FlowStore, list[psutil.Process]]]:
    """Serve an empty site. Yield its flow port, its store, and its receiver and decoder."""
    temp_site.create_site(temp_directory / "site", Clock(), flow_allow="127.0.0.0/8")
    port = find_free_port(socket.SOCK_DGRAM)
    # As root it could have a larger socket buffer than nfcapd's.
    unprivileged = ["setpriv", "--bounding-set", "-net_admin"] if os.geteuid() == 0 else []
    with run_server(port, unprivileged):
        children = psutil.Process().children(recursive=True)
        flow_processes = [
            child
            for child in children
            if {"flowreceiver", "flowdecoder"} & set(" ".join(child.cmdline()).split())
        ]
        yield port, FlowStore(temp_directory / "site" / "flows"), flow_processes


def _count_flows(store: FlowStore, condition: str = "TRUE") -> int:
    return sum(segment.record_count for segment in store.list_segments(condition))


def measure_cost(temp_directory: Path, protocol: str, seed: int) -> Iterator[BenchmarkResult]:
    print_progress(f"Sending {protocol} at its goal's rate")
    workload = datagrams.build_workload(protocol, seed)
    goal = PROTOCOLS[protocol]
    case = f"ingest-{protocol}"
    seconds = min(_SUSTAINED_FLOWS / goal, _MAX_SENDING_S)
    with _run_peakhold(temp_directory) as (port, store, processes):
        before = sum(get_cpu_time(child.pid) for child in processes)
        _, sent, _ = datagrams.send_workload(workload, port, goal, seconds)
        wait_until(lambda: _count_flows(store) == sent, "storing every flow", 30)
        wait_until(
            lambda: _count_flows(store, f"tier < {FINAL_TIER}") < FINALISE_MIN_RECORDS,
            "compaction",
            30,
        )
        used_s = sum(get_cpu_time(child.pid) for child in processes) - before
        # Flows that are not yet finalised are excluded from the count, but not from the cost.
        final_count = _count_flows(store, f"tier = {FINAL_TIER}")
        peakhold_rate = final_count / used_s
        rollup_bytes = store.get_used_bytes()[1] / final_count
        peak_mb = sum(map(_read_peak_mb, processes))
    program = "sfcapd" if protocol == "sflow" else "nfcapd"
    directory = temp_directory / "collected"
    with collector.run_collector(directory, program) as (port, process):
        datagrams.send_workload(workload, port, goal, seconds)
        time.sleep(0.5)
        used_s = sum_cpu_time(process)
    peer_rate = collector.count_stored_flows(directory) / used_s
    yield BenchmarkResult(
        case,
        "flows per CPU-second",
        peakhold_rate,
        peer_rate,
        f"{program} {get_package_version('nfdump')}",
        _TARGET_RATIO,
    )
    yield BenchmarkResult(
        f"{case}-goal", "flows per CPU-second", peakhold_rate, goal, "the goal", 1
    )
    yield BenchmarkResult(
        f"{case}-memory", "MB", peak_mb, _MAX_MB, "the limit", 1, less_is_better=True
    )
    if protocol == "flood":
        limit = _MAX_FLOOD_ROLLUP_BYTES
        yield BenchmarkResult(
            f"{case}-rollups", "B", rollup_bytes, limit, "the limit", 1, less_is_better=True
        )


def _read_peak_mb(process: psutil.Process) -> float:
    lines = Path(f"/proc/{process.pid}/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith("VmHWM")) * 1024 / 1e6


def measure_loss_free_rate(temp_directory: Path, seed: int) -> BenchmarkResult:
    workload = datagrams.build_workload("ipfix", seed)

    def try_nfcapd(rate: float) -> float:
        directory = temp_directory / "collected"
        with collector.run_collector(directory) as (port, _):
            _, sent, achieved_rate = datagrams.send_workload(workload, port, rate, _BURST_S)
        return achieved_rate if collector.count_stored_flows(directory) == sent else 0

    def try_peakhold(rate: float) -> float:
        from monitoring.core import processes

        with _run_peakhold(temp_directory) as (port, store, _):
            datagram_count, sent, achieved_rate = datagrams.send_workload(
                workload, port, rate, _BURST_S
            )
            time.sleep(4.5)  # for the receiver's next report
            status = processes.read_status("flowreceiver")
            if status["received"] - status["dropped_for_room"] < datagram_count:
                return 0
            wait_until(lambda: _count_flows(store) == sent, "storing the burst", 900)
            return achieved_rate

    peer_rate = _find_max_rate("nfcapd", try_nfcapd)
    peakhold_rate = _find_max_rate("Peakhold", try_peakhold)
    check_result(peer_rate and peakhold_rate, f"flows were lost even at {_MIN_RATE:,} a second")
    return BenchmarkResult(
        "loss-free-rate",
        "flows/s",
        peakhold_rate,
        peer_rate,
        f"nfcapd {get_package_version('nfdump')}",
        1,
    )


def _find_max_rate(name: str, trial: Callable[[float], float]) -> float:
    """Bisect for the highest rate. `trial` returns the achieved rate, or 0 after any loss."""
    low = float(_MIN_RATE)
    high = float(_MAX_RATE)
    best = 0.0
    for _ in range(_BISECTION_STEPS):
        rate = (low * high) ** 0.5
        achieved_rate = trial(rate)
        outcome = f"none lost at {achieved_rate:,.0f}" if achieved_rate else "lost some"
        print_progress(f"{name} at {rate:,.0f} flows a second: {outcome}")
        best = max(best, achieved_rate)
        if achieved_rate:
            low = rate
        else:
            high = rate
        if 0 < achieved_rate < rate * 0.9:
            break  # the sender is the bottleneck
    return best
