"""Records and reads the history of port attributes and other temporal rows."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from itertools import batched, pairwise
from typing import Any, NamedTuple

from django.db.models import QuerySet, Value
from django.db.models.functions import Coalesce, Greatest

from monitoring.core.prepared_queries import prepare_query
from monitoring.core.queries import insert_instances, insert_rows
from monitoring.inventory.models import Port, PortAttribute, TemporalModel

_MAX_CLOCK_SKEW_S = 60
_PORTS_PER_QUERY = 2000
_VALUE_GETTERS: dict[PortAttribute.Kind, Callable[[Port], Any]] = {
    PortAttribute.Kind.IFINDEX: lambda port: port.ifindex,
    PortAttribute.Kind.ALIAS: lambda port: port.alias,
    PortAttribute.Kind.STATUS: lambda port: port.status,
    PortAttribute.Kind.ADMIN_STATUS: lambda port: port.admin_status,
    PortAttribute.Kind.SPEED: lambda port: port.speed_bps,
    PortAttribute.Kind.DUPLEX: lambda port: port.duplex,
    PortAttribute.Kind.LAG_SPEED: lambda port: port.lag_speed_bps,
    PortAttribute.Kind.CAPACITY: lambda port: port.capacity_override_bps,
    PortAttribute.Kind.COUNTERS: lambda port: port.counters,
}
_CAPACITY_KINDS = (
    PortAttribute.Kind.SPEED,
    PortAttribute.Kind.LAG_SPEED,
    PortAttribute.Kind.CAPACITY,
)


class Span(NamedTuple):
    start: float
    end: float
    value: Any


def record_changes(
    ports: Sequence[Port], kinds: Sequence[PortAttribute.Kind], timestamp: float
) -> None:
    """Record each value of `ports` that differs from its current row as changed at `timestamp`."""
    for batch in batched(ports, _PORTS_PER_QUERY, strict=False):
        _record_batch(batch, kinds, timestamp)


def _record_batch(
    ports: Sequence[Port], kinds: Sequence[PortAttribute.Kind], timestamp: float
) -> None:
    history = PortAttribute.objects.filter(port__in=[port.pk for port in ports], kind__in=kinds)
    rows = history.filter_current().values_list("port", "kind", "pk", "value", "since")
    current_rows = {(port_id, kind): (pk, value) for port_id, kind, pk, value, _ in rows}
    if any((row[-1] or 0) > timestamp + _MAX_CLOCK_SKEW_S for row in rows):
        _clamp_times(history, timestamp)
    getters = [(kind.value, _VALUE_GETTERS[kind]) for kind in kinds]
    ended_ids = []
    new_rows = []
    for port in ports:
        port_id = port.pk
        for kind, get_value in getters:
            row_id, old_value = current_rows.get((port_id, kind), (None, None))
            value = None if port.removed_at else get_value(port)
            if value == old_value:
                continue
            if row_id:
                ended_ids.append(row_id)
            if value is not None:
                new_rows.append((port_id, kind, value, timestamp))
    _end_rows(PortAttribute, ended_ids, timestamp)
    insert_rows(PortAttribute, ("port", "kind", "value", "since"), new_rows)


def overwrite_history(
    port: Port, kind: PortAttribute.Kind, value: Any, since: float | None
) -> None:
    """Replace the history from `since`, or all of it if that is None, with `value`."""
    history = port.attributes.filter(kind=kind)
    if since is None:
        history.delete()
    else:
        history.filter(since__gte=since).delete()
        history.exclude(until__lte=since).update(until=since)
    if value is not None:
        PortAttribute.objects.create(port=port, kind=kind, value=value, since=since)


def sync_current_rows[M: TemporalModel](
    current_rows: QuerySet[M],
    fields: Sequence[str],
    observed: Iterable[tuple[Any, ...]],
    timestamp: float,
) -> bool:
    """End and create rows at `timestamp`, so that the `fields` of `current_rows` equal `observed`.

    Return whether any row was ended or created.
    """
    rows = list(current_rows.values_list("pk", "since", *fields))
    if any((since or 0) > timestamp + _MAX_CLOCK_SKEW_S for _, since, *_ in rows):
        _clamp_times(current_rows, timestamp)
    ids_by_values = {tuple(values): pk for pk, _, *values in rows}
    observed_values = dict.fromkeys(observed)
    ended_ids = [pk for values, pk in ids_by_values.items() if values not in observed_values]
    new_values = [values for values in observed_values if values not in ids_by_values]
    model: Any = current_rows.model
    _end_rows(model, ended_ids, timestamp)
    new_rows = [
        model(since=timestamp, **dict(zip(fields, values, strict=True))) for values in new_values
    ]
    insert_instances(model, new_rows)
    return bool(ended_ids or new_values)


def _end_rows(model: Any, row_ids: Sequence[int], timestamp: float) -> None:
    """`until` is never before `since`: a poll's changes can be stored after a later scan's."""
    if row_ids:
        until = Greatest(Coalesce("since", Value(timestamp)), Value(timestamp))
        model.objects.filter(pk__in=row_ids).update(until=until)


def _clamp_times(rows: QuerySet[Any], timestamp: float) -> None:
    """Move the times after `timestamp`, stored while the clock ran ahead, back to it."""
    rows.filter(since__gt=timestamp).update(since=timestamp)
    rows.filter(until__gt=timestamp).update(until=timestamp)


@prepare_query
def _select_attributes(
    port_ids: list[int], kinds: list[str], start: float, end: float
) -> QuerySet[PortAttribute, tuple[Any, ...]]:
    rows = PortAttribute.objects.filter_overlapping(start, end)
    return rows.filter(port__id__in=port_ids, kind__in=kinds).values_list(
        "port", "kind", "since", "until", "value"
    )


def load_timelines(
    port_ids: Iterable[int], kinds: Sequence[PortAttribute.Kind], start: float, end: float
) -> dict[int, list[Span]]:
    """Return each port's values over time. Where kinds overlap, the last of `kinds` applies."""
    ranked_spans: dict[int, list[tuple[int, Span]]] = {port_id: [] for port_id in port_ids}
    for port_id, kind, since, until, value in _select_attributes(
        list(ranked_spans), list(map(str, kinds)), float(start), float(end)
    ):
        span = Span(max(since or start, start), min(until or end, end), value)
        ranked_spans[port_id].append((kinds.index(kind), span))
    return {
        port_id: merge_spans([span for _, span in sorted(spans)], lambda values: values[-1])
        for port_id, spans in ranked_spans.items()
    }


