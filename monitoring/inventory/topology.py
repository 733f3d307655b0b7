"""Derives the adjacencies between ports from neighbour tables and point-to-point subnets."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from typing import Any, NamedTuple

from django.db import models, transaction
from django.db.models import F, Q, QuerySet

from collectors.discovery.identity import is_identifying_address
from collectors.discovery.neighbours import NeighbourRole
from collectors.mibs import OperStatus
from monitoring.core import runtime, units
from monitoring.inventory import port_attributes
from monitoring.inventory.models import (
    Address,
    Adjacency,
    AdjacencyBasis,
    Device,
    InterfaceStack,
    Neighbour,
    Port,
)
from monitoring.inventory.roles import assignment

type _PortPair = tuple[int, int]  # the lower port ID first
type _NeighbourRow = Any  # a named tuple of port, port__device and Neighbour.ADVERTISED_FIELDS

_IS_MONITORED = Q(port__removed_at=None, port__device__removed_at=None)
_POINT_TO_POINT = Q(prefix_length__in=[30, 31], ip__contains=".") | Q(prefix_length__in=[126, 127])
# In descending priority: other vendors' switches forward CDP frames as ordinary traffic.
_NEIGHBOUR_PROTOCOLS = (AdjacencyBasis.LLDP, AdjacencyBasis.CDP)
# In descending priority: a port's field, the advertised one, and whether both are abbreviated.
_PORT_KEYS = (
    ("name", "remote_port_id", False),
    ("descr", "remote_port_id", False),
    ("mac", "remote_port_id", False),
    ("descr", "remote_port_descr", False),
    ("name", "remote_port_descr", False),
    ("name", "remote_port_id", True),
    ("alias", "remote_port_id", False),
    ("ifindex", "remote_port_id", False),
)


class MismatchType(models.TextChoices):
    DUPLEX = "duplex", "Duplex mismatch"
    SPEED = "speed", "Speed mismatch"


class Mismatch(NamedTuple):
    """An adjacency whose ports differ in duplex or speed. The values are formatted for display."""

    adjacency: Adjacency
    kind: MismatchType
    near_value: str
    far_value: str

    @property
    def detail(self) -> str:
        return (
            f"{self.adjacency.near} runs at {self.near_value}, "
            f"and {self.adjacency.far} at {self.far_value}."
        )

    @property
    def text(self) -> str:
        return f"{self.kind.label}: {self.detail}"


def rebuild_topology(changed_device_ids: Collection[int] | None = None) -> None:
    """Update the adjacencies and trunks of all devices, since a new one can complete any.

    Update the roles that can depend on those or on `changed_device_ids`; all if that is None.
    """
    neighbours: list[_NeighbourRow] = list(
        Neighbour.objects.filter_current()
        .filter(_IS_MONITORED)
        .values_list("port", "port__device", *Neighbour.ADVERTISED_FIELDS, named=True)
    )
    lag_by_member = dict(
        InterfaceStack.objects.filter_current().filter(is_lag=True).values_list("lower", "upper")
    )
    bases, trunk_ids = _match_neighbours(neighbours)
    for near_id, far_id in list(bases):
        if near_id in lag_by_member and far_id in lag_by_member:
            bases[_sort_pair(lag_by_member[near_id], lag_by_member[far_id])] = AdjacencyBasis.LAG
    adjacent_ids = _collect_port_ids(bases)
    addresses = Address.objects.filter_current().filter(_IS_MONITORED, _POINT_TO_POINT)
    for pair in _find_subnet_pairs(addresses):
        if adjacent_ids.isdisjoint(pair):
            bases[pair] = AdjacencyBasis.SUBNET

    trunk_ids |= _collect_port_ids(bases)
    trunk_ids |= {row.port for row in neighbours if row.role == NeighbourRole.SWITCH}
    trunk_ids |= {lag_by_member[port_id] for port_id in trunk_ids if port_id in lag_by_member}
    rows = {(*pair, basis) for pair, basis in bases.items()}
    fields = ("near_id", "far_id", "basis")
    with transaction.atomic():
        adjacencies = Adjacency.objects.filter_current()
        changed_rows = rows ^ set(adjacencies.values_list(*fields))
        port_attributes.sync_current_rows(
            adjacencies, fields, sorted(rows), runtime.get_current_time()
        )
        trunks = Port.objects.filter(is_trunk=True).order_by()
        old_trunk_ids = set(trunks.values_list("pk", flat=True))
        _set_trunk_flag(trunk_ids - old_trunk_ids, is_trunk=True)
        _set_trunk_flag(old_trunk_ids - trunk_ids, is_trunk=False)
    if changed_device_ids is not None:
        port_ids = (trunk_ids ^ old_trunk_ids).union(*(row[:2] for row in changed_rows))
        ports = Port.objects.filter(pk__in=port_ids).order_by()
        changed_device_ids = {*changed_device_ids, *ports.values_list("device", flat=True)}
    assignment.refresh_roles(changed_device_ids)


def list_remote_ports(port: Port) -> list[Port]:
    """Return the ports that are currently adjacent to `port`."""
    pairs = Adjacency.objects.filter_current().filter(Q(near=port) | Q(far=port))
    remote_ids = {
        near_id if far_id == port.pk else far_id
        for near_id, far_id in pairs.values_list("near", "far")
    }
    return list(Port.objects.filter(pk__in=remote_ids).select_related("device", "link"))


def find_mismatches(port: Port | None = None, *, only_duplex: bool = False) -> list[Mismatch]:
    """Return the LLDP and CDP adjacencies, of `port` or of all, whose ports are up and differ."""
    adjacencies = Adjacency.objects.filter_current().filter(basis__in=_NEIGHBOUR_PROTOCOLS)
    if port:
        adjacencies = adjacencies.filter(Q(near=port) | Q(far=port))
    result = [
        Mismatch(
            adjacency, MismatchType.DUPLEX, adjacency.near.duplex_text, adjacency.far.duplex_text
        )
        for adjacency in _find_unequal_ends(adjacencies, "duplex")
    ]
    if not only_duplex:
        for adjacency in _find_unequal_ends(adjacencies, "speed_bps"):
            near_speed = units.format_quantity(adjacency.near.speed_bps, units.Unit.BITS_PER_SECOND)
            far_speed = units.format_quantity(adjacency.far.speed_bps, units.Unit.BITS_PER_SECOND)
            result.append(Mismatch(adjacency, MismatchType.SPEED, near_speed, far_speed))
    return result


def _find_unequal_ends(adjacencies: QuerySet[Adjacency], field: str) -> Iterator[Adjacency]:
    """Yield those whose ports are both up, with different values of `field`, neither null."""
    far_value = F(f"far__{field}")
    unequal = adjacencies.filter(
        Q((f"near__{field}__lt", far_value)) | Q((f"near__{field}__gt", far_value))
    )
    if not unequal.exists():  # nearly always, and the next query takes 4 ms to compile
        return
    for adjacency in unequal.select_related(
        "near__device", "far__device", "near__link", "far__link"
    ):
        # As a query condition, this would make SQLite scan every port.
        if adjacency.near.status == adjacency.far.status == OperStatus.UP:
            yield adjacency


def _set_trunk_flag(port_ids: set[int], *, is_trunk: bool) -> None:
    ports = Port.objects.filter(pk__in=port_ids)
    Device.objects.filter(pk__in=ports.values("device")).bump_revision()
    ports.update(is_trunk=is_trunk)


def _sort_pair(first_id: int, second_id: int) -> _PortPair:
    return min(first_id, second_id), max(first_id, second_id)


def _collect_port_ids(pairs: Iterable[_PortPair]) -> set[int]:
    return {port_id for pair in pairs for port_id in pair}


def _find_subnet_pairs(addresses: QuerySet[Address]) -> Iterator[_PortPair]:
    """Yield the ports of each subnet that has exactly two addresses, on two devices."""
    ends_by_network = defaultdict(set)
    rows = addresses.values_list("network", "ip", "port", "port__device")
    for network, ip, port_id, device_id in rows:
        ends_by_network[network].add((ip, port_id, device_id))
    for ends in ends_by_network.values():
        ips, port_ids, device_ids = zip(*ends, strict=True)
        if len(ends) == len(set(ips)) == len(set(device_ids)) == 2:
            yield _sort_pair(*port_ids)


def _match_neighbours(
    neighbours: list[_NeighbourRow],
) -> tuple[dict[_PortPair, AdjacencyBasis], set[int]]:
    """Return the adjacent port pairs, and the IDs of all ports whose neighbour is monitored.

    The IDs include ports whose remote port is unknown.
    """
    index = _DeviceIndex(neighbours)
    matches = []
    # The local ports that lead from one device to another.
    ports_between: dict[tuple[int, int], set[int]] = defaultdict(set)
    for neighbour in neighbours:
        remote_device_id = index.find_device_id(neighbour)
        if remote_device_id is not None and remote_device_id != neighbour.port__device:
            matches.append((neighbour, remote_device_id))
            ports_between[neighbour.port__device, remote_device_id].add(neighbour.port)
    remote_port_ids = _find_remote_port_ids(matches)

    bases: dict[_PortPair, AdjacencyBasis] = {}
    for protocol in _NEIGHBOUR_PROTOCOLS:
        paired_ids = _collect_port_ids(bases)
        for neighbour, remote_device_id in matches:
            if neighbour.protocol != protocol:
                continue
            remote_port_id = remote_port_ids.get(neighbour)
            local_ids = ports_between[neighbour.port__device, remote_device_id]
            remote_ids = ports_between[remote_device_id, neighbour.port__device]
            if remote_port_id is None and len(local_ids) == len(remote_ids) == 1:
                (remote_port_id,) = remote_ids
            if remote_port_id and paired_ids.isdisjoint((neighbour.port, remote_port_id)):
                bases[_sort_pair(neighbour.port, remote_port_id)] = protocol
    return bases, {neighbour.port for neighbour, _ in matches}


class _DeviceIndex:
    """Finds the monitored device that an LLDP or CDP advertisement refers to."""

    def __init__(self, neighbours: list[_NeighbourRow]) -> None:
        self._device_ids: dict[tuple[str, str], set[int]] = defaultdict(set)
        self._chassis_ids: dict[int, str] = {}
        devices = Device.objects.exclude_removed().values_list(
            "pk", "host", "sys_name", "chassis_id"
        )
        for device_id, host, sys_name, chassis_id in devices:
            self._chassis_ids[device_id] = chassis_id
            self._device_ids["chassis", chassis_id].add(device_id)
            self._device_ids["address", host].add(device_id)
            self._device_ids["name", sys_name.lower()].add(device_id)
            self._device_ids["short_name", _strip_domain(sys_name)].add(device_id)

        ports = Port.objects.filter(removed_at=None, device__removed_at=None).order_by()
        advertised_ids = {neighbour.chassis_id for neighbour in neighbours} - {""}
        for device_id, mac in ports.filter(mac__in=advertised_ids).values_list("device", "mac"):
            self._device_ids["chassis", mac].add(device_id)
        addresses = Address.objects.filter_current().filter(_IS_MONITORED)
        for device_id, ip in addresses.values_list("port__device", "ip"):
            if is_identifying_address(ip):
                self._device_ids["address", ip].add(device_id)

    def find_device_id(self, neighbour: _NeighbourRow) -> int | None:
        keys = [("chassis", neighbour.chassis_id)]
        keys += [("address", ip) for ip in neighbour.addresses.split()]
        if device_id := _find_unique_id(self._device_ids.get(key) for key in keys if key[1]):
            return device_id

        name = re.sub(r"\(\w+\)$", "", neighbour.name).lower()  # NX-OS appends its serial number
        if not name:
            return None
        # At most one side's domain is stripped: two different FQDNs are two devices.
        keys = [("name", name), ("name", _strip_domain(name)), ("short_name", name)]
        device_id = _find_unique_id(self._device_ids.get(key) for key in keys)
        if device_id and neighbour.chassis_id and self._chassis_ids[device_id]:
            return None  # two different chassis with the same default name
        return device_id


def _find_remote_port_ids(matches: list[tuple[_NeighbourRow, int]]) -> dict[_NeighbourRow, int]:
    """Return the port that each advertisement names on its remote device, if it is unique.

    Each key is tried only on the devices that the earlier keys left, and the first resolves most.
    """
    port_ids = {}
    for field, advertised_field, is_abbreviated in _PORT_KEYS:
        normalise = _abbreviate_port_name if is_abbreviated else str
        keys = {
            neighbour: (device_id, normalise(value))
            for neighbour, device_id in matches
            if neighbour not in port_ids and (value := getattr(neighbour, advertised_field))
        }
        candidates: dict[tuple[int, str], set[int]] = {key: set() for key in keys.values()}
        ports = Port.objects.filter(device__in={key[0] for key in candidates}, removed_at=None)
        if not is_abbreviated and field != "ifindex":
            ports = ports.filter(Q((f"{field}__in", {key[1] for key in candidates})))
        for port_id, device_id, value in ports.order_by().values_list("pk", "device", field):
            if (key := (device_id, normalise(value))) in candidates:
                candidates[key].add(port_id)
        for neighbour, key in keys.items():
            if len(candidates[key]) == 1:
                (port_ids[neighbour],) = candidates[key]
    return port_ids


def _find_unique_id(candidate_sets: Iterable[set[int] | None]) -> int | None:
    """Return the member of the first set that has exactly one."""
    return next((min(ids) for ids in candidate_sets if ids and len(ids) == 1), None)


def _strip_domain(hostname: str) -> str:
    return hostname.lower().partition(".")[0]


def _abbreviate_port_name(port_name: str) -> str:
    """Return "gi1/0/1" for both GigabitEthernet1/0/1 and Gi1/0/1."""
    return re.sub(r"^([a-z]{2})[a-z-]* ?(?=\d)", r"\1", port_name.lower())
