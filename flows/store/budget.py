"""Deletes flows early to stay within the budget or the disk, after a warning."""

import logging
import shutil
from enum import StrEnum
from typing import NamedTuple

from flows.store.catalog import Catalog
from flows.store.retention import FlowRetention, load_retention
from flows.store.store import FINAL_TIER, FlowStore

logger = logging.getLogger(__name__)

# From a warning to the first deletion: time for the alert to open and be sent.
GRACE_PERIOD_S = 600
# Rollups are deleted in favour of records only once they exceed this fraction of the limit.
ROLLUP_FRACTION = 0.5
# The fractions of a limit at which its warning can start, and below which it ends.
_WARNING_FRACTION = 0.9
_RECOVERY_FRACTION = 0.75
_MIN_FREE_BYTES = 1 << 30
_MIN_DISK_LIMIT_BYTES = 256 << 20
_WARNINGS_NOTE = "limit_warnings"
_DELETION_NOTE = "early_deletion"


class Limit(StrEnum):
    BUDGET = "budget"
    DISK = "disk"


class LimitWarning(NamedTuple):
    started_at: float  # in store time
    is_deleting: bool = False


class EarlyDeletion(NamedTuple):
    limit: str
    deleted_at: float  # in store time
    end_ms: int  # of the latest flows that were deleted


def compute_disk_limit(store: FlowStore, reserved_bytes: int) -> int:
    """Return the bytes available to flows, given that series will need `reserved_bytes` more."""
    available = (
        sum(store.get_used_bytes())
        + store.get_discarded_bytes()
        + shutil.disk_usage(store.directory).free
    )
    return max(available - _MIN_FREE_BYTES - reserved_bytes, _MIN_DISK_LIMIT_BYTES)


def load_warnings(catalog: Catalog) -> dict[str, LimitWarning]:
    return {
        limit: LimitWarning(started_at=started_at, is_deleting=is_deleting)
        for limit, (started_at, is_deleting) in catalog.get_note(_WARNINGS_NOTE, {}).items()
    }


def load_last_deletion(catalog: Catalog) -> EarlyDeletion | None:
    if not (stored := catalog.get_note(_DELETION_NOTE)):
        return None
    limit, deleted_at, end_ms = stored
    return EarlyDeletion(limit=limit, deleted_at=deleted_at, end_ms=end_ms)


def restart_grace_periods(catalog: Catalog, now: float) -> None:
    """Call it when the decoder starts, since no alert is sent while Peakhold is stopped."""
    warnings = load_warnings(catalog).items()
    _save_warnings(
        catalog, {limit: old if old.is_deleting else LimitWarning(now) for limit, old in warnings}
    )


def enforce_limits(store: FlowStore, reserved_bytes: int, now: float) -> None:
    """Update the warnings, and delete flows where the grace period is over. `now` is store time."""
    catalog = store.catalog
    disk_limit = compute_disk_limit(store, reserved_bytes)
    with catalog.open_transaction():
        retention = load_retention(store)
        previous = load_warnings(catalog)
        warnings = {}
        limits = {Limit.BUDGET: retention.budget_bytes, Limit.DISK: disk_limit}
        for limit, limit_bytes in limits.items():
            fraction = _RECOVERY_FRACTION if limit in previous else _WARNING_FRACTION
            if not _is_at_risk(store, retention, limit_bytes, fraction, now):
                continue
            warning = previous.get(limit, LimitWarning(now))
            is_due = now - warning.started_at >= GRACE_PERIOD_S
            if is_due and (end_ms := _delete_oldest(store, limit_bytes, now)) is not None:
                catalog.set_note(_DELETION_NOTE, (limit, now, end_ms))
                if not warning.is_deleting:
                    logger.warning("Flows are being deleted early, for the %s limit.", limit)
                warning = warning._replace(is_deleting=True)
            warnings[limit.value] = warning
        if warnings != previous:
            _save_warnings(catalog, warnings)
        # Only for display, so it is not rewritten for each small change of the free space.
        if catalog.get_note("budget", 0) >> 24 != min(limits.values()) >> 24:
            catalog.set_note("budget", min(limits.values()))


def _is_at_risk(
    store: FlowStore, retention: FlowRetention, limit_bytes: int, fraction: float, now: float
) -> bool:
    """Return whether usage is near `limit_bytes` and will exceed it before records expire."""
    records_bytes, rollup_bytes = store.get_used_bytes()
    if (used_bytes := records_bytes + rollup_bytes) > limit_bytes:
        return True
    if used_bytes <= limit_bytes * fraction or not records_bytes:
        return False
    oldest = "SELECT min(stored_at) FROM segments WHERE records_bytes"
    age_s = max(now - store.catalog.execute_sql(oldest).fetchone()[0], 1)
    return bool(records_bytes * retention.records_s / age_s + rollup_bytes > limit_bytes)


def _delete_oldest(store: FlowStore, limit_bytes: int, now: float) -> int | None:
    """Return `end_ms` of the latest deleted flows, or None if nothing exceeds `limit_bytes`."""
    records_bytes, rollup_bytes = store.get_used_bytes()
    end_ms = None
    if records_bytes + rollup_bytes <= limit_bytes:
        return None
    for segment in store.list_segments("TRUE ORDER BY end_ms"):
        if records_bytes + rollup_bytes <= limit_bytes:
            break
        records_bytes -= segment.records_bytes
        max_rollup_bytes = max(limit_bytes * ROLLUP_FRACTION, limit_bytes - records_bytes)
        if segment.tier < FINAL_TIER or rollup_bytes > max_rollup_bytes:
            rollup_bytes -= segment.rollup_bytes
            store.remove_segment(segment, now)
            end_ms = segment.end_ms
        elif segment.records_bytes:
            store.remove_records(segment, now)
            end_ms = segment.end_ms
    return end_ms


def _save_warnings(catalog: Catalog, warnings: dict[str, LimitWarning]) -> None:
    stored = {
        limit: (warning.started_at, warning.is_deleting) for limit, warning in warnings.items()
    }
    catalog.set_note(_WARNINGS_NOTE, stored)
