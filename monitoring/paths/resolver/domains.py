"""Assigns a route's nodes to administrative domains."""

from collections.abc import Sequence
from itertools import groupby
from typing import Literal, NamedTuple

from monitoring.paths.resolver.builder import Route
from monitoring.paths.resolver.segments import PathNode
from monitoring.traffic.decoder_service import open_as_file

# Second-level labels under which a country code registers names, as in `ac.uk`.
_PUBLIC_SECOND_LEVELS = ("ac", "edu", "co", "com", "net", "org", "gov", "ad", "ne", "or", "go")


class Domain(NamedTuple):
    kind: Literal["local", "external", "unknown"]
    label: str


_LOCAL = Domain("local", "This campus")
_UNKNOWN = Domain("unknown", "Unknown network")


def assign_domains(route: Route) -> dict[PathNode, Domain]:
    """An unmonitored hop's domain is its AS, or else its registered domain name."""
    as_database = open_as_file()
    attached_hosts = {
        node
        for segment in (route.segments[0], route.segments[-1])
        for node in (segment.start, segment.end)
        if segment.links and node.role
    }
    nodes = route.nodes
    domains = []
    for node in nodes:
        asn, as_name = (node.hop.asn, node.hop.as_name) if node.hop else (None, "")
        if not asn and as_database and node.addresses:
            asn, as_name = as_database.find_autonomous_system(node.addresses[0])
        if node.matches or node in attached_hosts or node.role == "switch":
            domains.append(_LOCAL)
        elif asn:
            domains.append(Domain("external", f"AS{asn} {as_name}".strip()))
        elif domain_name := _parse_registered_domain(node.names):
            domains.append(Domain("external", domain_name))
        else:
            domains.append(_UNKNOWN)
    return dict(zip(nodes, _fill_unknown_domains(domains), strict=True))


def _parse_registered_domain(names: Sequence[str]) -> str:
    """From the first of `names`. Empty if it has no top-level domain."""
    labels = names[0].lower().split(".") if names else []
    if len(labels) < 2 or not labels[-1].isalpha() or len(labels[-1]) < 2:
        return ""
    has_public_second_level = len(labels[-1]) == 2 and labels[-2] in _PUBLIC_SECOND_LEVELS
    return ".".join(labels[-3:] if has_public_second_level else labels[-2:])


def _fill_unknown_domains(domains: list[Domain]) -> list[Domain]:
    """Assign unknown nodes to the domain on both sides, and the source to its first hop's."""
    runs = [(domain, len(list(run))) for domain, run in groupby(domains)]
    filled_domains = []
    for index, (domain, length) in enumerate(runs):
        neighbours = {other for other, _ in runs[max(index - 1, 0) : index + 2]} - {_UNKNOWN}
        is_enclosed = 0 < index < len(runs) - 1
        is_source = index == 0 and length == 1
        if domain == _UNKNOWN and len(neighbours) == 1 and (is_enclosed or is_source):
            domain = neighbours.pop()
        filled_domains += [domain] * length
    return filled_domains
