"""Named links: sums of ports on any devices, and circuits that move between ports."""

from collections.abc import Sequence

from django.db import transaction
from django.db.models import Q

from collectors.errors import InputError
from collectors.store.layout import STEP_S, floor_to_step
from monitoring.core import audit, runtime
from monitoring.inventory import dependents, lags, topology
from monitoring.inventory.models import Adjacency, Binding, InterfaceStack, Link, Port

MAX_PORTS = 64
_MAX_NAME_LENGTH = 255


@transaction.atomic
def create_link(name: str, members: Sequence[tuple[Port, bool]]) -> Link:
    """Each member is `(port, is_reversed)`. The link includes the members' entire history."""
    if not members:
        raise InputError("A link needs at least one port.")
    link = Link()
    _save_name(link, name)
    audit.record_change("link", link, "created")
    for port, is_reversed in members:
        add_port(link, port, is_reversed, since=None)
    return link


@transaction.atomic
def rename_link(link: Link, name: str) -> None:
    old_name = str(link)
    _save_name(link, name)
    if link.name != old_name:
        usage = dependents.check_dependents(link, force=True)
        audit.record_change("link", link, f"renamed from {old_name}{usage}")


@transaction.atomic
def delete_link(link: Link, *, force: bool = False) -> None:
    """Without `force`, raise InUseError if a share, a rule or a report uses `link`."""
    usage = dependents.check_dependents(link, force=force)
    audit.record_change("link", link, f"deleted{usage}")
    link.delete()


def _save_name(link: Link, name: str) -> None:
    name = name.strip()
    if not 0 < len(name) <= _MAX_NAME_LENGTH or not name.isprintable():
        raise InputError(f"A link's name must be one line of 1 to {_MAX_NAME_LENGTH} characters.")
    if Link.objects.filter(name__iexact=name).exclude(pk=link.pk).exists():
        raise InputError(f"There is already a link named {name}.")
    link.name = name
    link.save()


def add_port(link: Link, port: Port, is_reversed: bool, since: float | None) -> None:
    """Make `port` a member from `since`, or for all history if that is None."""
    since = _align_timestamp(since)
    bindings = link.bindings.filter_overlapping(since or 0, float("inf")).select_related(
        "port__device"
    )
    members = [binding.port for binding in bindings]
    if len(members) >= MAX_PORTS:
        raise InputError(f"A link has at most {MAX_PORTS} ports.")
    overlapping_ids = _list_overlapping_ids(port)
    for member in members:
        if member == port:
            raise InputError(f"{port} is already part of this link at that time.")
        if member.pk in overlapping_ids:
            raise InputError(
                f"{port} and {member} carry the same traffic, as a LAG and its member or two "
                "adjacent ports do. It would be counted twice, so use only one of them."
            )
    link.bindings.create(port=port, reversed=is_reversed, since=since)
    audit.record_change("link", link, f"added port {port}{', reversed' if is_reversed else ''}")


def remove_port(link: Link, port: Port, until: float | None) -> Binding:
    """End the port's binding at `until`, or now. Its earlier traffic stays part of the link."""
    until = _align_timestamp(until or runtime.get_current_time())
    binding = link.bindings.filter_current().filter(port=port).first()
    if binding is None:
        raise InputError(f"{port} is not currently part of {link}.")
    if binding.since and (until or 0) < binding.since:
        raise InputError(f"{port} was added to {link} after that time.")
    binding.until = until
    binding.save()
    audit.record_change("link", link, f"removed port {port}")
    return binding


@transaction.atomic
def move_link(
    link: Link,
    old_port: Port,
    new_port: Port,
    timestamp: float | None,
    name: str = "",
    *,
    is_remote_end: bool = False,
) -> Link:
    """Replace `old_port` with `new_port` at `timestamp`, or now.

    The link keeps its page, history and direction. A port's unnamed link becomes a named link.
    `is_remote_end` declares that `new_port` is at the other end of the cable, for when no
    adjacency shows that.
    """
    if new_port == old_port:
        raise InputError(f"The link is already on {old_port}.")
    if owner := link.port:
        rename_link(link, name or owner.alias or str(owner))
        link.port = None
        link.save()
        Link.objects.create(port=owner).bindings.create(port=owner)
    elif name:
        rename_link(link, name)
    old_binding = remove_port(link, old_port, timestamp)
    is_remote_end = is_remote_end or _are_adjacent(
        old_port, new_port, timestamp or runtime.get_current_time()
    )
    add_port(link, new_port, old_binding.reversed != is_remote_end, old_binding.until)
    return link


def _are_adjacent(old_port: Port, new_port: Port, timestamp: float) -> bool:
    """Use the adjacencies nearest to `timestamp`: a failure or a removal may have ended them."""
    old_ids = _list_stacked_ids(old_port)
    new_ids = _list_stacked_ids(new_port)
    distances = {
        adjacency: _compute_distance_s(adjacency, timestamp)
        for adjacency in Adjacency.objects.filter(Q(near__in=old_ids) | Q(far__in=old_ids))
    }
    min_distance_s = min(distances.values(), default=0)
    remote_ids = {
        port_id
        for adjacency, distance_s in distances.items()
        if distance_s == min_distance_s
        for port_id in (adjacency.near_id, adjacency.far_id)
        if port_id not in old_ids
    }
    return not remote_ids.isdisjoint(new_ids)


def _compute_distance_s(adjacency: Adjacency, timestamp: float) -> float:
    """Return the time between `timestamp` and the adjacency's period; 0 if it is within."""
    since = adjacency.since or timestamp
    until = adjacency.until or timestamp
    return max(since - timestamp, timestamp - until, 0)


def _list_stacked_ids(port: Port) -> set[int]:
    """Return the IDs of `port`, its parent or subinterfaces, and their LAGs with all members."""
    parent = port.device.ports.filter(name=port.name.rpartition(".")[0]).first()
    parent_name = (parent or port).name
    related = port.device.ports.filter(Q(name=parent_name) | Q(name__startswith=f"{parent_name}."))
    port_ids = {port.pk, *related.values_list("pk", flat=True)}
    memberships = InterfaceStack.objects.filter_current().filter(is_lag=True)
    lag_ids = memberships.filter(Q(upper__in=port_ids) | Q(lower__in=port_ids)).values("upper")
    return port_ids.union(*memberships.filter(upper__in=lag_ids).values_list("upper", "lower"))


def _align_timestamp(timestamp: float | None) -> float | None:
    """Round down to the series step. Raise InputError for a time in the future."""
    if timestamp and timestamp > runtime.get_current_time():
        raise InputError("That time is in the future.")
    return timestamp and floor_to_step(timestamp, STEP_S)


def _list_overlapping_ids(port: Port) -> set[int]:
    """Return the IDs of the ports that count any of the same packets on the same cable."""
    port_ids = {port.pk}
    for local_port in filter(None, [port, lags.find_lag(port), *lags.list_lag_members(port)]):
        port_ids.update(remote_port.pk for remote_port in topology.list_remote_ports(local_port))
    stack = InterfaceStack.objects.filter_current()
    port_ids.update(stack.filter(upper=port).values_list("lower", flat=True))
    port_ids.update(stack.filter(lower=port).values_list("upper", flat=True))
    return port_ids
