"""Synthetic campus flows, with skewed host popularity and flow sizes, over IPv4 and IPv6."""

from typing import NamedTuple

import numpy as np

from flows.addresses import IPV4_MAPPED, pack_address
from flows.records import ICMP, TCP, UDP, Column, Records, complete_columns


class Router(NamedTuple):
    address: str
    fraction: float
    rate: int
    active_timeout_s: int


ROUTERS = (
    Router("127.78.0.1", 0.45, 1000, 60),
    Router("127.78.0.2", 0.25, 512, 60),
    Router("127.78.0.3", 0.2, 100, 1800),
    Router("127.78.0.4", 0.1, 1, 60),
)
UPLINKS = 2
DOWNLINKS = 12
CAMPUS = ("198.18.0.0", "198.19.0.0", "2001:db8::")
_CAMPUS_HOSTS = 30_000
_REMOTE_HOSTS = 600_000
_REMOTE_NETWORKS = 20_000
_CAMPUS_AS = 64_496
_IPV6_FRACTION = 0.15
_INTERNAL_FRACTION = 0.1
# The protocol, the server's port (0 for any), and the percentage of flows.
SERVICES = (
    (TCP, 443, 48),
    (UDP, 443, 14),
    (UDP, 53, 10),
    (TCP, 80, 6),
    (TCP, 22, 3),
    (UDP, 123, 1.5),
    (TCP, 993, 1),
    (TCP, 25, 0.7),
    (TCP, 445, 1),
    (TCP, 1094, 1),
    (TCP, 2049, 0.8),
    (TCP, 3389, 0.6),
    (UDP, 3478, 1.4),
    (TCP, 8080, 0.5),
    (UDP, 4500, 0.5),
    (ICMP, 0, 1),
    (TCP, 0, 5),
    (UDP, 0, 4),
)


class Hosts(NamedTuple):
    hi: Column
    lo: Column
    asn: Column
    location: Column  # determines the host's interface
    popularity: Column  # cumulative


class TrafficGenerator:
    def __init__(self, seed: int) -> None:
        self._rng = np.random.default_rng(seed)
        self.campus = [self._generate_campus_hosts(is_ipv6) for is_ipv6 in (False, True)]
        self.remote = [self._generate_remote_hosts(is_ipv6) for is_ipv6 in (False, True)]

    def generate_flows(self, count: int, start_s: float, end_s: float) -> Records:
        """Return flows that end in the window, by end time. `stream` is the index in ROUTERS."""
        rng = self._rng
        stream = rng.choice(len(ROUTERS), count, p=[router.fraction for router in ROUTERS])
        is_ipv6, is_internal = (rng.random(count) < p for p in (_IPV6_FRACTION, _INTERNAL_FRACTION))
        inside = self._choose_hosts(self.campus, is_ipv6)
        others = self._choose_hosts(self.campus, is_ipv6), self._choose_hosts(self.remote, is_ipv6)
        outside = {
            name: np.where(is_internal, *(hosts[name] for hosts in others)) for name in inside
        }
        inside["if"] = UPLINKS + 1 + inside["location"] % DOWNLINKS
        outside["if"] = 1 + np.where(
            is_internal, UPLINKS + outside["location"] % DOWNLINKS, outside["location"] % UPLINKS
        )
        protos, ports, weights = np.array(SERVICES).T
        service = rng.choice(len(SERVICES), count, p=weights / weights.sum())
        proto = protos[service]
        has_ports = protos[service] != ICMP
        inside["port"] = rng.integers(32768, 65536, count) * has_ports
        any_port = rng.integers(1024, 65536, count)
        outside["port"] = np.where(ports[service], ports[service], any_port) * has_ports

        is_inbound = rng.random(count) < 0.55
        columns = {"stream": stream, "proto": proto}
        for name in ("hi", "lo", "as", "port", "if"):
            source, destination = ("in", "out") if name == "if" else ("src", "dst")
            columns[f"{source}_{name}"] = np.where(is_inbound, outside[name], inside[name])
            columns[f"{destination}_{name}"] = np.where(is_inbound, inside[name], outside[name])
        packets = rng.zipf(2.0, count).clip(1, 200_000)
        is_full = rng.random(count) < np.where(is_inbound, 0.5, 0.2)
        size = np.where(is_full, 1500, rng.lognormal(4.9, 0.9, count).clip(40, 1500))
        longest_ms = np.array([router.active_timeout_s for router in ROUTERS])[stream] * 1000
        duration_ms = np.minimum((packets - 1) * rng.lognormal(7.3, 1.7, count), longest_ms)
        columns["duration_ms"] = duration_ms.astype(int)
        ends_ms = np.sort(rng.integers(int(start_s * 1000), int(end_s * 1000), count))
        columns |= {
            "start_ms": ends_ms - columns["duration_ms"],
            "packets": packets,
            "bytes": packets * size,
            "tos": rng.choice([0, 2, 32, 40, 184], count, p=[0.86, 0.05, 0.04, 0.03, 0.02]),
            "flags": (proto == TCP) * rng.choice([16, 16, 16, 24, 24, 2, 18, 17, 27, 4], count),
        }
        return complete_columns(columns, count)

    def _choose_hosts(self, families: list[Hosts], is_ipv6: Column) -> Records:
        columns = {
            name: np.zeros(len(is_ipv6), np.uint64) for name in ("hi", "lo", "as", "location")
        }
        for hosts, rows in zip(families, (~is_ipv6, is_ipv6), strict=True):
            chosen = hosts.popularity.searchsorted(self._rng.random(rows.sum()))
            for column, values in zip(columns.values(), hosts, strict=False):
                column[rows] = values[chosen]
        return columns

    def _generate_campus_hosts(self, is_ipv6: bool) -> Hosts:
        count = _CAMPUS_HOSTS // (4 if is_ipv6 else 1)
        subnet = self._rng.integers(0, 512, count, np.uint64)
        hi = (pack_address(CAMPUS[2]) >> 64) + subnet
        lo = pack_address(CAMPUS[0]) + (subnet << 8) + self._rng.integers(1, 255, count, np.uint64)
        return self._build_hosts(is_ipv6, hi, lo, np.full(count, _CAMPUS_AS), subnet // 8, 0.8)

    def _generate_remote_hosts(self, is_ipv6: bool) -> Hosts:
        rng = self._rng
        count = _REMOTE_HOSTS // (6 if is_ipv6 else 1)
        network = _compute_popularity(_REMOTE_NETWORKS, 1.0).searchsorted(rng.random(count))
        base = rng.integers(1 << 24, 198 << 24, _REMOTE_NETWORKS, np.uint64)[network] >> 14 << 14
        host_offset = rng.integers(0, 1 << 14, count, np.uint64)
        hi = (0x2400 << 48) + (base << 20) + host_offset
        asn = rng.integers(1, 400_000, _REMOTE_NETWORKS)[network]
        return self._build_hosts(is_ipv6, hi, IPV4_MAPPED + base + host_offset, asn, network, 1.0)

    def _build_hosts(
        self, is_ipv6: bool, hi: Column, lo: Column, asn: Column, location: Column, skew: float
    ) -> Hosts:
        if is_ipv6:
            lo = self._rng.integers(1, 2**64, len(lo), np.uint64)
        return Hosts(hi * is_ipv6, lo, asn, location, _compute_popularity(len(lo), skew))


def _compute_popularity(count: int, skew: float) -> Column:
    """Return the cumulative distribution of `count` items under Zipf's law."""
    cumulative: Column = np.cumsum((np.arange(count) + 5.0) ** -skew)
    return cumulative / float(cumulative[-1])
