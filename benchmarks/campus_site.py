"""A synthetic inventory of any size, stored through the scan code, with optional history."""

import time
from collections.abc import Sequence
from ipaddress import IPv4Address
from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np

from benchmarks.flows.traffic import ROUTERS, TrafficGenerator
from collectors import mibs
from collectors.discovery.addresses import InterfaceAddress
from collectors.discovery.interfaces import Interface
from collectors.discovery.neighbours import Neighbour, NeighbourRole
from collectors.discovery.scan import DeviceScan
from collectors.snmp.agent import Credentials, Endpoint, RequestLimits
from collectors.store.layout import DAY_S, PORT, STEP_S, SeriesType, floor_to_step
from collectors.store.recent import FLUSH_INTERVAL_S
from collectors.store.samples import Batch, Samples
from collectors.store.writer import append_history
from flows.store import writer
from flows.store.streams import Stream, StreamRegistry

if TYPE_CHECKING:
    from monitoring.inventory.models import Device

PORTS_PER_DEVICE = 50
SPEED_BPS = 10**10
ROUTER_COUNT = 15
_FLOWS_S = 7200
_WRITING_S = 2.5  # per million flows
_FIRST_ADDRESS = IPv4Address("198.18.0.0")
_TYPICAL_RATES = np.array([2e9, 1e9, 3e5, 2e5, 40, 40, 0, 0.1, 0, 0, 0.01])


def get_parent(number: int) -> tuple[int, int]:
    """Return the upstream device and its ifIndex. Routers form a chain, and switches a tree."""
    if number < ROUTER_COUNT:
        return number - 1, 2
    return (number - ROUTER_COUNT) // 20, 3 + (number - ROUTER_COUNT) % 20


def get_uplink_address(router: int, side: int) -> str:
    """Return an address in `router`'s uplink subnet: `side` 1 is upstream, 2 is `router`."""
    return str(_FIRST_ADDRESS + router * 4 + side)


def add_devices(count: int, since: float) -> list[Device]:
    """Add `count` devices. They are paused, because no agent responds for them."""
    from monitoring.inventory import devices, topology
    from monitoring.inventory.discovery import sync
    from monitoring.inventory.models import Adjacency, Device, Sensor

    added_devices = []
    for number, scan in enumerate(_build_scans(count)):
        endpoint = Endpoint(f"127.80.{number // 250}.{number % 250 + 1}", 9)
        device = devices.add_device(
            devices.DeviceSettings(endpoint, Credentials(community="x"), None, STEP_S)
        )
        sync.apply_scans({device: scan}, since)
        sensor_fields = {
            "device": device,
            "source": "bench",
            "oids": ["1.3"],
            "discovered_at": since,
        }
        Sensor.objects.create(kind="cpu", key="cpu", name="CPU", **sensor_fields)
        for port in device.ports.filter(ifindex__lte=2):
            Sensor.objects.create(
                kind="rx_power", key=port.name, name="Rx", port=port, **sensor_fields
            )
        added_devices.append(device)
    topology.rebuild_topology()
    Adjacency.objects.update(since=since)
    Device.objects.update(paused=True, refresh_s=0, added_at=since)
    return added_devices


def _build_interface(ifindex: int) -> Interface:
    return Interface(
        ifindex=ifindex,
        raw_name=f"Te1/0/{ifindex}",
        descr="",
        alias="",
        mac="",
        if_type=6,
        mtu=9000,
        status=1,
        speed_bps=SPEED_BPS,
        duplex=mibs.FULL_DUPLEX,
        counters=dict.fromkeys(mibs.COUNTERS, 64),
        objects={},
        identity={},
    )


