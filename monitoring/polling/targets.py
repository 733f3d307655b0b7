"""Loads the poller's targets from the inventory, and stores the changes that it reports."""

import asyncio
import logging
import signal
from collections.abc import Collection, Sequence
from functools import lru_cache

import uvloop
from django.conf import settings
from django.db import OperationalError, transaction
from django.db.models import Value
from django.db.models.functions import Coalesce

from collectors.errors import InputError, describe_internal_error
from collectors.mibs import OperStatus
from collectors.poller.service import MAX_DEVICES_PER_CALL, Poller
from collectors.poller.targets import DeviceChanges, DeviceTarget, PortTarget, SensorTarget
from collectors.profiles.conversion import ValueConversion
from monitoring.core import heartbeats, runtime
from monitoring.core.prepared_queries import prepare_query
from monitoring.inventory import devices, lags, port_attributes
from monitoring.inventory.models import RETIRED, Device, Port, PortAttribute, PortRole, Sensor
from monitoring.inventory.roles.inference import MIN_SERVER_SPEED_BPS

logger = logging.getLogger(__name__)

_NEIGHBOUR_DELAY_S = 60  # LLDP and CDP take this long after a link comes up
_RECABLING_SCAN_INTERVAL_S = 300
_POLLED_ATTRIBUTES = (
    PortAttribute.Kind.STATUS,
    PortAttribute.Kind.ADMIN_STATUS,
    PortAttribute.Kind.SPEED,
    PortAttribute.Kind.DUPLEX,
)


def run_poller(poller: Poller) -> None:
    """Run `poller` until SIGTERM or SIGINT."""

    async def run_until_stopped() -> None:
        stop = asyncio.Event()
        for signum in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(signum, stop.set)
        reporter = asyncio.create_task(heartbeats.report_event_loop_progress())
        try:
            await poller.run_polling(stop)
        finally:
            reporter.cancel()

    uvloop.run(run_until_stopped())


class DatabaseInventory:
    """The poller's `Inventory` of the devices in this process's zone."""

    def __init__(self) -> None:
        self._loaded_revisions: dict[int, int] = {}
        zone_devices = Device.objects.exclude_removed().filter(zone=settings.ZONE).exclude(RETIRED)
        self._select_revisions = prepare_query(
            lambda: zone_devices.order_by().values_list("pk", "revision")
        )

    def select_device_ids(self, device_ids: Collection[int]) -> Collection[int]:
        """Return the IDs that this poller polls. A sharded inventory overrides this."""
        return device_ids

    def read_targets(self) -> tuple[list[DeviceTarget], Collection[int]]:
        zone_revisions = dict(self._select_revisions())
        revisions = {
            pk: zone_revisions[pk] for pk in sorted(self.select_device_ids(zone_revisions))
        }
        if revisions == self._loaded_revisions:
            return [], revisions
        stale_ids = [
            pk for pk, revision in revisions.items() if self._loaded_revisions.get(pk) != revision
        ]
        targets: list[DeviceTarget] = []
        new_revisions = {}
        for pk in stale_ids:
            if len(targets) == MAX_DEVICES_PER_CALL:
                break
            if device := Device.objects.filter(pk=pk).first():
                new_revisions[pk] = device.revision
                try:
                    targets.append(build_device_target(device))
                except InputError as error:
                    self.record_changes(
                        [DeviceChanges(pk, runtime.get_current_time(), problem=str(error))]
                    )
                except OperationalError:
                    raise
                except Exception as error:
                    logger.exception("Loading %s for polling failed", device)
                    problem = describe_internal_error("Polling", error)
                    self.record_changes(
                        [DeviceChanges(pk, runtime.get_current_time(), problem=problem)]
                    )
        retained_ids = self._loaded_revisions.keys() & revisions
        self._loaded_revisions = {pk: self._loaded_revisions[pk] for pk in retained_ids}
        self._loaded_revisions |= new_revisions
        return targets, revisions

    @transaction.atomic
    def record_changes(self, batch: Sequence[DeviceChanges]) -> None:
        for changes in batch:
            try:
                with transaction.atomic():
                    _save_device_changes(changes)
                    if changes.ports:
                        _save_port_changes(changes)
            except OperationalError:
                raise  # the poller retries all of `batch`
            except Exception as error:
                logger.exception("Storing the state of device %d failed", changes.device_id)
                message = describe_internal_error("Storing its state", error)
                Device.objects.filter(pk=changes.device_id).update(inventory_error=message)


