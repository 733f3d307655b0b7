"""Updates devices' rows from inventory scans."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from ipaddress import ip_network
from itertools import repeat
from typing import NamedTuple

from django.db import transaction
from django.db.models import F, Model

from collectors.discovery import matching
from collectors.discovery.interfaces import Interface
from collectors.discovery.scan import DeviceScan
from collectors.mibs import OperStatus
from monitoring.core.queries import insert_instances, insert_rows
from monitoring.inventory import lags, port_attributes
from monitoring.inventory.models import (
    Address,
    Binding,
    Device,
    InterfaceStack,
    Link,
    Neighbour,
    Port,
    PortAttribute,
    Sensor,
)

_SCANNED_ATTRIBUTES = (
    PortAttribute.Kind.IFINDEX,
    PortAttribute.Kind.ALIAS,
    PortAttribute.Kind.STATUS,
    PortAttribute.Kind.ADMIN_STATUS,
    PortAttribute.Kind.SPEED,
    PortAttribute.Kind.DUPLEX,
    PortAttribute.Kind.COUNTERS,
)


class _ScannedDevice(NamedTuple):
    device_id: int
    scan: DeviceScan
    ports: dict[int, Port]  # the current ports, by ifIndex


@transaction.atomic
def apply_scans(scans: Mapping[Device, DeviceScan], timestamp: float) -> None:
    """Store each scan as its device's state at `timestamp`. Tables that it lacks are unchanged.

    Each table is read and extended once for all of `scans`.
    """
    scanned_devices = _sync_ports(scans, timestamp)
    _sync_addresses(scanned_devices, timestamp)
    _sync_neighbours(scanned_devices, timestamp)
    _sync_interface_stack(scanned_devices, timestamp)
    for device_id in lags.filter_lag_devices([device.pk for device in scans]):
        lags.refresh_lags(device_id, timestamp)
    _sync_sensors(scanned_devices, timestamp)
    for device in Device.objects.filter(pk__in=[device.pk for device in scans]):
        _sync_device(device, scans[device], timestamp)


def _sync_device(device: Device, scan: DeviceScan, timestamp: float) -> None:
    sys_name = scan.sys_name[:255]
    values = {
        "sys_name": sys_name,
        "sys_descr": scan.sys_descr,
        "sys_object_id": scan.sys_object_id,
        "location": scan.location,
        "engine_id": scan.engine_id,
        "chassis_id": scan.chassis_id,
        "table_marks": scan.table_marks,
        "max_values": scan.limits.max_values,
        "max_repetitions": scan.limits.max_repetitions,
        "inventoried_at": timestamp,
        "inventory_error": "",
        "inventory_warnings": scan.problems,
        "problem": "",
        "down_since": None,
        "revision": F("revision") + 1,
    }
    if not device.name_is_custom:
        values["name"] = sys_name or str(device.endpoint)
    # A new software version may cache its counters differently.
    if device.sys_descr not in ("", scan.sys_descr):
        values["refresh_s"] = None
    _save_changed_fields(device, values)


def _sync_ports(scans: Mapping[Device, DeviceScan], timestamp: float) -> list[_ScannedDevice]:
    stored_ports = list(Port.objects.filter(device__in=scans))
    ports_by_device = defaultdict(list)
    for port in stored_ports:
        ports_by_device[port.device_id].append(port)
    scanned_devices = [
        _match_ports(device.pk, scan, ports_by_device[device.pk], timestamp)
        for device, scan in scans.items()
    ]
    new_ports = [
        port for device in scanned_devices for port in device.ports.values() if not port.pk
    ]
    insert_instances(Port, new_ports)
    port_ids = [port.pk for port in new_ports]
    link_ids = insert_rows(Link, ("port", "name"), ((port_id, "") for port_id in port_ids))
    insert_rows(Binding, ("link", "port", "reversed"), zip(link_ids, port_ids, repeat(False)))
    port_attributes.record_changes([*stored_ports, *new_ports], _SCANNED_ATTRIBUTES, timestamp)
    return scanned_devices


def _match_ports(
    device_id: int, scan: DeviceScan, stored_ports: list[Port], timestamp: float
) -> _ScannedDevice:
    """Update `stored_ports` from `scan`. The result's new ports are not saved yet."""
    # Current ports are matched first, so that a removed port cannot displace one of the same name.
    ports = matching.match_interfaces(
        [port for port in stored_ports if not port.removed_at], scan.interfaces
    )
    unmatched = [interface for interface in scan.interfaces if interface.ifindex not in ports]
    ports |= matching.match_interfaces(
        [port for port in stored_ports if port.removed_at], unmatched
    )

    for interface in scan.interfaces:
        values = _build_port_fields(interface)
        port = ports.get(interface.ifindex)
        if interface.status == OperStatus.UP and not (port and port.first_up_at):
            values["first_up_at"] = timestamp
        if port is None:
            ports[interface.ifindex] = Port(device_id=device_id, discovered_at=timestamp, **values)
        else:
            _save_changed_fields(port, values)

    scanned_ids = {port.pk for port in ports.values()}
    for port in stored_ports:
        if port.pk in scanned_ids or port.removed_at:
            continue
        if not scan.has_all_interfaces and port.ifindex not in ports:
            ports[port.ifindex] = port
        else:
            port.removed_at = timestamp
            port.save(update_fields=["removed_at"])
    return _ScannedDevice(device_id, scan, ports)


