"""Maps the source address of a trap or a flow datagram to devices."""

from collections import defaultdict

from django.db.models import Count, Max, Sum

from monitoring.inventory.models import RETIRED, Address, Device


def get_devices_by_address() -> dict[str, list[int]]:
    """Return the device IDs for each IP address, first those that are polled at that address."""
    devices = Device.objects.exclude_removed().exclude(RETIRED)
    port_addresses = Address.objects.filter_current().filter(port__device__in=devices)
    pairs = [*devices.values_list("pk", "host"), *port_addresses.values_list("port__device", "ip")]
    device_ids = defaultdict(list)
    for device_id, ip in dict.fromkeys(pairs):
        device_ids[ip].append(device_id)
    return dict(device_ids)


def get_inventory_version() -> object:
    """Return a value that is cheap to compute, and changes with any device or address."""
    return (
        Device.objects.exclude_removed().aggregate(Count("pk"), Max("pk"), Sum("revision")),
        Address.objects.aggregate(Max("pk"), Max("until")),
    )
