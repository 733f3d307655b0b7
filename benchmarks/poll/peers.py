"""snmp_exporter and MRTG, for reference. Each function returns ports per CPU-second."""

import json
import os
import re
import resource
import subprocess
import time
from http.client import HTTPConnection
from pathlib import Path

import numpy as np

from benchmarks.fleet.model import COMMUNITY, Fleet
from benchmarks.poll.peakhold import compare_rates
from benchmarks.processes import find_free_port, is_listening, run_process, sum_cpu_time, wait_until
from benchmarks.results import check_result
from collectors.mibs import COUNTER_COLUMNS
from collectors.snmp.values import format_oid
from collectors.store import librrd

_EXPORTER_ROUNDS = 5
_MRTG_DEVICES = 10
_MRTG_RUNS = 3


def measure_snmp_exporter(temp_directory: Path, fleet: Fleet) -> float:
    """snmp_exporter stores nothing, and Prometheus's CPU time is not counted."""
    columns = {name: format_oid(oids[0]) for name, oids in COUNTER_COLUMNS.items()}
    index = [{"labelname": "ifIndex", "type": "gauge"}]
    module = {
        "version": 2,
        "auth": {"community": COMMUNITY},
        "max_repetitions": fleet.ports + 1,
        "walk": list(columns.values()),
        "metrics": [
            {"name": name, "oid": oid, "type": "counter", "indexes": index}
            for name, oid in columns.items()
        ],
    }
    path = temp_directory / "snmp.yml"
    path.write_text(json.dumps({"ports": module}))
    port = find_free_port()
    command = [
        "prometheus-snmp-exporter",
        f"--config.file={path}",
        f"--web.listen-address=127.0.0.1:{port}",
    ]
    with run_process(command, quiet=True) as exporter:
        wait_until(lambda: is_listening(port), "snmp_exporter's start")
        connection = HTTPConnection("127.0.0.1", port)
        spent_s = sum_cpu_time(exporter)
        for device in list(range(fleet.devices)) * _EXPORTER_ROUNDS:
            connection.request(
                "GET", f"/snmp?module=ports&target={fleet.get_host(device)}:{fleet.udp_port}"
            )
            values = re.findall(
                rb'^\w+\{ifIndex="\d+"\} ', connection.getresponse().read(), re.MULTILINE
            )
            check_result(
                len(values) == fleet.ports * len(columns), "snmp_exporter missed some counters"
            )
        return fleet.devices * fleet.ports * _EXPORTER_ROUNDS / (sum_cpu_time(exporter) - spent_s)


def measure_mrtg(temp_directory: Path, fleet: Fleet) -> float:
    """MRTG is started for each round, as from cron. It records only the two octet counters."""
    directory = temp_directory / "mrtg"
    directory.mkdir()
    targets = [
        (device, ifindex)
        for device in range(_MRTG_DEVICES)
        for ifindex in range(1, fleet.ports + 1)
    ]
    lines = [
        f"WorkDir: {directory}",
        "LogFormat: rrdtool",
        "Interval: 0:05",
        "NoMib2: yes",
        "MaxBytes[_]: 12500000000",
    ]
    for device, ifindex in targets:
        agent = f"{fleet.get_host(device)}:{fleet.udp_port}"
        lines.append(f"Target[{device}-{ifindex}]: {ifindex}:{COMMUNITY}@{agent}::::2")
        lines.append(f"Title[{device}-{ifindex}]: port")
    path = directory / "mrtg.cfg"
    path.write_text("\n".join([*lines, ""]))
    command = [
        "mrtg",
        str(path),
        f"--lock-file={directory}/lock",
        f"--confcache-file={directory}/cache",
    ]
    spent_s = []
    for _ in range(_MRTG_RUNS + 1):
        before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        subprocess.run(
            command, check=True, capture_output=True, env=os.environ | {"LANG": "C", "LC_ALL": "C"}
        )
        spent_s.append(sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before)
        time.sleep(max(0, 6 - spent_s[-1]))
    for device, ifindex in targets:
        if ifindex in fleet.list_up_ports(device):
            file = str(directory / f"{device}-{ifindex}.rrd")
            rates = fleet.get_rates(device, ifindex)
            now = int(time.time())
            stored = librrd.fetch_rows(file, "AVERAGE", 1, now - 60, now)
            # MRTG's timestamps are whole seconds, which is a large error in a short run.
            compare_rates(
                file,
                stored,
                np.array([rates["in_octets"], rates["out_octets"]]) * fleet.speed,
                tolerance=0.2,
            )
    return len(targets) * _MRTG_RUNS / sum(spent_s[1:])  # the first run creates the files
