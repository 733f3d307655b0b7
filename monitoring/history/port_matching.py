"""Matches another monitor's hosts and interfaces to devices and ports."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import chain
from typing import NamedTuple

from django.db import transaction

from collectors.discovery.identity import DeviceIdentity, is_identifying_address
from collectors.discovery.interfaces import Interface
from collectors.discovery.scan import DeviceScan
from collectors.errors import InputError
from collectors.snmp.agent import Endpoint
from monitoring.core import runtime
from monitoring.core.encryption import encrypt_credentials
from monitoring.history.sources.entries import Host, Selector
from monitoring.inventory import devices, topology
from monitoring.inventory.discovery import scans
from monitoring.inventory.identities import load_identities
from monitoring.inventory.models import Address, Device, Port

_TIE_BREAK_KEYS = ("name", "descr", "mac", "ip", "ifindex")


class PortCandidate(NamedTuple):
    """A stored port, or an interface of a device that has not been added yet."""

    interface: Port | Interface
    addresses: list[str]

    def matches_key(self, key: str, value: str) -> bool:
        interface = self.interface
        if key == "ip":
            return value in self.addresses
        values_by_key: dict[str, tuple[object, ...]] = {
            "name": (interface.name, interface.descr),
            "descr": (interface.name, interface.descr),
            "alias": (interface.alias,),
            "mac": (interface.mac,),
            "if_type": (interface.if_type,),
            "ifindex": (interface.ifindex,),
        }
        return value.lower() in (str(item).strip().lower() for item in values_by_key.get(key, ()))

    @property
    def port_id(self) -> int | None:
        return self.interface.pk if isinstance(self.interface, Port) else None

    @property
    def is_present(self) -> bool:
        return not (isinstance(self.interface, Port) and self.interface.removed_at)


@dataclass(eq=False)
class DeviceMatch:
    device: Device  # unsaved, if it has not been added yet
    scan: DeviceScan | None = None
    error: str = ""
    _candidates: list[PortCandidate] | None = field(default=None, init=False)

    @property
    def candidates(self) -> list[PortCandidate]:
        if self._candidates is None:
            self._candidates = (
                self._list_stored_candidates()
                if self.device.pk
                else self._list_scanned_candidates()
            )
        return self._candidates

    def _list_stored_candidates(self) -> list[PortCandidate]:
        addresses_by_port = defaultdict(list)
        current = Address.objects.filter_current().filter(port__device=self.device)
        for port_id, ip in current.values_list("port", "ip"):
            addresses_by_port[port_id].append(ip)
        return [PortCandidate(port, addresses_by_port[port.pk]) for port in self.device.ports.all()]

    def _list_scanned_candidates(self) -> list[PortCandidate]:
        if not (scan := self.scan):
            return []
        return [
            PortCandidate(
                interface,
                [
                    address.ip
                    for address in scan.addresses or ()
                    if address.ifindex == interface.ifindex
                ],
            )
            for interface in scan.interfaces
        ]

    def find_ports(self, selector: Selector) -> list[PortCandidate]:
        """Return the ports that `selector` matches. More than one means that it is ambiguous."""
        keys = dict(selector.keys)
        names = [(key, keys[key]) for key in ("name", "descr") if key in keys]
        matches = self._find_candidates([(selector.key_type, keys[selector.key_type])])
        if selector.key_type == "ifindex" and names:
            # MRTG polled whichever port had that ifIndex, which may have changed since cfgmaker
            # ran.
            name_matches = self._find_candidates(names)
            if not name_matches:
                return []
            agreeing = [candidate for candidate in matches if candidate in name_matches]
            return agreeing or [*matches, *name_matches]
        if selector.key_type == "name":
            matches = matches or self._find_candidates(names)
        for key in _TIE_BREAK_KEYS:
            if len(matches) > 1 and key in keys:
                matches = [
                    candidate for candidate in matches if candidate.matches_key(key, keys[key])
                ] or matches
        return matches

    def _find_candidates(self, keys: Sequence[tuple[str, str]]) -> list[PortCandidate]:
        matches = [
            candidate
            for candidate in self.candidates
            if any(candidate.matches_key(*key) for key in keys)
        ]
        return [candidate for candidate in matches if candidate.is_present] or matches


class PortMatcher:
    def __init__(self) -> None:
        self.new_devices: list[DeviceMatch] = []
        self._matches_by_key: dict[object, list[DeviceMatch]] = defaultdict(list)
        self._by_id = {
            device.pk: DeviceMatch(device) for device in Device.objects.exclude_removed()
        }
        for match in self._by_id.values():
            self._index_device(match)
        addresses = Address.objects.filter_current().filter(port__device__removed_at=None)
        for pk, ip in addresses.values_list("port__device", "ip").distinct():
            if is_identifying_address(ip):
                self._matches_by_key["address", ip].append(self._by_id[pk])

    def find_devices(self, host: Host) -> list[DeviceMatch]:
        """Return the devices that `host` matches. More than one means that it is ambiguous."""
        name = host.name.lower()
        label = host.label.lower()
        keys: list[object] = [(name, host.udp_port)]
        if (
            not host.udp_port
            or (name, 0) not in self._matches_by_key
            or host.udp_port == Endpoint.port
        ):
            keys += [(name, 0), ("name", name), ("address", name), ("short", name)]
            if not name[:1].isdigit():
                keys.append(("name", name.partition(".")[0]))
        if label:
            keys += [("name", label), ("short", label)]
        match_lists = [self._matches_by_key.get(key, []) for key in keys]
        polled = [
            [match for match in matches if not match.device.is_retired] for matches in match_lists
        ]
        return next(
            (list(dict.fromkeys(matches)) for matches in (*polled, *match_lists) if matches), []
        )

    def scan_new_devices(self, hosts: Iterable[Host]) -> None:
        """Scan the `hosts` that have credentials and are not monitored. Nothing is saved."""
        unknown: dict[Endpoint, Device] = {}
        for host in dict.fromkeys(hosts):
            if host.credentials and all(
                match.device.is_retired for match in self.find_devices(host)
            ):
                with suppress(InputError):
                    endpoint = Endpoint.from_text(host.name, host.udp_port or Endpoint.port)
                    device = Device(name=str(endpoint), host=endpoint.host, udp_port=endpoint.port)
                    device.encrypted_credentials = encrypt_credentials(host.credentials)
                    unknown.setdefault(endpoint, device)
        if not unknown:
            return
        known_identities = [
            (known_identity, self._by_id[pk])
            for pk, known_identity in load_identities(Device.objects.exclude_removed()).items()
        ]
        for device, outcome in chain.from_iterable(scans.scan_devices(list(unknown.values()))):
            match = (
                DeviceMatch(device, error=outcome)
                if isinstance(outcome, str)
                else DeviceMatch(device, outcome)
            )
            if match.scan:
                device.sys_name = match.scan.sys_name
                identity = DeviceIdentity.from_scan(match.scan)
                device.name = device.sys_name or device.name
                if duplicate := next(
                    (
                        other
                        for known_identity, other in known_identities
                        if known_identity.is_same_device(identity)
                    ),
                    None,
                ):
                    self._matches_by_key[device.host, device.udp_port].append(duplicate)
                    continue
                known_identities.append((identity, match))
            self.new_devices.append(match)
            self._index_device(match)

    def add_new_devices(self) -> None:
        for match in self.new_devices:
            with transaction.atomic():
                agent = match.device.agent
                match.device = devices.add_device(
                    devices.DeviceSettings(agent.endpoint, agent.credentials)
                )
                if match.scan:
                    scans.save_scans({match.device: match.scan})
            match.device.refresh_from_db()
            match._candidates = None
        if self.new_devices:
            topology.rebuild_topology()

    def get_or_create_retired_device(self, host: Host) -> Device:
        """Return a paused device that only stores history. Adding it later retains that history."""
        device, _ = Device.objects.get_or_create(
            host=host.name[:255],
            udp_port=host.udp_port or Endpoint.port,
            defaults={
                "name": (host.label or host.name)[:255],
                "paused": True,
                "added_at": runtime.get_current_time(),
            },
        )
        Device.objects.filter(pk=device.pk, removed_at__gt=0).bump_revision(
            removed_at=None, paused=True
        )
        devices.add_builtin_sensors(device)
        return device

    def _index_device(self, match: DeviceMatch) -> None:
        device = match.device
        names = {device.name.lower(), device.sys_name.lower(), str(device.endpoint)} - {""}
        keys: list[object] = [(device.host, device.udp_port), (device.host, 0)]
        keys += [("name", name) for name in (*names, f"id:{device.pk}")]
        keys += [("short", name.partition(".")[0]) for name in names if not name[0].isdigit()]
        for key in keys:
            self._matches_by_key[key].append(match)
