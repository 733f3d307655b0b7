"""Groups the exporters' interfaces into interconnects, by the adjacencies at one timestamp."""

from collections import defaultdict
from collections.abc import Collection, Iterable

from flows.query.topology import Interconnect, Interface, Topology
from monitoring.traffic.deduplication.adjacencies import AdjacencyHistory, select_valid_rows

_POINT_TO_POINT_HOST_BITS = (1, 2)


class DisjointSets:
    def __init__(self) -> None:
        self._parents: dict[int, int] = {}

    def find_root(self, item: int) -> int:
        while (parent := self._parents.get(item, item)) != item:
            grandparent = self._parents.get(parent, parent)
            self._parents[item] = grandparent
            item = grandparent
        return item

    def join_items(self, items: Iterable[int]) -> None:
        roots = [self.find_root(item) for item in items]
        for root in roots[1:]:
            self._parents[root] = roots[0]

    def list_groups(self, items: Iterable[int]) -> list[set[int]]:
        groups = defaultdict(set)
        for item in items:
            groups[self.find_root(item)].add(item)
        return list(groups.values())


class TopologyBuilder:
    """`reported` has the interfaces in the flow records. A device with none is not exporting."""

    def __init__(self, history: AdjacencyHistory, timestamp: float, reported: set[Interface]):
        self._history = history
        self._devices = history.port_devices
        self._exporters = {device for device, _ in reported}
        self._interfaces: dict[int, Interface] = {
            port: (self._devices[port], ifindex)
            for port, ifindex in select_valid_rows(history.ifindexes, timestamp)
            if self._devices[port] in self._exporters
        }
        self._reported = {port for port, pair in self._interfaces.items() if pair in reported}
        self._lowers: dict[int, set[int]] = defaultdict(set)
        for upper, lower, _ in select_valid_rows(history.stack_entries, timestamp):
            self._lowers[upper].add(lower)
        self._subnets: dict[str, set[int]] = defaultdict(set)
        for port, subnet in select_valid_rows(history.addresses, timestamp):
            self._subnets[subnet].add(port)
        adjacencies = select_valid_rows(history.adjacencies, timestamp)
        self._cables = [(near, far) for near, far, is_routed in adjacencies if not is_routed]
        self._routed_pairs = {(near, far) for near, far, is_routed in adjacencies if is_routed}
        self._routed_pairs |= {
            (min(ports), max(ports))
            for subnet, ports in self._subnets.items()
            if _is_point_to_point(subnet) and len(ports) == len(self._list_devices(ports)) == 2
        }
        self._cabled = {port for cable in self._cables for port in cable}
        self._groups = DisjointSets()

    def _list_devices(self, ports: Iterable[int]) -> set[int]:
        return {self._devices[port] for port in ports}

    def _list_stack(self, ports: Iterable[int]) -> set[int]:
        """Return `ports`, and every port below them in the interface stack."""
        stack = set()
        pending = set(ports)
        while pending:
            stack |= pending
            pending = {lower for port in pending for lower in self._lowers.get(port, ())} - stack
        return stack

    def build_topology(self) -> Topology:
        direct_pairs = self._join_routed_pairs()
        direct_ports = {port for pair in direct_pairs for port in pair}
        for cable in self._cables:
            self._groups.join_items(set(cable) - direct_ports)
        # Only a reported interface merges its ports, so LAG members stay apart where they can.
        for port in self._reported - direct_ports - self._history.vlan_ports:
            self._groups.join_items(self._list_stack([port]))
        # LLDP may name only the LAG or the logical unit, or only some members.
        for upper, lowers in self._lowers.items():
            is_cabled = upper in self._cabled or not lowers.isdisjoint(self._cabled)
            if is_cabled and lowers - self._cabled and upper not in self._history.vlan_ports:
                self._groups.join_items(self._list_stack([upper]) - direct_ports)
        ports_by_device = defaultdict(set)
        for port, device in self._devices.items():
            ports_by_device[device].add(port)
        for device in ports_by_device.keys() - self._exporters:
            self._groups.join_items(ports_by_device[device])
        open_ports = self._join_vlan_interfaces(direct_ports)
        open_ports |= self._join_shared_subnets(direct_ports)
        groups = [
            group
            for group in self._groups.list_groups(self._devices.keys() - direct_ports)
            if self._is_between_exporters(group)
        ]
        open_ports |= self._list_open_transit_ports(groups)
        interconnects = [
            Interconnect(
                frozenset(self._interfaces[port] for port in group if port in self._interfaces),
                open_ports.isdisjoint(group),
            )
            for group in (*direct_pairs, *groups)
        ]
        unresolved = {self._interfaces[port] for port in direct_ports & self._history.vlan_ports}
        return Topology(interconnects, unresolved, self._find_components())

    def _is_between_exporters(self, ports: Collection[int]) -> bool:
        return len(self._list_devices(port for port in ports if port in self._interfaces)) > 1

    def _join_routed_pairs(self) -> list[set[int]]:
        """Return the pairs that are an interconnect by themselves, whatever lies between them."""
        facing_exporter = {
            port
            for cable in self._cables
            if self._list_devices(cable) <= self._exporters
            for port in cable
        }
        direct_pairs: list[set[int]] = []
        for pair in map(set, sorted(self._routed_pairs)):
            stack = self._list_stack(pair)
            if not stack.isdisjoint(facing_exporter):
                continue  # the cables are the better evidence
            if pair <= self._reported:
                if all(pair.isdisjoint(other) for other in direct_pairs):
                    direct_pairs.append(pair)
            elif (
                stack.isdisjoint(self._history.vlan_ports)
                or self._list_devices(pair) - self._exporters
            ):
                self._groups.join_items(stack)
        return direct_pairs

    def _join_vlan_interfaces(self, direct_ports: set[int]) -> set[int]:
        """Join each to its switch ports. Return those that edge ports may also feed."""
        vlan_ports = (self._reported & self._history.vlan_ports) - direct_ports
        up_ports = self._history.list_up_ports(self._list_devices(vlan_ports))
        addressed = {port for ports in self._subnets.values() for port in ports}
        claimed = self._list_stack((self._reported | addressed) - self._history.vlan_ports)
        connected = self._list_connected_ports()
        open_ports = set()
        for port in vlan_ports:
            device_ports = up_ports[self._devices[port]]
            # Without a stack table, any port that is neither routed nor reported may carry it.
            members = self._list_stack(self._lowers.get(port) or device_ports - claimed)
            self._groups.join_items([port, *members])
            if (members & device_ports) - connected:
                open_ports.add(port)
        return open_ports

    def _list_connected_ports(self) -> set[int]:
        """Return the ports that lead to a monitored device, with their LAGs' other members."""
        connected = self._cabled | {port for pair in self._routed_pairs for port in pair}
        connected |= {
            upper
            for upper, lowers in self._lowers.items()
            if upper not in self._history.vlan_ports and not lowers.isdisjoint(connected)
        }
        return self._list_stack(connected)

    def _join_shared_subnets(self, direct_ports: set[int]) -> set[int]:
        """Exporters on one subnet may exchange traffic, where no cable says how."""
        linked = {
            port
            for group in self._groups.list_groups(self._interfaces.keys() - direct_ports)
            if self._is_between_exporters(group)
            for port in group
        }
        open_ports = set()
        for ports in self._subnets.values():
            members = (ports & self._reported) - linked - direct_ports
            if self._is_between_exporters(members):
                self._groups.join_items(members)
                open_ports |= members
        return open_ports

    def _list_open_transit_ports(self, groups: Iterable[set[int]]) -> set[int]:
        """Return the ports of non-exporting devices that also have edge ports."""
        ports = {port for group in groups for port in group}
        up_ports = self._history.list_up_ports(self._list_devices(ports) - self._exporters)
        connected = self._list_connected_ports()
        open_devices = {device for device, up in up_ports.items() if not up <= connected}
        return {port for port in ports if self._devices[port] in open_devices}

    def _find_components(self) -> dict[int, int]:
        components = DisjointSets()
        shared = (ports & self._reported for ports in self._subnets.values())
        for ports in (*self._cables, *self._routed_pairs, *shared):
            components.join_items(self._list_devices(ports))
        return {device: components.find_root(device) for device in self._exporters}


def _is_point_to_point(subnet: str) -> bool:
    address_bits = 128 if ":" in subnet else 32
    return address_bits - int(subnet.rpartition("/")[2]) in _POINT_TO_POINT_HOST_BITS
