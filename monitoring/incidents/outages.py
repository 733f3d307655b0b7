"""Port outages, from `PortAttribute` rows. A stored anomaly covers only the status changes."""

from collections import defaultdict

from django.db.models import Exists, OuterRef, QuerySet

from collectors.mibs import ADMIN_DOWN, DOWN_STATUSES
from monitoring.core.times import Window
from monitoring.inventory import port_attributes
from monitoring.inventory.models import Port, PortAttribute
from monitoring.inventory.port_attributes import Span

# ifAdminStatus and ifOperStatus of one shutdown may be dated by successive polls.
_SHUTDOWN_DELAY_S = 120


def load_down_spans(ports: QuerySet[Port], window: Window, now: float) -> dict[int, list[Span]]:
    """By port ID, the outages that overlap `window`, unclipped. An ongoing one ends at `now`.

    A port that has never been up, or that is shut down, has no outage.
    """
    attributes = PortAttribute.objects.filter(port__in=ports.values("pk"))
    # As a join, this would make SQLite scan the attributes of every port.
    was_up_before = Port.objects.filter(
        pk=OuterRef("port"), first_up_at__lt=OuterRef("since"), discovered_at__lt=OuterRef("since")
    )
    down_statuses = attributes.filter_overlapping(window.start, window.end).filter(
        Exists(was_up_before),
        kind=PortAttribute.Kind.STATUS,
        value__in=DOWN_STATUSES,
    )
    down_spans = _group_by_port(down_statuses, now)
    shutdown_spans = _group_by_port(
        PortAttribute.objects.filter(
            port__in=down_spans, kind=PortAttribute.Kind.ADMIN_STATUS, value=ADMIN_DOWN
        ),
        now,
    )
    outages = {}
    for port_id, spans in down_spans.items():
        shutdowns = [span._replace(value=None) for span in shutdown_spans.get(port_id, ())]
        shutdown_starts = {span.start for span in shutdowns}
        outages[port_id] = [
            span
            for span in port_attributes.merge_spans(
                [*spans, *shutdowns], lambda values: all(values) or None
            )
            if span.start < window.end
            and span.end > window.start
            and (span.end not in shutdown_starts or span.end - span.start > _SHUTDOWN_DELAY_S)
        ]
    return outages


def was_shut_down(port: Port, start: float, end: float) -> bool:
    attributes = PortAttribute.objects.filter_overlapping(
        start - _SHUTDOWN_DELAY_S, end + _SHUTDOWN_DELAY_S
    )
    return attributes.filter(
        port=port, kind=PortAttribute.Kind.ADMIN_STATUS, value=ADMIN_DOWN
    ).exists()


def _group_by_port(attributes: QuerySet[PortAttribute], now: float) -> dict[int, list[Span]]:
    spans = defaultdict(list)
    for port_id, since, until in attributes.values_list("port", "since", "until"):
        spans[port_id].append(Span(since or 0, until or now, True))
    return dict(spans)
