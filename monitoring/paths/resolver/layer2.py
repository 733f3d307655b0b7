"""Resolves the links and switches under one IP hop, which a trace does not show."""

from collections import defaultdict
from collections.abc import Collection
from typing import NamedTuple

from collectors.store.layout import DAY_S
from monitoring.core import units
from monitoring.core.times import Window
from monitoring.inventory.models import Port
from monitoring.paths.models import FdbEntry
from monitoring.paths.resolver.ingress import SOURCE_HINT
from monitoring.paths.resolver.segments import (
    CandidateLinks,
    Chain,
    Confidence,
    DirectedLink,
    get_lowest_confidence,
)
from monitoring.paths.resolver.topology import (
    POINT_TO_POINT_ADDRESS_COUNT,
    LinkEnd,
    Topology,
    is_tunnel,
    parse_vlan_id,
)

_MAX_SWITCH_COUNT = 8
_STALE_AFTER_S = 2 * DAY_S  # `seen_at` is updated once a day
_ADJACENCY_NOTE = (
    "No MAC table confirms this link. It is from LLDP or CDP, which also list blocked links."
)
_SHARED_LINK_NOTE = "The link carries other VLANs too."
_TUNNEL_NOTE = "{} is a tunnel. The links under it are hidden."
_UNMONITORED_NOTE = "Unmonitored equipment lies between these two routers."


class _EdgePort(NamedTuple):
    """A port with no monitored neighbour, on which a host's MAC address was learned."""

    entry: FdbEntry
    port: Port


