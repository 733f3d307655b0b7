"""Adds, edits and removes devices, for pages, commands and the API."""

from collections.abc import Sequence
from dataclasses import dataclass

from django.db import transaction
from django.db.models import Value
from django.db.models.functions import Coalesce, Greatest, Least

from collectors.errors import InputError
from collectors.poller.targets import INTERVAL_MULTIPLE_S, MAX_INTERVAL_S, MIN_INTERVAL_S
from collectors.snmp.agent import MAX_REPETITIONS, MAX_VALUES, Credentials, Endpoint
from monitoring.core import audit, runtime
from monitoring.core.encryption import encrypt_credentials, matches_credentials
from monitoring.core.queries import insert_instances
from monitoring.core.zones import parse_zone_name
from monitoring.inventory import dependents, port_attributes, topology
from monitoring.inventory.models import Device, ExcludedDevice, Port, PortAttribute, Sensor

REMOVED_DEVICE_RETENTION_DAYS = 30
MIN_SCAN_INTERVAL_S = 30
MAX_TIMEOUT_S = 30
MAX_PARALLEL_REQUESTS = 8
_MAX_NAME_LENGTH = 255
_BUILTIN_SENSOR_NAMES = {"uptime": "Uptime", "response": "Response time"}


@dataclass(frozen=True)
class DeviceSettings:
    """An operator's settings for a device. A field that is None is left unchanged."""

    endpoint: Endpoint | None = None
    credentials: Credentials | None = None
    name: str | None = None  # empty to use sysName
    interval_s: int | None = None  # 0 for the default intervals
    timeout_s: float | None = None
    parallel_requests: int | None = None
    zone: str | None = None

    def __post_init__(self) -> None:
        if self.interval_s:
            check_interval(self.interval_s)
        if self.timeout_s is not None and not 0.1 <= self.timeout_s <= MAX_TIMEOUT_S:
            raise InputError(
                f"The timeout must be from 0.1 to {MAX_TIMEOUT_S} seconds, got {self.timeout_s:g}."
            )
        if self.parallel_requests not in (None, *range(1, MAX_PARALLEL_REQUESTS + 1)):
            raise InputError(
                f"Parallel requests must be from 1 to {MAX_PARALLEL_REQUESTS}, "
                f"got {self.parallel_requests}."
            )
        if self.name and (len(self.name) > _MAX_NAME_LENGTH or not self.name.isprintable()):
            raise InputError(
                f"The name must be one line of at most {_MAX_NAME_LENGTH} printable characters."
            )


def check_interval(interval_s: int) -> None:
    if not MIN_INTERVAL_S <= interval_s <= MAX_INTERVAL_S or interval_s % INTERVAL_MULTIPLE_S:
        raise InputError(
            f"The interval must be a multiple of {INTERVAL_MULTIPLE_S} seconds "
            f"from {MIN_INTERVAL_S} to {MAX_INTERVAL_S}, got {interval_s}."
        )


def add_device(settings: DeviceSettings) -> Device:
    return add_devices([settings])[0]


@transaction.atomic
def add_devices(settings_list: Sequence[DeviceSettings]) -> list[Device]:
    """A retired device, or a removed one that is not yet purged, is restored with its history."""
    hosts = {settings.endpoint.host for settings in settings_list if settings.endpoint}
    by_endpoint = {device.endpoint: device for device in Device.objects.filter(host__in=hosts)}
    added_devices = []
    for settings in settings_list:
        endpoint = settings.endpoint
        if endpoint is None or settings.credentials is None:
            raise InputError("A device needs an address and credentials.")
        device = by_endpoint.get(endpoint) or Device(
            host=endpoint.host, udp_port=endpoint.port, added_at=runtime.get_current_time()
        )
        if device.removed_at is None and not device.is_retired:
            raise InputError(f"{endpoint} is already monitored, as {device}.")
        device.removed_at = None
        device.paused = False
        _apply_settings(device, settings)
        by_endpoint[endpoint] = device
        added_devices.append(device)
        if device.pk:
            device.save()
    # In bulk, since this transaction blocks every other writer.
    insert_instances(Device, [device for device in added_devices if not device.pk])
    endpoints = dict.fromkeys(device.endpoint for device in added_devices)
    for excluded_device in ExcludedDevice.objects.filter(host__in=hosts):
        if excluded_device.endpoint in endpoints:
            excluded_device.delete()
    add_builtin_sensors(*added_devices)
    audit.record_changes("device", endpoints, "added")
    return added_devices


def add_builtin_sensors(*devices: Device) -> None:
    """Create the missing uptime and response time sensors, which the poller fills."""
    sensors = Sensor.objects.filter(device__in=devices, kind__in=_BUILTIN_SENSOR_NAMES, key="")
    existing_keys = set(sensors.values_list("device", "kind"))
    new_sensors = [
        Sensor(device_id=device.pk, kind=kind, key="", name=name, discovered_at=device.added_at)
        for device in devices
        for kind, name in _BUILTIN_SENSOR_NAMES.items()
        if (device.pk, kind) not in existing_keys
    ]
    insert_instances(Sensor, new_sensors)


