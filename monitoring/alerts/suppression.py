"""Finds the open alerts that another alert's fault explains. They are not notified."""

from collections import defaultdict
from collections.abc import Collection, Mapping

from monitoring.alerts.models import Alert
from monitoring.alerts.port_groups import find_port_duplicates
from monitoring.inventory.models import Adjacency, Device

# Adjacent devices that went down further apart than this are separate outages.
_MAX_OUTAGE_SPREAD_S = 900


def find_topology_reasons(
    alerts: Collection[Alert],
    silenced: Collection[Alert],
    down_devices: dict[int, float],
    down_ports: dict[int, float],
) -> dict[Alert, str]:
    """Return the suppression reason of each of `alerts` that has one.

    `down_devices` and `down_ports` map IDs to start times, only where the rule is on: any other
    fault sends no notification, and so must not suppress one.
    """
    port_alerts = {alert.port_id or 0: alert for alert in alerts if alert.kind == "link_down"}
    notified_ports = {port for port, alert in port_alerts.items() if alert.notified_at}
    duplicates = find_port_duplicates(down_ports, notified_ports) if port_alerts else {}
    reasons = {port_alerts[port]: duplicates[port] for port in port_alerts.keys() & duplicates}
    if not down_devices:
        return reasons
    neighbours = defaultdict(set)
    remote_devices: dict[int | None, int] = {}
    for near, far, near_device, far_device in Adjacency.objects.filter_current().values_list(
        "near", "far", "near__device", "far__device"
    ):
        neighbours[near_device].add(far_device)
        neighbours[far_device].add(near_device)
        remote_devices |= {near: far_device, far: near_device}
    # A device under maintenance must not be the root cause for one that is not.
    priorities = {
        alert.device_id: -1 if alert in silenced else int(bool(alert.notified_at))
        for alert in alerts
        if alert.kind == "silent"
    }
    root_causes = _find_root_causes(down_devices, neighbours, priorities)
    names = dict(Device.objects.filter(pk__in=set(root_causes.values())).values_list("pk", "name"))
    for alert in alerts:
        device = alert.device_id or 0
        remote_device = remote_devices.get(alert.port_id, 0)
        if device in root_causes and (alert.kind != "silent" or root_causes[device] != device):
            reasons[alert] = f"Part of the outage of {names[root_causes[device]]}"
        elif alert.kind == "link_down" and remote_device in root_causes:
            reasons[alert] = f"Part of the outage of {names[root_causes[remote_device]]}"
    return reasons


def _find_root_causes(
    down_since: dict[int, float],
    neighbours: dict[int, set[int]],
    priorities: Mapping[int | None, int],
) -> dict[int, int]:
    """Map each down device to the device of its outage that is adjacent to a reachable one."""

    def get_rank(device: int) -> tuple[bool, int, int, int]:
        has_up_neighbour = any(neighbour not in down_since for neighbour in neighbours[device])
        return has_up_neighbour, priorities.get(device, 0), len(neighbours[device]), -device

    root_causes: dict[int, int] = {}
    for first_device in down_since:
        if first_device in root_causes:
            continue
        outage = {first_device}
        frontier = {first_device}
        while frontier:
            frontier = {
                neighbour
                for device in frontier
                for neighbour in neighbours[device] - outage
                if neighbour in down_since
                and abs(down_since[neighbour] - down_since[device]) <= _MAX_OUTAGE_SPREAD_S
            }
            outage |= frontier
        root_causes |= dict.fromkeys(outage, max(outage, key=get_rank))
    return root_causes