def _build_scans(count: int) -> list[DeviceScan]:
    interfaces = [_build_interface(ifindex) for ifindex in range(1, PORTS_PER_DEVICE + 1)]
    neighbours: list[list[Neighbour]] = [[] for _ in range(count)]
    for child in range(1, count):
        ends = (child, 1), get_parent(child)
        for (local, port), (remote, remote_port) in (ends, ends[::-1]):
            neighbour = Neighbour(
                protocol="lldp",
                ifindex=port,
                name=f"box-{remote}",
                chassis_id=f"chassis-{remote}",
                port_id=f"Te1/0/{remote_port}",
                port_descr="",
                addresses=(),
                role=NeighbourRole.SWITCH,
            )
            neighbours[local].append(neighbour)
    return [
        DeviceScan(
            sys_name=f"box-{number}",
            sys_descr="",
            sys_object_id="",
            location="",
            engine_id="",
            chassis_id=f"chassis-{number}",
            interfaces=interfaces,
            addresses=[
                InterfaceAddress(get_uplink_address(number, 2), 1, 30),
                InterfaceAddress(get_uplink_address(number + 1, 1), 2, 30),
            ]
            if number < ROUTER_COUNT
            else [
                InterfaceAddress(f"10.0.{number // 250}.{number % 250 + 1}", PORTS_PER_DEVICE, 16)
            ],
            neighbours=neighbours[number],
            stack_entries=[],
            next_hops=[],
            sensors=[],
            failed_sources=set(),
            profiles=[],
            table_marks=[],
            limits=RequestLimits(),
            problems=[],
        )
        for number in range(count)
    ]


def store_history(
    device: Device, ifindexes: Sequence[int], days: int, rng: np.random.Generator
) -> None:
    """Store `days` of history, and half a flush period of unflushed polls (the average)."""
    from monitoring.core import runtime

    store = runtime.get_series_store()
    flushed_until = floor_to_step(store.clock.get_wall_time(), STEP_S) - FLUSH_INTERVAL_S // 2
    ports = list(device.ports.all())
    owners = {PORT: [port.pk for port in ports if port.ifindex in ifindexes]}
    for sensor in device.sensors.all():
        owners.setdefault(sensor.sensor_type.series_type, []).append(sensor.pk)
    for kind, pks in owners.items():
        append_history(
            store, generate_samples(kind, pks, flushed_until - days * DAY_S, flushed_until, rng)
        )
        polled = [port.pk for port in ports] if kind is PORT else pks
        store_polls(device.pk, kind, polled, flushed_until, rng)


def store_polls(
    device_id: int, kind: SeriesType, owners: list[int], start: int, rng: np.random.Generator
) -> None:
    """Store polls from `start` until now, which stay unflushed for a whole flush period."""
    from monitoring.core import runtime

    store = runtime.get_series_store()
    now = floor_to_step(store.clock.get_wall_time(), STEP_S)
    offset = store.clock.get_wall_time() - store.clock.get_monotonic_time()
    polls = generate_samples(kind, owners, start, now, rng).to_polls()
    store.commit_polls([Batch(device_id, kind, *poll, offset) for poll in polls])
    store.recent.set_due_times({device_id: now + FLUSH_INTERVAL_S})


def store_flows(exporters: Sequence[str], millions: int) -> None:
    from monitoring.core import runtime

    # The flows end at about the time when the last one is written.
    store = runtime.get_flow_store()
    traffic = TrafficGenerator(1)
    now = time.time() + millions * _WRITING_S
    streams = StreamRegistry(store.catalog)
    for address, router in zip(exporters, ROUTERS, strict=False):
        streams.get_stream_id(
            Stream(address, "IPFIX", 0, None, 0, router.rate, "bench", True, False), now
        )
    edges = np.linspace(now - _FLOWS_S, now, millions + 1)
    for start, end in pairwise(edges):
        flows = traffic.generate_flows(10**6, start, end)
        flows["stream"] += 1
        store.add_segment(writer.write_final_segment(store, flows, now))


def generate_samples(
    kind: SeriesType, owners: list[int], start: int, end: int, rng: np.random.Generator
) -> Samples:
    starts = np.tile(np.arange(start, end, STEP_S), len(owners))
    daily = 1.2 + np.sin(starts * 2 * np.pi / DAY_S)
    typical = _TYPICAL_RATES if kind is PORT else [10]
    values = daily[:, None] * typical * rng.lognormal(0, 0.2, (len(starts), len(typical)))
    row_owners = np.repeat(owners, len(starts) // len(owners))
    return Samples(
        kind, row_owners, starts, starts + STEP_S, np.zeros(values.shape, np.uint8), values
    )
