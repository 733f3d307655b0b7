"""collectd, tuned: one table walk per device, one file per port, and a long write cache."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from subprocess import Popen

import numpy as np

from benchmarks.fleet.model import AUTH_PASSWORD, COMMUNITY, PRIV_PASSWORD, USER, Fleet
from benchmarks.fleet.stored import RETENTION
from benchmarks.poll.peakhold import compare_rates
from benchmarks.processes import run_process, wait_until
from collectors import mibs
from collectors.mibs import COUNTER_COLUMNS, COUNTERS
from collectors.snmp.values import format_oid
from collectors.store import librrd
from collectors.store.layout import STEP_S, TRAFFIC
from collectors.store.recent import FLUSH_INTERVAL_S

# The cheapest of those tried: BulkSize from 130 to 637, and 1 to 5 read threads.
BULK_SIZE = 238
READ_THREADS = 1
WRITE_THREADS = 1
# collectd derives its tiers from this and the time spans. With 288 they equal Peakhold's.
_ROWS = 288


@contextmanager
def run_collectd(temp_directory: Path, fleet: Fleet, version: str) -> Iterator[Popen[bytes]]:
    directory = temp_directory / "collectd"
    shutil.rmtree(directory, ignore_errors=True)
    directory.mkdir()
    counters = ", ".join(f"{name}:DERIVE:0:U" for name in COUNTERS)
    types = f"port {counters}, status:GAUGE:U:U\ncpu load:GAUGE:U:U\nuptime ticks:GAUGE:U:U\n"
    (directory / "types.db").write_text(types)
    (directory / "collectd.conf").write_text(_build_configuration(directory, fleet, version))
    with run_process(
        ["/usr/sbin/collectd", "-f", "-C", directory / "collectd.conf"], {"MIBS": ""}, quiet=True
    ) as process:
        yield process


def wait_for_files(temp_directory: Path, fleet: Fleet) -> None:
    port_count = fleet.devices * fleet.ports
    wait_until(
        lambda: len(list(temp_directory.glob("collectd/*/snmp/port-*.rrd"))) == port_count,
        "creating collectd's files",
    )


def check_rates(temp_directory: Path, fleet: Fleet, start: float, end: float) -> float:
    """Check the rates between two real times. Return the fraction of polls that are stored."""
    coverage = []
    for device in range(fleet.devices):
        for ifindex in fleet.list_up_ports(device):
            path = f"{temp_directory}/collectd/{fleet.get_name(device)}/snmp/port-{ifindex}.rrd"
            rows = librrd.fetch_rows(path, "AVERAGE", 1, int(start), int(end) - 3)
            rates = fleet.get_rates(device, ifindex)
            expected = np.array([rates[name] for name in COUNTERS]) * fleet.speed
            coverage.append(compare_rates(path, rows[:, :-1], expected))
    return float(np.mean(coverage))


def _build_configuration(directory: Path, fleet: Fleet, version: str) -> str:
    interval_s = round(STEP_S / fleet.speed)
    access = f'Version 2\nCommunity "{COMMUNITY}"'
    if version == "3":
        access = (
            f'Version 3\nUsername "{USER}"\nSecurityLevel "authPriv"\nAuthProtocol "SHA"\n'
            f'AuthPassphrase "{AUTH_PASSWORD}"\nPrivacyProtocol "AES"\n'
            f'PrivacyPassphrase "{PRIV_PASSWORD}"'
        )
    hosts = "\n".join(
        f'<Host "{fleet.get_name(device)}">\nAddress "{fleet.get_host(device)}:{fleet.udp_port}"\n'
        f'{access}\nCollect "ports" "cpus" "uptime"\nBulkSize {BULK_SIZE}\n</Host>'
        for device in range(fleet.devices)
    )
    columns = " ".join(f'".{format_oid(oids[0])}"' for oids in COUNTER_COLUMNS.values())
    spans = "\n".join(
        f"RRATimespan {round(tier.retention_s / fleet.speed)}"
        for tier in RETENTION.list_tiers(TRAFFIC)
    )
    return f"""\
Hostname "bench"
FQDNLookup false
BaseDir "{directory}"
PIDFile "{directory}/pid"
TypesDB "{directory}/types.db"
Interval {interval_s}
Timeout 100
ReadThreads {READ_THREADS}
WriteThreads {WRITE_THREADS}
LoadPlugin snmp
LoadPlugin rrdtool
<Plugin rrdtool>
DataDir "{directory}"
CacheTimeout {FLUSH_INTERVAL_S / fleet.speed}
RRARows {_ROWS}
{spans}
</Plugin>
<Plugin snmp>
<Data "ports">
Type "port"
Table true
Values {columns} ".{format_oid(mibs.IF_OPER_STATUS)}"
</Data>
<Data "cpus">
Type "cpu"
Table true
Values ".{format_oid(mibs.HR_PROCESSOR_LOAD)}"
</Data>
<Data "uptime">
Type "uptime"
Values ".{format_oid(mibs.SYS_UPTIME)}"
</Data>
{hosts}
</Plugin>
"""
