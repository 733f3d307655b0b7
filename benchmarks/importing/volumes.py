"""MRTG and Peakhold poll the same snmpd, while known traffic is sent over loopback."""

import os
import socket
import subprocess
import time
from pathlib import Path

import numpy as np

from benchmarks import temp_site
from benchmarks.processes import find_free_port, get_package_version, run_process, run_server
from benchmarks.results import BenchmarkResult, check_result, print_progress
from collectors.clock import Clock
from collectors.snmp.agent import Credentials, Endpoint
from collectors.store.layout import STEP_S, TRAFFIC, ceil_to_step, floor_to_step
from collectors.store.table import Grid

_ROUNDS = 11
_BUSY_ROUNDS = range(4, 8)
_DATAGRAMS = 200_000


def compare_volumes(temp_directory: Path) -> BenchmarkResult:
    temp_site.create_site(temp_directory / "site", Clock())
    from monitoring.history.files.reader import HistoryFile
    from monitoring.inventory import devices
    from monitoring.timeseries.base import ReaderCache
    from monitoring.timeseries.links import LinkSeries

    port = find_free_port(socket.SOCK_DGRAM)
    started_at = floor_to_step(time.time(), STEP_S)
    (temp_directory / "snmpd.conf").write_text("rocommunity bench 127.0.0.1\n")
    configuration = temp_directory / "mrtg.cfg"
    configuration.write_text(
        f"WorkDir: {temp_directory}\nLogFormat: rrdtool\nInterval: 0:10\nNoMib2: yes\n"
        f"Title[lo]: lo\nTarget[lo]: #lo:bench@127.0.0.1:{port}::::2\nMaxBytes[lo]: {10**11}\n"
    )
    agent = [
        "/usr/sbin/snmpd",
        "-frC",
        "-c",
        f"{temp_directory}/snmpd.conf",
        "-Ln",
        f"127.0.0.1:{port}",
    ]
    mrtg = [
        "mrtg",
        str(configuration),
        *(f"--{name}-file={temp_directory}/{name}" for name in ("lock", "confcache")),
    ]
    print_progress("volumes: four minutes of mrtg and Peakhold against one snmpd")
    with (
        run_process(
            agent, {"MIBS": "", "SNMP_PERSISTENT_DIR": str(temp_directory / "snmpd")}, quiet=True
        ),
        run_server(),
        socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as sender,
    ):
        device = devices.add_device(
            devices.DeviceSettings(
                Endpoint("127.0.0.1", port), Credentials(community="bench"), interval_s=STEP_S
            )
        )
        sender.bind(("127.0.0.1", 0))
        for round_number in range(_ROUNDS):
            subprocess.run(
                mrtg,
                env=os.environ | {"LANG": "C", "LC_ALL": "C"},
                capture_output=True,
                check=False,
            )
            if round_number in _BUSY_ROUNDS:
                for _ in range(_DATAGRAMS):
                    sender.sendto(bytes(30_000), sender.getsockname())
            time.sleep(STEP_S - time.time() % STEP_S)
    grid = Grid(started_at, ceil_to_step(time.time(), STEP_S), STEP_S)
    table = LinkSeries.from_port(device.ports.get(name="lo"), ReaderCache()).read_table(
        TRAFFIC, grid
    )
    rows = HistoryFile(temp_directory / "lo.rrd").read_counters()["in_octets"]
    peakhold_mb = float(table.total[:, 0].sum()) / 8e6
    mrtg_mb = float(np.sum(rows["mean"] * (rows["end"] - rows["start"]))) / 1e6
    check_result(
        abs(peakhold_mb / mrtg_mb - 1) < 0.01, f"Peakhold: {peakhold_mb} MB, MRTG: {mrtg_mb}"
    )
    return BenchmarkResult(
        "volumes", "MB", peakhold_mb, mrtg_mb, f"MRTG {get_package_version('mrtg')}"
    )
