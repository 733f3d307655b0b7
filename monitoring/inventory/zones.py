"""A zone is the devices that one group of remote pollers can reach. The server's zone is ""."""

from monitoring.inventory.models import Device, RemotePoller


def list_zones_without_poller() -> list[str]:
    """Return the zones that have devices to poll and no running poller."""
    remote_devices = Device.objects.exclude_removed().filter(paused=False).exclude(zone="")
    unpolled = remote_devices.exclude(zone__in=RemotePoller.objects.filter_alive().values("zone"))
    return list(unpolled.order_by("zone").values_list("zone", flat=True).distinct())
