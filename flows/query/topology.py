"""What deduplication needs to know about the network, and what it cannot decide."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from enum import StrEnum
from typing import NamedTuple

from flows.store.streams import Stream
from flows.store.transit import ExporterInterface

Interface = tuple[int, int]  # a device ID and an ifIndex


class Interconnect(NamedTuple):
    """Exporters' interfaces that reach each other without passing another exporter."""

    interfaces: frozenset[Interface]
    is_closed: bool  # no other traffic can enter or leave between them


class Topology(NamedTuple):
    interconnects: Sequence[Interconnect] = ()
    # VLAN interfaces whose physical ports are unknown.
    unresolved_interfaces: Collection[Interface] = ()
    # By device ID. Devices that no known path joins have different values.
    components: Mapping[int, int] = {}


class Network(NamedTuple):
    """The exporters, and the topology between them over a range."""

    devices: Mapping[str, int]  # by exporter address; unique and negative for an unknown device
    transit_interfaces: Collection[Interface] = ()  # every one that a `Topology` can name
    changes_ms: Collection[int] = ()
    # Takes a time in ms, and the interfaces in the flow records of that time.
    build_topology: Callable[[int, set[Interface]], Topology] = lambda *_: Topology()

    def list_exporter_interfaces(self, streams: Iterable[Stream]) -> set[ExporterInterface]:
        """Return the interfaces that deduplication must distinguish."""
        ifindexes: dict[int, list[int | None]] = defaultdict(list)
        for device, ifindex in self.transit_interfaces:
            ifindexes[device].append(ifindex)
        points = defaultdict(set)
        for stream in streams:
            points[self.devices[stream.exporter]].add(get_observation_point(stream))
        return {
            (exporter, ifindex)
            for exporter, device in self.devices.items()
            for ifindex in ([None] if len(points[device]) > 1 else ifindexes[device])
        }


class ObservationPoint(NamedTuple):
    """The streams of one point add up. Points sort in order of preference."""

    is_egress: bool
    protocol: str
    exporter: str


def get_observation_point(stream: Stream) -> ObservationPoint:
    # A router may send IPv4 as version 5 and IPv6 as version 9, and those add up.
    protocol = stream.protocol if stream.protocol == "sFlow" else "NetFlow"
    return ObservationPoint(bool(stream.is_egress), protocol, stream.exporter)


class AmbiguityReason(StrEnum):
    UNKNOWN_ADJACENCY = "unknown_adjacency"
    SHARED_SEGMENT = "shared_segment"
    PARTIAL_SAMPLING = "partial_sampling"
    MISSING_INTERFACES = "missing_interfaces"


class Ambiguity(NamedTuple):
    """Traffic that counts at several observation points, and may be the same traffic."""

    reason: AmbiguityReason
    exporters: list[str]
    max_bytes: int  # of all traffic in the range, whatever the filter
