"""Reads devices' ARP, MAC, VRF and gateway tables on a schedule, and stores their history."""

import asyncio
import logging
from collections.abc import Callable, Collection, Iterable
from itertools import batched, chain
from typing import Any

from django.conf import settings
from django.db import transaction
from django.db.models import Count, Q, QuerySet

from collectors.discovery.forwarding import ForwardingTables, read_forwarding_tables
from collectors.errors import InputError
from collectors.jitter import compute_jitter
from collectors.snmp.errors import SnmpError
from collectors.store.layout import DAY_S, HOUR_S
from monitoring.core import runtime
from monitoring.core.async_bridge import iter_async_batches
from monitoring.core.jobs import claim_due_rows
from monitoring.inventory import port_attributes
from monitoring.inventory.models import Address, Adjacency, Device, Port
from monitoring.paths import saved_paths
from monitoring.paths.models import ArpEntry, FdbEntry, Gateway, TableSchedule, Vrf

logger = logging.getLogger(__name__)

TABLE_INTERVAL_S = HOUR_S
GATEWAY_INTERVAL_S = 60
RETENTION_DAYS = 90
_TABLE_BATCH_SIZE = 8  # devices
_GATEWAY_BATCH_SIZE = 64  # devices
_UPDATE_BATCH_SIZE = 10_000  # rows

type _ResultCallback = Callable[[tuple[Device, ForwardingTables]], None]


def read_due_tables() -> None:
    """Read one batch of due gateway states, and then one batch of due tables."""
    devices = (
        Device.objects.exclude_removed()
        .filter(paused=False, zone=settings.ZONE)
        .exclude(inventoried_at=None)
    )
    TableSchedule.objects.bulk_create(
        [TableSchedule(device=device) for device in devices.filter(table_schedule=None)],
        ignore_conflicts=True,
    )
    up_devices = devices.filter(problem="")
    read_tables(
        _claim_devices(up_devices, "gateways_due_at", GATEWAY_INTERVAL_S, _GATEWAY_BATCH_SIZE),
        only_gateways=True,
    )
    read_tables(_claim_devices(up_devices, "tables_due_at", TABLE_INTERVAL_S, _TABLE_BATCH_SIZE))


def _claim_devices(
    devices: QuerySet[Device], field: str, interval_s: float, limit: int
) -> list[Device]:
    """Claim up to `limit` devices whose `field` is due, for `interval_s` with 10% jitter."""
    schedules = claim_due_rows(
        TableSchedule.objects.filter(device__in=devices).select_related("device"),
        lease_s=lambda schedule: interval_s * (0.9 + compute_jitter(schedule.pk) / 5),
        max_delay_s=2 * interval_s,
        field=field,
        limit=limit,
    )
    return [schedule.device for schedule in schedules]


def request_refresh(device_ids: Iterable[int]) -> None:
    TableSchedule.objects.filter(device__in=device_ids).update(tables_due_at=0)


def read_tables(devices: Collection[Device], *, only_gateways: bool = False) -> None:
    """Read the devices' tables concurrently, and store them. A device's failure is only logged."""
    if not devices:
        return

    async def read_device(device: Device, report: _ResultCallback) -> None:
        try:
            tables = await read_forwarding_tables(
                device.agent, device.limits, only_gateways=only_gateways
            )
        except (SnmpError, InputError, TimeoutError) as error:
            logger.info("Reading the forwarding tables of %s failed: %s", device, error)
        except Exception:  # one agent's response must not fail the other devices
            logger.exception("Parsing the forwarding tables of %s failed", device)
        else:
            report((device, tables))

    async def read_devices(report: _ResultCallback) -> None:
        await asyncio.gather(*(read_device(device, report) for device in devices))

    router_macs = set() if only_gateways else _query_router_macs()
    for device, tables in chain.from_iterable(iter_async_batches(read_devices)):
        try:
            _store_tables(device, tables, router_macs, runtime.get_current_time())
        except Exception:  # only this device's transaction is rolled back
            logger.exception("Storing the forwarding tables of %s failed", device)


def purge_expired_entries() -> None:
    """Retain the entries of saved paths' endpoints, since past ranges need their access ports."""
    cutoff = runtime.get_series_store().get_expiry_time() - RETENTION_DAYS * DAY_S
    addresses = saved_paths.list_endpoint_addresses()
    ArpEntry.objects.filter(seen_at__lt=cutoff).exclude(ip__in=addresses).delete()
    retained_macs = set(ArpEntry.objects.filter(ip__in=addresses).values_list("mac", flat=True))
    if addresses:  # the switches between a host and its gateway are found by the gateway's MAC
        retained_macs |= _query_router_macs()
    FdbEntry.objects.filter(seen_at__lt=cutoff).exclude(mac__in=retained_macs).delete()


