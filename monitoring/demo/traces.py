"""A saved path across the demo's burst, with two days of traces and a detour in another domain."""

import numpy as np

from collectors.store.layout import DAY_S, HOUR_S
from collectors.traces.parser import parse_trace
from monitoring.demo import conversations, topology
from monitoring.demo.traffic_model import TrafficModel
from monitoring.paths import saved_paths

PATH_NAME = "Detector to the far lab"
_TRACE_INTERVAL_S = 1200
# A hop is (host, RTT in ms). An empty host does not respond.
_BORDER_HOP = "campus-gw.example.net (198.51.100.2)", 1.9
_BASELINE_HOPS = [_BORDER_HOP, ("north.example.net (198.51.100.201)", 9), ("", 0)]
_DETOUR_HOPS = [
    _BORDER_HOP,
    ("south.example.net (198.51.100.209)", 14),
    ("west.example.net (198.51.100.213)", 31),
    ("", 0),
]
_REMOTE_GATEWAY = "gw.example.org (198.51.100.229)"


def create_saved_path(model: TrafficModel) -> None:
    source, destination = conversations.get_host_addresses(topology.BURST)
    path = saved_paths.create_path([], source=source)
    rng = np.random.default_rng(0)

    def format_traceroute(target: str, hops: list[tuple[str, float]]) -> str:
        lines = [f"traceroute to {target} ({target}), 30 hops max, 60 byte packets"]
        for ttl, (host, rtt_ms) in enumerate(hops, 1):
            times = "  ".join(f"{rtt_ms * (1 + rng.exponential(0.04)):.3f} ms" for _ in range(3))
            lines.append(f"{ttl:2}  {host}  {times}" if host else f"{ttl:2}  * * *")
        return "\n".join(lines)

    campus_hops = [
        (topology.DETECTOR_GATEWAY, 0.2),
        *_list_campus_hops(topology.DETECTOR, topology.RESEARCH, 0.4)[1:],
    ]
    for timestamp in range(model.first_start - 2 * DAY_S, model.first_start, _TRACE_INTERVAL_S):
        is_detour = 12 * HOUR_S < model.first_start - timestamp < 15 * HOUR_S
        rtt_ms = 47 if is_detour else 24
        remote_hops = [
            (_REMOTE_GATEWAY, rtt_ms),
            (f"dtn.example.org ({destination})", rtt_ms + 0.3),
        ]
        text = format_traceroute(
            destination,
            [*campus_hops, *(_DETOUR_HOPS if is_detour else _BASELINE_HOPS), *remote_hops],
        )
        saved_paths.add_traces(path, [parse_trace(text)], traced_at=timestamp)
    return_hops = [
        ("gw.example.org (192.0.2.1)", 0.3),
        ("lab-gw.example.net (198.51.100.230)", 2),
        ("north.example.net (198.51.100.206)", 15),
        ("campus-gw.example.net (198.51.100.202)", 22),
        *_list_campus_hops(topology.RESEARCH, topology.DETECTOR, 24),
        (source, 24.3),
    ]
    saved_paths.add_traces(
        path,
        [parse_trace(format_traceroute(source, return_hops))],
        is_return=True,
        traced_at=model.burst_at,
    )
    saved_paths.update_path(path, PATH_NAME, source, destination, 0)


def _list_campus_hops(source: str, sink: str, rtt_ms: float) -> list[tuple[str, float]]:
    ingress_ports = (
        port for port, direction in topology.find_route(source, sink) if direction == "in"
    )
    return [(port.address.partition("/")[0], rtt_ms) for port in ingress_ports]
