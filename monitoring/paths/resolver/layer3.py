"""Resolves the routed link between two consecutive nodes of a trace."""

from collections.abc import Sequence
from itertools import pairwise, product

from flows.errors import FlowError
from flows.query import sql
from monitoring.inventory.models import Neighbour, Port, PortAttribute
from monitoring.paths.resolver.ingress import RETURN_INTERFACE_NOTE, find_rejection_reason
from monitoring.paths.resolver.layer2 import Layer2Resolver
from monitoring.paths.resolver.segments import (
    CandidateLinks,
    Chain,
    Confidence,
    DirectedLink,
    HopMatch,
    PathNode,
    get_lowest_confidence,
)
from monitoring.paths.resolver.topology import Topology, is_loopback
from monitoring.traffic.exporters import allowlist
from monitoring.traffic.query import store

_ADJACENCY_NOTE = "The hop's address identifies only its router, so the routers' adjacency is used."
_FLOWS_NOTE = "The router's flows to the destination left by this interface."
_NEIGHBOUR_NOTE = "LLDP or CDP shows the next hop on this port."
_HIDDEN_HOPS_NOTE = "These routers share no known link, so hops are hidden, as by MPLS or a tunnel."
_SOURCE_OFF_LINK_NOTE = "The source address is in none of this router's subnets."
_MAX_LINK_SUBNET_SIZE = 8  # addresses
_MAX_FLOW_INTERFACES = 8


