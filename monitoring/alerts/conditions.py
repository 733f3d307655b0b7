"""Finds the current fault conditions. One becomes an alert after its rule's delay."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from monitoring.alerts.targets import RuleTargets, get_precedence
from monitoring.events.inventory_cache import InventoryCache
from monitoring.inventory import topology
from monitoring.inventory.models import PortAttribute
from monitoring.paths.analysis import route_changes
from monitoring.paths.models import TraceRun
from monitoring.traffic.exporters.status import list_exporters

_ROUTE_ALERT_DURATION_S = 3600


class AlertCondition(NamedTuple):
    kind: str  # a key of KINDS
    subject: str  # identifies it within its kind
    device_id: int | None = None
    port_id: int | None = None
    detail: str = ""
    page: str = ""  # a URL; by default the port's or the device's
    started_at: float = math.inf  # where it is known to precede the first observation
    # It alerts once the rule's delay has passed since started_at, and it has been observed for
    # the delay or for min_observed_s, whichever is shorter.
    min_observed_s: float = math.inf
    is_due: bool = False  # its detector has already applied a delay
    is_over: bool = False  # it is still reported only so that it gets an alert


def find_down_devices(inventory: InventoryCache) -> Iterator[AlertCondition]:
    for device_id, state in inventory.devices.items():
        if state.down_since:
            yield AlertCondition(
                "silent", str(device_id), device_id, started_at=state.down_since, min_observed_s=0
            )


def find_idle_exporters() -> Iterator[AlertCondition]:
    for exporter in list_exporters():
        if exporter.is_idle and exporter.stats:
            yield AlertCondition(
                "exporter",
                exporter.address,
                exporter.device.pk if exporter.device else None,
                detail=exporter.address,
                page=exporter.get_absolute_url(),
                started_at=exporter.stats.last_seen,
            )


def find_route_changes(now: float) -> Iterator[AlertCondition]:
    runs = TraceRun.objects.filter(is_change=True, at__gt=now - _ROUTE_ALERT_DURATION_S)
    latest_runs = {run.path_id: run for run in runs.exclude(path__name="").select_related("path")}
    for run in latest_runs.values():
        if change := route_changes.find_route_change(run):
            yield AlertCondition(
                "route",
                str(run.path_id),
                detail=f"{run.path}. {change.diff.text}",
                page=run.path.get_absolute_url(),
                started_at=run.at,
            )


def get_last_duplex_change(port_ids: list[int]) -> float | None:
    """Return when the duplex or status of any of `port_ids` last changed."""
    attributes = PortAttribute.objects.filter_current().filter(
        port__in=port_ids, kind__in=(PortAttribute.Kind.DUPLEX, PortAttribute.Kind.STATUS)
    )
    return max(filter(None, attributes.values_list("since", flat=True)), default=None)


def find_duplex_mismatches(targets: list[RuleTargets]) -> Iterator[AlertCondition]:
    for mismatch in topology.find_mismatches(only_duplex=True):
        adjacency = mismatch.adjacency
        # An override for either end applies to the link.
        port = max(
            (adjacency.near, adjacency.far),
            key=lambda end: get_precedence(targets, end.device_id, end.pk),
        )
        yield AlertCondition(
            "duplex",
            str(adjacency.near_id),
            port.device_id,
            port.pk,
            mismatch.detail,
            started_at=get_last_duplex_change([adjacency.near_id, adjacency.far_id]) or math.inf,
        )
