"""Groups a window's anomalies that coincide in time and topology, and ranks the groups."""

from collections import defaultdict
from dataclasses import dataclass
from itertools import combinations
from typing import Literal

from django.db.models import Q

from collectors.events.anomalies import AnomalyType
from monitoring.core.times import Window
from monitoring.incidents.anomalies import WindowAnomaly
from monitoring.incidents.measurements import Measurements, get_stored_measurements
from monitoring.inventory.models import Adjacency, InterfaceStack
from monitoring.paths import saved_paths
from monitoring.paths.models import Path
from monitoring.paths.resolver.builder import build_route
from monitoring.paths.resolver.topology import Topology

_LOAD_TYPES = frozenset({AnomalyType.BURST, AnomalyType.DISCARDS})
_PHYSICAL_TYPES = frozenset({AnomalyType.CRC, AnomalyType.RX_POWER})
_ONGOING_TITLES = {AnomalyType.DEVICE_DOWN: "A device is down", AnomalyType.FLAP: "A link is down"}
_TITLES = {
    AnomalyType.DEVICE_DOWN: "A device was down",
    AnomalyType.REBOOT: "A reboot",
    AnomalyType.FLAP: "A link went down",
    AnomalyType.SPEED: "A speed change",
    AnomalyType.CPU: "High CPU",
    AnomalyType.RX_POWER: "Low Rx power",
    AnomalyType.CRC: "Physical errors: a bad fibre or cable, not congestion",
    AnomalyType.BURST: "A burst",
    AnomalyType.DISCARDS: "Discards",
}

# Something that two anomalies can share, and its ID.
type _Scope = tuple[Literal["device", "link", "path"], int]


