"""Exports the demo's flows as real datagrams, and backfills the time when it was not running."""

import socket
from collections.abc import Iterable
from contextlib import suppress

import numpy as np
from django.conf import settings

from collectors.clock import Clock
from collectors.snmp.agent import Endpoint
from collectors.store.layout import DAY_S, HOUR_S, STEP_S, floor_to_step
from flows import records
from flows.encode import FlowEncoder
from flows.receiver import DEFAULT_PORTS
from flows.records import Records
from flows.store import writer
from flows.store.streams import Stream, StreamRegistry
from monitoring.core import runtime
from monitoring.demo import conversations, topology
from monitoring.demo.sflow import SflowAgent
from monitoring.demo.traffic_model import TrafficModel
from monitoring.traffic.deduplication.transit import register_transit_interfaces

HISTORY_S = 26 * HOUR_S
# Older records are longer, except near the burst, to speed up the start.
_DETAILED_S = HOUR_S
_OLD_INTERVAL_S = 120
_NEAR_BURST_S = 1800
_TICK_S = 5


def backfill_flows(model: TrafficModel) -> int:
    """Store the missing flows up to now, and return the time from which to export live."""
    store = runtime.get_flow_store()
    now = runtime.get_current_time()
    end = floor_to_step(now, _TICK_S)
    stored_until = store.catalog.execute_sql("SELECT max(end_ms) / 1000 FROM segments").fetchone()[
        0
    ]
    if (start := max(stored_until or 0, floor_to_step(end - HISTORY_S, STEP_S))) >= end:
        return start
    steps = np.arange(floor_to_step(start, STEP_S) + STEP_S, end, STEP_S)
    is_near_burst = (steps - model.burst_at + _NEAR_BURST_S) % DAY_S < 2 * _NEAR_BURST_S
    edges = steps[is_near_burst | (steps > end - _DETAILED_S) | (steps % _OLD_INTERVAL_S == 0)]
    streams = StreamRegistry(store.catalog)
    batches = []
    for spec, flows in conversations.sample_flows(model, np.array([start, *edges, end])):
        source = "sFlow sample" if spec.flow_protocol == "sFlow" else "options record"
        stream = Stream(
            spec.address, spec.flow_protocol, 0, None, 0, spec.sampling_rate, source, True, False
        )
        flows["stream"][:] = streams.get_stream_id(stream, start)
        batches.append(flows)
    if records.count_records(flows := records.concat_records(batches)):
        register_transit_interfaces()
        store.add_segment(writer.write_final_segment(store, flows, now))
    return end


async def export_flows(model: TrafficModel, since: int, clock: Clock) -> None:
    """Send each device's flows to the local flow receiver every _TICK_S, until cancelled."""
    listen_endpoint = Endpoint.from_text(settings.FLOW_LISTEN.split()[0], DEFAULT_PORTS[0])
    collector = (
        "127.0.0.1"
        if ":" in listen_endpoint.host or listen_endpoint.host == "0.0.0.0"
        else listen_endpoint.host
    )
    senders = {spec: _Sender(spec, (collector, listen_endpoint.port)) for spec in topology.DEVICES}
    while True:
        await clock.sleep(since + _TICK_S - clock.get_wall_time())
        # Skip the ticks that a suspend missed.
        since = max(since, floor_to_step(clock.get_wall_time() - 2 * _TICK_S, _TICK_S))
        # sFlow samples are timed by arrival, so they are sent at the start of their tick.
        for spec, flows in conversations.sample_flows(model, np.arange(3) * _TICK_S + since):
            due = since + _TICK_S if spec.flow_protocol == "sFlow" else since
            senders[spec].send_flows(
                records.select_rows(flows, flows["start_ms"] == due * 1000), clock.get_wall_time()
            )
        since += _TICK_S


class _Sender:
    def __init__(self, spec: topology.DeviceSpec, collector: tuple[str, int]) -> None:
        self._spec = spec
        self._collector = collector
        self._socket = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
        self._socket.bind((spec.address, 0))
        self._agent = SflowAgent(spec.address, spec.sampling_rate)
        self._exporter = FlowEncoder(10 if spec.flow_protocol == "IPFIX" else 9)

    def send_flows(self, flows: Records, now: float) -> None:
        datagrams: Iterable[bytes] = self._agent.encode_datagrams(flows)
        if self._spec.flow_protocol != "sFlow":
            templates = self._exporter.encode_templates(now, self._spec.sampling_rate)
            datagrams = [templates, *self._exporter.encode_records(flows, now)]
        for datagram in datagrams:
            with suppress(OSError):
                self._socket.sendto(datagram, self._collector)
