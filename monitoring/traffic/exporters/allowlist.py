"""Which exporters are accepted, and which device each one is."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from ipaddress import ip_address
from typing import Any

from django.conf import settings
from django.db.models import QuerySet

from collectors.discovery.scope import Scope
from collectors.errors import InputError
from flows.addresses import Address, Network, pack_address, unpack_address
from monitoring.core.prepared_queries import prepare_query
from monitoring.core.times import Window
from monitoring.inventory import address_lookup
from monitoring.inventory.models import Address as PortAddress
from monitoring.inventory.models import Device, Discovery
from monitoring.traffic.models import AcceptedExporter

_FAR_FUTURE = 1e18  # only current rows overlap it


class ExporterAllowlist:
    """Accepts device addresses, discovery and FLOW_ALLOW prefixes, and accepted exporters."""

    def __init__(self) -> None:
        self._inventory_version: object = None
        self._device_addresses: Collection[str] = ()
        self._accepted: Collection[str] = ()
        self._prefixes: list[Network] = []

    def reload_entries(self) -> None:
        if (inventory_version := address_lookup.get_inventory_version()) != self._inventory_version:
            self._inventory_version = inventory_version
            self._device_addresses = address_lookup.get_devices_by_address().keys()
        self._accepted = set(AcceptedExporter.objects.values_list("address", flat=True))
        scopes = map(Scope.from_text, Discovery.objects.values_list("prefixes", flat=True))
        discovery_prefixes = [prefix for scope in scopes for prefix in scope.networks]
        self._prefixes = [*settings.FLOW_ALLOW, *discovery_prefixes]

    def accepts_address(self, address: Address) -> bool:
        text = str(address)
        is_listed = text in self._device_addresses or text in self._accepted
        return is_listed or any(address in prefix for prefix in self._prefixes)


def parse_address(text: str) -> str:
    try:
        return str(unpack_address(pack_address(ip_address(text.strip()))))
    except ValueError:
        raise InputError(f"{text!r} is not an exporter's IP address.") from None


def accept_exporter(address: str, device: Device | None = None) -> None:
    AcceptedExporter.objects.update_or_create(
        address=parse_address(address), defaults={"device": device}
    )


def resolve_devices(addresses: Collection[str], window: Window) -> dict[str, int]:
    """Map `addresses` to device IDs, omitting those that match no device or are ambiguous."""
    if not addresses:
        return {}
    unresolved = set(addresses)
    device_ids: dict[str, int] = {}
    for matches in _iterate_matches(unresolved, window):
        candidates = defaultdict(set)
        for address, device_id in matches:
            candidates[address].add(device_id)
        for address, candidate_ids in candidates.items():
            if len(candidate_ids) == 1 and address in unresolved:
                device_ids[address] = candidate_ids.pop()
        unresolved -= candidates.keys()
        if not unresolved:
            break
    return device_ids


def _iterate_matches(addresses: set[str], window: Window) -> Iterator[Iterable[tuple[str, Any]]]:
    """Yield (address, device ID) pairs from each source, the most reliable source first."""
    yield _fetch_assigned_devices()
    yield _fetch_polled_devices(list(addresses))
    yield _fetch_address_owners(list(addresses), window.start, window.end)
    # Imported flows can be older than their exporter's first scan.
    yield _fetch_address_owners(list(addresses), _FAR_FUTURE, _FAR_FUTURE)


@prepare_query
def _fetch_assigned_devices() -> QuerySet[Any, tuple[str, Any]]:
    assigned = AcceptedExporter.objects.exclude(device=None).filter(device__removed_at=None)
    return assigned.values_list("address", "device")


@prepare_query
def _fetch_polled_devices(addresses: list[str]) -> QuerySet[Any, tuple[str, int]]:
    return Device.objects.exclude_removed().filter(host__in=addresses).values_list("host", "pk")


@prepare_query
def _fetch_address_owners(
    addresses: list[str], start: float, end: float
) -> QuerySet[Any, tuple[str, int]]:
    port_addresses = PortAddress.objects.filter(ip__in=addresses, port__device__removed_at=None)
    return port_addresses.filter_overlapping(start, end).values_list("ip", "port__device")
