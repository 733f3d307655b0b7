"""Flow retention. It is stored in the catalog, so that a missing setting deletes nothing."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from flows.errors import FlowError
from flows.store.catalog import Catalog
from flows.store.losses import expire_losses
from flows.store.store import DELETION_DELAY_S, FINAL_TIER, FlowStore

DAY_S = 86_400
MAX_DAYS = 36_525
MAX_BUDGET_BYTES = 10**15
_RETENTION_NOTE = "retention"
_SETTINGS_NOTE = "retention_settings"


class FlowRetention(NamedTuple):
    """Ages count from when flows were stored, so that an imported old archive is retained.

    None means no age limit: a format-1 store does not record its limits.
    """

    records_days: int | None = 30
    rollup_days: int | None = 400
    budget_bytes: int = 50 * 10**9

    @property
    def records_s(self) -> float:
        return (self.records_days or math.inf) * DAY_S

    @property
    def rollups_s(self) -> float:
        return max((self.rollup_days or math.inf) * DAY_S, self.records_s)


def serialize_retention(retention: FlowRetention) -> dict[str, Any]:
    """Return the JSON object of the catalog's note, and of `flows retention`."""
    return {
        "records_days": retention.records_days,
        "rollup_days": retention.rollup_days,
        "budget_bytes": retention.budget_bytes,
    }


def _deserialize_retention(stored: Mapping[str, Any]) -> FlowRetention:
    return FlowRetention(
        records_days=stored["records_days"],
        rollup_days=stored["rollup_days"],
        budget_bytes=stored["budget_bytes"],
    )


def load_retention(store: FlowStore) -> FlowRetention:
    if stored := store.catalog.get_note(_RETENTION_NOTE):
        return _deserialize_retention(stored)
    default = FlowRetention()
    if not store.catalog.get_note("is_retention_unknown"):
        return default
    last_budget_bytes = store.catalog.get_note("budget", 0)
    return FlowRetention(
        None, None, max(default.budget_bytes, last_budget_bytes, sum(store.get_used_bytes()))
    )


def change_retention(
    store: FlowStore, changes: Mapping[str, int], *, allow_shorter: bool
) -> FlowRetention:
    """Validate and store `changes`, whose keys are those of `serialize_retention`.

    Call it in a catalog transaction.
    """
    current = serialize_retention(load_retention(store))
    for name, value in changes.items():
        if name == "budget_bytes" and not 1 <= value <= MAX_BUDGET_BYTES:
            raise FlowError(
                f"The disk budget must be above 0 and at most {MAX_BUDGET_BYTES // 10**9:,} GB."
            )
        if name != "budget_bytes" and not 1 <= value <= MAX_DAYS:
            raise FlowError(f"Flow retention must be 1 to {MAX_DAYS:,} days, not {value}.")
    is_shorter = any(value < (current[name] or math.inf) for name, value in changes.items())
    if is_shorter and not allow_shorter and any(store.get_used_bytes()):
        raise FlowError("That deletes the oldest flows permanently. Add --shorten to do it.")
    retention = _deserialize_retention(current | dict(changes))
    store.catalog.set_note(_RETENTION_NOTE, serialize_retention(retention))
    return retention


def apply_settings(store: FlowStore, settings: Mapping[str, int]) -> FlowRetention:
    """Call `change_retention` with the `settings` that are new or changed since the last call.

    An unchanged setting is not a new request, so it does not undo a later change.
    """
    applied = store.catalog.get_note(_SETTINGS_NOTE, {})
    changes = {name: value for name, value in settings.items() if applied.get(name) != value}
    store.catalog.set_note(_SETTINGS_NOTE, dict(settings))
    return change_retention(store, changes, allow_shorter=True)


def copy_retention(store: FlowStore, directory: Path) -> None:
    """Write an empty store with the retention of `store`, for a backup without flows."""
    directory.mkdir(parents=True, exist_ok=True)
    catalog = Catalog(directory)
    catalog.set_note(_RETENTION_NOTE, serialize_retention(load_retention(store)))
    catalog.set_note(_SETTINGS_NOTE, store.catalog.get_note(_SETTINGS_NOTE, {}))
    catalog.close()


def expire_flows(store: FlowStore, now: float) -> None:
    """Delete the records and the rollups that are past their retention. `now` is store time."""
    with store.catalog.open_transaction():
        retention = load_retention(store)
        expired = "records_bytes > 0 AND tier = ? AND stored_at < ?"
        for segment in store.list_segments(expired, FINAL_TIER, now - retention.records_s):
            store.remove_records(segment, now)
        for segment in store.list_segments("stored_at < ?", now - retention.rollups_s):
            store.remove_segment(segment, now)
        expire_losses(store.catalog, now, retention.rollups_s)
    store.delete_discarded_files(before=now - DELETION_DELAY_S)
