"""The conditions of the "System health" alert."""

import math
import shutil
from collections.abc import Iterator

from django.conf import settings
from django.urls import reverse

from collectors.store import integrity
from monitoring.alerts.conditions import AlertCondition
from monitoring.core import process_status, processes, runtime, units
from monitoring.core.units import Unit
from monitoring.events.inventory_cache import InventoryCache
from monitoring.inventory import zones
from monitoring.timeseries.disk_usage import is_disk_nearly_full
from monitoring.traffic import storage

_LATE_WINDOW_S = 600
_LATE_FRACTION = 0.05
_DROP_ALERT_S = 900
_RESTART_WINDOW_S = 120  # long enough for the evaluator to report its own restart


def find_conditions(inventory: InventoryCache, now: float) -> Iterator[AlertCondition]:
    late_count = sum(
        0 <= now - (state.last_late_poll_at or 0) < _LATE_WINDOW_S
        for state in inventory.devices.values()
    )
    if late_count and late_count >= len(inventory.devices) * _LATE_FRACTION:
        detail = f"polls of {late_count} of the {len(inventory.devices)} devices were late"
        yield _build_condition("late", detail)
    if is_disk_nearly_full():
        free_space = units.format_quantity(shutil.disk_usage(settings.STATE_DIR).free, Unit.BYTES)
        yield _build_condition("disk", f"only {free_space} of the disk is free")
    has_zones = any(state.zone for state in inventory.devices.values())
    for zone in zones.list_zones_without_poller() if has_zones else ():
        yield _build_condition(f"zone {zone}"[:64], f"zone {zone} has no poller")
    if processes.is_running("serve"):
        for problem in process_status.list_process_problems(_RESTART_WINDOW_S):
            condition = _build_condition(problem.name, f"the {problem.name} process {problem.text}")
            # A stalled process is restarted before the rule's delay has passed.
            yield condition._replace(
                started_at=problem.since or math.inf,
                is_due=bool(problem.since),
                is_over=problem.is_resolved,
            )


def find_flow_losses(now: float) -> Iterator[AlertCondition]:
    """These have no delay, so that the alert precedes an early deletion under any rule."""
    for subject, detail in list_flow_storage_conditions(now):
        yield _build_condition(subject, detail)._replace(is_due=True)


def find_damaged_files() -> Iterator[AlertCondition]:
    """Yield one condition per store, since a failing disk can damage thousands of files."""
    series_paths = (entry.path for entry in integrity.list_damage(runtime.get_series_store()))
    for store_name, paths in (
        ("series", [str(path.relative_to(settings.STATE_DIR)) for path in series_paths]),
        ("flow", list(dict.fromkeys(problem.subject for problem in storage.list_damage()))),
    ):
        if paths:
            others = f" and {len(paths) - 1:,} more" if len(paths) > 1 else ""
            detail = f"damage was found in {paths[0]}{others}"
            yield _build_condition(f"damaged {store_name} files", detail)._replace(is_due=True)


def _build_condition(subject: str, detail: str) -> AlertCondition:
    return AlertCondition("peakhold", subject, detail=detail, page=reverse("health"))


def list_flow_storage_conditions(now: float) -> Iterator[tuple[str, str]]:
    """Yield the subject and detail of each current or imminent loss of flows."""
    yield from ((warning.subject, warning.detail) for warning in storage.list_limit_warnings())
    dropped_at = processes.read_status("flowreceiver").get("dropped_at")
    if dropped_at and abs(now - dropped_at) < _DROP_ALERT_S:
        yield "flow datagrams", "flow datagrams are being dropped"
