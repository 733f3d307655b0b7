"""Parses and stores lists of devices, links and tags, which have one entry per line."""

from contextlib import suppress
from typing import NamedTuple

from django.db.models import F, Model, Q, QuerySet

from collectors.errors import InputError
from monitoring.alerts.models import Rule, Scope
from monitoring.inventory.lookup import NameResolver
from monitoring.inventory.models import Binding, Device, InterfaceStack, Link, Port

HELP = "One per line: a device, a device and its port, a named link, or tag:NAME."
MAX_LINES = 2000


class Members(NamedTuple):
    devices: list[Device]
    links: list[Link]
    tags: list[Scope]

    @classmethod
    def from_scope(cls, scope: Scope) -> Members:
        links = scope.links.select_related("port__device")
        return cls(list(scope.devices.all()), list(links), list(scope.tags.all()))

    @classmethod
    def from_text(cls, text: str) -> Members:
        """Parse one member per line, ignoring repeats. Raise InputError for an unknown one."""
        lines = [line.strip() for line in text.splitlines() if line.strip()]
        if len(lines) > MAX_LINES:
            raise InputError(f"At most {MAX_LINES:,} lines can be listed; use devices or tags.")
        resolver = NameResolver()
        tags = list(Scope.objects.exclude(name=""))
        entries = [_parse_line(line, resolver, tags) for line in lines]
        resolver.load_ports(entry.device_id for entry in entries if entry.port_name)
        port_ids = {
            entry: resolver.find_port_id(entry.device_id, entry.port_name)
            for entry in entries
            if entry.port_name
        }
        link_ids = dict(Link.objects.filter(port__in=port_ids.values()).values_list("port", "pk"))
        return cls(
            _load_rows(Device.objects.all(), [e.device_id for e in entries if not e.port_name]),
            _load_rows(
                Link.objects.select_related("port__device"),
                [link_ids[port_ids[e]] if e.port_name else e.link_id for e in entries],
            ),
            list(dict.fromkeys(entry.tag for entry in entries if entry.tag)),
        )

    @property
    def text(self) -> str:
        lines = [
            *map(str, self.devices),
            *map(str, self.links),
            *(f"tag:{tag}" for tag in self.tags),
        ]
        return "\n".join(lines)

    def expand_tags(self) -> Members:
        groups = [self, *map(Members.from_scope, self.tags)]
        devices = [device for group in groups for device in group.devices]
        links = [link for group in groups for link in group.links]
        return Members(devices, links, [])

    def get_ids(self) -> tuple[set[int], set[int]]:
        """Return the IDs of the listed devices, and of all covered ports with LAG members."""
        devices, links, _ = self.expand_tags()
        bound_ports = Binding.objects.filter_current().filter(link__in=links).values("port")
        lag_members = (
            InterfaceStack.objects.filter_current()
            .filter(upper__in=bound_ports, is_lag=True)
            .values("lower")
        )
        ports = Port.objects.filter(
            Q(device__in=devices) | Q(pk__in=bound_ports) | Q(pk__in=lag_members)
        )
        return {device.pk for device in devices}, set(ports.values_list("pk", flat=True))

    def get_listed_port_ids(self) -> set[int]:
        """Return the ports that are listed as links, and not only through their device."""
        return Members([], self.expand_tags().links, []).get_ids()[1]

    def list_links(self) -> list[Link]:
        """Return the listed links, and those of the listed devices' ports that have been up."""
        devices, links, _ = self.expand_tags()
        device_links = Link.objects.filter(port__device__in=devices).exclude(port__first_up_at=None)
        return list(dict.fromkeys([*links, *device_links.select_related("port__device")]))

    def save_scope(self, scope: Scope | None = None) -> Scope:
        """Save the members in `scope`, or in a new one, and make the evaluator reload the rules."""
        scope = scope or Scope()
        scope.save()
        scope.devices.set(self.devices)
        scope.links.set(self.links)
        scope.tags.set(self.tags)
        Rule.objects.update(revision=F("revision") + 1)  # a rule may reach it through a tag
        return scope


class _Entry(NamedTuple):
    """A line: a device, a device and a port's name, a named link or a tag. An unused ID is 0."""

    device_id: int = 0
    port_name: str = ""
    link_id: int = 0
    tag: Scope | None = None


def _parse_line(line: str, resolver: NameResolver, tags: list[Scope]) -> _Entry:
    if line.lower().startswith("tag:"):
        for tag in tags:
            if tag.name.lower() == line[4:].strip().lower():
                return _Entry(tag=tag)
        raise InputError(f"There is no tag {line[4:60].strip()!r}.")
    with suppress(InputError):
        if line.isdecimal():
            return _Entry(resolver.find_device_id(line))
        return _Entry(link_id=resolver.find_link_id(line))
    # Device names and port names may both contain spaces, so each split is tried.
    tokens = line.split()
    last_error = None
    for split_index in range(min(len(tokens), 8), 0, -1):
        try:
            device_id = resolver.find_device_id(" ".join(tokens[:split_index]))
        except InputError as error:
            last_error = error
            continue
        return _Entry(device_id, " ".join(tokens[split_index:]))
    raise InputError(f"{line[:80]!r} is not a device, port or named link. {last_error}")


def _load_rows[M: Model](queryset: QuerySet[M], ids: list[int]) -> list[M]:
    """Return the rows of `ids` in order, without repeats."""
    rows = {row.pk: row for row in queryset.filter(pk__in=ids)}
    return [rows[pk] for pk in dict.fromkeys(ids) if pk in rows]
