"""Deletes the devices, ports, sensors and temporal rows whose retention period has expired."""

from collections.abc import Iterable
from itertools import batched
from pathlib import Path
from typing import Any

from django.db.models import Exists, OuterRef, Q, QuerySet

from collectors.store.backfill_rows import IMPORTED
from collectors.store.layout import DAY_S, PORT, SeriesType
from monitoring.core import runtime
from monitoring.inventory.devices import REMOVED_DEVICE_RETENTION_DAYS
from monitoring.inventory.identities import load_identities
from monitoring.inventory.models import (
    Address,
    Adjacency,
    Binding,
    Device,
    ExcludedDevice,
    InterfaceStack,
    Neighbour,
    Port,
    PortAttribute,
    Sensor,
)

_BATCH_SIZE = 500  # rows per transaction, since a transaction blocks every other writer


def purge_expired_rows() -> None:
    store = runtime.get_series_store()
    cutoff = store.get_expiry_time() - store.retention.daily_days * DAY_S
    _purge_bindings(cutoff)
    _purge_removed_devices(store.get_expiry_time() - REMOVED_DEVICE_RETENTION_DAYS * DAY_S)
    _purge_ports(cutoff)
    _purge_sensors(cutoff)
    _purge_temporal_rows(cutoff)


def _purge_bindings(cutoff: float) -> None:
    """A link always keeps its last binding."""
    retained = Binding.objects.filter(Q(until=None) | Q(until__gte=cutoff), link=OuterRef("link"))
    expired = Binding.objects.filter(Exists(retained), until__lt=cutoff)
    for binding in expired:
        if not _has_imported_history(binding.port_id):
            binding.delete()


def _purge_removed_devices(cutoff: float) -> None:
    for device in Device.objects.filter(removed_at__lt=cutoff):
        # A device is kept while a named link's history includes one of its ports.
        if not device.ports.filter(bindings__link__name__gt="").exists():
            port_ids = device.ports.values_list("pk", flat=True)
            runtime.get_series_store().delete_device(
                device.pk, _list_series_owners(port_ids, device.sensors.all())
            )
            identity = load_identities(Device.objects.filter(pk=device.pk))[device.pk]
            ExcludedDevice.objects.create(
                name=device.name,
                host=device.host,
                udp_port=device.udp_port,
                identity=identity.to_list(),
            )
            device.delete()


def _purge_ports(cutoff: float) -> None:
    """A member of another link is kept, since that link's historical sum would change."""
    memberships = Binding.objects.filter(port=OuterRef("pk")).exclude(link=OuterRef("link"))
    expired = Port.objects.filter(~Exists(memberships), removed_at__lt=cutoff)
    port_ids = [pk for pk in expired.values_list("pk", flat=True) if not _has_imported_history(pk)]
    for batch in batched(port_ids, _BATCH_SIZE, strict=False):
        # The files are deleted first, so that an interrupted purge leaves no orphaned file.
        runtime.get_series_store().delete_series(
            _list_series_owners(batch, Sensor.objects.filter(port__in=batch))
        )
        expired.filter(pk__in=batch).delete()


def _purge_sensors(cutoff: float) -> None:
    expired = Sensor.objects.filter(removed_at__lt=cutoff)
    for batch in batched(expired, _BATCH_SIZE, strict=False):
        runtime.get_series_store().delete_series(_list_series_owners([], batch))
        expired.filter(pk__in=[sensor.pk for sensor in batch]).delete()


def _purge_temporal_rows(cutoff: float) -> None:
    # Selecting by port uses an index, and matches nothing until a port is older than `cutoff`.
    old_ports = Port.objects.filter(discovered_at__lt=cutoff)
    histories: list[QuerySet[Any]] = [
        # A capacity override may apply to imported history, which does not expire.
        PortAttribute.objects.filter(port__in=old_ports).exclude(kind=PortAttribute.Kind.CAPACITY),
        Address.objects.filter(port__in=old_ports),
        Neighbour.objects.filter(port__in=old_ports),
        InterfaceStack.objects.filter(upper__in=old_ports),
        Adjacency.objects.filter(near__in=old_ports),
    ]
    for rows in histories:
        expired_ids = rows.filter(until__lt=cutoff).values_list("pk", flat=True)
        for batch in batched(expired_ids, _BATCH_SIZE, strict=False):
            rows.model.objects.filter(pk__in=batch).delete()


def _list_series_owners(
    port_ids: Iterable[int], sensors: Iterable[Sensor]
) -> list[tuple[SeriesType, int]]:
    return [
        *((PORT, port_id) for port_id in port_ids),
        *((sensor.sensor_type.series_type, sensor.pk) for sensor in sensors),
    ]


def _has_imported_history(port_id: int) -> bool:
    """Imported history does not expire."""
    return Path(PORT.get_backfill_path(runtime.get_series_store().root, port_id, IMPORTED)).exists()
