"""The top talkers of a link, which the link's page fetches separately."""

from typing import Any

import numpy as np
from django.http import HttpRequest, HttpResponse, QueryDict
from django.shortcuts import render

from collectors.errors import InputError
from collectors.store.layout import TRAFFIC
from flows.errors import FlowError
from monitoring.core import runtime
from monitoring.core.page_range import PageRange
from monitoring.core.times import Window
from monitoring.graphs.charts.providers import LinkChartProvider
from monitoring.timeseries.base import ReaderCache
from monitoring.timeseries.links import LinkSeries
from monitoring.traffic import tables
from monitoring.traffic.charts import align_window, build_stacked_chart, choose_grid
from monitoring.traffic.query.coverage import compute_coverage
from monitoring.traffic.query.observation_points import DIRECTIONS
from monitoring.traffic.query.request import FlowRequest
from monitoring.traffic.views.explorer import build_result_context

_GROUPINGS = {
    "sources": ["srcip"],
    "destinations": ["dstip"],
    "conversations": ["srcip", "dstip"],
    "ports": ["service"],
    "protocols": ["proto"],
}
_ROW_COUNT = 7
# With more records than this in the window, the page queries rollups.
_MAX_EXACT_RECORDS = 5_000_000


def show_top_talkers(request: HttpRequest, pk: int) -> HttpResponse:
    readers = ReaderCache()
    series = LinkChartProvider.load(pk, readers).series
    page_range = PageRange.from_query(request.GET, readers.now)
    window = align_window(page_range.window)
    charted_grouping = request.GET.get("talkers") or "sources"
    if charted_grouping not in _GROUPINGS:
        raise InputError(f"talkers must be one of {', '.join(_GROUPINGS)}.")
    direction = request.GET.get("direction") or _find_peak_direction(series, window, readers)
    segments = runtime.get_flow_store().list_overlapping_segments(
        int(window.start * 1000), int(window.end * 1000)
    )
    prefers_rollups = sum(segment.record_count for segment in segments) > _MAX_EXACT_RECORDS
    flow_request = FlowRequest(
        window,
        readers,
        by=_GROUPINGS[charted_grouping],
        limit=_ROW_COUNT,
        series=series,
        direction=direction,
        prefers_rollups=prefers_rollups,
    )
    query = QueryDict(f"{page_range.build_query()}&link={pk}&direction={direction}", mutable=True)
    query.setlist("by", flow_request.by)
    context = {
        "range": page_range,
        "flow_request": flow_request,
        "charted_grouping": charted_grouping,
        "directions": DIRECTIONS,
        "explorer_url": tables.build_explorer_url(query),
    }
    try:
        if (observation := flow_request.observation) and observation.points:
            context |= _run_queries(flow_request, charted_grouping, query, page_range)
    except FlowError as error:
        context["error"] = str(error)
    return render(request, "traffic/talkers.html", context)


def _run_queries(
    flow_request: FlowRequest, charted_grouping: str, query: QueryDict, page_range: PageRange
) -> dict[str, Any]:
    groupings = {charted_grouping: flow_request.by} | _GROUPINGS
    results = flow_request.query_tops(list(groupings.values()), choose_grid(flow_request).edges)
    tops = dict(zip(groupings, results, strict=True))
    top = tops[charted_grouping]
    export_query = query.copy()
    export_query["rollups"] = str(int(flow_request.prefers_rollups))
    export_query["limit"] = str(flow_request.limit)
    ungrouped_query = query.copy()
    del ungrouped_query["by"]
    chart = build_stacked_chart(flow_request, top)
    observation = flow_request.observation
    flow_coverage = observation and compute_coverage(flow_request, chart, top.total, observation)
    return build_result_context(flow_request, top, chart, export_query, page_range) | {
        "has_flows": bool(flow_request.activity.spans),
        "flow_coverage": flow_coverage,
        "tables": {
            name: tables.build_table(
                tops[name], flow_request, ungrouped_query, is_charted=name == charted_grouping
            )
            for name in _GROUPINGS
        },
    }


def _find_peak_direction(series: LinkSeries, window: Window, readers: ReaderCache) -> str:
    """Return the direction with the higher peak, which is presumably the burst of interest."""
    peaks = series.read_table(TRAFFIC, readers.build_grid(window, 50, TRAFFIC)).peak
    return DIRECTIONS[int(np.nan_to_num(peaks).max(axis=0).argmax())]