class Layer2Resolver:
    def __init__(self, topology: Topology, router_ids: Collection[int]) -> None:
        """`router_ids` are the devices that the trace shows, which are not used as switches."""
        self._topology = topology
        self._router_ids = router_ids

    def resolve_router_link(self, egress: Port, ingress: Port) -> Chain:
        """The chain from one router's `egress` interface to the next router's `ingress`."""
        topology = self._topology
        if tunnel := next(filter(is_tunnel, (egress, ingress)), None):
            return [CandidateLinks.build_unknown(_TUNNEL_NOTE.format(tunnel))]
        upstream_ports = topology.list_physical_ports(egress)
        downstream_ports = topology.list_physical_ports(ingress)
        is_one_pair = len(upstream_ports) == len(downstream_ports) == 1
        is_adjacent = (
            is_one_pair and topology.find_remote_port(upstream_ports[0]) == downstream_ports[0]
        )
        if not is_adjacent:
            vlan = parse_vlan_id(egress)
            if chain := self._find_switched_chain(egress, ingress.device_id, ingress, vlan):
                return chain
        if is_adjacent or (
            is_one_pair and self._is_point_to_point(egress, upstream_ports[0], downstream_ports[0])
        ):
            link = DirectedLink(upstream_ports[0], downstream_ports[0])
            is_shared = link.upstream != egress or link.downstream != ingress
            note = _SHARED_LINK_NOTE if is_shared else ""
            return [CandidateLinks.from_links([link], Confidence.MEASURED, note)]
        first = self._find_egress_links(egress, ingress.mac, _UNMONITORED_NOTE)
        last = self._find_egress_links(ingress, egress.mac).reverse_direction()
        return [first, last] if first.links or last.links else [first]

    def resolve_to_host(self, gateway: Port, ip: str) -> Chain:
        """The chain from a router's interface to `ip` in its subnet. `ip` may be empty."""
        if is_tunnel(gateway):
            return [CandidateLinks.build_unknown(_TUNNEL_NOTE.format(gateway))]
        mac = self._topology.find_mac(ip, gateway) if ip else ""
        vlan = parse_vlan_id(gateway)
        edge_ports = self._find_edge_ports(mac, vlan)
        if not edge_ports:
            return self._resolve_to_unlocated_host(gateway, ip, mac)
        entry, access_port = edge_ports[0]
        access_links = self._build_access_links(ip, edge_ports)
        if access_port.device_id == gateway.device_id:
            return [access_links]
        chain = self._find_switched_chain(gateway, access_port.device_id, None, vlan or entry.vlan)
        if not chain:
            first = self._find_egress_links(gateway, mac)
            return [first, CandidateLinks.build_unknown(), access_links]
        # The links towards the access switch are no more certain than that switch is.
        switch_ids = {port.device_id for link in access_links.links for port, _ in link.ends}
        if len(switch_ids) > 1 or access_links.confidence == Confidence.INFERRED:
            note = f"The link leads to {access_port.device}, where {ip} is assumed to have been."
            chain = [
                CandidateLinks.from_links(
                    candidates.links,
                    get_lowest_confidence(candidates.confidence, Confidence.INFERRED),
                    *candidates.notes,
                    note,
                )
                for candidates in chain
            ]
        return [*chain, access_links]

    def resolve_from_host(self, gateway: Port, ip: str) -> Chain:
        chain = self.resolve_to_host(gateway, ip)
        return [candidates.reverse_direction() for candidates in reversed(chain)]

    def _resolve_to_unlocated_host(self, gateway: Port, ip: str, mac: str) -> Chain:
        """The first link out of `gateway`, and an unknown segment if a switch may follow it."""
        first = self._find_egress_links(gateway, mac)
        chain = [first] if first.links else []
        if not first.links or any(link.downstream for link in first.links):
            note = f"{ip} is in no MAC table that has been read." if ip else SOURCE_HINT
            chain.append(CandidateLinks.build_unknown(note))
        return chain

    def _build_access_links(self, ip: str, edge_ports: list[_EdgePort]) -> CandidateLinks:
        """Every edge port that `ip` may have used in the window. The first is the likeliest."""
        window = self._topology.window
        access_entry, access_port = edge_ports[0]
        first_seen_at = access_entry.since or 0
        links = []
        for entry, port in edge_ports:
            if port.device == access_port.device:
                links.append(DirectedLink(port, None, entry.since, entry.until))
            elif (
                port.is_trunk == access_port.is_trunk
                and (entry.since or 0) < window.end
                and not _is_stale(entry, window)
            ):
                # An entry on another switch is not ended when the host moves; `seen_at` stops.
                until = entry.until if entry.seen_at > first_seen_at else first_seen_at
                if (until or window.end) > window.start:
                    links.append(DirectedLink(port, None, entry.since, until))
        note = ""
        if first_seen_at >= window.end:
            note = f"{ip} was first seen on this port after this range."
        elif _is_stale(access_entry, window):
            age = units.format_duration(window.start - access_entry.seen_at, 1)
            note = f"{ip} was last seen on this port {age} before this range."
        confidence = Confidence.INFERRED if note else Confidence.MEASURED
        return CandidateLinks.from_links(links, confidence, note)

    def _find_edge_ports(self, mac: str, vlan: int | None) -> list[_EdgePort]:
        """Likeliest first. A host that moved between switches remains listed on both."""
        topology = self._topology
        edge_ports = []
        for device_id, entries in topology.find_fdb_entries(mac, vlan).items():
            for entry in entries:
                port = topology.get_lag_or_port(device_id, entry.port_id)
                if not topology.find_remote_port(port):
                    edge_ports.append(_EdgePort(entry, port))
        return sorted(
            edge_ports,
            key=lambda edge: (
                edge.port.is_trunk,
                _is_stale(edge.entry, topology.window),
                -_compute_recency(edge.entry, topology.window),
            ),
        )

    def _find_egress_links(self, interface: Port, mac: str, note: str = "") -> CandidateLinks:
        """The first link out of `interface` towards `mac`."""
        topology = self._topology
        device_id = interface.device_id
        ports = topology.list_physical_ports(interface)
        if len(ports) != 1:
            entries = topology.find_fdb_entries(mac, parse_vlan_id(interface)).get(device_id, [])
            if entries:
                ports = [topology.get_lag_or_port(device_id, entry.port_id) for entry in entries]
        if not ports:
            return CandidateLinks.build_unknown(f"No physical port is reported for {interface}.")
        links = [DirectedLink(port, topology.find_remote_port(port)) for port in ports]
        shared_note = _SHARED_LINK_NOTE if ports != [interface] else ""
        return CandidateLinks.from_links(links, Confidence.MEASURED, note, shared_note)

    def _is_point_to_point(self, egress: Port, upstream: Port, downstream: Port) -> bool:
        """Whether neither port has an adjacency, and no third router is in `egress`'s subnets."""
        topology = self._topology
        if topology.find_remote_port(upstream) or topology.find_remote_port(downstream):
            return False
        networks = topology.list_port_networks(egress)
        if all(network.num_addresses <= POINT_TO_POINT_ADDRESS_COUNT for network in networks):
            return True
        return len({port.device_id for port in topology.list_subnet_ports(networks)}) <= 2

    def _find_switched_chain(
        self, egress: Port, target_id: int, ingress: Port | None, vlan: int | None
    ) -> Chain:
        """The shortest paths to the device `target_id` that no MAC table contradicts.

        This is a breadth-first search over the adjacencies. The chain is empty if it fails.
        """
        topology = self._topology
        forward_ports = self._find_forwarding_ports(ingress.mac if ingress else "", vlan, egress)
        reverse_ports = self._find_forwarding_ports(egress.mac, vlan, ingress)

        def is_usable(device_id: int, end: LinkEnd) -> bool:
            remote_id = end.remote_device_id
            return (
                (remote_id == target_id or remote_id not in self._router_ids)
                and not end.is_routed
                and end.port_id in forward_ports.get(device_id, {end.port_id})
                and end.remote_port_id in reverse_ports.get(remote_id, {end.remote_port_id})
            )

        levels: list[list[tuple[int, LinkEnd]]] = []
        frontier = {egress.device_id}
        visited = {egress.device_id}
        while frontier and target_id not in visited and len(levels) <= _MAX_SWITCH_COUNT:
            level = [
                (device_id, end)
                for device_id in frontier
                for end in topology.link_ends[device_id]
                if end.remote_device_id not in visited and is_usable(device_id, end)
            ]
            levels.append(level)
            frontier = {end.remote_device_id for _, end in level}
            visited |= frontier
        if target_id not in visited:
            return []

        chain: Chain = []
        downstream_ids = {target_id}
        for level in reversed(levels):
            edges = sorted(
                (device_id, end)
                for device_id, end in level
                if end.remote_device_id in downstream_ids
            )
            downstream_ids = {device_id for device_id, _ in edges}
            links = [
                DirectedLink(
                    topology.get_port(device_id, end.port_id),
                    topology.get_port(end.remote_device_id, end.remote_port_id),
                )
                for device_id, end in edges
            ]
            is_confirmed = all(
                len(forward_ports.get(device_id, ())) == 1
                or len(reverse_ports.get(end.remote_device_id, ())) == 1
                for device_id, end in edges
            )
            confidence = Confidence.MEASURED if is_confirmed else Confidence.INFERRED
            note = "" if is_confirmed else _ADJACENCY_NOTE
            chain.insert(0, CandidateLinks.from_links(links, confidence, note))
        return chain

    def _find_forwarding_ports(
        self, mac: str, vlan: int | None, interface: Port | None
    ) -> dict[int, set[int]]:
        """By device ID, the IDs of the ports that lead to `mac`.

        On the router that has `interface`, they are limited to the ports under it.
        """
        topology = self._topology
        port_ids: dict[int, set[int]] = defaultdict(set)
        for device_id, entries in topology.find_fdb_entries(mac, vlan).items():
            port_ids[device_id] = {
                topology.lag_ids.get(entry.port_id, entry.port_id) for entry in entries
            }
        if interface:
            physical_ids = {port.pk for port in topology.list_physical_ports(interface)}
            if physical_ids:
                learned_ids = port_ids[interface.device_id] & physical_ids
                port_ids[interface.device_id] = learned_ids or physical_ids
        return dict(port_ids)


def _is_stale(entry: FdbEntry, window: Window) -> bool:
    return entry.seen_at < window.start - _STALE_AFTER_S


def _compute_recency(entry: FdbEntry, window: Window) -> float:
    """Highest for the newest entry before the window's end, then for the first one after it."""
    since = entry.since or 0
    return since if since < window.end else -since
