"""Resolves a trace to a route of segments, and applies the operators' overrides."""

from dataclasses import dataclass
from itertools import pairwise

from collectors.traces.trace import Trace
from monitoring.core.times import Window
from monitoring.inventory.models import Port
from monitoring.paths.models import SegmentOverride
from monitoring.paths.peers.matching import assign_peer_links
from monitoring.paths.resolver.hops import resolve_nodes
from monitoring.paths.resolver.layer3 import Layer3Resolver
from monitoring.paths.resolver.segments import (
    CandidateLinks,
    Confidence,
    DirectedLink,
    HopMatch,
    PathNode,
    Segment,
    SegmentKey,
    get_lowest_confidence,
)
from monitoring.paths.resolver.topology import Topology

_MPLS_NOTE = "The next hop reports MPLS labels, so hops may be hidden and its RTT may mislead."
_ENDED_NOTE = "The address left this port within this range, and no later link is known."


@dataclass
class Route:
    trace: Trace
    segments: list[Segment]
    topology: Topology

    @property
    def nodes(self) -> list[PathNode]:
        return [self.segments[0].start, *(segment.end for segment in self.segments)]

    def find_edge_device_ids(self) -> set[int]:
        """The first and last monitored routers, and devices within two layer-2 links of them."""
        routers = [node for node in self.nodes if node.matches and node.hop]
        device_ids = {device.pk for node in routers[:1] + routers[-1:] for device in node.devices}
        for _ in range(2):
            device_ids |= {
                end.remote_device_id
                for device_id in device_ids
                for end in self.topology.link_ends[device_id]
                if not end.is_routed
            }
        return device_ids


def build_route(trace: Trace, topology: Topology, *, uses_flows: bool) -> Route:
    """With `uses_flows`, flow records may choose a link that the addresses do not identify."""
    nodes = resolve_nodes(trace, topology)
    resolver = Layer3Resolver(topology, nodes, uses_flows=uses_flows)
    override_rows = SegmentOverride.objects.filter(before__in=[node.key for node in nodes])
    overrides = {
        SegmentKey(override.after, override.before, override.segment_index): override
        for override in override_rows.select_related("port")
    }
    segments = []
    for start, end in pairwise(nodes):
        chain = resolver.resolve_chain(start, end)
        switches = [_build_switch_node(inbound, outbound) for inbound, outbound in pairwise(chain)]
        chain_nodes = [start, *switches, end]
        for index, candidates in enumerate(chain):
            if not candidates.links and end.hop and end.hop.has_labels:
                candidates.notes.append(_MPLS_NOTE)
            key = SegmentKey(start.key, end.key, index)
            if key in overrides:
                candidates = _resolve_override(overrides[key], topology)
            candidates = _extend_to_window(candidates, topology.window)
            segments.append(
                Segment(
                    chain_nodes[index],
                    chain_nodes[index + 1],
                    candidates.links,
                    candidates.confidence,
                    candidates.notes,
                    key,
                    is_overridden=key in overrides,
                )
            )
    assign_peer_links(segments, topology.window)
    return Route(trace, segments, topology)


def find_override(key: SegmentKey) -> SegmentOverride | None:
    return SegmentOverride.objects.filter(
        after=key.after, before=key.before, segment_index=key.segment_index
    ).first()


def set_override(key: SegmentKey, port: Port | None, direction: str) -> None:
    """With no `port`, the segment is declared to have no monitored link."""
    SegmentOverride.objects.update_or_create(
        after=key.after,
        before=key.before,
        segment_index=key.segment_index,
        defaults={"port": port, "direction": direction},
    )


def delete_override(key: SegmentKey) -> None:
    if override := find_override(key):
        override.delete()


def _extend_to_window(candidates: CandidateLinks, window: Window) -> CandidateLinks:
    """Use a single candidate for all of `window`. It is only inferred if it ended within it."""
    if len(candidates.links) != 1:
        return candidates
    (link,) = candidates.links
    links = [DirectedLink(link.upstream, link.downstream)]
    if link.until and link.until < window.end:
        confidence = get_lowest_confidence(candidates.confidence, Confidence.INFERRED)
        return CandidateLinks.from_links(links, confidence, *candidates.notes, _ENDED_NOTE)
    return CandidateLinks(links, candidates.confidence, candidates.notes)


def _build_switch_node(inbound: CandidateLinks, outbound: CandidateLinks) -> PathNode:
    ports = [link.downstream for link in inbound.links] + [link.upstream for link in outbound.links]
    return PathNode("", matches=[HopMatch(port.device) for port in ports if port], role="switch")


def _resolve_override(override: SegmentOverride, topology: Topology) -> CandidateLinks:
    if not override.port:
        return CandidateLinks.build_unknown()
    port = topology.get_port(override.port.device_id, override.port.pk)
    link = DirectedLink(port, topology.find_remote_port(port))
    if override.direction != "out":
        link = link.reverse_direction()
    return CandidateLinks([link], Confidence.MEASURED)
