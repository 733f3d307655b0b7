"""Loads the inventory history that determines which exporters are adjacent."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable
from functools import lru_cache
from typing import Any, NamedTuple

from django.db.models import Exists, F, OuterRef, Q, QuerySet

from collectors.discovery.identity import is_identifying_address
from collectors.mibs import OperStatus
from monitoring.core.prepared_queries import prepare_query
from monitoring.core.times import Window
from monitoring.inventory.models import (
    Address,
    Adjacency,
    InterfaceStack,
    Neighbour,
    Port,
    PortAttribute,
)

# ifType: propVirtual, l2vlan and l3ipvlan. Subinterfaces and VLAN interfaces have these.
_VLAN_TYPES = (53, 135, 136)
# With other, softwareLoopback and ieee8023adLag, the types that no cable plugs into.
_VIRTUAL_TYPES = (*_VLAN_TYPES, 1, 24, 161)
# Parsing every port's address would otherwise be half of the time to load the history.
_is_identifying_address = lru_cache(maxsize=16_384)(is_identifying_address)


class TemporalRow(NamedTuple):
    since: float
    until: float
    values: tuple[Any, ...]


def select_valid_rows(rows: Iterable[TemporalRow], timestamp: float) -> list[tuple[Any, ...]]:
    return [values for since, until, values in rows if since <= timestamp < until]


class AdjacencyHistory:
    """A port's first scan is assumed to be valid for all earlier time, for imported flows."""

    def __init__(self, exporter_devices: Collection[int], window: Window) -> None:
        self._window = window
        self._up_ports: dict[int, set[int]] = {}
        self.port_devices: dict[int, int] = {}
        self.adjacencies = self._load_adjacencies()  # two ports, and whether a subnet joins them
        self.addresses = self._load_addresses()  # a port and its subnet
        # The upper port, the lower one, and whether it is a LAG.
        self.stack_entries = self._convert_rows(_fetch_stack_entries(window.start, window.end))
        self.vlan_ports = self._load_vlan_ports(exporter_devices)
        self.ports = self._list_transit_ports(exporter_devices)
        self.ifindexes = self._convert_rows(  # a port and its ifIndex
            _fetch_ifindexes(window.start, window.end, list(self.ports)) if self.ports else []
        )

    def _convert_rows(self, rows: Iterable[tuple[Any, ...]]) -> list[TemporalRow]:
        """`rows` are from `_select_rows`. Each one's port is added to `port_devices`."""
        dated_rows = []
        for since, until, is_backdated, device, *values in rows:
            self.port_devices[values[0]] = device
            start = -math.inf if is_backdated or since is None else since
            dated_rows.append(TemporalRow(start, until or math.inf, tuple(values)))
        return dated_rows

    def _load_adjacencies(self) -> list[TemporalRow]:
        rows = self._convert_rows(_fetch_adjacencies(self._window.start, self._window.end))
        self.port_devices |= {far: device for _, _, (_, far, _, device) in rows}
        return [
            TemporalRow(since, until, (near, far, basis == "subnet"))
            for since, until, (near, far, basis, _) in rows
        ]

    def _load_addresses(self) -> list[TemporalRow]:
        rows = self._convert_rows(_fetch_addresses(self._window.start, self._window.end))
        return [
            TemporalRow(since, until, (port, subnet))
            for since, until, (port, subnet, ip) in rows
            if _is_identifying_address(ip)
        ]

    def _load_vlan_ports(self, devices: Collection[int]) -> set[int]:
        """Also add the stack entries of subinterfaces that only their names identify."""
        stacked = {upper for _, _, (upper, _, _) in self.stack_entries}
        parents = defaultdict(list)
        vlan_ports = set()
        for pk, device, name in _fetch_vlan_ports(list(devices)):
            self.port_devices[pk] = device
            if "." not in name:
                vlan_ports.add(pk)
            elif pk not in stacked:
                parents[device, name.rpartition(".")[0]].append(pk)
        names = [name for _, name in parents]
        for pk, device, name in _fetch_named_ports(list(devices), names) if names else []:
            self.stack_entries += [
                TemporalRow(-math.inf, math.inf, (upper, pk, False))
                for upper in parents.get((device, name), ())
            ]
        for _, _, (upper, lower, is_lag) in self.stack_entries:
            self.port_devices[lower] = self.port_devices[upper]
            if is_lag:
                vlan_ports.discard(upper)
        return vlan_ports

    def _list_transit_ports(self, devices: Collection[int]) -> set[int]:
        """Return the exporters' ports that can connect to another device."""
        subnets = defaultdict(set)
        for _, _, (port, subnet) in self.addresses:
            subnets[subnet].add(port)
        ports = {port for _, _, adjacency in self.adjacencies for port in adjacency[:2]}
        for members in subnets.values():
            if len({self.port_devices[port] for port in members}) > 1:
                ports |= members
        stack_pairs = [
            entry[:2] for _, _, entry in self.stack_entries if entry[0] not in self.vlan_ports
        ]
        while True:
            stacked = {port for pair in stack_pairs if not ports.isdisjoint(pair) for port in pair}
            if stacked <= ports:
                break
            ports |= stacked
        return {port for port in ports | self.vlan_ports if self.port_devices[port] in devices}

    def list_changes(self) -> set[float]:
        rows = [*self.adjacencies, *self.ifindexes]
        rows += [
            row for row in (*self.stack_entries, *self.addresses) if row.values[0] in self.ports
        ]
        return {timestamp for row in rows for timestamp in row[:2] if math.isfinite(timestamp)}

    def list_up_ports(self, devices: Collection[int]) -> dict[int, set[int]]:
        """Return, by device, the physical ports that were up at any time in the range."""
        if missing := set(devices) - self._up_ports.keys():
            self._up_ports |= {device: set() for device in missing}
            for device, port in _fetch_up_ports(
                self._window.start, self._window.end, list(missing)
            ):
                self._up_ports[device].add(port)
        return {device: self._up_ports[device] for device in devices}


