from itertools import islice
from typing import Any
from urllib.parse import urlencode

import numpy as np
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, render
from django.urls import reverse

from collectors.events.anomalies import AnomalyType
from collectors.store.layout import DAY_S, TRAFFIC
from flows.errors import FlowError
from monitoring.core.page_range import PageRange
from monitoring.core.permissions import Permission, get_permissions
from monitoring.core.times import Window
from monitoring.events.models import Anomaly
from monitoring.graphs.charts.legends import format_period
from monitoring.graphs.rendering import axes
from monitoring.incidents import correlation, heatmap, snapshots
from monitoring.incidents.anomalies import WindowAnomaly, load_anomalies
from monitoring.incidents.correlation import AnomalyGroup
from monitoring.incidents.descriptions import Description, describe_anomaly
from monitoring.incidents.top_talkers import query_top_talkers
from monitoring.timeseries.base import ReaderCache
from monitoring.timeseries.links import LinkSeries
from monitoring.traffic.query.request import FlowRequest

_MAX_CARDS = 30
_MAX_CARDS_WITH_EVIDENCE = 6
_MAX_LINES_PER_CARD = 8
_MAX_FORM_LOCATIONS = 10
_TOP_TALKER_COUNT = 3
_TICK_COUNT = 6
_PEAK_POINT_COUNT = 50
_ZOOM_MARGIN_S = 120
_INCIDENT_MARGIN_S = 900  # so that an incident's charts show a baseline
_WEEK_S = 7 * DAY_S
_MAX_EXACT_FLOW_QUERY_S = 3600


def show_timeline(request: HttpRequest) -> HttpResponse:
    readers = ReaderCache()
    page_range = PageRange.from_query(request.GET, readers.now)
    window = page_range.window
    anomalies, has_more = load_anomalies(window, readers.now)
    recurrences = correlation.collect_recurrences(correlation.group_anomalies(anomalies, window))
    all_cards = (_build_card(groups, page_range, readers) for groups in recurrences)
    cards = list(islice(filter(None, all_cards), _MAX_CARDS))
    for card in cards[_MAX_CARDS_WITH_EVIDENCE:]:
        card["evidence_url"] = ""
    ticks = axes.compute_time_ticks(
        int(window.start), int(window.end) + 1, page_range.zone, _TICK_COUNT
    )
    context = {
        "range": page_range,
        "cards": cards,
        "ongoing_anomalies": [anomaly for anomaly in anomalies if anomaly.is_ongoing],
        "links_query": urlencode({"links": _format_locations(anomalies)}),
        "is_truncated": has_more or len(recurrences) > _MAX_CARDS,
        "heatmap_rows": heatmap.build_rows(anomalies, window),
        "location_count": len({anomaly.location for anomaly in anomalies}),
        "column_count": heatmap.COLUMN_COUNT,
        "categories": heatmap.CATEGORIES,
        "ticks": [
            (f"{(timestamp - window.start) / window.length_s * 100:.2f}", label)
            for timestamp, label in ticks
        ],
    }
    return render(request, "incidents/timeline.html", context)


def _format_locations(anomalies: list[WindowAnomaly]) -> str:
    """The first locations, one on each line, for `IncidentForm.links`."""
    names = [str(anomaly.location) for anomaly in anomalies if not anomaly.device.removed_at]
    return "\n".join(islice(dict.fromkeys(names), _MAX_FORM_LOCATIONS))


def _build_card(
    groups: list[AnomalyGroup], page_range: PageRange, readers: ReaderCache
) -> dict[str, Any] | None:
    """For the first of `groups` that has data in the range. The later ones are its recurrences."""
    for index, candidate in enumerate(groups):
        all_descriptions = (
            describe_anomaly(anomaly, page_range.window, readers, page_range.zone)
            for anomaly in candidate.distinct_anomalies
        )
        descriptions = list(islice(filter(None, all_descriptions), _MAX_LINES_PER_CARD))
        if not descriptions:
            continue
        group = _drop_empty_anomalies(candidate, descriptions)
        title = group.build_title(descriptions[0].measurements)
        time_range, zoom_query = _format_time_range(group, page_range)
        recurrences = sorted(groups[index + 1 :], key=lambda other: other.primary_anomaly.start)
        return {
            "group": group,
            "title": title,
            "time_range": time_range,
            "zoom_query": zoom_query,
            "descriptions": descriptions,
            "omitted_count": len(group.anomalies) - len(descriptions),
            "recurrences": [_format_time_range(other, page_range) for other in recurrences],
            "evidence_url": _build_evidence_url(group, page_range),
            "incident_query": _build_incident_query(group, title, page_range),
        }
    return None