def _build_port_fields(interface: Interface) -> dict[str, object]:
    return {
        "ifindex": interface.ifindex,
        "name": interface.name,
        "descr": interface.descr,
        "alias": interface.alias,
        "mac": interface.mac,
        "if_type": interface.if_type,
        "mtu": interface.mtu,
        "status": interface.status,
        "admin_status": interface.admin_status,
        "speed_bps": interface.speed_bps,
        "duplex": interface.duplex,
        "counters": interface.counters,
        "identity": interface.identity,
        "polled_objects": interface.objects,
        "removed_at": None,
    }


def _sync_addresses(devices: list[_ScannedDevice], timestamp: float) -> None:
    devices = [device for device in devices if device.scan.addresses is not None]
    observed = []
    for _, scan, ports in devices:
        for ip, ifindex, length in scan.addresses or ():
            if ifindex in ports:
                network = str(ip_network((ip, length), strict=False)) if length else ""
                observed.append((ports[ifindex].pk, ip, length, network))
    current_rows = Address.objects.filter_current().filter(port__device__in=_list_ids(devices))
    fields = ("port_id", "ip", "prefix_length", "network")
    port_attributes.sync_current_rows(current_rows, fields, observed, timestamp)


def _sync_neighbours(devices: list[_ScannedDevice], timestamp: float) -> None:
    devices = [device for device in devices if device.scan.neighbours is not None]
    observed = [
        (
            ports[neighbour.ifindex].pk,
            neighbour.protocol,
            neighbour.name,
            neighbour.chassis_id,
            neighbour.port_id,
            neighbour.port_descr,
            " ".join(neighbour.addresses),
            neighbour.role,
        )
        for _, scan, ports in devices
        for neighbour in scan.neighbours or ()
        if neighbour.ifindex in ports
    ]
    # A down port receives no advertisements, but is most likely still cabled to the same device.
    retained_ids = _list_down_port_ids(devices) - {port_id for port_id, *_ in observed}
    current_rows = Neighbour.objects.filter_current().filter(port__device__in=_list_ids(devices))
    fields = ("port_id", *Neighbour.ADVERTISED_FIELDS)
    observed += [row for row in current_rows.values_list(*fields) if row[0] in retained_ids]
    port_attributes.sync_current_rows(current_rows, fields, observed, timestamp)


