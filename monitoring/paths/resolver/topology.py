"""The network's topology during a window. Devices and ports are loaded on first use."""

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from ipaddress import IPv4Network, IPv6Network, ip_address, ip_network
from typing import Any, NamedTuple

from django.db.models import Q, QuerySet

from collectors.store.layout import DAY_S
from monitoring.core.prepared_queries import prepare_query
from monitoring.core.times import Window
from monitoring.inventory.models import Address, Adjacency, Device, InterfaceStack, Port
from monitoring.paths.models import ArpEntry, FdbEntry, Vrf

Network = IPv4Network | IPv6Network

POINT_TO_POINT_ADDRESS_COUNT = 4  # at most, as in a /30

_LOOPBACK_IF_TYPE = 24
_TUNNEL_IF_TYPES = (131, 150, 166)
_VLAN_IF_TYPES = (53, 135, 136, 209)
_LOOPBACK_NAME = re.compile(r"lo(opback)? ?[\d.]*", re.IGNORECASE)
_VLAN_NAME = re.compile(r"(vl|vlan|vlanif|vlan-interface|irb|bvi|bdi|ve)[ .]?\d+", re.IGNORECASE)
_MAX_STACK_DEPTH = 5
_MAX_LOOKAHEAD_S = 7 * DAY_S  # for an ARP or FDB entry that was first seen after the window


class LinkEnd(NamedTuple):
    """An adjacency, as seen from one of its ports."""

    port_id: int
    remote_port_id: int
    remote_device_id: int
    is_routed: bool  # known only from a shared subnet


@dataclass
class _DeviceTopology:
    device: Device
    networks: list[tuple[Network, Port]] = field(default_factory=list)


def _query_ports() -> QuerySet[Port]:
    return Port.objects.select_related("link").defer("polled_objects", "identity")


@prepare_query
def _select_port(port_id: int) -> QuerySet[Port]:
    return _query_ports().filter(pk=port_id)


@prepare_query
def _select_port_by_name(device_id: int, name: str) -> QuerySet[Port]:
    return _query_ports().filter(device=device_id, name=name)[:1]


def is_loopback(port: Port) -> bool:
    return port.if_type == _LOOPBACK_IF_TYPE or bool(_LOOPBACK_NAME.fullmatch(port.name))


def is_tunnel(port: Port) -> bool:
    return port.if_type in _TUNNEL_IF_TYPES


def parse_vlan_id(port: Port) -> int | None:
    """The VLAN ID in the name of a VLAN interface or subinterface."""
    digits = re.search(r"(?<=[a-z .])\d{1,4}$", port.name.lower())
    return int(digits[0]) if digits and ("." in port.name or _VLAN_NAME.match(port.name)) else None


