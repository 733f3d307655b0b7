"""A process that exports IPFIX flows from the addresses of the first four switches."""

import json
import signal
import socket
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from benchmarks.fleet.model import Fleet
from benchmarks.flows.traffic import ROUTERS, TrafficGenerator
from benchmarks.processes import PYTHON, run_process
from flows import records
from flows.encode import FlowEncoder

_BURSTS_PER_S = 10
_TEMPLATE_INTERVAL_S = 30


@dataclass
class SentFlows:
    """Totals, set when the exporter stops. Flow n was sent at `seconds[n // rate]`."""

    datagrams: int = 0
    flows: int = 0
    seconds: tuple[float, ...] = ()


@contextmanager
def export_flows(
    fleet: Fleet, port: int, per_s: int, temp_directory: Path, *, numbered: bool = False
) -> Iterator[SentFlows]:
    """Export `per_s` flows per second. With `numbered`, `dst_as` is a sequence number."""
    sent = SentFlows()
    totals_path = temp_directory / "flows-sent"
    hosts = [fleet.get_host(device) for device in range(len(ROUTERS))]
    with run_process([*PYTHON, __name__, json.dumps([hosts, port, per_s, numbered]), totals_path]):
        yield sent
    sent.datagrams, sent.flows, seconds = json.loads(totals_path.read_text())
    sent.seconds = tuple(seconds)


def _send_flows(hosts: list[str], port: int, per_s: int, numbered: bool) -> SentFlows:
    stop = threading.Event()
    sent = SentFlows()
    traffic = TrafficGenerator(0)
    signal.signal(signal.SIGTERM, lambda *_: stop.set())
    sockets = [socket.socket(socket.AF_INET, socket.SOCK_DGRAM) for _ in hosts]
    for sender, host in zip(sockets, hosts, strict=True):
        sender.bind((host, 0))
    exporters = [FlowEncoder() for _ in hosts]
    started_at = time.monotonic()
    while not stop.is_set():
        now = time.time()
        second = len(sent.seconds)
        flows = traffic.generate_flows(per_s, now - 1, now)
        queue = []
        if numbered:
            flows["dst_as"] = np.arange(sent.flows, sent.flows + per_s)
        for stream, (exporter, sender) in enumerate(zip(exporters, sockets, strict=True)):
            if second % _TEMPLATE_INTERVAL_S == 0:
                queue.append((sender, exporter.encode_templates(now, ROUTERS[stream].rate)))
            stream_flows = records.select_rows(flows, np.flatnonzero(flows["stream"] == stream))
            queue += [(sender, datagram) for datagram in exporter.encode_records(stream_flows, now)]
        for burst, indexes in enumerate(np.array_split(range(len(queue)), _BURSTS_PER_S), 1):
            for sender, payload in (queue[index] for index in indexes):
                sender.sendto(payload, ("127.0.0.1", port))
            time.sleep(max(started_at + second + burst / _BURSTS_PER_S - time.monotonic(), 0))
        sent = SentFlows(sent.datagrams + len(queue), sent.flows + per_s, (*sent.seconds, now))
    return sent


if __name__ == "__main__":
    totals = _send_flows(*json.loads(sys.argv[1]))
    Path(sys.argv[2]).write_text(json.dumps([totals.datagrams, totals.flows, totals.seconds]))
