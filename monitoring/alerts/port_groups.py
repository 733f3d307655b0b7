"""Groups the ports that one fault takes down, so that only one of them is notified."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping

from django.db.models import Q

from collectors.mibs import ADMIN_DOWN
from monitoring.inventory.models import Adjacency, InterfaceStack, Port


def find_port_duplicates(
    down_since: Mapping[int, float], notified_ports: Collection[int]
) -> dict[int, str]:
    """Return the suppression reason of each port in `down_since` that has one.

    A group is a link's two ends, a down LAG with its members, and a port with its subinterfaces.
    """
    if not down_since:
        return {}
    # Some agents drop a port's addresses and LAG membership when it goes down.
    is_recent = Q(until=None) | Q(until__gte=min(down_since.values()))

    def was_valid(ports: Iterable[int], until: float | None) -> bool:
        return until is None or any(until >= down_since.get(port, until + 1) for port in ports)

    adjacencies = Adjacency.objects.filter(
        is_recent, Q(near__in=down_since) | Q(far__in=down_since)
    )
    links = {
        (near, far)
        for near, far, until in adjacencies.values_list("near", "far", "until")
        if was_valid((near, far), until)
    }
    stack_entries = InterfaceStack.objects.filter(
        is_recent, Q(upper__in=down_since) | Q(lower__in=down_since)
    )
    stack = {
        (upper, lower): is_lag
        for upper, lower, is_lag, until in stack_entries.values_list(
            "upper", "lower", "is_lag", "until"
        )
        if was_valid((upper, lower), until)
    }
    lags = {(upper, lower) for (upper, lower), is_lag in stack.items() if is_lag}
    # A VLAN interface on several ports does not make their faults one.
    lower_counts = Counter(upper for upper, _ in stack)
    subinterfaces = {pair for pair in stack.keys() - lags if lower_counts[pair[0]] == 1}
    subinterfaces.update(find_parents_by_name(down_since).items())

    # Pairs of a port and another port whose shutdown takes it down.
    dependencies = links | subinterfaces | {(second, first) for first, second in links | lags}
    involved = Port.objects.filter(
        pk__in={upstream_port for _, upstream_port in dependencies} | set(down_since)
    )
    ports = involved.select_related("device").only("name", "admin_status", "device__name").in_bulk()
    shutdowns = {
        port: f"{ports[upstream_port]} is shut down"
        for port, upstream_port in dependencies
        if port in down_since and ports[upstream_port].admin_status == ADMIN_DOWN
    }
    lag_ids = {upper for upper, _ in lags}
    subinterface_ids = {upper for upper, _ in subinterfaces}

    def get_rank(port: int) -> tuple[bool, bool, bool, int]:
        # A LAG or a physical port is notified even if a part of it already was.
        return port in lag_ids, port not in subinterface_ids, port in notified_ports, -port

    reasons: dict[int, str] = {}
    for group in _find_components(down_since, links | lags | subinterfaces):
        root = max(group, key=get_rank)
        reasons |= dict.fromkeys(group - {root}, f"Same fault as {ports[root]}")
        if root in shutdowns:
            reasons |= dict.fromkeys(group, shutdowns[root])
    return reasons


def find_parents_by_name(port_ids: Collection[int]) -> dict[int, int]:
    """Map a port like xe-0/0/0.10 to xe-0/0/0, since not every agent has ifStackTable."""
    children = Port.objects.filter(pk__in=port_ids, name__contains=".").order_by()
    parent_keys = {
        pk: (device, name.rpartition(".")[0])
        for pk, device, name in children.values_list("pk", "device", "name")
    }
    candidates = Port.objects.filter(
        device__in={device for device, _ in parent_keys.values()},
        name__in={name for _, name in parent_keys.values()},
    )
    rows = candidates.order_by("pk").values_list("pk", "device", "name")
    parents = {(device, name): pk for pk, device, name in rows}
    return {pk: parents[key] for pk, key in parent_keys.items() if key in parents}


def _find_components(nodes: Collection[int], edges: Iterable[tuple[int, int]]) -> list[set[int]]:
    """Return the connected components, ignoring edges that leave `nodes`."""
    adjacent = defaultdict(set)
    for first, second in edges:
        if first in nodes and second in nodes:
            adjacent[first].add(second)
            adjacent[second].add(first)
    components = []
    unvisited = set(nodes)
    while unvisited:
        component: set[int] = set()
        frontier = {unvisited.pop()}
        while frontier:
            component |= frontier
            frontier = {other for node in frontier for other in adjacent[node]} - component
        unvisited -= component
        components.append(component)
    return components