def _select_rows(
    rows: QuerySet[Any], start: float, end: float, is_initial: Q, *fields: str
) -> QuerySet[Any, tuple[Any, ...]]:
    """Select the period, `is_initial`, the device and `fields`, of which the first is a port."""
    selected: QuerySet[Any] = rows.annotate(is_initial=is_initial).filter(
        Q(since=None) | Q(since__lt=end) | is_initial, Q(until=None) | Q(until__gt=start)
    )
    return selected.values_list("since", "until", "is_initial", f"{fields[0]}__device", *fields)


@prepare_query
def _fetch_adjacencies(start: float, end: float) -> QuerySet[Any, tuple[Any, ...]]:
    evidence = Q(port=OuterRef("near")) | Q(port=OuterRef("far"))
    evidence &= _is_initial("port") & (Q(until=None) | Q(until__gt=OuterRef("since")))
    is_initial = Q(Exists(Neighbour.objects.filter(evidence)))
    fields = ("near", "far", "basis", "far__device")
    return _select_rows(Adjacency.objects.all(), start, end, is_initial, *fields)


@prepare_query
def _fetch_addresses(start: float, end: float) -> QuerySet[Any, tuple[Any, ...]]:
    addresses = Address.objects.exclude(network="")
    return _select_rows(addresses, start, end, _is_initial("port"), "port", "network", "ip")


@prepare_query
def _fetch_stack_entries(start: float, end: float) -> QuerySet[Any, tuple[Any, ...]]:
    entries = InterfaceStack.objects.all()
    return _select_rows(entries, start, end, _is_initial("upper"), "upper", "lower", "is_lag")


@prepare_query
def _fetch_ifindexes(start: float, end: float, ports: list[int]) -> QuerySet[Any, tuple[Any, ...]]:
    ifindexes = PortAttribute.objects.filter(kind=PortAttribute.Kind.IFINDEX, port__id__in=ports)
    return _select_rows(ifindexes, start, end, _is_initial("port"), "port", "value")


@prepare_query
def _fetch_vlan_ports(devices: list[int]) -> QuerySet[Any, tuple[int, int, str]]:
    ports = Port.objects.filter(device__id__in=devices, if_type__in=_VLAN_TYPES)
    return ports.order_by().values_list("pk", "device", "name")


@prepare_query
def _fetch_named_ports(devices: list[int], names: list[str]) -> QuerySet[Any, tuple[int, int, str]]:
    ports = Port.objects.filter(device__id__in=devices, name__in=names)
    return ports.order_by().values_list("pk", "device", "name")


@prepare_query
def _fetch_up_ports(start: float, end: float, devices: list[int]) -> QuerySet[Any, tuple[int, int]]:
    statuses = PortAttribute.objects.filter(
        Q(since=None) | Q(since__lt=end) | _is_initial("port"),
        Q(until=None) | Q(until__gt=start),
        kind=PortAttribute.Kind.STATUS,
        value=int(OperStatus.UP),
        port__device__id__in=devices,
    )
    return statuses.exclude(port__if_type__in=_VIRTUAL_TYPES).values_list("port__device", "port")


def _is_initial(port_field: str) -> Q:
    """Match a row that dates from its port's first scan."""
    return Q(since__lte=F(f"{port_field}__discovered_at"))
