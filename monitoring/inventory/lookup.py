"""Resolves a user's name, address or ID to a device, a port or a link.

Each lookup raises InputError unless exactly one row matches.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import accumulate
from typing import Any, NamedTuple

from collectors.errors import InputError
from collectors.snmp.agent import Endpoint
from monitoring.inventory.models import Device, Link, Port

_MAX_LISTED_MATCHES = 10


class _Row(NamedTuple):
    pk: int
    name: str
    removed_at: float | None = None
    # A device's host and UDP port, or a port's ifDescr and ifIndex.
    label: str = ""
    number: int = 0


_KEY_GETTERS: dict[str, Callable[[_Row], Iterable[Hashable]]] = {
    "id": lambda row: [row.pk],
    "name": lambda row: [row.name],
    "lower_name": lambda row: [row.name.lower()],
    "name_without_domain": lambda row: accumulate(row.name.lower().split(".")[:-1], "{}.{}".format),
    "label": lambda row: [row.label],
    "lower_label": lambda row: [row.label.lower()],
    "endpoint": lambda row: [Endpoint(row.label, row.number)],
}
# The kind of key, its value, and whether a removed row matches.
type _Condition = tuple[str, Hashable, bool]


class _RowIndex:
    def __init__(self, rows: Iterable[tuple[Any, ...]], describe: Callable[[_Row], str]) -> None:
        self._rows = [_Row(*row) for row in rows]
        self._describe = describe
        self._indexes: dict[str, dict[Hashable, list[_Row]]] = {}

    def find_row(self, text: str, conditions: Iterable[_Condition]) -> _Row | None:
        """Return the row of the first condition that matches any. Raise if it has several."""
        for kind, value, includes_removed in conditions:
            rows = self._get_index(kind).get(value, ())
            matches = [row for row in rows if includes_removed or not row.removed_at]
            if len(matches) > 1:
                labels = [
                    f"id:{row.pk} ({self._describe(row)})" for row in matches[:_MAX_LISTED_MATCHES]
                ]
                if len(matches) > _MAX_LISTED_MATCHES:
                    labels.append("and more")
                raise InputError(f"{text!r} is ambiguous. Use one of: {'; '.join(labels)}.")
            if matches:
                return matches[0]
        return None

    def _get_index(self, kind: str) -> dict[Hashable, list[_Row]]:
        if kind not in self._indexes:
            index = self._indexes[kind] = defaultdict(list)
            for row in self._rows:
                for key in _KEY_GETTERS[kind](row):
                    index[key].append(row)
        return self._indexes[kind]


class NameResolver:
    """Resolves any number of names to IDs, with one query for each table."""

    def __init__(self) -> None:
        self._ports: dict[int, _RowIndex] = {}

    @cached_property
    def _devices(self) -> _RowIndex:
        rows = Device.objects.values_list("pk", "name", "removed_at", "host", "udp_port")
        return _RowIndex(rows, lambda row: f"{row.name} at {Endpoint(row.label, row.number)}")

    @cached_property
    def _links(self) -> _RowIndex:
        rows = Link.objects.filter(port=None).values_list("pk", "name")
        return _RowIndex(rows, lambda row: row.name)

    def load_ports(self, device_ids: Iterable[int]) -> None:
        """Call it before `find_port_id`, for each device that it will be given."""
        rows_by_device: dict[int, list[Any]] = {device_id: [] for device_id in device_ids}
        ports = Port.objects.filter(device__in=rows_by_device).order_by("device", "pk")
        for row in ports.values_list("device", "pk", "name", "removed_at", "descr", "ifindex"):
            rows_by_device[row[0]].append(row[1:])
        for device_id, rows in rows_by_device.items():
            self._ports[device_id] = _RowIndex(
                rows, lambda row: f"{row.name}, ifIndex {row.number}"
            )

    def find_device_id(self, text: str, *, includes_removed: bool = False) -> int:
        keys = _list_name_keys(text)
        with suppress(InputError):
            keys += [("endpoint", Endpoint.from_text(text)), ("label", text)]
        keys += [*_list_id_keys(text), ("name_without_domain", text.lower())]
        conditions = [(*key, flag) for flag in (False, includes_removed) for key in keys]
        if row := self._devices.find_row(text, conditions):
            return row.pk
        raise InputError(f"There is no device {text!r}; see peakhold device list.")

    def find_port_id(self, device_id: int, text: str) -> int:
        names = [*_list_name_keys(text), ("lower_label", text.lower())]
        conditions = [(*key, False) for key in names]
        conditions += [(*key, True) for key in (*names, *_list_id_keys(text))]
        if row := self._ports[device_id].find_row(text, conditions):
            return row.pk
        device = Device.objects.get(pk=device_id)
        raise InputError(f"{device} has no interface {text!r}; see peakhold port list.")

    def find_link_id(self, text: str) -> int:
        keys = [*_list_name_keys(text), *_list_id_keys(text)]
        if row := self._links.find_row(text, [(*key, True) for key in keys]):
            return row.pk
        raise InputError(f"There is no named link {text!r}; see peakhold link list.")


def find_device(text: str, *, includes_removed: bool = False) -> Device:
    device_id = NameResolver().find_device_id(text, includes_removed=includes_removed)
    return Device.objects.get(pk=device_id)


def find_port(device: Device, text: str) -> Port:
    resolver = NameResolver()
    resolver.load_ports([device.pk])
    return device.ports.get(pk=resolver.find_port_id(device.pk, text))


def find_link(text: str) -> Link:
    return Link.objects.get(pk=NameResolver().find_link_id(text))


def find_any_link(names: Sequence[str]) -> Link:
    """`names` is either a device and one of its interfaces, or a link's name."""
    if len(names) > 2:
        raise InputError("A link is DEVICE INTERFACE, or a name. Put other arguments before it.")
    if len(names) == 2:
        return find_port(find_device(names[0]), names[1]).link
    return find_link(names[0])


def _list_name_keys(text: str) -> list[tuple[str, Hashable]]:
    return [("name", text), ("lower_name", text.lower())]


def _list_id_keys(text: str) -> list[tuple[str, Hashable]]:
    """Some switches name their ports 1, 2, 3, so a name has priority; `id:3` is always an ID."""
    match = re.fullmatch(r"(?:id:)?([0-9]{1,9})", text)
    return [("id", int(match[1]))] if match else []
