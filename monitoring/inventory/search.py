"""Searches devices, ports and links by name, description and address."""

import ipaddress
import re
from functools import reduce
from operator import and_, or_
from typing import NamedTuple

from django.db.models import Q

from monitoring.inventory.models import Address, Device, Link, Port

MAX_RESULTS = 100  # of each model
_MAX_TOKENS = 8


class SearchResults(NamedTuple):
    devices: list[Device]
    ports: list[Port]
    links: list[Link]
    is_truncated: bool


def search_inventory(query: str) -> SearchResults:
    """Every token of `query` must match. An IP address also matches the ports on its subnet."""
    tokens = query.replace("\0", " ").split()[:_MAX_TOKENS]
    if not tokens:
        return SearchResults([], [], [], is_truncated=False)
    devices = Device.objects.exclude_removed().filter(
        reduce(and_, map(_build_device_filter, tokens))
    )
    # A token may match the port's device instead, but at least one must match the port itself.
    port_or_device_filters = [
        _build_port_filter(token) | Q(device__name__icontains=token) for token in tokens
    ]
    ports = Port.objects.filter(
        *port_or_device_filters,
        reduce(or_, map(_build_port_filter, tokens)),
        device__removed_at=None,
    )
    ports = ports.select_related("device", "link").order_by("device__name", "ifindex")
    links = Link.objects.filter(*(Q(name__icontains=token) for token in tokens)).order_by("name")

    device_rows = list(devices[: MAX_RESULTS + 1])
    port_rows = list(ports[: MAX_RESULTS + 1])
    link_rows = list(links[: MAX_RESULTS + 1])
    return SearchResults(
        devices=device_rows[:MAX_RESULTS],
        ports=port_rows[:MAX_RESULTS],
        links=link_rows[:MAX_RESULTS],
        is_truncated=max(len(device_rows), len(port_rows), len(link_rows)) > MAX_RESULTS,
    )


def _build_device_filter(token: str) -> Q:
    if ip := _parse_address(token):
        addresses = Address.objects.filter_current().filter(ip=str(ip))
        return Q(host=str(ip)) | Q(pk__in=addresses.values("port__device"))
    host_filter = Q(host__icontains=token)
    if match := re.fullmatch(r"\[?(.+?)\]?:([0-9]{1,5})", token):
        host_filter |= Q(host=match[1], udp_port=int(match[2]))
    return (
        host_filter
        | Q(name__icontains=token)
        | Q(location__icontains=token)
        | Q(sys_descr__icontains=token)
    )


def _build_port_filter(token: str) -> Q:
    port_filter = Q(name__icontains=token) | Q(alias__icontains=token) | Q(descr__icontains=token)
    mac_digits = re.sub("[:.-]", "", token.lower())
    if re.fullmatch(r"[0-9a-f]{12}", mac_digits):
        port_filter |= Q(mac=bytes.fromhex(mac_digits).hex(":"))
    if ip := _parse_address(token):
        subnets = [
            ipaddress.ip_network((ip, prefix_length), strict=False)
            for prefix_length in range(1, ip.max_prefixlen + 1)
        ]
        address_filter = Q(ip=str(ip)) | Q(network__in=map(str, subnets))
    elif "." in token or ":" in token:
        address_filter = Q(ip__istartswith=token) | Q(network__iexact=token)
    else:
        return port_filter
    return port_filter | Q(
        pk__in=Address.objects.filter_current().filter(address_filter).values("port")
    )


def _parse_address(token: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(token.partition("%")[0])
    except ValueError:
        return None