def _sync_interface_stack(devices: list[_ScannedDevice], timestamp: float) -> None:
    devices = [device for device in devices if device.scan.stack_entries is not None]
    observed = [
        (ports[upper].pk, ports[lower].pk, is_lag)
        for _, scan, ports in devices
        for upper, lower, is_lag in scan.stack_entries or ()
    ]
    current_rows = InterfaceStack.objects.filter_current().filter(
        upper__device__in=_list_ids(devices)
    )
    # Many agents list only the LAG members that are up, so a down member keeps its row.
    member_ids = {lower_id for _, lower_id, is_lag in observed if is_lag}
    retained_ids = _list_down_port_ids(devices) - member_ids
    fields = ("upper_id", "lower_id", "is_lag")
    memberships = current_rows.filter(is_lag=True, upper__removed_at=None).values_list(*fields)
    observed += [row for row in memberships if row[1] in retained_ids]
    port_attributes.sync_current_rows(current_rows, fields, observed, timestamp)


def _list_ids(devices: list[_ScannedDevice]) -> list[int]:
    return [device.device_id for device in devices]


def _list_down_port_ids(devices: list[_ScannedDevice]) -> set[int]:
    return {
        port.pk
        for device in devices
        for port in device.ports.values()
        if port.status != OperStatus.UP
    }


def _sync_sensors(devices: list[_ScannedDevice], timestamp: float) -> None:
    stored_sensors: dict[int, dict[tuple[str, str], Sensor]] = defaultdict(dict)
    for sensor in Sensor.objects.filter(device__in=_list_ids(devices)).exclude(source=""):
        stored_sensors[sensor.device_id][sensor.kind, sensor.key] = sensor
    new_sensors = []
    for device in devices:
        new_sensors += _match_sensors(device, stored_sensors[device.device_id], timestamp)
    insert_instances(Sensor, new_sensors)


def _match_sensors(
    device: _ScannedDevice, unmatched: dict[tuple[str, str], Sensor], timestamp: float
) -> list[Sensor]:
    """Update the stored sensors in `unmatched`, by kind and key. Return the unsaved new ones."""
    device_id, scan, ports = device
    key_counts: Counter[tuple[str, str]] = Counter()
    new_sensors = []
    for scanned in scan.sensors:
        port = ports.get(scanned.ifindex or 0)
        base_key = f"{scanned.sensor_kind.series_type.name}/{port.pk if port else ''}/{scanned.key}"
        key_counts[scanned.kind, base_key] += 1
        count = key_counts[scanned.kind, base_key]
        suffix = f" ({count})" if count > 1 else ""
        key = base_key + suffix
        values = {
            "name": scanned.name + suffix,
            "source": scanned.source,
            "oids": list(scanned.oids),
            "rule": scanned.conversion.to_dict(),
            "description": scanned.sensor_kind.to_list(),
            "removed_at": None,
        }
        is_unused_counter = scanned.sensor_kind.is_count and port and not port.first_up_at
        if sensor := unmatched.pop((scanned.kind, key), None):
            _save_changed_fields(sensor, values)
        elif not scanned.is_idle and not is_unused_counter:
            new_sensors.append(
                Sensor(
                    device_id=device_id,
                    port_id=port.pk if port else None,
                    kind=scanned.kind,
                    key=key,
                    discovered_at=timestamp,
                    **values,
                )
            )
    removed_ids = [
        sensor.pk for sensor in unmatched.values() if sensor.source not in scan.failed_sources
    ]
    if removed_ids:
        Sensor.objects.filter(pk__in=removed_ids, removed_at=None).update(removed_at=timestamp)
    return new_sensors


def _save_changed_fields(row: Model, values: Mapping[str, object]) -> None:
    changed_fields = [name for name, value in values.items() if getattr(row, name) != value]
    for name in changed_fields:
        setattr(row, name, values[name])
    if changed_fields:
        row.save(update_fields=changed_fields)
