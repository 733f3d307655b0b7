"""Detects that a shared port may have been reassigned to another circuit."""

from collections.abc import Collection
from typing import NamedTuple

from collectors.mibs import OperStatus
from collectors.store.layout import HOUR_S
from monitoring.core import runtime
from monitoring.inventory import devices
from monitoring.inventory.models import Binding, Neighbour, Port, PortAttribute
from monitoring.sharing.models import SharedLink

# A new ifAlias is detected at the next device scan, up to this long after the recabling.
_MAX_DETECTION_DELAY_S = 7 * HOUR_S


class PortReassignment(NamedTuple):
    port: Port
    since: float
    reason: str
    is_temporary: bool = False  # it ends at the next device scan, without confirmation


def find_reassignments(
    shared_link: SharedLink, bindings: Collection[Binding]
) -> dict[int, PortReassignment]:
    """Return suspected reassignments by port ID.

    Data from `since` onwards must not be published until an operator confirms the link.
    """
    reassignments = {}
    for binding in bindings:
        confirmed_at = max(shared_link.confirmed_at, binding.since or 0)
        reassignment = _detect_reassignment(binding.port, confirmed_at)
        if reassignment and reassignment.since < (binding.until or float("inf")):
            reassignments[binding.port.pk] = reassignment
    return reassignments


def _detect_reassignment(port: Port, confirmed_at: float) -> PortReassignment | None:
    statuses = port.attributes.filter(kind=PortAttribute.Kind.STATUS, since__gt=confirmed_at)
    outages = list(statuses.exclude(value=OperStatus.UP).order_by("since"))
    changes = [
        (timestamp, "its description changed")
        for timestamp in _list_description_changes(port, confirmed_at)
    ]
    changes += [
        (timestamp, "another neighbour appeared")
        for timestamp in _list_neighbour_changes(port, confirmed_at)
    ]
    if changes:
        changed_at, reason = min(changes)
        recabling_times = [
            outage.since
            for outage in outages
            if (outage.until or changed_at) > changed_at - _MAX_DETECTION_DELAY_S
        ]
        return PortReassignment(port, min(filter(None, [changed_at, *recabling_times])), reason)
    for outage in outages:
        if outage.until and outage.until > (port.device.inventoried_at or 0):
            return PortReassignment(port, outage.until, "it came up again", is_temporary=True)
    return None


def _list_description_changes(port: Port, confirmed_at: float) -> list[float]:
    aliases = port.attributes.filter(kind=PortAttribute.Kind.ALIAS).exclude(until__lte=confirmed_at)
    rows = list(aliases.order_by("since").values_list("since", "value"))
    return [since or 0 for since, alias in rows if alias != rows[0][1]]


def _list_neighbour_changes(port: Port, confirmed_at: float) -> list[float]:
    rows = list(Neighbour.objects.filter(port=port).values_list("since", "chassis_id", "name"))
    confirmed_identifiers = {
        identifier
        for since, *identifiers in rows
        if (since or 0) <= confirmed_at
        for identifier in identifiers
        if identifier
    }
    if not confirmed_identifiers:
        return []
    return [
        since
        for since, *identifiers in rows
        if since and since > confirmed_at and confirmed_identifiers.isdisjoint(identifiers)
    ]


def request_scans_for_changed_ports() -> None:
    """Scan each device whose shared port changed status, so that the port is only briefly
    suppressed."""
    link_ids = SharedLink.objects.filter(share__revoked_at=None).values("link")
    port_ids = Binding.objects.filter_current().filter(link__in=link_ids).values("port")
    statuses = PortAttribute.objects.filter_current().filter(
        port__in=port_ids, kind=PortAttribute.Kind.STATUS
    )
    for device_id, scanned_at, changed_at in statuses.values_list(
        "port__device", "port__device__inventoried_at", "since"
    ):
        if (changed_at or 0) > (scanned_at or 0):
            devices.request_scan(device_id, runtime.get_current_time())