def _query_router_macs() -> set[str]:
    """The MAC addresses of the routed interfaces of devices that have more than one."""
    addresses = Address.objects.filter_current().exclude(
        Q(ip__startswith="fe80:") | Q(ip__startswith="127.") | Q(ip="::1")
    )
    routers = (
        addresses.values("port__device")
        .annotate(port_count=Count("port", distinct=True))
        .filter(port_count__gt=1)
        .values("port__device")
    )
    return set(addresses.filter(port__device__in=routers).values_list("port__mac", flat=True))


@transaction.atomic
def _store_tables(
    device: Device, tables: ForwardingTables, router_macs: set[str], now: float
) -> None:
    ports = Port.objects.filter(device=device, removed_at=None)
    port_ids = dict(ports.values_list("ifindex", "pk"))
    if tables.gateways is not None:
        active_gateways = [
            (port_ids[ifindex], ip)
            for ifindex, ip, is_active in tables.gateways
            if is_active and ifindex in port_ids
        ]
        _store_gateways(device, active_gateways, now)
        due_at = now + GATEWAY_INTERVAL_S if tables.gateways else None
        TableSchedule.objects.filter(device=device).update(gateways_due_at=due_at)
    if tables.vrfs is not None:
        vrfs = [
            (port_ids[ifindex], name[:255])
            for ifindex, name in tables.vrfs.items()
            if ifindex in port_ids
        ]
        current_vrfs = Vrf.objects.filter_current().filter(port__device=device)
        port_attributes.sync_current_rows(current_vrfs, ("port_id", "name"), vrfs, now)

    arp_entries = {
        (port_ids[ifindex], ip): mac
        for ifindex, ip, mac in tables.arp_entries
        if ifindex in port_ids
    }
    _store_entries(ArpEntry, device, ("port_id", "ip", "mac"), arp_entries, now)

    adjacencies = Adjacency.objects.filter_current().filter(
        Q(near__device=device) | Q(far__device=device)
    )
    adjacent_ids = {port_id for pair in adjacencies.values_list("near", "far") for port_id in pair}
    fdb_entries = {
        (mac, vlan): port_ids[ifindex]
        for ifindex, vlan, mac in tables.fdb_entries
        if ifindex in port_ids and (mac in router_macs or port_ids[ifindex] not in adjacent_ids)
    }
    _store_entries(FdbEntry, device, ("mac", "vlan", "port_id"), fdb_entries, now)


def _store_gateways(device: Device, active_gateways: list[tuple[int, str]], now: float) -> None:
    """`active_gateways` holds the port ID and virtual address of each of the device's."""
    current = Gateway.objects.filter_current()
    port_attributes.sync_current_rows(
        current.filter(port__device=device), ("port_id", "ip"), active_gateways, now
    )
    # A router that is down cannot report that it is no longer active.
    superseded = (
        current.filter(ip__in=[ip for _, ip in active_gateways])
        .exclude(port__device__problem="")
        .exclude(port__device=device)
    )
    superseded.update(until=now)


def _store_entries(
    model: Any, device: Device, fields: tuple[str, str, str], entries: dict[Any, Any], now: float
) -> None:
    """`entries` maps the first two `fields` to the third. A row ends when its value changes."""
    if not entries:
        return
    changed_ids = []
    refreshed_ids = []
    new_entries = dict(entries)
    current = model.objects.filter_current().filter(port__device=device)
    for row_id, seen_at, first, second, value in current.values_list("pk", "seen_at", *fields):
        key = first, second
        if entries.get(key, value) != value:
            changed_ids.append(row_id)
        elif new_entries.pop(key, None) and seen_at < now - DAY_S:
            refreshed_ids.append(row_id)
    for batch in batched(changed_ids, _UPDATE_BATCH_SIZE, strict=False):
        model.objects.filter(pk__in=batch).update(until=now)
    for batch in batched(refreshed_ids, _UPDATE_BATCH_SIZE, strict=False):
        model.objects.filter(pk__in=batch).update(seen_at=now)
    model.objects.bulk_create(
        model(since=now, seen_at=now, **dict(zip(fields, (*key, value), strict=True)))
        for key, value in new_entries.items()
    )