class Topology:
    def __init__(self, window: Window) -> None:
        self.window = window
        self._devices: dict[int, _DeviceTopology] = {}
        self._ports: dict[int, Port] = {}
        self._member_ids: dict[int, list[int]] = defaultdict(list)  # by LAG
        self._lower_ids: dict[int, list[int]] = defaultdict(list)  # by other upper interface
        self._vrf_names: dict[int, str] = {}

    def filter_rows(self, model: Any) -> Any:
        """The rows of a temporal `model` with a port that overlap the window.

        Rows of devices that were removed before the window are excluded.
        """
        is_present = Q(port__device__removed_at=None) | Q(
            port__device__removed_at__gt=self.window.start
        )
        return model.objects.filter_overlapping(self.window.start, self.window.end).filter(
            is_present
        )

    def load_devices(self, device_ids: Iterable[int]) -> None:
        """Load the subnets, interface stacks and VRFs of the devices not yet loaded."""
        new_ids = set(device_ids) - self._devices.keys()
        if not new_ids:
            return
        for device in Device.objects.filter(pk__in=new_ids):
            self._devices[device.pk] = _DeviceTopology(device)

        bounds = self.window.start, self.window.end
        addresses = Address.objects.filter_overlapping(*bounds).filter(port__device__in=new_ids)
        for port in _query_ports().filter(pk__in=addresses.values("port")):
            self._register_port(port)
        prefixes = addresses.exclude(network="").values_list("port", "network").distinct()
        for port_id, prefix in prefixes:
            network = ip_network(prefix)
            port = self._load_port(port_id)
            if not (network.is_link_local or is_loopback(port)):
                self._devices[port.device_id].networks.append((network, port))

        stack = InterfaceStack.objects.filter_overlapping(*bounds).filter(upper__device__in=new_ids)
        for upper_id, lower_id, is_lag in stack.values_list("upper", "lower", "is_lag").distinct():
            ids_by_upper = self._member_ids if is_lag else self._lower_ids
            ids_by_upper[upper_id].append(lower_id)

        vrfs = Vrf.objects.filter_overlapping(*bounds).filter(port__device__in=new_ids)
        self._vrf_names |= dict(vrfs.values_list("port", "name"))

    def get_port(self, device_id: int, port_id: int) -> Port:
        self.load_devices([device_id])
        return self._load_port(port_id)

    def _load_port(self, port_id: int) -> Port:
        """A path uses few of a device's ports, so those without an address are loaded singly."""
        return self._ports.get(port_id) or self._register_port(_select_port(port_id)[0])

    def _register_port(self, port: Port) -> Port:
        """Return the only instance of `port`, whose device must be loaded."""
        port.device = self._devices[port.device_id].device
        return self._ports.setdefault(port.pk, port)

    def get_networks(self, device_id: int) -> list[tuple[Network, Port]]:
        """The device's subnets with their interfaces, except link-local and loopback ones."""
        self.load_devices([device_id])
        return self._devices[device_id].networks

    def list_port_networks(self, port: Port) -> list[Network]:
        return [network for network, owner in self.get_networks(port.device_id) if owner == port]

    def list_members(self, lag: Port) -> list[Port]:
        member_ids = self._member_ids.get(lag.pk, ())
        return [self.get_port(lag.device_id, member_id) for member_id in member_ids]

    def get_vrf(self, port: Port) -> str:
        return self._vrf_names.get(port.pk, "")

    def find_connected_ports(self, device_id: int, ip: str) -> list[Port]:
        """The interfaces with the longest prefix that contains `ip`; one for each VRF."""
        address = ip_address(ip)
        matches = [
            (network.prefixlen, port)
            for network, port in self.get_networks(device_id)
            if address in network
        ]
        max_length = max((length for length, _ in matches), default=0)
        return list(dict.fromkeys(port for length, port in matches if length == max_length))

    def list_physical_ports(self, port: Port, depth: int = 0) -> list[Port]:
        """The physical ports and LAGs under an interface. Empty if the device reports none."""
        self.load_devices([port.device_id])
        if port.pk in self._member_ids or depth > _MAX_STACK_DEPTH:
            return [port]
        lower_ports = [self._load_port(port_id) for port_id in self._lower_ids.get(port.pk, ())]
        parent_name = port.name.rpartition(".")[0]
        if not lower_ports and parent_name and not _VLAN_NAME.match(port.name):
            parents = _select_port_by_name(port.device_id, parent_name)
            lower_ports = list(map(self._register_port, parents))
        if lower_ports:
            physical_ports = dict.fromkeys(
                physical
                for lower in lower_ports
                for physical in self.list_physical_ports(lower, depth + 1)
            )
            member_ids = {
                member_id
                for physical in physical_ports
                for member_id in self._member_ids.get(physical.pk, ())
            }
            return [physical for physical in physical_ports if physical.pk not in member_ids]
        is_vlan = port.if_type in _VLAN_IF_TYPES or _VLAN_NAME.fullmatch(port.name)
        return [] if is_vlan or is_loopback(port) or is_tunnel(port) else [port]

    def get_lag_or_port(self, device_id: int, port_id: int) -> Port:
        """The port's LAG if it is a member, and otherwise the port."""
        return self.get_port(device_id, self.lag_ids.get(port_id, port_id))

    def find_remote_port(self, port: Port) -> Port | None:
        """The only port that is adjacent to a physical port or LAG.

        A routed adjacency joins the physical ports under its two interfaces.
        """
        remote_ports: set[Port] = set()
        for end in self.link_ends[port.device_id]:
            if end.port_id == port.pk or (
                end.is_routed
                and self.list_physical_ports(self.get_port(port.device_id, end.port_id)) == [port]
            ):
                remote = self.get_port(end.remote_device_id, end.remote_port_id)
                remote_ports.update(self.list_physical_ports(remote) if end.is_routed else [remote])
        return remote_ports.pop() if len(remote_ports) == 1 else None

    @cached_property
    def lag_ids(self) -> dict[int, int]:
        """By member port ID."""
        stack = InterfaceStack.objects.filter_overlapping(self.window.start, self.window.end)
        return dict(stack.filter(is_lag=True).values_list("lower", "upper"))

    @cached_property
    def link_ends(self) -> dict[int, set[LinkEnd]]:
        """By device ID. LAG members are replaced by their LAG."""
        adjacencies = Adjacency.objects.filter_overlapping(self.window.start, self.window.end)
        rows = adjacencies.values_list("near", "far", "near__device", "far__device", "basis")
        ends: dict[int, set[LinkEnd]] = defaultdict(set)
        for near_id, far_id, near_device_id, far_device_id, basis in rows:
            near_id = self.lag_ids.get(near_id, near_id)
            far_id = self.lag_ids.get(far_id, far_id)
            is_routed = basis == "subnet"
            ends[near_device_id].add(LinkEnd(near_id, far_id, far_device_id, is_routed))
            ends[far_device_id].add(LinkEnd(far_id, near_id, near_device_id, is_routed))
        return ends

    def list_subnet_ports(self, networks: Iterable[Network]) -> list[Port]:
        """Every monitored interface with an address in one of `networks`."""
        addresses = self.filter_rows(Address).filter(network__in=map(str, networks))
        rows = list(addresses.values_list("port__device", "port").distinct())
        self.load_devices(device_id for device_id, _ in rows)
        return [self.get_port(device_id, port_id) for device_id, port_id in rows]

    def find_mac(self, ip: str, gateway: Port) -> str:
        """From the ARP table of `gateway`'s router, preferring `gateway`. Empty if unknown."""
        entries = self._select_entries(
            list(ArpEntry.objects.filter(ip=ip, port__device=gateway.device_id))
        )
        entries = [entry for entry in entries if entry.port_id == gateway.pk] or entries
        return entries[0].mac if entries else ""

    def find_fdb_entries(self, mac: str, vlan: int | None) -> dict[int, list[FdbEntry]]:
        """By device ID, the entries for `mac`: only those in `vlan`, if any device has one."""
        if not mac:
            return {}
        entries = list(
            FdbEntry.objects.filter(mac=mac)
            .select_related("port")
            .only("since", "until", "seen_at", "vlan", "port__device")
        )
        entries = [entry for entry in entries if entry.vlan in (vlan, 0)] or entries
        entries_by_device = defaultdict(list)
        for entry in entries:
            entries_by_device[entry.port.device_id].append(entry)
        return {
            device_id: self._select_entries(device_entries)
            for device_id, device_entries in entries_by_device.items()
        }

    def _select_entries[E: (ArpEntry, FdbEntry)](self, entries: list[E]) -> list[E]:
        """The entries that overlap the window, newest first; or else the first one after it."""
        start, end = self.window.start, self.window.end
        overlapping = [
            entry for entry in entries if (entry.since or 0) < end and (entry.until or end) > start
        ]
        if overlapping:
            return sorted(overlapping, key=lambda entry: -(entry.since or 0))
        later = [entry for entry in entries if end <= (entry.since or 0) < end + _MAX_LOOKAHEAD_S]
        return sorted(later, key=lambda entry: entry.since or 0)[:1]
