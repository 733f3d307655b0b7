"""Which alerts a silence or a maintenance window covers."""

from collections import defaultdict
from collections.abc import Collection

from django.db.models import Q

from collectors.mibs import OperStatus
from monitoring.alerts.models import Alert, Scope, Silence
from monitoring.alerts.port_groups import find_parents_by_name
from monitoring.alerts.scopes import Members
from monitoring.inventory.models import Adjacency, InterfaceStack, Port, PortAttribute

# After its uplink recovers, a device needs a poll or two to be seen as up.
_RECONNECT_GRACE_S = 120


def find_silences(alerts: Collection[Alert], now: float) -> dict[Alert, Silence]:
    """Return the active silence or maintenance window that covers each of `alerts`, if any.

    The silence of a single alert ends when that alert closes; maintenance does not.
    """
    silences: dict[Alert, Silence] = {}
    if not alerts:
        return silences
    for silence in Silence.objects.filter(start__lte=now, end__gt=now).select_related("scope"):
        if silence.scope:
            covered = _filter_in_scope(alerts, silence.scope, now)
        elif silence.kind:
            key = silence.kind, silence.subject
            covered = [
                alert
                for alert in alerts
                if (alert.kind, alert.subject) == key and not alert.resolved_at
            ]
        else:
            covered = list(alerts)
        silences |= dict.fromkeys(covered, silence)
    return silences


def _filter_in_scope(alerts: Collection[Alert], scope: Scope, now: float) -> list[Alert]:
    """A port in `scope` includes its subinterfaces and its remote port, but not its device."""
    devices, local_ports = Members.from_scope(scope).get_ids()
    subinterfaces = InterfaceStack.objects.filter_current().filter(
        lower__in=local_ports, is_lag=False
    )
    local_ports |= set(subinterfaces.values_list("upper", flat=True))
    adjacencies = Adjacency.objects.filter_overlapping(now - _RECONNECT_GRACE_S, now + 1)
    port_pairs = adjacencies.filter(Q(near__in=local_ports) | Q(far__in=local_ports)).values_list(
        "near", "far"
    )
    ports = local_ports.union(*port_pairs)
    parents = find_parents_by_name({alert.port_id for alert in alerts if alert.port_id})
    ports.update([port for port, parent in parents.items() if parent in ports])
    remote_devices = _get_device_ids(ports) - _get_device_ids(local_ports)
    remote_alerts = [
        alert for alert in alerts if alert.kind == "silent" and alert.device_id in remote_devices
    ]
    isolated = _find_isolated_devices({alert.device_id for alert in remote_alerts}, ports, now)
    return [
        *(alert for alert in alerts if alert.device_id in devices or alert.port_id in ports),
        *(
            alert
            for alert in remote_alerts
            # The topology has recovered with a closed alert, so its last evaluation decides.
            if (alert.needs_reminder if alert.resolved_at else alert.device_id in isolated)
        ),
    ]


def _get_device_ids(ports: set[int]) -> set[int]:
    return set(Port.objects.filter(pk__in=ports).values_list("device", flat=True))


def _find_isolated_devices(
    devices: set[int | None], maintained_ports: set[int], now: float
) -> set[int]:
    """Return the `devices` whose links to reachable neighbours are all down for maintenance."""
    neighbour_ports = defaultdict(set)
    for local, remote in (("near", "far"), ("far", "near")):
        adjacencies = Adjacency.objects.filter_current().filter(
            **{f"{local}__device__in": devices, f"{remote}__device__down_since": None}
        )
        for device, port in adjacencies.values_list(f"{local}__device", remote):
            neighbour_ports[device].add(port)
    down_ports = set(
        PortAttribute.objects.filter_overlapping(now - _RECONNECT_GRACE_S, now + 1)
        .filter(
            kind=PortAttribute.Kind.STATUS, port__in=set[int]().union(*neighbour_ports.values())
        )
        .exclude(value=int(OperStatus.UP))
        .values_list("port", flat=True)
    )
    isolating_ports = down_ports & maintained_ports
    return {device for device, ports in neighbour_ports.items() if ports <= isolating_ports}
