"""Infers each port's role from the evidence about it. No database access."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from collectors.discovery.neighbours import NeighbourRole
from collectors.mibs import ETHERNET_TYPES, LOOPBACK_TYPE, VLAN_TYPES
from monitoring.inventory.models import PortRole, RoleBasis
from monitoring.inventory.roles.keywords import parse_role_keywords, parse_role_label

MIN_SERVER_SPEED_BPS = 10**10
_MULTIGIGABIT_SPEEDS_BPS = (2_500_000_000, 5_000_000_000)
_ENDPOINT_NEIGHBOURS = (NeighbourRole.PHONE, NeighbourRole.ACCESS_POINT)
# Linux reports these as 10 Gb/s Ethernet, and each lasts only as long as its container or VM.
_VIRTUAL_NAME = re.compile(r"veth|tap|tun|vnet|vif|docker|br-|virbr|cali|lxc")
_PRIORITIES = {role: priority for priority, role in enumerate(PortRole)}


class Inference(NamedTuple):
    role: PortRole
    basis: RoleBasis


_DEFAULT = Inference(PortRole.ACCESS, RoleBasis.DEFAULT)


@dataclass(slots=True)
class PortEvidence:
    device_id: int
    name: str
    description: str
    if_type: int | None
    speed_bps: int | None  # None unless it is up: a port that is down may report its maximum
    has_been_up: bool
    is_trunk: bool
    neighbour_roles: tuple[str, ...] = ()
    adjacent_device_id: int | None = None
    # Of its small subnets: the longest has this many host bits, and one has a monitored peer.
    subnet_host_bits: int | None = None
    has_monitored_peer: bool = False
    parent_id: int | None = None  # of a subinterface
    lag_id: int | None = None

    @property
    def is_ethernet(self) -> bool:
        is_virtual = self.parent_id is not None or _VIRTUAL_NAME.match(self.name)
        return self.if_type in ETHERNET_TYPES and not is_virtual

    @property
    def is_vlan(self) -> bool:
        return self.if_type in VLAN_TYPES and self.parent_id is None


class _DeviceProfile(NamedTuple):
    is_edge: bool  # most of its ports in use lead to end stations
    is_multigigabit: bool
    lacks_uplink: bool  # no neighbour is known, and most of its ports are slower than a server's


def infer_roles(ports: Mapping[int, PortEvidence]) -> dict[int, Inference]:
    """`ports` and the result are keyed by port ID."""
    profiles = _build_device_profiles(ports.values())
    inferences = {
        port_id: inference
        for port_id, port in ports.items()
        if (inference := _infer_direct_role(port, profiles))
    }
    subinterface_ids = defaultdict(list)
    member_ids = defaultdict(list)
    for port_id, port in ports.items():
        if port.parent_id is not None:
            subinterface_ids[port.parent_id].append(port_id)
        if port.lag_id is not None:
            member_ids[port.lag_id].append(port_id)
    for parent_id, children in subinterface_ids.items():
        if (role := _find_highest_role(children, inferences)) not in (None, PortRole.ACCESS):
            _assign_role([parent_id], Inference(role, RoleBasis.SUBINTERFACE), inferences)
    for lag_id, members in member_ids.items():
        role = _find_highest_role([lag_id, *members], inferences) or PortRole.SERVER
        _assign_role([lag_id, *members], Inference(role, RoleBasis.LAG), inferences)
    return {
        port_id: inferences.get(port_id) or _infer_role_from_speed(port, profiles[port.device_id])
        for port_id, port in ports.items()
    }


def _infer_direct_role(
    port: PortEvidence, profiles: Mapping[int, _DeviceProfile]
) -> Inference | None:
    """Use the strongest evidence. Return ACCESS only for evidence of an end-user device."""
    if port.if_type == LOOPBACK_TYPE:
        return _DEFAULT
    if role := parse_role_label(port.description):
        return Inference(role, RoleBasis.DESCRIPTION)
    # A /29 on a VLAN is a small LAN. On a routed port it is a common provider handoff.
    is_point_to_point = port.subnet_host_bits is not None and (
        port.subnet_host_bits <= 2 or not port.is_vlan
    )
    if is_point_to_point and port.has_monitored_peer:
        return Inference(PortRole.CORE, RoleBasis.ADJACENCY)
    if port.adjacent_device_id is not None:
        ends = (profiles[port.device_id], profiles[port.adjacent_device_id])
        role = PortRole.UPLINK if any(end.is_edge for end in ends) else PortRole.CORE
        is_host = NeighbourRole.HOST in port.neighbour_roles
        return Inference(PortRole.SERVER if is_host else role, RoleBasis.ADJACENCY)
    if is_point_to_point:
        return Inference(PortRole.EXTERNAL, RoleBasis.SUBNET)
    if not port.is_trunk and any(role in _ENDPOINT_NEIGHBOURS for role in port.neighbour_roles):
        return Inference(PortRole.ACCESS, RoleBasis.ADJACENCY)
    # A VLAN's description names its users, and it goes down when the last of them does.
    role = None if port.is_vlan else parse_role_keywords(port.description)
    if port.is_trunk and role in (None, PortRole.ACCESS):
        return Inference(PortRole.UPLINK, RoleBasis.ADJACENCY)
    return Inference(role, RoleBasis.DESCRIPTION) if role else None


def _infer_role_from_speed(port: PortEvidence, device: _DeviceProfile) -> Inference:
    speed_bps = port.speed_bps or 0
    if speed_bps < MIN_SERVER_SPEED_BPS or not port.is_ethernet:
        return _DEFAULT
    if device.lacks_uplink:
        return Inference(PortRole.UPLINK, RoleBasis.SPEED)
    if device.is_multigigabit and speed_bps == MIN_SERVER_SPEED_BPS:
        return _DEFAULT  # its access ports negotiate up to this speed
    return Inference(PortRole.SERVER, RoleBasis.SPEED)


def _build_device_profiles(ports: Iterable[PortEvidence]) -> dict[int, _DeviceProfile]:
    used_ports: dict[int, list[PortEvidence]] = defaultdict(list)
    for port in ports:
        device_ports = used_ports[port.device_id]
        if port.has_been_up and port.is_ethernet:
            device_ports.append(port)
    return {device_id: _build_device_profile(used) for device_id, used in used_ports.items()}


def _build_device_profile(ports: Collection[PortEvidence]) -> _DeviceProfile:
    network_count = sum(port.is_trunk or port.subnet_host_bits is not None for port in ports)
    slow_count = sum((port.speed_bps or 0) < MIN_SERVER_SPEED_BPS for port in ports)
    return _DeviceProfile(
        is_edge=network_count * 2 < len(ports),
        is_multigigabit=any(port.speed_bps in _MULTIGIGABIT_SPEEDS_BPS for port in ports),
        lacks_uplink=not network_count and slow_count * 2 > len(ports),
    )


def _find_highest_role(
    port_ids: Iterable[int], inferences: Mapping[int, Inference]
) -> PortRole | None:
    roles = (inferences[port_id].role for port_id in port_ids if port_id in inferences)
    return min(roles, key=_PRIORITIES.__getitem__, default=None)


def _assign_role(
    port_ids: Iterable[int], inference: Inference, inferences: dict[int, Inference]
) -> None:
    """Assign `inference` to the ports that have no role yet, or only ACCESS."""
    for port_id in port_ids:
        if inferences.get(port_id, _DEFAULT).role == PortRole.ACCESS:
            inferences[port_id] = inference
