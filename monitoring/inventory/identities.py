"""The identities by which discovery recognises stored devices."""

from collections import defaultdict

from django.db.models import QuerySet

from collectors.discovery.identity import DeviceIdentity
from monitoring.inventory.models import Address, Device, Port


def load_identities(devices: QuerySet[Device]) -> dict[int, DeviceIdentity]:
    """Return each device's identity by device ID."""
    macs = defaultdict(list)
    ports = Port.objects.filter(device__in=devices, removed_at=None).order_by()
    for device_id, mac in ports.values_list("device", "mac"):
        macs[device_id].append(mac)

    ips = defaultdict(list)
    addresses = Address.objects.filter_current().filter(port__device__in=devices)
    for device_id, ip in addresses.values_list("port__device", "ip"):
        ips[device_id].append(ip)

    return {
        device_id: DeviceIdentity.from_values(sys_name, chassis_id, macs[device_id], ips[device_id])
        for device_id, sys_name, chassis_id in devices.values_list("pk", "sys_name", "chassis_id")
    }
