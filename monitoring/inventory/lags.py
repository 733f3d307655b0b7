"""Derives a LAG's capacity from its members, and also its traffic if it has no counters."""

from collections import defaultdict
from collections.abc import Collection

from collectors.mibs import OperStatus
from monitoring.inventory import port_attributes
from monitoring.inventory.models import Binding, Device, InterfaceStack, Port, PortAttribute


def list_lag_members(lag: Port) -> list[Port]:
    memberships = InterfaceStack.objects.filter_current().filter(upper=lag, is_lag=True)
    members = Port.objects.filter(pk__in=memberships.values("lower"))
    return list(members.select_related("device", "link"))


def find_lag(member: Port) -> Port | None:
    memberships = InterfaceStack.objects.filter_current().filter(lower=member, is_lag=True)
    lags = Port.objects.filter(pk__in=memberships.values("upper"))
    return lags.select_related("device", "link").first()


def filter_lag_devices(device_ids: Collection[int]) -> set[int]:
    """Return those of `device_ids` for which `refresh_lags` has any port to update."""
    memberships = InterfaceStack.objects.filter_current().filter(
        upper__device__in=device_ids, is_lag=True
    )
    lags = Port.objects.filter(device__in=device_ids).exclude(lag_speed_bps=None).order_by()
    return {
        *memberships.values_list("upper__device", flat=True),
        *lags.values_list("device", flat=True),
    }


def refresh_lags(device_id: int, timestamp: float) -> None:
    """Update the speed and the link bindings of each of the device's LAGs, as of `timestamp`."""
    members_by_lag: dict[Port, list[Port]] = defaultdict(list)
    memberships = InterfaceStack.objects.filter_current().filter(
        upper__device=device_id, is_lag=True
    )
    for membership in memberships.select_related("upper", "lower"):
        members_by_lag[membership.upper].append(membership.lower)
    # A LAG that has lost all its members must lose its speed too.
    for lag in Port.objects.filter(device=device_id).exclude(lag_speed_bps=None):
        members_by_lag.setdefault(lag, [])

    for lag, members in members_by_lag.items():
        speed_bps = _sum_member_speeds(members)
        if speed_bps != lag.lag_speed_bps:
            lag.lag_speed_bps = speed_bps
            lag.save(update_fields=["lag_speed_bps"])
            port_attributes.record_changes([lag], [PortAttribute.Kind.LAG_SPEED], timestamp)
            if lag.has_32_bit_octets:  # its polling interval depends on its speed
                Device.objects.filter(pk=device_id).bump_revision()
        if members and "in_octets" not in lag.counters:
            _bind_to_members(lag, members, timestamp)


def _sum_member_speeds(members: list[Port]) -> int | None:
    """Return None if no member is up, or if one that is up has an unknown speed."""
    speeds = [
        port.speed_bps for port in members if port.status == OperStatus.UP and not port.removed_at
    ]
    if None in speeds:
        return None
    return sum(filter(None, speeds)) or None


def _bind_to_members(lag: Port, members: list[Port], timestamp: float) -> None:
    bindings = Binding.objects.filter(link=lag.link)
    deleted_count, _ = bindings.filter(port=lag).delete()
    member_rows = [(lag.link.pk, port.pk) for port in members]
    port_attributes.sync_current_rows(
        bindings.filter_current(), ("link_id", "port_id"), member_rows, timestamp
    )
    if deleted_count:  # the first members replace the LAG's own binding for all history
        bindings.update(since=None)
