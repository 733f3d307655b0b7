"""Scans the inventory of devices over SNMP. `Device.inventory_due_at` is the queue."""

import asyncio
import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from operator import attrgetter

from django.conf import settings
from django.db import OperationalError, transaction
from django.db.models import Q

from collectors.discovery.scan import TIMEOUT_S, DeviceScan, scan_device
from collectors.errors import InputError, describe_internal_error
from collectors.jitter import compute_jitter
from collectors.snmp.agent import MAX_VALUES, RequestLimits
from collectors.snmp.errors import SnmpError
from collectors.store.layout import HOUR_S
from monitoring.core import runtime
from monitoring.core.async_bridge import iter_async_batches
from monitoring.core.jobs import claim_due_rows
from monitoring.inventory import topology
from monitoring.inventory.discovery.sync import apply_scans
from monitoring.inventory.models import Device

logger = logging.getLogger(__name__)

SCAN_INTERVAL_S = 6 * HOUR_S
RETRY_DELAY_S = 300
_MAX_CONCURRENT_SCANS = 24
_CLAIM_TIMEOUT_S = TIMEOUT_S + 60
_AGENT_FIELDS = ("pk", "host", "udp_port", "encrypted_credentials")

type ScanResult = tuple[Device, DeviceScan | str]  # the scan, or an error message


def scan_due_devices() -> None:
    """Scan the due devices of this process's zone, in batches, until none is due."""
    while devices := _claim_due_devices():
        _scan_and_save(devices)


def scan_device_now(device: Device) -> None:
    """Scan and reload `device`. A device in another zone is left to that zone's pollers."""
    if device.zone != settings.ZONE:
        return
    Device.objects.filter(pk=device.pk).update(inventory_claimed_at=runtime.get_current_time())
    _scan_and_save([device])
    device.refresh_from_db()


def release_claims() -> None:
    """Make the devices that a killed worker had claimed due again."""
    Device.objects.filter(zone=settings.ZONE).exclude(inventory_claimed_at=None).update(
        inventory_claimed_at=None, inventory_due_at=0
    )


@transaction.atomic
def _claim_due_devices() -> list[Device]:
    """`inventory_claimed_at` limits the zone's concurrent scans, and those of a device to one."""
    now = runtime.get_current_time()
    zone_devices = Device.objects.filter(zone=settings.ZONE)
    is_claimed = Q(inventory_claimed_at__range=(now - _CLAIM_TIMEOUT_S, now + _CLAIM_TIMEOUT_S))
    free_slots = max(0, _MAX_CONCURRENT_SCANS - zone_devices.filter(is_claimed).count())
    devices = list(
        claim_due_rows(
            zone_devices.exclude_removed().filter(paused=False).exclude(is_claimed),
            field="inventory_due_at",
            lease_s=RETRY_DELAY_S,
            max_delay_s=2 * SCAN_INTERVAL_S,
            limit=free_slots,
        )
    )
    zone_devices.filter(pk__in=[device.pk for device in devices]).update(inventory_claimed_at=now)
    return devices


def _scan_and_save(devices: Sequence[Device]) -> None:
    # A request that arrives during the scan changes this due time, which save_scans then keeps.
    retry_at = runtime.get_current_time() + RETRY_DELAY_S
    Device.objects.filter(pk__in=[device.pk for device in devices]).update(
        inventory_due_at=retry_at
    )
    for results in scan_devices(devices):
        with transaction.atomic():
            _save_results(results, retry_at)
    topology.rebuild_topology([device.pk for device in devices])


def _save_results(results: Sequence[ScanResult], retry_at: float) -> None:
    device_rows = Device.objects.filter(pk__in=[device.pk for device, _ in results])
    current_agents = set(device_rows.exclude_removed().values_list(*_AGENT_FIELDS))
    scans = {}
    for device, result in results:
        if attrgetter(*_AGENT_FIELDS)(device) not in current_agents:
            continue  # it was removed or reconfigured during the scan
        if isinstance(result, DeviceScan):
            device.inventory_due_at = retry_at
            scans[device] = result
        else:
            _record_failure(device, result)
    save_scans(scans)
    device_rows.update(inventory_claimed_at=None)


def _record_failure(device: Device, message: str) -> None:
    device_row = Device.objects.filter(pk=device.pk)
    device_row.update(inventory_error=message)
    device_row.filter(inventoried_at=None, problem="").update(
        problem=message, down_since=runtime.get_current_time()
    )


def save_scans(scans: Mapping[Device, DeviceScan]) -> None:
    """Store `scans`. Schedule a device's next scan, unless its `inventory_due_at` has changed."""
    if not scans:
        return
    now = runtime.get_current_time()
    try:
        apply_scans(scans, now)
    except OperationalError:
        raise  # a database failure is not an error of a device
    except Exception as error:
        if len(scans) == 1:
            (device,) = scans
            logger.exception("Storing the inventory of %s failed", device)
            _record_failure(device, describe_internal_error("Storing its inventory", error))
        else:
            for device, scan in scans.items():
                save_scans({device: scan})
        return
    for device in scans:
        jitter_factor = 0.9 + compute_jitter(device.pk) / 5  # from 0.9 to 1.1
        Device.objects.filter(pk=device.pk, inventory_due_at=device.inventory_due_at).update(
            inventory_due_at=now + SCAN_INTERVAL_S * jitter_factor
        )


def _choose_limits(device: Device) -> RequestLimits:
    """Temporary packet loss lowers `max_values`, so a slow device retries the maximum."""
    is_slow = device.slow_poll_s or (device.last_late_poll_at or 0) > (device.inventoried_at or 0)
    return replace(device.limits, max_values=MAX_VALUES) if is_slow else device.limits


def scan_devices(devices: Sequence[Device]) -> Iterator[list[ScanResult]]:
    """Scan `devices` concurrently, and yield batches of results in order of completion."""
    profiles = runtime.load_site_profiles()
    semaphore = asyncio.Semaphore(_MAX_CONCURRENT_SCANS)

    async def run_scan(device: Device, report: Callable[[ScanResult], None]) -> None:
        try:
            async with semaphore:
                report((device, await scan_device(device.agent, _choose_limits(device), profiles)))
        except (SnmpError, InputError) as error:
            report((device, str(error)))
        except Exception as error:
            logger.exception("The inventory scan of %s failed", device)
            report((device, describe_internal_error("The inventory scan", error)))

    async def run_scans(report: Callable[[ScanResult], None]) -> None:
        await asyncio.gather(*(run_scan(device, report) for device in devices))

    return filter(None, iter_async_batches(run_scans))