def _format_time_range(group: AnomalyGroup, page_range: PageRange) -> tuple[str, str]:
    """The group's time range as text, and as a query string with a margin."""
    clipped = group.clip_to_window(page_range.window)
    query = page_range.build_query(
        int(clipped.start) - _ZOOM_MARGIN_S, int(clipped.end) + _ZOOM_MARGIN_S
    )
    return format_period(clipped.start, clipped.end, page_range.zone), query


def _build_incident_query(group: AnomalyGroup, title: str, page_range: PageRange) -> str:
    clipped = group.clip_to_window(page_range.window)
    start = int(clipped.start) - _INCIDENT_MARGIN_S
    end = min(int(clipped.end) + _INCIDENT_MARGIN_S, start + snapshots.MAX_INCIDENT_S)
    form_query = urlencode({"title": title, "links": _format_locations(group.anomalies)})
    return f"{page_range.build_query(start, end)}&{form_query}"


def _build_evidence_url(group: AnomalyGroup, page_range: PageRange) -> str:
    """Empty if the group has no port whose traffic can be compared."""
    anomaly = group.traffic_anomaly or group.primary_anomaly
    if not (anomaly.port and anomaly.records) or anomaly.down_spans:
        return ""
    clipped = anomaly.clip_to_window(page_range.window)
    start = int(clipped.start)
    query = page_range.build_query(start, max(int(clipped.end), start + 1))
    return f"{reverse('anomaly-evidence', args=[anomaly.records[0].pk])}?{query}"


def _drop_empty_anomalies(group: AnomalyGroup, descriptions: list[Description]) -> AnomalyGroup:
    """Without the anomalies that were measured for `descriptions` and had no data in the range."""
    displayed = [description.anomaly for description in descriptions]
    measured = group.distinct_anomalies
    if len(descriptions) == _MAX_LINES_PER_CARD:
        measured = measured[: measured.index(displayed[-1]) + 1]
    unmeasured = [anomaly for anomaly in group.anomalies if anomaly not in measured]
    return AnomalyGroup([*displayed, *unmeasured])


def show_anomaly_evidence(request: HttpRequest, pk: int) -> HttpResponse:
    """A page fragment with an anomaly's peak, the peak a week earlier, and the top talkers.

    The parameters `from` and `to` replace the anomaly's own time range.
    """
    anomaly = get_object_or_404(Anomaly, pk=pk)
    if not anomaly.port:
        raise Http404
    readers = ReaderCache()
    page_range = PageRange.from_query(request.GET, readers.now)
    window = Window(anomaly.start, max(anomaly.end, anomaly.start + 1))
    if "from" in request.GET:
        window = page_range.window
    series = LinkSeries.from_link(anomaly.port.link, readers)
    direction = anomaly.direction or "in"

    def read_peak_bps(offset_s: int) -> float:
        shifted = Window(window.start - offset_s, window.end - offset_s)
        table = series.read_table(TRAFFIC, readers.build_grid(shifted, _PEAK_POINT_COUNT, TRAFFIC))
        return float(np.fmax.reduce(table.peak[:, int(direction == "out")]))

    context = {
        "anomaly": anomaly,
        "direction": direction,
        "peak_bps": read_peak_bps(0),
        "baseline_peak_bps": read_peak_bps(_WEEK_S),
    }
    if Permission.FLOWS in get_permissions(request) and anomaly.kind in (
        AnomalyType.BURST,
        AnomalyType.DISCARDS,
    ):
        flow_request = FlowRequest(
            window,
            readers,
            "",
            ["srcip", "dstip"],
            limit=_TOP_TALKER_COUNT,
            series=series,
            direction=direction,
            prefers_rollups=window.length_s > _MAX_EXACT_FLOW_QUERY_S,
        )
        try:
            context["talkers"] = query_top_talkers(flow_request, page_range.zone)
        except FlowError as error:
            context["talkers_error"] = str(error)
    return render(request, "incidents/evidence.html", context)
