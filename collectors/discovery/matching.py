"""Matches scanned interfaces to stored ports, so that history survives ifIndex renumbering."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from typing import Protocol


class NamedInterface(Protocol):
    @property
    def ifindex(self) -> int: ...
    @property
    def name(self) -> str: ...
    @property
    def descr(self) -> str: ...
    @property
    def alias(self) -> str: ...
    @property
    def mac(self) -> str: ...


# Most specific first. A key of None matches nothing.
_KEYS: tuple[Callable[[NamedInterface], Hashable], ...] = (
    lambda port: (port.name, port.descr, port.mac, port.alias),
    lambda port: (port.name, port.descr, port.mac),
    lambda port: (port.name, port.mac) if port.mac else None,
    lambda port: (port.name, port.descr, port.alias),
    lambda port: (port.name, port.descr),
    lambda port: (port.name, port.ifindex),
    lambda port: port.name,
    # A renamed port, on devices where ifDescr identifies the hardware.
    lambda port: (port.descr, port.ifindex) if port.descr not in ("", port.name) else None,
)


def match_interfaces[PortT: NamedInterface](
    ports: Sequence[PortT], interfaces: Sequence[NamedInterface]
) -> dict[int, PortT]:
    """Return the element of `ports` that matches each of `interfaces`, by the new ifIndex."""
    matches: dict[int, PortT] = {}
    for key in _KEYS:
        if len(matches) in (len(ports), len(interfaces)):
            return matches
        _match_by_key(ports, interfaces, matches, key, max_group_size=1)
    # Indistinguishable ports are matched in ifIndex order, if their count is unchanged.
    _match_by_key(ports, interfaces, matches, _KEYS[0], max_group_size=len(interfaces))
    return matches


def _match_by_key[PortT: NamedInterface](
    ports: Sequence[PortT],
    interfaces: Sequence[NamedInterface],
    matches: dict[int, PortT],
    key: Callable[[NamedInterface], Hashable],
    max_group_size: int,
) -> None:
    matched_ids = {id(port) for port in matches.values()}
    groups: dict[Hashable, tuple[list[PortT], list[int]]] = defaultdict(lambda: ([], []))
    for port in ports:
        if id(port) not in matched_ids:
            groups[key(port)][0].append(port)
    for interface in interfaces:
        if interface.ifindex not in matches:
            groups[key(interface)][1].append(interface.ifindex)
    groups.pop(None, None)
    for group_ports, ifindexes in groups.values():
        if len(group_ports) == len(ifindexes) <= max_group_size:
            ordered = sorted(group_ports, key=lambda port: port.ifindex)
            matches.update(zip(sorted(ifindexes), ordered, strict=True))
