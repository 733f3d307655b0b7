"""Display labels for the values of flow fields, with prefix, port, service and AS names."""

import socket
from bisect import bisect_right
from collections.abc import Collection, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

from django.conf import settings

from flows import services
from flows.addresses import pack_address
from flows.firewall_events import FirewallEvent
from flows.query.fields import Value
from flows.schema import OPTIONAL_FIELDS, FieldKind
from monitoring.core import runtime
from monitoring.core.times import Window
from monitoring.inventory.models import Device, Port, PortAttribute
from monitoring.traffic.exporters import allowlist
from monitoring.traffic.prefixes import load_prefix_names

GroupKey = Mapping[str, Value]

UNKNOWN_LABELS = {field.keyword: "Unknown" for field in OPTIONAL_FIELDS}
_ENDPOINT_FIELDS = ("srcip", "dstip")
_ADDRESS_FIELDS = (
    *_ENDPOINT_FIELDS,
    *(field.keyword for field in OPTIONAL_FIELDS if field.kind is FieldKind.ADDRESS),
)
_DNS_TIMEOUT_S = 1
_DNS_CACHE_TTL_S = 3600
_MAX_DNS_LOOKUPS = 200
_DSCP_NAMES = {0: "best effort", 1: "LE", 44: "VA", 46: "EF"}
_DSCP_NAMES |= {8 * n: f"CS{n}" for n in range(1, 8)}
_DSCP_NAMES |= {8 * n + 2 * drop: f"AF{n}{drop}" for n in range(1, 5) for drop in (1, 2, 3)}
_FIREWALL_EVENTS = {event.value: event.name.lower() for event in FirewallEvent}
# From IANA's IPFIX registry.
_NAT_EVENTS = {1: "translation created", 2: "translation deleted", 3: "addresses exhausted"}
_NAT_EVENTS |= {4: "NAT44 session created", 5: "NAT44 session deleted"}
_NAT_EVENTS |= {6: "NAT64 session created", 7: "NAT64 session deleted"}
_NAT_EVENTS |= {12: "ports exhausted", 16: "port block allocated", 17: "port block released"}
_VALUE_NAMES = {
    **dict.fromkeys(("srcport", "dstport", "natsrcport", "natdstport"), services.PORTS),
    "dscp": _DSCP_NAMES,
    "fwevent": _FIREWALL_EVENTS,
    "natevent": _NAT_EVENTS,
}
_NULL_LABELS = {"srcname": "unnamed", "dstname": "unnamed", "inif": "none", "outif": "none"}
_NULL_LABELS |= UNKNOWN_LABELS
_resolvers = ThreadPoolExecutor(8)


class Label(NamedTuple):
    text: str
    note: str = ""
    url: str = ""  # of the device or the port


class LabelResolver:
    """Labels the `keys` of one result, so that each kind of name needs one database query."""

    def __init__(self, keys: Collection[GroupKey], window: Window) -> None:
        self._keys = keys
        self._window = window

    def get_label(self, key: GroupKey, field: str) -> Label:
        if (value := key[field]) is None:
            return Label(_NULL_LABELS.get(field, "other or unknown"))
        if isinstance(value, str):
            return self._get_text_label(field, value)
        if field in ("inif", "outif"):
            device = self._devices.get(str(key.get("exporter")))
            ports = self._ports.get((device.pk, value), []) if device else []
            if not ports:
                return Label(f"ifIndex {value}")
            return Label(
                " or ".join(port.name for port in ports),
                ports[-1].alias,
                ports[-1].get_absolute_url(),
            )
        if field in ("srcas", "dstas", "prevas", "nextas"):
            rows = runtime.get_flow_store().catalog.execute_sql(
                "SELECT name FROM as_names WHERE number = ?", value
            )
            return Label(f"AS{value}", next((name for (name,) in rows), ""))
        if field == "proto":
            return Label(services.PROTOCOLS.get(value, str(value)))
        return Label(str(value), _VALUE_NAMES.get(field, {}).get(value, ""))

    def format_key(self, key: GroupKey) -> str:
        """Return all values of `key` on one line, for a chart's legend."""
        separator = " → " if list(key) == list(_ENDPOINT_FIELDS) else " · "
        return separator.join(self.get_label(key, field).text for field in key)

    def _get_text_label(self, field: str, value: str) -> Label:
        if field in (*_ADDRESS_FIELDS, "srcnet", "dstnet"):
            starts = self._prefix_starts
            number = pack_address(value.partition("/")[0])
            prefix_name = starts[bisect_right(starts, number, key=lambda start: start[0]) - 1][1]
            return Label(value, ", ".join(filter(None, [self._host_names.get(value), prefix_name])))
        if field == "exporter" and (device := self._devices.get(value)):
            return Label(device.name, "", device.get_absolute_url())
        if field == "service" and "/" in value:
            return Label(value, services.PORTS.get(int(value.partition("/")[2]), ""))
        return Label(value or "none")

    def _list_values(self, fields: Sequence[str]) -> list[Value]:
        values = (key[field] for key in self._keys for field in fields if key.get(field))
        return list(dict.fromkeys(values))

    @cached_property
    def _prefix_starts(self) -> list[tuple[int, str | None]]:
        return load_prefix_names().starts

    @cached_property
    def _devices(self) -> dict[str, Device]:
        device_ids = allowlist.resolve_devices(
            list(map(str, self._list_values(["exporter"]))), self._window
        )
        devices = Device.objects.in_bulk(device_ids.values())
        return {address: devices[pk] for address, pk in device_ids.items()}

    @cached_property
    def _ports(self) -> dict[tuple[int, Any], list[Port]]:
        """The ports by device ID and by the ifIndex that they had during the window."""
        ifindexes = PortAttribute.objects.filter_overlapping(
            self._window.start, self._window.end
        ).filter(
            kind=PortAttribute.Kind.IFINDEX,
            port__device__in=self._devices.values(),
            value__in=self._list_values(["inif", "outif"]),
        )
        ports_by_ifindex: dict[tuple[int, Any], list[Port]] = {}
        for attribute in ifindexes.select_related("port__link").order_by("since"):
            ports = ports_by_ifindex.setdefault((attribute.port.device_id, attribute.value), [])
            if attribute.port not in ports:
                ports.append(attribute.port)
        return ports_by_ifindex

    @cached_property
    def _host_names(self) -> dict[str, str]:
        if not settings.FLOW_DNS:
            return {}
        hour = int(runtime.get_current_time() // _DNS_CACHE_TTL_S)
        addresses = map(str, self._list_values(_ADDRESS_FIELDS)[:_MAX_DNS_LOOKUPS])
        lookups = {address: _submit_lookup(address, hour) for address in addresses}
        wait(lookups.values(), _DNS_TIMEOUT_S)
        return {address: lookup.result() for address, lookup in lookups.items() if lookup.done()}


@lru_cache(maxsize=10_000)
def _submit_lookup(address: str, _hour: int) -> Future[str]:
    """`_hour` is part of the cache key, so that a result expires."""
    return _resolvers.submit(_resolve_host_name, address)


def _resolve_host_name(address: str) -> str:
    try:
        return socket.getnameinfo((address, 0), socket.NI_NAMEREQD)[0]
    except OSError, UnicodeError:
        return ""