def build_device_target(device: Device) -> DeviceTarget:
    ports = [
        PortTarget(
            id=port.pk,
            interval_s=port.interval_s,
            objects=_intern_objects(tuple(port.polled_objects.items())),
            identity=port.identity,
            status=port.status,
            speed_bps=port.speed_bps,
            min_line_bps=port.min_line_bps,
            duplex=port.duplex,
            ever_up=port.first_up_at is not None,
            admin_status=port.admin_status,
            polls_admin_status_while_down=port.role != PortRole.ACCESS,
            if_type=port.if_type,
        )
        for port in device.ports.filter(removed_at=None)
    ]
    return DeviceTarget(
        id=device.pk,
        agent=device.agent,
        interval_s=device.interval_s,
        ports=ports,
        sensors=[_build_sensor_target(sensor) for sensor in device.sensors.filter(removed_at=None)],
        limits=device.limits,
        paused=device.paused,
        is_slow=bool(device.slow_poll_s),
        refresh_s=device.refresh_s,
        table_marks=device.table_marks,
        booted_at=device.booted_at,
    )


@lru_cache(maxsize=4096)
def _intern_objects(objects: tuple[tuple[str, str], ...]) -> dict[str, str]:
    """Share one dict among ports with the same OIDs; a copy per port would take 3 kB."""
    return dict(objects)


def _build_sensor_target(sensor: Sensor) -> SensorTarget:
    rule = ValueConversion.from_dict(sensor.rule)
    return SensorTarget(
        sensor.pk, sensor.kind, sensor.oids, rule, sensor.sensor_type.series_type, sensor.port_id
    )


def _save_device_changes(changes: DeviceChanges) -> None:
    device_row = Device.objects.filter(pk=changes.device_id)
    needs_scan = changes.needs_rescan
    if changes.problem:
        since = Coalesce("down_since", Value(changes.timestamp))
        device_row.filter(paused=False).update(problem=changes.problem, down_since=since)
    elif changes.problem is not None:
        # The device may have been replaced or reconfigured while it was down.
        needs_scan |= bool(device_row.exclude(problem="").update(problem="", down_since=None))
    if changes.booted_at is not None:
        device_row.update(booted_at=changes.booted_at)
    if changes.limits:
        # The poller sends no GETBULK, so `max_repetitions` is left to scans.
        device_row.update(max_values=changes.limits.max_values)
    if changes.refresh_s is not None:
        device_row.update(refresh_s=changes.refresh_s)
    if changes.refresh_s:
        device_row.bump_revision()  # its polling intervals change
    if changes.slow_poll_s is not None:
        device_row.update(slow_poll_s=changes.slow_poll_s)
    if changes.was_late:
        device_row.update(last_late_poll_at=changes.timestamp)
    if needs_scan:
        devices.request_scan(changes.device_id, changes.timestamp)


def _save_port_changes(changes: DeviceChanges) -> None:
    polled_ports = Port.objects.filter(removed_at=None, device__removed_at=None)
    ports = polled_ports.in_bulk([state.port_id for state in changes.ports])
    if any(
        port.has_32_bit_octets and port.speed_bps != state.speed_bps
        for state in changes.ports
        if (port := ports.get(state.port_id))
    ):
        # The port's polling interval depends on its speed.
        Device.objects.filter(pk=changes.device_id).bump_revision()
    for state in changes.ports:
        if port := ports.get(state.port_id):
            port.status = state.status
            port.admin_status = state.admin_status
            port.speed_bps = state.speed_bps
            port.duplex = state.duplex
            port.first_up_at = port.first_up_at or (changes.timestamp if state.ever_up else None)
            port.save(
                update_fields=["status", "admin_status", "speed_bps", "duplex", "first_up_at"]
            )
    port_attributes.record_changes(list(ports.values()), _POLLED_ATTRIBUTES, changes.timestamp)
    lags.refresh_lags(changes.device_id, changes.timestamp)
    if any(map(_may_change_role, ports.values())):
        devices.request_scan(
            changes.device_id,
            changes.timestamp + _NEIGHBOUR_DELAY_S,
            min_interval_s=_RECABLING_SCAN_INTERVAL_S,
        )


def _may_change_role(port: Port) -> bool:
    """Whether a state change of `port` needs a scan, since it may have been recabled."""
    is_fast = port.status == OperStatus.UP and (port.speed_bps or 0) >= MIN_SERVER_SPEED_BPS
    return port.is_trunk or port.inferred_role != PortRole.ACCESS or is_fast
