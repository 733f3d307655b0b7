"""Describes how the return path differs from the forward path."""

from itertools import groupby

from monitoring.paths.resolver.builder import Route
from monitoring.paths.resolver.domains import assign_domains


def list_asymmetries(forward_route: Route, return_route: Route) -> list[str]:
    """One sentence for each difference.

    A router replies from a different address in each direction, so unmonitored hops are
    compared only by domain.
    """
    comparisons = ("forward", forward_route, return_route), ("return", return_route, forward_route)
    sentences = []
    for verb, list_differences in (
        ("pass", _list_exclusive_devices),
        ("use", _list_exclusive_links),
        ("cross", _list_exclusive_domains),
    ):
        for direction, route, other in comparisons:
            if names := list_differences(route, other):
                sentences.append(f"Only the {direction} path is seen to {verb} {', '.join(names)}.")
    if forward_route.trace.is_complete and return_route.trace.is_complete:
        forward_count = forward_route.trace.responding_hops[-1].ttl
        return_count = return_route.trace.responding_hops[-1].ttl
        if forward_count != return_count:
            sentences.append(
                f"The forward path has {forward_count} hops, and the return path {return_count}."
            )
    return sentences


def _list_exclusive_devices(route: Route, other: Route) -> list[str]:
    other_names = _list_device_names(other)
    return [name for name in _list_device_names(route) if name not in other_names]


def _list_exclusive_links(route: Route, other: Route) -> list[str]:
    """The links that only `route` uses, between devices that both routes pass."""
    shared_names = set(_list_device_names(route)) & set(_list_device_names(other))
    other_ports = {
        port for segment in other.segments for link in segment.links for port, _ in link.ends
    }
    return [
        str(link.ends[0][0])
        for segment in route.segments
        for link in segment.links
        if all(
            port not in other_ports and port.device.name in shared_names for port, _ in link.ends
        )
    ]


def _list_exclusive_domains(route: Route, other: Route) -> list[str]:
    other_labels = _list_external_domains(other)
    return [label for label in _list_external_domains(route) if label not in other_labels]


def _list_device_names(route: Route) -> list[str]:
    return list(dict.fromkeys(device.name for node in route.nodes for device in node.devices))


def _list_external_domains(route: Route) -> list[str]:
    """Without the endpoints, since each trace names only one of them."""
    domains = [domain for node, domain in assign_domains(route).items() if not node.role]
    return [domain.label for domain, _ in groupby(domains) if domain.kind == "external"]
