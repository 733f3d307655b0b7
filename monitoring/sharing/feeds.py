"""A share as a feed, in the format that `paths/peers/schema.py` defines."""

from ipaddress import ip_interface
from typing import Any

from collectors.errors import InputError
from collectors.store.layout import STEP_S, TRAFFIC, ceil_to_step, floor_to_step
from collectors.store.table import Grid
from monitoring.core.times import Window
from monitoring.inventory import topology
from monitoring.inventory.models import Address, InterfaceStack, Port
from monitoring.paths.peers import schema
from monitoring.sharing.access import ShareAccess
from monitoring.sharing.models import SharedLink


def serialize_feed(access: ShareAccess, window: Window) -> dict[str, Any]:
    """`window` is not clipped to the shared range; rates outside that range are null."""
    grid = Grid(floor_to_step(window.start, STEP_S), ceil_to_step(window.end, STEP_S), STEP_S)
    if grid.end - grid.start > schema.MAX_RANGE_S:
        raise InputError(f"A feed request may cover at most {schema.MAX_RANGE_S // 3600} hours.")
    return {
        "format": schema.FORMAT,
        "title": access.share.title,
        "since": access.since,
        "start": grid.start,
        "step": STEP_S,
        "links": [_serialize_link(access, shared_link, grid) for shared_link in access.links],
    }


def _serialize_link(access: ShareAccess, shared_link: SharedLink, grid: Grid) -> dict[str, Any]:
    series = access.build_series(shared_link)
    now = access.readers.now
    local_addresses: set[str] = set()
    remote_addresses: set[str] = set()
    for binding in series.bindings:
        if binding.until is None:
            local, remote = _find_hop_addresses(binding.port)
            if binding.reversed:
                local, remote = remote, local
            local_addresses |= local
            remote_addresses |= remote
    means = series.read_table(TRAFFIC, grid).mean.round()
    return {
        "number": shared_link.number,
        "label": shared_link.label,
        "interval_s": series.interval_s,
        "capacity_bps": next(
            (span.value for span in series.list_capacity_spans(now - 1, now)), None
        ),
        "capacity": [
            {"from": start, "to": end, "bps": bps}
            for start, end, bps in series.list_capacity_spans(grid.start, grid.end)
        ],
        "addresses": sorted(local_addresses),
        "far_addresses": sorted(remote_addresses),
        "in_bps": means[:, 0].copy() if shared_link.in_name else None,
        "out_bps": means[:, 1].copy() if shared_link.out_name else None,
    }


def _find_hop_addresses(port: Port) -> tuple[set[str], set[str]]:
    """Return the addresses that a traceroute may show for `port`, and for its remote end."""
    local_addresses = _list_addresses([port])
    remote_ips = {address.ip for address in _list_addresses(topology.list_remote_ports(port))}
    for address in local_addresses:
        interface = ip_interface(str(address))
        if interface.network.num_addresses in (2, 4):  # a point-to-point subnet
            remote_ips |= {str(host) for host in interface.network.hosts() if host != interface.ip}
    return {address.ip for address in local_addresses}, remote_ips


def _list_addresses(ports: list[Port]) -> list[Address]:
    """Return the addresses of `ports` and of the interfaces above them, except link-local."""
    stack_entries = InterfaceStack.objects.filter_current().filter(lower__in=ports)
    port_ids = [*(port.pk for port in ports), *stack_entries.values_list("upper", flat=True)]
    addresses = Address.objects.filter_current().filter(port__in=port_ids)
    return list(addresses.exclude(ip__startswith="fe80:"))
