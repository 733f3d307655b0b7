"""Receives traps and informs, and decodes each with the credentials of its source device."""

import hashlib
import logging
import socket
from collections import Counter, deque
from contextlib import suppress
from functools import lru_cache
from ipaddress import IPv6Address, ip_address
from typing import NoReturn

from django.conf import settings
from django.db import DatabaseError

from collectors.errors import InputError
from collectors.snmp.agent import Credentials, Endpoint
from collectors.traps.decoder import TrapDecoder, parse_engine_id
from monitoring.core import heartbeats, processes, runtime
from monitoring.core.encryption import decrypt_credentials
from monitoring.events import traps
from monitoring.inventory import address_lookup
from monitoring.inventory.models import Device

logger = logging.getLogger(__name__)

_RELOAD_INTERVAL_S = 5
_MAX_REPORTED_REFUSALS = 50
_MAX_DEVICES_PER_ADDRESS = 8
# Enterprise 0 with locally assigned octets (RFC 3411), constant across restarts.
_ENGINE_ID = b"\x80\0\0\0\5" + hashlib.sha256(f"traps {settings.SECRET_KEY}".encode()).digest()[:8]


class TrapReceiver:
    def __init__(self, udp_socket: socket.socket) -> None:
        self._socket = udp_socket
        self._loaded_at = float("-inf")
        # For each source address: (device ID, encrypted credentials) of its devices.
        self._senders: dict[str, list[tuple[int, str]]] = {}
        self._inventory_version: object = None
        self._recent_notifications: deque[tuple[object, ...]] = deque(maxlen=1000)
        self._accepted_count = 0
        self._refused_counts = Counter[tuple[str, str]]()

    def run(self) -> NoReturn:
        self._socket.settimeout(_RELOAD_INTERVAL_S)
        while True:
            heartbeats.report_progress("traps")
            try:
                self._refresh_if_due()
                with suppress(TimeoutError):
                    self.receive_datagram()
            except (DatabaseError, InputError, OSError) as error:
                logger.error("Handling a trap failed: %s", error)

    def receive_datagram(self) -> None:
        datagram, sender = self._socket.recvfrom(65535)
        host = _normalize_host(sender[0])
        self._refresh_if_due()
        if host not in self._senders:
            self._count_refusal(host, "is not a known device")
            return
        for device_id, encrypted_credentials in self._senders[host][:_MAX_DEVICES_PER_ADDRESS]:
            notification, replies = _get_decoder(encrypted_credentials, datagram).decode_datagram(
                datagram
            )
            if notification:
                self._accepted_count += 1
                # An inform is retransmitted if its response is lost.
                is_duplicate = replies and (device_id, notification) in self._recent_notifications
                if notification.kind and not is_duplicate:
                    traps.record_trap(device_id, notification.kind, notification.ifindex)
                    self._recent_notifications.append((device_id, notification))
            for reply in replies:
                self._socket.sendto(reply, sender)
            if notification or replies:
                return
        self._count_refusal(host, "used credentials that differ from its polling credentials")

    def _count_refusal(self, host: str, reason: str) -> None:
        key = (host, reason)
        if key in self._refused_counts or len(self._refused_counts) < _MAX_REPORTED_REFUSALS:
            self._refused_counts[key] += 1

    def _refresh_if_due(self) -> None:
        now = runtime.get_series_store().clock.get_monotonic_time()
        if now - self._loaded_at < _RELOAD_INTERVAL_S:
            return
        self._loaded_at = now
        version = address_lookup.get_inventory_version()
        if version != self._inventory_version:
            self._senders = _load_senders()
            self._inventory_version = version
        self._publish_status()

    def _publish_status(self) -> None:
        status = {
            "listening": str(Endpoint(*self._socket.getsockname()[:2])),
            "accepted": self._accepted_count,
            "refused": [[*key, count] for key, count in self._refused_counts.most_common()],
        }
        processes.write_status("traps", status)


def _normalize_host(host: str) -> str:
    """Strip an IPv6 scope ID, and convert an IPv4-mapped address to IPv4."""
    address = ip_address(host.partition("%")[0])
    if isinstance(address, IPv6Address) and address.ipv4_mapped:
        return str(address.ipv4_mapped)
    return str(address)


def _load_senders() -> dict[str, list[tuple[int, str]]]:
    credentials = dict(Device.objects.values_list("pk", "encrypted_credentials"))
    return {
        ip: [(pk, credentials[pk]) for pk in device_ids if pk in credentials]
        for ip, device_ids in address_lookup.get_devices_by_address().items()
    }


def _get_decoder(encrypted_credentials: str, datagram: bytes) -> TrapDecoder:
    credentials = decrypt_credentials(encrypted_credentials)
    engine_id = parse_engine_id(datagram) if credentials.version == "3" else b""
    return _create_decoder(credentials, engine_id)


@lru_cache(maxsize=64)
def _create_decoder(credentials: Credentials, authoritative_engine_id: bytes) -> TrapDecoder:
    return TrapDecoder(credentials, settings.TRAP_COMMUNITIES, _ENGINE_ID, authoritative_engine_id)