@dataclass
class AnomalyGroup:
    anomalies: list[WindowAnomaly]  # in order of rank

    @property
    def primary_anomaly(self) -> WindowAnomaly:
        return self.anomalies[0]

    @property
    def distinct_anomalies(self) -> list[WindowAnomaly]:
        """The highest-ranked of each kind at each location."""
        anomalies_by_key: dict[object, WindowAnomaly] = {}
        for anomaly in self.anomalies:
            anomalies_by_key.setdefault(anomaly.key, anomaly)
        return list(anomalies_by_key.values())

    @property
    def weight(self) -> float:
        return self.primary_anomaly.rank + sum(anomaly.rank for anomaly in self.anomalies[1:4]) / 4

    @property
    def is_ongoing(self) -> bool:
        return any(anomaly.is_ongoing for anomaly in self.anomalies)

    @property
    def traffic_anomaly(self) -> WindowAnomaly | None:
        """The anomaly whose top talkers would show the cause."""
        primary = self.primary_anomaly
        if primary.kind not in (AnomalyType.BURST, AnomalyType.DISCARDS, AnomalyType.CPU):
            return None
        bursts = [anomaly for anomaly in self.anomalies if anomaly.kind == AnomalyType.BURST]
        for burst in bursts:
            if burst.location == primary.location and burst.direction == primary.direction:
                return burst
        if bursts:
            return bursts[0]
        return primary if primary.kind == AnomalyType.DISCARDS else None

    def clip_to_window(self, window: Window) -> Window:
        """The part of `window` that the anomalies span, in whole seconds."""
        parts = [anomaly.clip_to_window(window) for anomaly in self.anomalies]
        return Window(min(part.start for part in parts) // 1, max(part.end for part in parts) // 1)

    def build_title(self, primary_measurements: Measurements) -> str:
        primary = self.primary_anomaly
        kinds = {anomaly.kind for anomaly in self.anomalies}
        if primary.is_ongoing:
            return _ONGOING_TITLES[primary.kind]
        if primary.kind in _PHYSICAL_TYPES and kinds >= _PHYSICAL_TYPES:
            return "A failing fibre: low Rx power and CRC errors, not congestion"
        if primary.kind == AnomalyType.DISCARDS and primary_measurements.has_low_utilisation:
            return "Discards at low utilisation: probably microbursts"
        if primary.kind in _LOAD_TYPES and kinds >= _LOAD_TYPES:
            return "Congestion: a burst that caused discards"
        if primary.kind == AnomalyType.FLAP and not primary.down_spans:
            return "A link changed status"
        return _TITLES[primary.kind]


def group_anomalies(anomalies: list[WindowAnomaly], window: Window) -> list[AnomalyGroup]:
    """Group those that coincide on one device, link or saved path. The heaviest group is first."""
    link_ids, scopes = _load_scopes(anomalies, window)
    intervals_s = {anomaly: anomaly.location.interval_s for anomaly in anomalies}

    def are_correlated(first: WindowAnomaly, second: WindowAnomaly) -> bool:
        tolerance_s = max(intervals_s[first], intervals_s[second])
        is_same_link = (
            first.port and second.port and link_ids[first.port.pk] == link_ids[second.port.pk]
        )
        if is_same_link and (first.kind in _LOAD_TYPES) == (second.kind in _LOAD_TYPES):
            return (
                first.start - tolerance_s <= second.end and second.start - tolerance_s <= first.end
            )
        # An anomaly that lasts for days overlaps all others, so elsewhere the starts must match.
        return abs(first.start - second.start) <= tolerance_s

    anomalies_by_scope = defaultdict(list)
    for anomaly in anomalies:
        for scope in scopes[anomaly]:
            anomalies_by_scope[scope].append(anomaly)
    clusters = {anomaly: [anomaly] for anomaly in anomalies}
    for related in anomalies_by_scope.values():
        for first, second in combinations(related, 2):
            cluster = clusters[first]
            other = clusters[second]
            if cluster is not other and are_correlated(first, second):
                cluster += other
                clusters |= dict.fromkeys(other, cluster)
    unique_clusters = {id(cluster): cluster for cluster in clusters.values()}.values()
    groups = [
        AnomalyGroup(sorted(cluster, key=lambda anomaly: -anomaly.rank))
        for cluster in unique_clusters
    ]
    return sorted(groups, key=lambda group: -group.weight)


def collect_recurrences(groups: list[AnomalyGroup]) -> list[list[AnomalyGroup]]:
    """Collect the `groups` with the same title and location, preserving their order."""
    recurrences = defaultdict(list)
    for group in groups:
        primary = group.primary_anomaly
        title = group.build_title(get_stored_measurements(primary))
        recurrences[title, primary.location].append(group)
    return list(recurrences.values())


def _load_scopes(
    anomalies: list[WindowAnomaly], window: Window
) -> tuple[dict[int, int], dict[WindowAnomaly, set[_Scope]]]:
    """By port ID, an ID that the port shares with its LAG and remote port; and the scopes."""
    port_ids = {anomaly.port.pk for anomaly in anomalies if anomaly.port}
    down_device_ids = {
        anomaly.device.pk
        for anomaly in anomalies
        if not anomaly.port and anomaly.kind != AnomalyType.CPU
    }
    lag_ids = dict(
        InterfaceStack.objects.filter_overlapping(window.start, window.end)
        .filter(is_lag=True, lower__in=port_ids)
        .values_list("lower", "upper")
    )
    adjacencies = Adjacency.objects.filter_overlapping(window.start, window.end).filter(
        Q(near__in=port_ids)
        | Q(far__in=port_ids)
        | Q(near__device__in=down_device_ids)
        | Q(far__device__in=down_device_ids)
    )
    link_ids = {port_id: lag_ids.get(port_id, port_id) for port_id in port_ids}
    device_links: dict[int, set[_Scope]] = defaultdict(set)
    rows = adjacencies.values_list("near", "far", "near__device", "far__device")
    for near_id, far_id, *device_ids in rows:
        link_id = min(link_ids.get(near_id, near_id), link_ids.get(far_id, far_id))
        link_ids[near_id] = link_id
        link_ids[far_id] = link_id
        for device_id in down_device_ids.intersection(device_ids):
            device_links[device_id].add(("link", link_id))

    port_paths = _load_path_scopes(window) if len(port_ids) > 1 else {}
    scopes: dict[WindowAnomaly, set[_Scope]] = {}
    for anomaly in anomalies:
        scopes[anomaly] = {("device", anomaly.device.pk)}
        if anomaly.port:
            scopes[anomaly].add(("link", link_ids[anomaly.port.pk]))
            scopes[anomaly].update(port_paths.get(anomaly.port.pk, ()))
        else:
            scopes[anomaly].update(device_links[anomaly.device.pk])
    return link_ids, scopes


def _load_path_scopes(window: Window) -> dict[int, set[_Scope]]:
    """By port ID, the saved paths whose forward route uses the port."""
    scopes: dict[int, set[_Scope]] = defaultdict(set)
    topology = Topology(window)
    for path in Path.objects.exclude(name=""):
        if not (traces := saved_paths.select_traces(path, window)):
            continue
        for segment in build_route(traces.forward_trace, topology, uses_flows=False).segments:
            for link in segment.links:
                for port, _ in link.ends:
                    scopes[port.pk].add(("path", path.pk))
    return scopes