@transaction.atomic
def edit_device(device: Device, settings: DeviceSettings) -> Device:
    """Update `device` in place, save it, and audit the changes."""
    device.refresh_from_db()
    old_values = _get_audited_values(device)
    old_credentials = device.encrypted_credentials
    _apply_settings(device, settings)
    device.save()
    changes = [
        f"{label} from {old_values[label]} to {value}"
        for label, value in _get_audited_values(device).items()
        if value != old_values[label]
    ]
    if changes:
        audit.record_change("device", device, f"changed: {', '.join(changes)}")
    if device.encrypted_credentials != old_credentials:
        audit.record_change("credentials", device, "changed")
    return device


def _get_audited_values(device: Device) -> dict[str, object]:
    return {
        "name": device.name,
        "address": device.endpoint,
        "interval": device.interval_s,
        "zone": device.zone,
        "timeout": device.timeout_s,
        "parallel requests": device.parallel_requests,
    }


def _apply_settings(device: Device, settings: DeviceSettings) -> None:
    endpoint = settings.endpoint
    if endpoint and endpoint != device.endpoint:
        if owner := Device.objects.filter(host=endpoint.host, udp_port=endpoint.port).first():
            verb = "was recently" if owner.removed_at else "is already"
            raise InputError(f"{endpoint} {verb} the address of {owner}.")
        device.host = endpoint.host
        device.udp_port = endpoint.port
        device.refresh_s = None
    if settings.credentials and not matches_credentials(
        device.encrypted_credentials, settings.credentials
    ):
        device.encrypted_credentials = encrypt_credentials(settings.credentials)
        device.credential_set = None
    if settings.name is not None:
        device.name = settings.name.strip()
        device.name_is_custom = bool(device.name)
    if not device.name_is_custom:
        device.name = device.sys_name or str(device.endpoint)
    if settings.interval_s is not None:
        device.interval_override_s = settings.interval_s or None
    if settings.zone is not None:
        device.zone = parse_zone_name(settings.zone)
    device.timeout_s = settings.timeout_s or device.timeout_s
    device.parallel_requests = settings.parallel_requests or device.parallel_requests
    if settings.endpoint or settings.credentials or settings.timeout_s:
        device.inventory_due_at = 0
        device.max_values = MAX_VALUES
        device.max_repetitions = MAX_REPETITIONS
    device.revision += 1


def set_paused(device: Device, paused: bool) -> None:
    if device.is_retired:
        raise InputError(f"{device} only holds imported history. Give it credentials first.")
    Device.objects.filter(pk=device.pk).bump_revision(paused=paused, problem="", down_since=None)
    audit.record_change("device", device, "paused" if paused else "resumed")
    device.refresh_from_db()


def request_rediscovery(device: Device) -> None:
    """Schedule an immediate scan, and have the poller detect counter caching again."""
    Device.objects.filter(pk=device.pk).bump_revision(inventory_due_at=0, refresh_s=None)


def request_scan(
    device_id: int, due_at: float, min_interval_s: float = MIN_SCAN_INTERVAL_S
) -> None:
    """Advance the next scan to `due_at`, but to no less than `min_interval_s` after the last."""
    earliest = Greatest(Coalesce("inventoried_at", Value(0.0)) + min_interval_s, Value(due_at))
    Device.objects.filter(pk=device_id).update(inventory_due_at=Least("inventory_due_at", earliest))


def remove_device(device: Device, *, force: bool = False) -> None:
    """Without `force`, raise InUseError if a named link, a share or a rule uses `device`."""
    with transaction.atomic():
        usage = dependents.check_dependents(device, force=force)
        now = runtime.get_current_time()
        Device.objects.filter(pk=device.pk).bump_revision(removed_at=now)
        device.ports.update(status=None)
        port_attributes.record_changes(list(device.ports.all()), [PortAttribute.Kind.STATUS], now)
        audit.record_change("device", device, f"removed{usage}")
    topology.rebuild_topology([device.pk])


@transaction.atomic
def set_port_interval(port: Port, interval_s: int | None) -> None:
    """An `interval_s` of None restores the device's interval, or the role's default."""
    if interval_s is not None:
        check_interval(interval_s)
    if interval_s != port.interval_override_s:
        audit.record_change("port", port, f"interval set to {interval_s or 'the default'}")
    port.interval_override_s = interval_s
    port.save(update_fields=["interval_override_s"])
    Device.objects.filter(pk=port.device_id).bump_revision()


@transaction.atomic
def set_capacity(port: Port, capacity_bps: int | None, since: float | None) -> None:
    """Override the capacity from `since`, or for all history if that is None.

    A `capacity_bps` of None restores the port's speed.
    """
    if since is not None and since > runtime.get_current_time():
        raise InputError("The capacity's start time is in the future.")
    if capacity_bps != port.capacity_override_bps:
        audit.record_change("port", port, f"capacity set to {capacity_bps or 'its speed'}")
    port.capacity_override_bps = capacity_bps
    port.save(update_fields=["capacity_override_bps"])
    Device.objects.filter(pk=port.device_id).bump_revision()
    port_attributes.overwrite_history(port, PortAttribute.Kind.CAPACITY, capacity_bps, since)