class Layer3Resolver:
    def __init__(self, topology: Topology, nodes: list[PathNode], *, uses_flows: bool) -> None:
        self._topology = topology
        self._next_nodes = dict(pairwise(nodes))
        destinations = nodes[-1].addresses
        self._flow_destination = destinations[0] if uses_flows and destinations else ""
        router_ids = {device.pk for node in nodes for device in node.devices}
        self._layer2 = Layer2Resolver(topology, router_ids)

    def resolve_chain(self, start: PathNode, end: PathNode) -> Chain:
        """The segments from `start` to the next node `end`; at least one, which may be unknown."""
        # If the trace did not reach `end`, only a subnet of the last router can lead to it.
        end_matches = end.matches if end.hop else []
        chains: list[Chain] = []
        if start.matches and end_matches:
            chains = self._resolve_internal_link(start, end)
            if len(end.addresses) > 1:  # some ECMP branches may be unmonitored
                other_addresses = [
                    ip
                    for ip in end.addresses
                    if not any(self._may_own_address(match, ip) for match in end_matches)
                ]
                for match in start.matches:
                    chains += self._resolve_to_addresses(match, other_addresses)
        elif start.matches:
            for match in start.matches:
                chains += self._resolve_outbound_link(match, end)
        else:
            for match in end_matches:
                chains += self._resolve_inbound_link(start, end, match)
        return _merge_chains(chains)

    def _may_own_address(self, match: HopMatch, ip: str) -> bool:
        return (
            match.port is None
            or is_loopback(match.port)
            or match.port in self._topology.find_connected_ports(match.device.pk, ip)
        )

    def _resolve_internal_link(self, start_node: PathNode, end_node: PathNode) -> list[Chain]:
        """The alternative chains between two monitored routers."""
        pairs = list(product(start_node.matches, end_node.matches))
        chains = []
        connected_matches: set[HopMatch] = set()
        for start, end in pairs:
            if not end.port:
                continue
            for egress in self._find_egress_ports(start, end.port):
                chain = self._layer2.resolve_router_link(egress, end.port)
                chains.append(_apply_matches(chain, start, end))
                connected_matches |= {start, end}
        if chains and len(start_node.devices) == len(end_node.devices) == 1:
            return chains
        # Probes take different branches, so two routers that replied need not be neighbours.
        for start, end in pairs:
            if not connected_matches.issuperset((start, end)):
                chains += self._resolve_by_adjacency(start, end)
        if chains:
            return chains
        hidden = CandidateLinks.build_unknown(_HIDDEN_HOPS_NOTE)
        for start in start_node.matches:
            chains += [[*chain, hidden] for chain in self._resolve_by_flows(start)]
        return chains or [[hidden]]

    def _find_egress_ports(self, start: HopMatch, ingress: Port) -> list[Port]:
        """The interfaces of `start` that share a subnet with the next router's `ingress`."""
        topology = self._topology
        if start.device == ingress.device:
            return []
        ingress_networks = set(topology.list_port_networks(ingress))
        ports = list(
            dict.fromkeys(
                port
                for network, port in topology.get_networks(start.device.pk)
                if network in ingress_networks
            )
        )
        adjacent_ports = [port for port in ports if topology.find_remote_port(port) == ingress]
        remote_port = topology.find_remote_port(ingress)
        if (
            not adjacent_ports
            and remote_port
            and remote_port.device == start.device
            and remote_port not in ports
        ):
            # If `ingress` is cabled to another routed interface, the subnet is in use twice.
            return [] if topology.list_port_networks(remote_port) else ports
        return self._filter_by_vrf(start, adjacent_ports or ports)

    def _filter_by_vrf(self, match: HopMatch, ports: list[Port]) -> list[Port]:
        """The `ports` in the VRF of `match`, or all if there is none, since routes can leak."""
        if not match.port:
            return ports
        vrf = self._topology.get_vrf(match.port)
        return [port for port in ports if self._topology.get_vrf(port) == vrf] or ports

    def _resolve_by_adjacency(self, start: HopMatch, end: HopMatch) -> list[Chain]:
        if start.device == end.device:
            return []
        port_pairs = self._list_port_pairs(start.device.pk, end.device.pk)
        egress_ports = self._filter_by_vrf(start, [egress for egress, _ in port_pairs])
        note = _ADJACENCY_NOTE
        if end.port and not is_loopback(end.port):
            note = RETURN_INTERFACE_NOTE.format(end.device)
        if len(egress_ports) > 1:
            flow_ports = set(egress_ports) & set(self._query_flow_egress_ports(start))
            if flow_ports:
                egress_ports = list(flow_ports)
                note = _FLOWS_NOTE
        if end.inference_note:
            note = ""
        return [
            _apply_matches(self._layer2.resolve_router_link(egress, ingress), start, end, note=note)
            for egress, ingress in port_pairs
            if egress in egress_ports
        ]

    def _list_port_pairs(self, device_id: int, remote_id: int) -> list[tuple[Port, Port]]:
        """The egress and ingress of each subnet or adjacency that joins two routers."""
        topology = self._topology
        remote_ports = dict(topology.get_networks(remote_id))
        shared_subnets = [
            (network, port, remote_ports[network])
            for network, port in topology.get_networks(device_id)
            if network in remote_ports
        ]
        pairs = [
            (egress, ingress)
            for network, egress, ingress in shared_subnets
            if network.num_addresses <= _MAX_LINK_SUBNET_SIZE
        ]
        used_ports = {port for egress, _ in pairs for port in topology.list_physical_ports(egress)}
        for end in sorted(topology.link_ends[device_id]):
            if end.remote_device_id == remote_id:
                egress = topology.get_port(device_id, end.port_id)
                if egress not in used_ports:
                    pairs.append((egress, topology.get_port(remote_id, end.remote_port_id)))
        # A management VLAN joins every pair of routers, so large subnets are the fallback.
        pairs = pairs or [(egress, ingress) for _, egress, ingress in shared_subnets]
        return list(dict.fromkeys(pairs))

    def _resolve_outbound_link(self, start: HopMatch, end: PathNode) -> list[Chain]:
        """The alternative chains from a monitored router to an unmonitored node."""
        return (
            self._resolve_to_addresses(start, end.addresses)
            or self._resolve_by_neighbours(start, end)
            or self._resolve_by_flows(start)
        )

    def _resolve_to_addresses(self, start: HopMatch, addresses: list[str]) -> list[Chain]:
        chains = []
        for ip in addresses:
            ports = self._topology.find_connected_ports(start.device.pk, ip)
            chains += [
                _apply_matches(self._layer2.resolve_to_host(port, ip), start)
                for port in self._filter_by_vrf(start, ports)
            ]
        return chains

    def _resolve_by_neighbours(self, start: HopMatch, end: PathNode) -> list[Chain]:
        if not (end.hop and end.hop.hosts):
            return []
        ports = {
            self._topology.get_lag_or_port(start.device.pk, neighbour.port_id)
            for neighbour in self._topology.filter_rows(Neighbour).filter(port__device=start.device)
            if _matches_neighbour(end, neighbour)
        }
        links = [DirectedLink(port, None) for port in ports]
        return [
            [CandidateLinks.from_links([link], Confidence.INFERRED, _NEIGHBOUR_NOTE)]
            for link in links
        ]

    def _resolve_inbound_link(self, start: PathNode, end: PathNode, match: HopMatch) -> list[Chain]:
        """The alternative chains from an unmonitored node to `match`, which is one of `end`'s."""
        topology = self._topology
        ingress = match.port
        source = start.addresses[0] if start.role == "source" and start.addresses else ""
        if source and (gateways := topology.find_connected_ports(match.device.pk, source)):
            if ingress and ingress in gateways:
                gateways = [ingress]
            return [
                _apply_matches(self._layer2.resolve_from_host(gateway, source), match)
                for gateway in gateways
            ]
        if not ingress or is_loopback(ingress):
            return []
        next_node = self._next_nodes.get(end)
        if reason := find_rejection_reason(topology, ingress, start, end, next_node):
            return [[CandidateLinks.build_unknown(reason)]]
        chain = self._layer2.resolve_from_host(ingress, "")
        if start.role == "source":
            return [_apply_matches(chain, match, note=_SOURCE_OFF_LINK_NOTE if source else "")]
        return [_apply_matches(_drop_unknown(chain) or [CandidateLinks.build_unknown()], match)]

    def _resolve_by_flows(self, start: HopMatch) -> list[Chain]:
        ports = self._query_flow_egress_ports(start)
        chains = [_drop_unknown(self._layer2.resolve_to_host(port, "")) for port in ports]
        return [_apply_matches(chain, start, note=_FLOWS_NOTE) for chain in chains]

    def _query_flow_egress_ports(self, start: HopMatch) -> list[Port]:
        """The output interfaces of the router's flows to the trace's destination."""
        window = self._topology.window
        device_ids = allowlist.resolve_devices(store.list_exporter_addresses(), window)
        exporters = [ip for ip, device_id in device_ids.items() if device_id == start.device.pk]
        if not (exporters and self._flow_destination):
            return []
        filter_text = f"dst ip {self._flow_destination} and exporter in [{' '.join(exporters)}]"
        try:
            time_slice = store.build_slice(window.start, window.end, sql.TRUE)
            query = store.build_flow_query([time_slice], filter_text)
            rows = query.query_top_rows(["outif"], _MAX_FLOW_INTERFACES).rows
        except FlowError:
            return []
        attributes = PortAttribute.objects.filter_overlapping(window.start, window.end).filter(
            port__device=start.device,
            kind=PortAttribute.Kind.IFINDEX,
            value__in=[row.key["outif"] for row in rows if row.key["outif"]],
        )
        ports = [
            self._topology.get_lag_or_port(start.device.pk, attribute.port_id)
            for attribute in attributes
        ]
        return list(dict.fromkeys(ports))


