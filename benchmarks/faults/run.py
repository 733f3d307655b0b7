import os
import socket
import time
from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path

import numpy as np
from django.db import connections

from benchmarks import temp_site
from benchmarks.faults import injection
from benchmarks.faults.sample_log import SampleLog
from benchmarks.fleet import stored
from benchmarks.fleet.exporters import SentFlows, export_flows
from benchmarks.fleet.model import Fleet
from benchmarks.fleet.responder import run_responder, set_conditions
from benchmarks.processes import fetch_page, find_free_port, is_healthy, wait_until
from benchmarks.results import BenchmarkResult, build_limit_result, check_result, print_progress
from benchmarks.servers import Servers, run_servers
from collectors.clock import Clock
from collectors.store.layout import HOUR_S, PORT, STEP_S, TRAFFIC
from flows.store import writer
from flows.store.store import FINAL_TIER
from flows.store.tables import RECORDS

CASES = ("faults",)
_DEVICES = 20
_FLOWS_PER_S = 2000
# Text that the health page must contain afterwards.
_EXPECTED_HEALTH_TEXTS = (
    "poller process exited",
    "disk is full",
    "The clock stepped",
    "broker",
    "Reloading the device list failed",
    "traffic.rrd",
    "records.parquet",
)


def run_cases(temp_directory: Path, _cases: Sequence[str]) -> Iterator[BenchmarkResult]:
    fleet = Fleet(find_free_port(socket.SOCK_DGRAM), time.time(), 1, _DEVICES, 50, 0.4, 81)
    with (
        run_servers() as test_servers,
        injection.mount_small_disk(temp_directory / "site"),
        run_responder(fleet, temp_directory),
    ):
        temp_site.create_site(
            temp_directory / "site", Clock(), stored.RETENTION, **test_servers.get_settings()
        )
        yield from _FaultScenario(temp_directory, fleet, test_servers).run_scenario()


