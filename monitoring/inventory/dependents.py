"""Lists the dependents of a link or a device, which a destructive action names first."""

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from django.dispatch import Signal

from collectors.errors import InputError
from monitoring.inventory.models import Device, Link

# Sent with `link_ids`. Each receiver, in an app that refers to links, returns a list of Dependent.
dependents_requested = Signal()


class Dependent(NamedTuple):
    label: str
    url: str = ""


class InUseError(InputError):
    """The action needs confirmation, because `dependents` would be affected."""

    status_code = 409

    def __init__(self, target: Device | Link, dependents: Sequence[Dependent]) -> None:
        super().__init__(
            f"{target} is used by {format_dependents(dependents)}. Nothing was changed. "
            "To proceed, add --force (in the API, ?force=true)."
        )


def format_dependents(dependents: Sequence[Dependent]) -> str:
    return ", ".join(dependent.label for dependent in dependents)


def list_link_dependents(link_ids: Collection[int]) -> list[Dependent]:
    responses: list[tuple[Any, Any]] = dependents_requested.send(Link, link_ids=link_ids)
    return [dependent for _, dependents in responses for dependent in dependents]


def list_device_dependents(device: Device) -> list[Dependent]:
    """Return the named links with a current member on `device`, and its links' dependents."""
    member_links = Link.objects.filter(bindings__port__device=device, bindings__until=None)
    named_links = member_links.filter(port=None).distinct().order_by("name")
    port_links = Link.objects.filter(port__device=device)
    return [
        *(Dependent(f"link {link}", link.get_absolute_url()) for link in named_links),
        *list_link_dependents([link.pk for link in (*named_links, *port_links.only("pk"))]),
    ]


def check_dependents(target: Device | Link, *, force: bool) -> str:
    """Raise InUseError unless `force` or nothing depends on `target`.

    Return the suffix that names the dependents in an audit entry.
    """
    if isinstance(target, Device):
        dependents = list_device_dependents(target)
    else:
        dependents = list_link_dependents([target.pk])
    if dependents and not force:
        raise InUseError(target, dependents)
    return f"; used by {format_dependents(dependents)}" if dependents else ""
