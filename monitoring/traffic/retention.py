"""Changes the retention of flows, by command or by setting, with an audit entry."""

from collections.abc import Mapping

from django.conf import settings

from flows.store import retention
from flows.store.retention import FlowRetention
from monitoring.core import audit, runtime, units
from monitoring.core.units import Unit


def change_flow_retention(changes: Mapping[str, int], *, allow_shorter: bool) -> FlowRetention:
    store = runtime.get_flow_store()
    with store.catalog.open_transaction():
        previous = retention.load_retention(store)
        current = retention.change_retention(store, changes, allow_shorter=allow_shorter)
        _record_change(previous, current)
    return current


def apply_retention_settings() -> None:
    store = runtime.get_flow_store()
    with store.catalog.open_transaction():
        previous = retention.load_retention(store)
        _record_change(previous, retention.apply_settings(store, settings.FLOW_RETENTION_SETTINGS))


def format_retention(current: FlowRetention) -> str:
    records = _format_age_limit(current.records_days)
    rollups = _format_age_limit(current.rollup_days)
    budget = units.format_quantity(current.budget_bytes, Unit.BYTES)
    return f"records {records}, rollups {rollups}, within {budget}"


def _format_age_limit(days: int | None) -> str:
    return f"for {days:,} day{'' if days == 1 else 's'}" if days else "with no age limit"


def _record_change(previous: FlowRetention, current: FlowRetention) -> None:
    if current != previous:
        audit.record_change("retention", "the flows", f"set to {format_retention(current)}")
