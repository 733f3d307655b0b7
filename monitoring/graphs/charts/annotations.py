"""Chart annotations: events, and the anomalies with the highest weight."""

from collections.abc import Sequence

from django.db.models import Q, QuerySet

from monitoring.core.prepared_queries import prepare_query
from monitoring.core.times import Window
from monitoring.events import anomalies
from monitoring.events.models import Anomaly, Event, EventType

_MAX_EVENTS = 200
_MAX_ANOMALIES = 20

Marks = list[dict[str, float | str]]
# A device ID, a port ID or None, a start and an end.
Scope = tuple[int, int | None, float, float]


def list_marks(scopes: Sequence[Scope], window: Window) -> Marks:
    """Return the marks in time order."""
    marks = [
        (timestamp, str(EventType(kind).label))
        for timestamp, kind in reversed(_select_newest_events(scopes))
    ]
    marks += [
        (timestamp, anomalies.ANOMALY_LABELS[kind])
        for timestamp, kind in _select_top_anomalies(scopes, window.start, window.end)
    ]
    marks.sort(key=lambda mark: mark[0])
    return [{"at": timestamp, "text": text} for timestamp, text in marks]


def _build_owner_filter(device_id: int, port_id: int | None) -> Q:
    device_filter = Q(port=None, device=device_id)
    return device_filter if port_id is None else device_filter | Q(port=port_id)


@prepare_query
def _select_newest_events(scopes: Sequence[Scope]) -> QuerySet[Event, tuple[float, str]]:
    in_scope = Q()
    for device_id, port_id, start, end in scopes:
        owner_filter = _build_owner_filter(device_id, port_id)
        in_scope |= Q(owner_filter, device=device_id, at__range=(start, end))
    events = Event.objects.filter(in_scope).order_by("-at", "-pk")
    return events.values_list("at", "kind")[:_MAX_EVENTS]


@prepare_query
def _select_top_anomalies(
    scopes: Sequence[Scope], window_start: float, window_end: float
) -> QuerySet[Anomaly, tuple[float, str]]:
    in_scope = Q()
    for device_id, port_id, start, end in scopes:
        in_scope |= Q(_build_owner_filter(device_id, port_id), peak_at__range=(start, end))
    overlapping = anomalies.filter_anomalies(Window(window_start, window_end))
    ranked = overlapping.filter(in_scope).order_by("-weight")
    return ranked.values_list("peak_at", "kind")[:_MAX_ANOMALIES]
