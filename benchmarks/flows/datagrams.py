"""One million flows encoded in each protocol, and a rate-limited sender."""

import socket
import struct
import time
from itertools import cycle, islice
from typing import NamedTuple

import numpy as np

from benchmarks.flows.traffic import CAMPUS, UPLINKS, TrafficGenerator
from flows import records
from flows.addresses import IPV4_MAPPED, pack_address
from flows.encode import FlowEncoder
from flows.records import Records
from monitoring.demo.sflow import SflowAgent

_FLOWS = 1_000_000
_RATE = 1000
_V5_RECORDS = 30
_TICK_S = 0.001
_V5_DTYPE = np.dtype(
    {
        "names": [
            "src_lo",
            "dst_lo",
            "in_if",
            "out_if",
            "packets",
            "bytes",
            "first",
            "last",
            "src_port",
            "dst_port",
            "flags",
            "proto",
            "tos",
            "src_as",
            "dst_as",
        ],
        "formats": [
            ">u4",
            ">u4",
            ">u2",
            ">u2",
            ">u4",
            ">u4",
            ">u4",
            ">u4",
            ">u2",
            ">u2",
            "u1",
            "u1",
            "u1",
            ">u2",
            ">u2",
        ],
        "offsets": [0, 4, 12, 14, 16, 20, 24, 28, 32, 34, 37, 38, 39, 40, 42],
        "itemsize": 48,
    }
)


class Workload(NamedTuple):
    templates: list[bytes]
    datagrams: list[bytes]
    counts: list[int]


def build_workload(protocol: str, seed: int) -> Workload:
    now = time.time()
    flows = TrafficGenerator(seed).generate_flows(_FLOWS, now - 5, now)
    if protocol == "flood":
        flows = _spoof_sources(flows, seed)
    if protocol == "sflow":
        single_packets = {
            "bytes": (flows["bytes"] // flows["packets"] + 18).clip(100),
            "packets": np.ones(_FLOWS, int),
        }
        datagrams = list(SflowAgent("127.0.0.1", _RATE).encode_datagrams(flows | single_packets))
        return Workload([], datagrams, [int.from_bytes(datagram[24:28]) for datagram in datagrams])
    if protocol == "v5":
        datagrams = _encode_v5(records.select_rows(flows, flows["src_hi"] == 0), int(now))
        return Workload([], datagrams, [int.from_bytes(datagram[2:4]) for datagram in datagrams])
    exporter = FlowEncoder(9 if protocol == "v9" else 10, 1400)
    header_size = 20 if protocol == "v9" else 16
    templates = [exporter.encode_templates(now, _RATE)]
    datagrams = [
        datagram
        for first in range(0, _FLOWS, 10_000)
        for datagram in exporter.encode_records(
            records.select_rows(flows, slice(first, first + 10_000)), now
        )
    ]
    record_bytes = {256: 64, 257: 88}
    counts = [
        (len(datagram) - header_size - 4)
        // record_bytes[int.from_bytes(datagram[header_size : header_size + 2])]
        for datagram in datagrams
    ]
    return Workload(templates, datagrams, counts)


def _spoof_sources(flows: Records, seed: int) -> Records:
    """Turn `flows` into a flood on one host, in which each has its own source and random ports."""
    rng = np.random.default_rng(seed)
    count = records.count_records(flows)
    return records.complete_columns(
        {
            "start_ms": flows["start_ms"] + flows["duration_ms"],
            "in_if": rng.integers(1, UPLINKS + 1, count),
            "out_if": np.full(count, UPLINKS + 1),
            "src_lo": IPV4_MAPPED + rng.choice(224 << 24, count, replace=False),
            "dst_lo": np.full(count, pack_address(CAMPUS[0]) + 1),
            "src_port": rng.integers(0, 65536, count),
            "dst_port": rng.integers(0, 65536, count),
            "proto": np.full(count, records.UDP),
            "src_as": rng.integers(1, 65536, count),
            "bytes": rng.integers(40, 1501, count),
            "packets": np.ones(count),
        },
        count,
    )


def _encode_v5(flows: Records, now: int) -> list[bytes]:
    uptime_ms = 10**9
    packed = np.zeros(records.count_records(flows), _V5_DTYPE)
    first = flows["start_ms"] - now * 1000 + uptime_ms
    columns = flows | {"first": first, "last": first + flows["duration_ms"]}
    for name in _V5_DTYPE.names or ():
        packed[name] = columns[name]
    return [
        struct.pack(">HHIIIIHH", 5, len(chunk), uptime_ms, now, 0, offset, 0, _RATE)
        + chunk.tobytes()
        for offset in range(0, len(packed), _V5_RECORDS)
        if len(chunk := packed[offset : offset + _V5_RECORDS])
    ]


def send_workload(
    load: Workload, port: int, flows_per_s: float, seconds: float
) -> tuple[int, int, float]:
    """Return the counts of datagrams and flows sent, and the achieved flows per second."""
    per_s = flows_per_s / np.mean(load.counts)
    total = int(per_s * seconds)
    sent = 0
    queue = cycle(load.datagrams)
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as sender:
        sender.connect(("127.0.0.1", port))
        for datagram in load.templates:
            sender.send(datagram)
        started_at = time.perf_counter()
        while sent < total:
            # Limit the catch-up after a stall, because a burst would overstate the loss.
            due = min(
                int((time.perf_counter() - started_at) * per_s) - sent,
                total - sent,
                int(per_s * _TICK_S * 2) + 1,
            )
            for datagram in islice(queue, due):
                sender.send(datagram)
            sent += due
            if due < per_s * _TICK_S:
                time.sleep(_TICK_S / 2)
        elapsed_s = time.perf_counter() - started_at
    flows = sum(islice(cycle(load.counts), total))
    return total + len(load.templates), flows, flows / elapsed_s