def load_capacities(port_ids: Iterable[int], start: float, end: float) -> dict[int, list[Span]]:
    """Return each port's `capacity_bps` over time."""
    return load_timelines(port_ids, _CAPACITY_KINDS, start, end)


def merge_spans(spans: Sequence[Span], combine: Callable[[list[Any]], Any]) -> list[Span]:
    """Split overlapping `spans` into disjoint ones, each with the value that `combine` returns.

    `combine` gets the overlapping values in the order of `spans`; a result of None omits that
    span. Adjacent spans of equal value are merged.
    """
    indexes_by_start = defaultdict(list)
    indexes_by_end = defaultdict(list)
    for index, span in enumerate(spans):
        if span.start < span.end:
            indexes_by_start[span.start].append(index)
            indexes_by_end[span.end].append(index)
    result: list[Span] = []
    active_indexes: set[int] = set()
    for start, end in pairwise(sorted(indexes_by_start.keys() | indexes_by_end.keys())):
        active_indexes.difference_update(indexes_by_end.get(start, ()))
        active_indexes.update(indexes_by_start.get(start, ()))
        if not active_indexes:
            continue
        value = combine([spans[index].value for index in sorted(active_indexes)])
        if value is None:
            continue
        if result and result[-1].end == start and result[-1].value == value:
            result[-1] = Span(result[-1].start, end, value)
        else:
            result.append(Span(start, end, value))
    return result
