"""Caches the polled inventory in arrays indexed by ID, and reloads only the changed rows."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from django.db.models import BooleanField, ExpressionWrapper, Max, Q

from collectors.events.anomalies import grow_array
from collectors.mibs import ADMIN_DOWN, OperStatus
from collectors.store.layout import DAY_S
from monitoring.core import runtime
from monitoring.core.prepared_queries import prepare_query
from monitoring.inventory.models import CAPACITY_BPS, Device, Port, PortAttribute, PortRole, Sensor

DEFAULT_SENSOR_KINDS = ("cpu", "rx_power")
DOWN_STATUSES = (OperStatus.DOWN, OperStatus.LOWER_LAYER_DOWN, OperStatus.NOT_PRESENT)
# A port that leaves the interface table, as with a failed line card, counts as down for this long.
REMOVED_PORT_TIMEOUT_S = DAY_S
# A port that has never been up is a spare, unless it is a trunk or has a role override.
IN_SERVICE = Q(first_up_at__isnull=False) | Q(is_trunk=True) | Q(role_override__gt="")
_MIN_IMPORTANT_CAPACITY_BPS = 10**10
_TRACKED_ATTRIBUTES = (
    PortAttribute.Kind.STATUS,
    PortAttribute.Kind.ADMIN_STATUS,
    PortAttribute.Kind.SPEED,
    PortAttribute.Kind.LAG_SPEED,
)

# The first column of both arrays: the device ID, or 0 if the port or sensor is not polled.
DEVICE = 0
# The other columns of `InventoryCache.ports`.
CAPACITY = 1
IS_ACCESS = 2
IS_DOWN = 3
IS_IMPORTANT = 4  # it is not an access port, or has at least _MIN_IMPORTANT_CAPACITY_BPS
IS_SHUT_DOWN = 5
IS_IN_SERVICE = 6
REMOVED_AT = 7
_PORT_COLUMN_COUNT = 8
# The other columns of `InventoryCache.sensors`.
PORT = 1
KIND = 2  # 1 + the index in `sensor_kinds`
_SENSOR_COLUMN_COUNT = 3


class DeviceState(NamedTuple):
    revision: int
    down_since: float | None
    booted_at: float | None
    last_late_poll_at: float | None
    zone: str


class AttributeChange(NamedTuple):
    port_id: int
    kind: str
    timestamp: float
    value: object


class InventoryCache:
    """The polled devices, their ports, and their sensors of `sensor_kinds`."""

    def __init__(self, sensor_kinds: Sequence[str] = DEFAULT_SENSOR_KINDS) -> None:
        self.sensor_kinds = sensor_kinds
        self.devices: dict[int, DeviceState] = {}
        self.ports = np.zeros((1, _PORT_COLUMN_COUNT))
        self.sensors = np.zeros((1, _SENSOR_COLUMN_COUNT))
        self._device_rows: list[tuple[Any, ...]] = []
        self.revision = 0  # incremented when the set of ports or sensors may have changed
        polled_devices = Device.objects.exclude_removed().filter(paused=False).order_by()
        self._select_devices = prepare_query(
            lambda: polled_devices.values_list(
                "pk", "revision", "down_since", "booted_at", "last_late_poll_at", "zone"
            )
        )
        self._select_max_attribute_id = prepare_query(
            lambda: PortAttribute.objects.order_by("-pk").values_list("pk")[:1]
        )
        self._last_attribute_id = PortAttribute.objects.aggregate(last=Max("pk"))["last"] or 0

    def refresh(self) -> list[AttributeChange]:
        """Reload the changed rows. Return the status and speed changes since the last call."""
        old_devices = self.devices
        if (rows := self._select_devices()) != self._device_rows:
            self._device_rows = rows
            self.devices = {row[0]: DeviceState._make(row[1:]) for row in rows}
        stale_ids = [
            pk
            for pk, state in self.devices.items()
            if pk not in old_devices or old_devices[pk].revision != state.revision
        ]
        removed_ids = old_devices.keys() - self.devices.keys()
        changes = self._read_new_changes()
        if stale_ids or removed_ids:
            for array in (self.ports, self.sensors):
                array[np.isin(array[:, DEVICE], [*stale_ids, *removed_ids])] = 0
            self._load_sensors(stale_ids)
            self.revision += 1
        if stale_ids or changes:
            changed_port_ids = {change.port_id for change in changes}
            self._load_ports(Q(device__in=stale_ids) | Q(pk__in=changed_port_ids))
            # A sensor or a change may refer to a port that is not polled.
            max_port_id = max([int(self.sensors[:, PORT].max()), *changed_port_ids])
            self.ports = grow_array(self.ports, max_port_id + 1)
        return changes

    def _read_new_changes(self) -> list[AttributeChange]:
        """A port's initial values, stored when it is discovered, are not changes."""
        max_id = max((pk for (pk,) in self._select_max_attribute_id()), default=0)
        if max_id <= self._last_attribute_id:
            return []
        rows = PortAttribute.objects.filter(
            pk__range=(self._last_attribute_id + 1, max_id),
            since__gt=0,
            kind__in=_TRACKED_ATTRIBUTES,
        ).values_list("port", "kind", "since", "value", "port__discovered_at")
        self._last_attribute_id = max_id
        return [
            AttributeChange(port_id, kind, since, value)
            for port_id, kind, since, value, discovered_at in rows
            if since and since > discovered_at
        ]

    def _load_ports(self, condition: Q) -> None:
        is_recent = Q(removed_at=None) | Q(
            removed_at__gt=runtime.get_current_time() - REMOVED_PORT_TIMEOUT_S
        )
        fields = (
            "pk",
            "device",
            CAPACITY_BPS,
            "status",
            "admin_status",
            "removed_at",
            ExpressionWrapper(Q(role=PortRole.ACCESS), BooleanField()),
            ExpressionWrapper(IN_SERVICE, BooleanField()),
        )
        rows = Port.objects.filter(condition, is_recent).order_by().values_list(*fields)
        polled_rows = [row for row in rows if row[1] in self.devices]
        columns = np.array(polled_rows, float).reshape(-1, len(fields)).T
        ids, device, capacity, status, admin_status, removed_at, is_access, is_in_service = columns
        self.ports = grow_array(self.ports, int(ids.max(initial=0)) + 1)
        self.ports[ids.astype(int)] = np.column_stack(
            (
                device,
                capacity,
                is_access,
                np.isin(status, DOWN_STATUSES),
                (is_access == 0) | (capacity >= _MIN_IMPORTANT_CAPACITY_BPS),
                admin_status == ADMIN_DOWN,
                is_in_service,
                np.nan_to_num(removed_at),
            )
        )

    def _load_sensors(self, device_ids: list[int]) -> None:
        sensors = Sensor.objects.filter(
            device__in=device_ids, kind__in=self.sensor_kinds, removed_at=None
        )
        rows = list(sensors.values_list("pk", "device", "port", "kind"))
        self.sensors = grow_array(self.sensors, max((row[0] for row in rows), default=0) + 1)
        for sensor_id, device_id, port_id, kind in rows:
            self.sensors[sensor_id] = (device_id, port_id or 0, self.sensor_kinds.index(kind) + 1)
