"""The MIB objects that each simulated device's agent serves."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from pysnmp.proto.rfc1902 import Counter32, Integer

from collectors import mibs
from collectors.clock import Clock
from collectors.snmp.values import Oid
from collectors.store.layout import DAY_S
from monitoring.demo import conversations, mib_objects, topology, vendor
from monitoring.demo.topology import CableEnd, DeviceSpec, PortSpec
from monitoring.demo.traffic_model import Floats, TrafficModel

CounterReader = Callable[[CableEnd, str], int]

_LAG_TYPE = 161
_VLAN = 11
_VLAN_IFINDEX = 100


def get_boot_time(spec: DeviceSpec, model: TrafficModel) -> int:
    return model.first_start - (40 + 37 * topology.DEVICES.index(spec)) * DAY_S


def build_gauges(
    spec: DeviceSpec, model: TrafficModel
) -> dict[Oid, tuple[Callable[[Floats], Floats], int]]:
    """Return each gauge's value as a function of time, and the agent's scale factor for it."""
    gauges_by_oid: dict[Oid, tuple[Callable[[Floats], Floats], int]] = {
        (*mibs.HR_PROCESSOR_LOAD, cpu_number): (
            partial(model.compute_cpu_percent, spec.name, cpu_number),
            1,
        )
        for cpu_number in range(1, spec.cpu_count + 1)
    }
    if spec.name.startswith("core"):
        gauges_by_oid[(*vendor.FABRIC, 0)] = partial(model.compute_fabric_percent, spec.name), 1
    for port in topology.list_ports(spec.name):
        for column in (vendor.RX_POWER, vendor.TX_POWER) if port.has_optics else ():
            gauges_by_oid[(*column, port.ifindex)] = (
                partial(model.compute_optical_dbm, port.end, column == vendor.RX_POWER),
                100,
            )
    return gauges_by_oid


def build_vendor_counters(spec: DeviceSpec) -> dict[Oid, tuple[CableEnd, str, float]]:
    """Return each vendor counter as (port, standard counter, fraction of that counter)."""
    counters_by_oid: dict[Oid, tuple[CableEnd, str, float]] = {}
    for port in topology.list_ports(spec.name):
        for queue, fraction in enumerate(vendor.QUEUE_FRACTIONS if port.has_optics else ()):
            counters_by_oid[(*vendor.QUEUE_DISCARDS, port.ifindex, queue)] = (
                port.end,
                "out_discards",
                fraction,
            )
        if port.end == topology.HALF_DUPLEX:
            counters_by_oid[(*vendor.LATE_COLLISIONS, port.ifindex)] = (
                port.end,
                "out_unicast",
                vendor.LATE_COLLISIONS_PER_PACKET,
            )
    return counters_by_oid


def build_device_objects(
    spec: DeviceSpec, model: TrafficModel, read_counter: CounterReader, clock: Clock
) -> dict[Oid, Any]:
    def read_gauge(compute_values: Callable[[Floats], Floats], factor: int) -> Any:
        return Integer(round(compute_values(np.array([clock.get_wall_time()]))[0] * factor))

    def read_vendor_counter(end: CableEnd, name: str, fraction: float) -> Any:
        return Counter32(int(read_counter(end, name) * fraction) % 2**32)

    ports = topology.list_ports(spec.name)
    objects = mib_objects.build_system_objects(
        spec.name,
        f"Simulated {spec.role} of the Peakhold demo",
        spec.location,
        vendor.ENTERPRISE,
        lambda: clock.get_wall_time() - get_boot_time(spec, model),
    )
    objects |= mib_objects.build_chassis_objects(spec.mac) | {mibs.IF_NUMBER: Integer(len(ports))}
    objects |= {
        name: partial(read_gauge, *source) for name, source in build_gauges(spec, model).items()
    }
    objects |= {
        name: partial(read_vendor_counter, *source)
        for name, source in build_vendor_counters(spec).items()
    }
    for port in ports:
        objects |= _build_port_objects(spec, port, read_counter)
        if port.peer == topology.DETECTOR:
            mac = b"\2\0\0\2\0\1"
            host, _ = conversations.get_host_addresses(topology.BURST)
            objects |= mib_objects.build_vlan_objects(
                _VLAN_IFINDEX, _VLAN, spec.mac, f"{topology.DETECTOR_GATEWAY}/24"
            )
            objects |= mib_objects.build_arp_entry(_VLAN_IFINDEX, host, mac)
            objects |= mib_objects.build_fdb_entry(port.ifindex, _VLAN, mac)
            objects[mibs.IF_NUMBER] = Integer(len(ports) + 1)
    return objects


def _build_port_objects(
    spec: DeviceSpec, port: PortSpec, read_counter: CounterReader
) -> dict[Oid, Any]:
    objects = mib_objects.build_interface_objects(
        port.ifindex,
        name=port.end.port,
        alias=port.alias,
        mac=spec.mac[:-1] + bytes([port.ifindex]),
        speed_bps=port.speed_bps,
        is_up=port.peer is not None,
        count=partial(read_counter, port.end),
        if_type=_LAG_TYPE if port.is_lag else mib_objects.ETHERNET,
    )
    if port.address:
        objects |= mib_objects.build_address_objects(port.ifindex, port.address)
    if port.is_lag:
        return objects
    if port.peer:
        objects[(*mibs.DUPLEX_STATUS, port.ifindex)] = Integer(
            mibs.HALF_DUPLEX if port.end == topology.HALF_DUPLEX else mibs.FULL_DUPLEX
        )
    if port.lag:
        lag = next(other for other in topology.list_ports(spec.name) if other.end == port.lag)
        objects[(*mibs.IF_STACK_STATUS, lag.ifindex, port.ifindex)] = Integer(1)
    if isinstance(port.peer, CableEnd):
        remote_spec = topology.get_device(port.peer.device)
        objects |= mib_objects.build_lldp_neighbour(
            port.ifindex, remote_spec.name, remote_spec.mac, port.peer.port, remote_spec.address
        )
    elif port.peer in topology.ENDPOINTS:
        name, capabilities = topology.ENDPOINTS[port.peer]
        objects |= mib_objects.build_lldp_neighbour(
            port.ifindex,
            name,
            b"\2\0\0\1" + spec.mac[4:],
            "eth0",
            f"127.77.1.{spec.mac[4]}",
            capabilities,
        )
    return objects
