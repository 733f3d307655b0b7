"""The conversations within each demand, and the flow records that exporters sample from them."""

import zlib
from collections.abc import Iterator
from functools import cache

import numpy as np
from numpy.typing import NDArray

from collectors.store.layout import STEP_S
from flows import records
from flows.addresses import LOW_64_BITS, pack_address, unpack_address
from flows.records import TCP, UDP, Records
from monitoring.demo import topology
from monitoring.demo.topology import Demand, DeviceSpec
from monitoring.demo.traffic_model import PACKET_BYTES, Floats, TrafficModel, generate_noise

# The (protocol, server port) of each conversation, by traffic pattern.
_SERVICES = {
    "office": ((TCP, 443), (UDP, 443), (TCP, 443), (UDP, 8801), (TCP, 993), (TCP, 80)),
    "evening": ((UDP, 443), (TCP, 443), (TCP, 443), (UDP, 443), (UDP, 3478), (TCP, 6881)),
    "transfers": ((TCP, 2811), (TCP, 2049), (TCP, 22), (TCP, 873)),
    "burst": ((TCP, 1094),),
}
_SERVERS = (topology.RESEARCH, topology.INTERNET, topology.STORAGE)
_FIRST_AS = {topology.RESEARCH: 64497, topology.INTERNET: 64503}  # RFC 5398's, for documentation
_CAMPUS_AS = 64496
_TOS = {8801: 184, 3478: 136, 2811: 32}  # by server port
_ETHERNET_BYTES = 18
_TCP_PSH_ACK = 0x18


@cache
def build_conversations(demand: Demand) -> Records:
    """Return one record for each of `demand`'s conversations, without times or counters."""
    services = _SERVICES[demand.traffic_pattern]
    # Sorted, so that both directions have the same hosts and ports.
    network_names = sorted((demand.source, demand.sink))
    rng = np.random.default_rng(zlib.crc32(repr((network_names, demand.traffic_pattern)).encode()))
    proto, server_port = np.array(services).T
    columns = {
        "proto": proto,
        "tos": np.array([_TOS.get(port, 0) for port in server_port]),
        "flags": np.where(proto == TCP, _TCP_PSH_ACK, 0),
    }
    for name in network_names:
        side = "src" if name == demand.source else "dst"
        hosts = rng.integers(10, 250, len(services))
        if name == topology.DETECTOR or name.startswith("Transfer node"):
            hosts[:] = 10
        network_base = pack_address(topology.NETWORKS[name].network_address) & LOW_64_BITS
        client_port = rng.integers(32768, 61000, len(services))
        if name in _FIRST_AS:
            as_numbers = _FIRST_AS[name] + hosts // 50
        else:
            as_numbers = np.full(len(hosts), _CAMPUS_AS)
        columns |= {
            f"{side}_lo": network_base + hosts,
            f"{side}_port": server_port if name in _SERVERS else client_port,
            f"{side}_as": as_numbers,
        }
    return records.complete_columns(columns, len(services))


def get_host_addresses(demand: Demand) -> tuple[str, str]:
    """Return the source and destination addresses of `demand`'s first conversation."""
    source, destination = (
        int(build_conversations(demand)[f"{side}_lo"][0]) for side in ("src", "dst")
    )
    return str(unpack_address(source)), str(unpack_address(destination))


def sample_flows(
    model: TrafficModel, edges: NDArray[np.int64]
) -> Iterator[tuple[DeviceSpec, Records]]:
    """Yield each exporter's sampled records, one per conversation and interval of `edges`."""
    rng = np.random.default_rng(int(edges[0]))
    starts = edges[:-1]
    lengths = np.diff(edges)
    steps = np.arange(edges[0] // STEP_S, -(-edges[-1] // STEP_S) + 1) * float(STEP_S)
    flows_by_exporter: dict[DeviceSpec, list[Records]] = {
        spec: [] for spec in topology.DEVICES if spec.flow_protocol
    }
    for demand, packets_per_s in model.compute_packet_rates(steps[:-1]).items():
        packets = np.diff(np.interp(edges, steps, np.append(0, packets_per_s.cumsum() * STEP_S)))
        expected = _compute_fractions(demand, starts.astype(float)) * packets
        route = topology.find_route(demand.source, demand.sink)
        for (ingress, _), (egress, _) in zip(route[::2], route[1::2], strict=True):
            if (spec := topology.get_device(ingress.end.device)) not in flows_by_exporter:
                continue
            sample_counts = rng.poisson(expected / spec.sampling_rate)
            conversation, interval = np.nonzero(sample_counts)
            packet_count = sample_counts[conversation, interval]
            # NetFlow counts from the IP header, and sFlow the whole frame.
            packet_bytes = PACKET_BYTES[demand.traffic_pattern]
            if spec.flow_protocol != "sFlow":
                packet_bytes -= _ETHERNET_BYTES
            flows = records.select_rows(build_conversations(demand), conversation) | {
                "start_ms": starts[interval] * 1000,
                "duration_ms": lengths[interval] * 1000,
                "in_if": np.full(len(conversation), ingress.ifindex),
                "out_if": np.full(len(conversation), egress.ifindex),
                "packets": packet_count,
                "bytes": packet_count * packet_bytes,
            }
            flows_by_exporter[spec].append(records.complete_columns(flows, len(conversation)))
    return ((spec, records.concat_records(parts)) for spec, parts in flows_by_exporter.items())


def _compute_fractions(demand: Demand, times: Floats) -> Floats:
    """Return each conversation's fraction of `demand`: a row for each, and a column per time."""
    weights = np.array(
        [
            np.exp(generate_noise(f"{demand.noise_seed} {rank}", times, 1500) * 1.3) / (rank + 1)
            for rank in range(len(_SERVICES[demand.traffic_pattern]))
        ]
    )
    fractions: Floats = weights / weights.sum(axis=0)
    return fractions