class _FaultScenario:
    def __init__(self, temp_directory: Path, fleet: Fleet, test_servers: Servers) -> None:
        from monitoring.core import runtime
        from monitoring.inventory.models import Device

        self._temp_directory = temp_directory
        self._fleet = fleet
        self._servers = test_servers
        self._store = runtime.get_series_store()
        self._flows = runtime.get_flow_store()
        self._clock = injection.ClockOffset(temp_directory)
        self._start = time.time()
        self._outages: list[tuple[float, float]] = []  # periods in which flows cannot be received
        self._truncated_port_id = 0
        self._truncated_flows = np.zeros(0, int)
        stored.add_fleet(fleet)
        Device.objects.update(refresh_s=0)  # so that no poll is provisional
        self._sample_log = SampleLog(self._store)

    def run_scenario(self) -> Iterator[BenchmarkResult]:
        cookie = temp_site.create_session_cookie()
        flow_port = find_free_port(socket.SOCK_DGRAM)
        service = injection.Service(flow_port, self._clock.prefix)
        with closing(service):
            service.start()
            with export_flows(
                self._fleet, flow_port, _FLOWS_PER_S, self._temp_directory, numbered=True
            ) as sent:
                time.sleep(3 * STEP_S)
                self._inject_faults(service, cookie)
                recovered_at = time.time() + STEP_S
                time.sleep(4 * STEP_S)
                self._check_recovery(service.port, cookie, recovered_at)
            time.sleep(8)
        time.sleep(1)
        yield from self._measure_samples()
        yield from self._measure_flows(sent)

    def _inject_faults(self, service: injection.Service, cookie: str) -> None:
        print_progress(f"Killing processes {injection.KILL_COUNT} times, with 10% SNMP packet loss")
        set_conditions(self._temp_directory, loss_fraction=0.1)
        print_progress(f"Killed: {dict(injection.kill_random_processes(service, self._outages))}")
        set_conditions(self._temp_directory)
        wait_until(lambda: is_healthy(service.port), "the recovery from the kills", 30)
        print_progress("Truncating an RRD and a Parquet file")
        self._truncate_files()
        fetch_page(service.port, "/api/v1/flows/top?from=now-1h", cookie)
        for name, server in (
            ("broker", self._servers.redis),
            ("database", self._servers.postgresql),
        ):
            print_progress(f"Stopping the {name}")
            server.stop()
            time.sleep(injection.OUTAGE_S * 2 / 3)
            server.start()
        connections.close_all()
        print_progress("Filling the disk")
        started_at = time.time()
        injection.fill_disk(self._temp_directory / "site")
        self._outages.append((started_at, time.time()))
        for offset_s in (HOUR_S, -HOUR_S, 0):
            time.sleep(injection.OUTAGE_S)
            print_progress(f"Setting the clock to {offset_s:+d} s")
            self._clock.set_offset(offset_s)

    def _truncate_files(self) -> None:
        from flows.store.compaction import run_compaction_step
        from monitoring.inventory.models import Port

        self._truncated_port_id = Port.objects.filter(first_up_at__gt=0).latest("pk").pk
        os.truncate(PORT.get_rrd_path(self._store.root, self._truncated_port_id, TRAFFIC), 50_000)
        self._store.recent.set_due_times(
            dict.fromkeys(self._store.recent.list_due_devices(include_all=True), 0)
        )
        for _ in range(2):  # a large segment that must survive, and a small one to truncate
            time.sleep(5)
            wait_until(
                lambda: run_compaction_step(self._flows, time.time(), finalise=True),
                "finalising a segment",
            )
        smallest = min(
            self._flows.list_segments("tier = ?", FINAL_TIER),
            key=lambda segment: segment.record_count,
        )
        self._truncated_flows = writer.read_records(self._flows, smallest)["dst_as"]
        os.truncate(
            self._flows.segment_dir / smallest.get_file_name(RECORDS), smallest.records_bytes // 2
        )

    def _check_recovery(self, port: int, cookie: str, recovered_at: float) -> None:
        from monitoring.inventory.models import Device

        check_result(is_healthy(port), "a process is not running")
        grid = stored.build_grid(recovered_at, time.time() - STEP_S)
        check_result(
            all(
                len(rates.errors) == len(grid)
                for rates in stored.read_stored_rates(self._fleet, grid)
            ),
            "polling has gaps",
        )
        Device.objects.update(inventory_due_at=0)
        wait_until(lambda: not Device.objects.filter(inventory_due_at=0).exists(), "a task", 30)
        page = fetch_page(port, "/health/", cookie)[1].decode()
        missing = [text for text in _EXPECTED_HEALTH_TEXTS if text not in page]
        check_result(not missing, f"the health page lacks {missing}")

    def _measure_samples(self) -> Iterator[BenchmarkResult]:
        grid = stored.build_grid(self._start - 2 * HOUR_S, time.time() + 2 * HOUR_S)
        port_rates = [
            rates
            for rates in stored.read_stored_rates(self._fleet, grid)
            if rates.port.pk != self._truncated_port_id
        ]
        lost, duplicated = np.sum(
            [
                self._sample_log.compare_samples(rates.port.pk, rates.bps[:, 0])
                for rates in port_rates
            ],
            axis=0,
        )
        count = sum(len(self._sample_log.bps[rates.port.pk]) for rates in port_rates)
        check_result(count, "no sample was committed")
        due = len(port_rates) * int(time.time() - self._start) // STEP_S
        print_progress(f"{count:,} samples were committed, of {due:,} due")
        yield build_limit_result("samples-lost", "committed samples", int(lost), 0)
        yield build_limit_result("samples-doubled", "samples", int(duplicated), 0)
        yield build_limit_result(
            "worst-sample",
            "% from the truth",
            max(rates.errors.max() for rates in port_rates) * 100,
            2,
        )

    def _measure_flows(self, sent: SentFlows) -> Iterator[BenchmarkResult]:
        segments = self._flows.list_segments("records_bytes > 0")
        numbers = [writer.read_records(self._flows, segment)["dst_as"] for segment in segments]
        copies = np.bincount(
            np.concatenate([self._truncated_flows, *numbers]), minlength=sent.flows
        )
        sent_at = np.repeat(sent.seconds, _FLOWS_PER_S)
        was_receivable = np.ones(sent.flows, bool)
        for start, end in self._outages:
            was_receivable &= (sent_at < start - 2) | (sent_at > end)
        print_progress(
            f"Of {sent.flows:,} flows, {np.sum(copies[~was_receivable] == 0):,} were sent while "
            "the receiver was down or the disk full; "
            f"the truncated file had {len(self._truncated_flows):,}"
        )
        yield build_limit_result(
            "flows-lost", "other flows", int(np.sum(copies[was_receivable] == 0)), 0
        )
        yield build_limit_result("flows-doubled", "flows", int(np.sum(copies > 1)), 0)
