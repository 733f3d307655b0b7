"""Builds queries on the flow store, with the configured sampling rates and prefix names."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from threading import Lock
from typing import TYPE_CHECKING

from django.conf import settings

from collectors.errors import InputError
from flows.decode.decoder import load_exporters
from flows.errors import FlowError
from flows.query.activity import Activity, Span, query_activity
from flows.query.filter_state import FilterContext
from flows.query.filters import compile_filter
from flows.query.planner import Slice
from flows.query.queries import FlowQuery
from flows.query.scaling import Scales, build_scales
from flows.query.sql import Sql, join_conditions
from flows.store.store import FlowStore
from flows.store.streams import Stream, list_streams
from monitoring.core import runtime
from monitoring.core.times import Window, parse_time
from monitoring.inventory.lookup import find_device
from monitoring.traffic.exporters import allowlist, sampling_rates
from monitoring.traffic.prefixes import load_prefix_names

if TYPE_CHECKING:
    from flows.query.engine import Engine

_ALL_STREAMS = "all"
_engine_lock = Lock()


def get_engine() -> Engine:
    with _engine_lock:
        return _create_engine(runtime.get_flow_store())


@lru_cache(maxsize=1)
def _create_engine(store: FlowStore) -> Engine:
    from flows.query.engine import (
        Engine,
        QueryLimits,  # DuckDB is slow to import
    )

    return Engine(store, QueryLimits())


def load_scales(*, as_exported: bool = False) -> Scales:
    return build_scales(get_engine(), sampling_rates.load_rate_overrides(as_exported=as_exported))


def build_slice(start: float, end: float, condition: Sql) -> Slice:
    return Slice(round(start * 1000), round(end * 1000), condition)


def build_flow_query(
    slices: Sequence[Slice],
    filter_text: str = "",
    *,
    prefers_rollups: bool = False,
    as_exported: bool = False,
) -> FlowQuery:
    """Return a query of the flows in `slices` that match `filter_text`."""
    names = load_prefix_names()
    if filter_text and slices:
        start_ms = min(part.start_ms for part in slices)
        end_ms = max(part.end_ms for part in slices)
        window = Window(start_ms / 1000, end_ms / 1000)
        filter_context = FilterContext(
            names, lambda name: _list_device_exporters(name, window), _parse_filter_time
        )
        condition = compile_filter(filter_text, filter_context)
        slices = [
            part._replace(condition=join_conditions([condition, part.condition])) for part in slices
        ]
    return FlowQuery(
        get_engine(),
        slices,
        load_scales(as_exported=as_exported),
        names,
        prefers_rollups,
    )


def query_stream_activity(streams: Mapping[int, Stream], range_ms: Span) -> Activity:
    """Return the time in which any of `streams`, which are by ID, was sending."""
    activities = _query_activities(streams, dict.fromkeys(streams, _ALL_STREAMS), range_ms)
    return activities.get(_ALL_STREAMS, Activity())


def query_exporter_activities(streams: Mapping[int, Stream], range_ms: Span) -> dict[str, Activity]:
    return _query_activities(
        streams, {pk: stream.exporter for pk, stream in streams.items()}, range_ms
    )


def _query_activities(
    streams: Mapping[int, Stream], keys: Mapping[int, str], range_ms: Span
) -> dict[str, Activity]:
    return query_activity(
        get_engine(), keys, range_ms, lambda pk: _get_lifetime(streams[pk].exporter)
    )


def _get_lifetime(address: str) -> list[int]:
    """Return the times in ms of an exporter's first and last datagrams, within stored flows."""
    store = runtime.get_flow_store()
    exporter = load_exporters(store.catalog, with_templates=False).get(address)
    seen_at = (exporter.stats.first_seen, exporter.stats.last_seen) if exporter else ()
    return [round(max(timestamp, store.get_start_times()[1] or 0) * 1000) for timestamp in seen_at]


def list_exporter_addresses() -> set[str]:
    return {record.stream.exporter for record in list_streams(runtime.get_flow_store().catalog)}


def _list_device_exporters(name: str, window: Window) -> list[str]:
    try:
        device = find_device(name)
    except InputError as error:
        raise FlowError(str(error).replace("; see peakhold device list", "")) from None
    devices = allowlist.resolve_devices(list_exporter_addresses(), window)
    return [address for address, pk in devices.items() if pk == device.pk]


def _parse_filter_time(text: str) -> float:
    try:
        return parse_time(text, runtime.get_current_time(), settings.DISPLAY_ZONE)
    except InputError as error:
        raise FlowError(str(error)) from None