def _matches_neighbour(node: PathNode, neighbour: Neighbour) -> bool:
    if set(neighbour.addresses.split()) & set(node.addresses):
        return True
    labels = f".{neighbour.name}.".lower()
    return bool(neighbour.name) and any(labels in f".{name}.".lower() for name in node.names)


def _drop_unknown(chain: Chain) -> Chain:
    return [candidates for candidates in chain if candidates.links]


def _apply_matches(chain: Chain, *matches: HopMatch, note: str = "") -> Chain:
    """Limit `chain` to the confidence and validity period of the `matches` at its ends.

    A `note` also makes the chain inferred.
    """
    notes = list(filter(None, [note, *(match.inference_note for match in matches)]))
    max_confidence = Confidence.INFERRED if notes else Confidence.MEASURED
    since = max((match.since for match in matches if match.since), default=None)
    until = min((match.until for match in matches if match.until), default=None)
    return [
        CandidateLinks.from_links(
            [
                link._replace(since=link.since or since, until=link.until or until)
                for link in candidates.links
            ],
            get_lowest_confidence(candidates.confidence, max_confidence),
            *candidates.notes,
            *notes,
        )
        for candidates in chain
    ]


def _merge_chains(chains: list[Chain]) -> Chain:
    """Merge chains of equal length segment by segment, and others into a single segment."""
    chains = [chain for chain in chains if chain] or [[CandidateLinks.build_unknown()]]
    if len(set(map(len, chains))) == 1:
        return [_merge_candidates(branches) for branches in zip(*chains, strict=True)]
    return [_merge_candidates([candidates for chain in chains for candidates in chain])]


def _merge_candidates(branches: Sequence[CandidateLinks]) -> CandidateLinks:
    confidence = get_lowest_confidence(*(branch.confidence for branch in branches))
    if confidence == Confidence.UNKNOWN:  # `from_links` restores it if no branch has a link
        confidence = Confidence.AMBIGUOUS
    links = [link for branch in branches for link in branch.links]
    notes = [note for branch in branches for note in branch.notes]
    return CandidateLinks.from_links(links, confidence, *notes)
