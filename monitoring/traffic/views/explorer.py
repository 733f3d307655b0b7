"""The flow explorer page."""

from typing import Any

from django.http import HttpRequest, HttpResponse, QueryDict
from django.shortcuts import render

from collectors.errors import InputError
from flows.errors import FlowError, LimitError
from flows.query.fields import FIELDS
from flows.query.lexer import FilterError
from flows.query.measures import ORDERS
from flows.query.results import TopResult
from monitoring.core import processes, runtime
from monitoring.core.page_range import PageRange
from monitoring.graphs.charts.serialization import dump_chart_json
from monitoring.graphs.charts.spec import Chart
from monitoring.graphs.rendering import highcharts
from monitoring.timeseries.base import ReaderCache
from monitoring.traffic import sankey, tables
from monitoring.traffic.charts import build_stacked_chart, query_charted_top, serialize_stack
from monitoring.traffic.query import records, store, warnings
from monitoring.traffic.query.labels import LabelResolver
from monitoring.traffic.query.request import FlowRequest
from monitoring.traffic.query.snapshots import build_export_query

_VIEWS = {"top": "Top talkers", "sankey": "Sankey", "records": "Records"}
_LIMITS = (10, 20, 50, 100, 500)
_SANKEY_BY = ["srcip", "service", "dstip"]
_MIN_GROUP_BY_SELECTS = 3


def parse_flow_range(request: HttpRequest, now: float) -> PageRange:
    """Return the page's range: an hour by default, since flows are costly to read."""
    return PageRange.from_query(request.GET, now, data_since=now - 1800)


def build_result_context(
    flow_request: FlowRequest,
    top: TopResult,
    chart: Chart | None,
    query: QueryDict,
    page_range: PageRange,
) -> dict[str, Any]:
    """Return the template variables of the warnings, the chart and the download links."""
    document = flow_request.serialize_top(top)
    results = {"top": document} | ({"stack": serialize_stack(chart)} if chart else {})
    return {
        "top": top,
        "chart": chart,
        "spec": dump_chart_json(chart).decode()
        if chart and highcharts.get_active_version()
        else "",
        "export_query": build_export_query(flow_request, results, query, page_range),
        "warnings": warnings.list_warnings(flow_request, top.total, page_range.zone),
        "coverage_note": warnings.describe_coverage(flow_request, page_range.zone),
    }


def show_explorer(request: HttpRequest) -> HttpResponse:
    readers = ReaderCache()
    page_range = parse_flow_range(request, readers.now)
    view = request.GET.get("view") or "top"
    if view not in _VIEWS:
        raise InputError(f"view must be one of {', '.join(_VIEWS)}.")
    flow_request = FlowRequest.from_query(request.GET, page_range.window, readers)
    flow_request.limit = min(flow_request.limit, _LIMITS[-1])
    flow_request.by = _complete_grouping(view, flow_request.by)
    query = QueryDict(page_range.build_query() + page_range.other_params_query, mutable=True)
    query.setlist("by", flow_request.by)
    if "limit" in query:
        query["limit"] = str(flow_request.limit)
    empty_select_count = max(_MIN_GROUP_BY_SELECTS - len(flow_request.by), 1)
    context: dict[str, Any] = {
        "range": page_range,
        "flow_request": flow_request,
        "view": view,
        "views": [
            (name, title, tables.build_explorer_url(query, view=name))
            for name, title in _VIEWS.items()
        ],
        "group_by_values": flow_request.by + [""] * empty_select_count,
        "fields": {name: field.title for name, field in FIELDS.items()},
        "orders": list(ORDERS),
        "limits": sorted({*_LIMITS, flow_request.limit}),
        "all_flows_url": tables.build_explorer_url(query, link=None, direction=None),
        "has_flows": bool(store.list_exporter_addresses()),
        "receiver": processes.read_status("flowreceiver"),
        "refused": runtime.get_flow_store().catalog.get_note("refused", {}),
    }
    try:
        if context["has_flows"]:
            context |= _run_query(view, flow_request, query, page_range)
    except FlowError as error:
        context["error"] = str(error)
        if isinstance(error, FilterError):
            index = error.position - 1
            context["filter_error"] = (
                flow_request.filter[max(index - 80, 0) : index],
                flow_request.filter[index : index + 1] or " ",
                flow_request.filter[index + 1 : index + 80],
            )
        if isinstance(error, LimitError) and not flow_request.prefers_rollups:
            context["rollups_url"] = tables.build_explorer_url(query, rollups="1")
    return render(
        request, "traffic/explorer.html", context, status=400 if "error" in context else 200
    )


def _complete_grouping(view: str, by: list[str]) -> list[str]:
    """Return `by` with the fields that `view` needs."""
    if view == "sankey" and len(by) < 2:
        by = [*by, *(field for field in _SANKEY_BY if field not in by)][:3]
    # An ifIndex means nothing without its exporter.
    if {"inif", "outif"} & set(by) and "exporter" not in by:
        by = ["exporter", *by]
    return by or ["srcip"]


def _run_query(
    view: str, flow_request: FlowRequest, query: QueryDict, page_range: PageRange
) -> dict[str, Any]:
    window = flow_request.window
    segments = runtime.get_flow_store().list_overlapping_segments(
        int(window.start * 1000), int(window.end * 1000)
    )
    if view == "records":
        flow_records = records.list_records(flow_request)
        optional_fields = records.list_optional_fields(flow_records)
        names = [
            *records.DISPLAYED_FIELDS,
            *(field.keyword for field in optional_fields if field.keyword in FIELDS),
        ]
        keys = [{name: record[name] for name in names} for record in flow_records]
        labels = LabelResolver(keys, window)
        return {
            "headings": [FIELDS[name].title for name in names],
            "counter_fields": [
                field.keyword for field in optional_fields if field.keyword not in FIELDS
            ],
            "records": [
                (record, tables.build_cells(key, labels, query))
                for record, key in zip(flow_records, keys, strict=True)
            ],
            "has_expired": not all(segment.records_bytes for segment in segments),
            "export_query": build_export_query(
                flow_request, {"records": flow_records}, query, page_range
            ),
            "warnings": warnings.list_record_warnings(flow_request, page_range.zone),
        }
    top = query_charted_top(flow_request) if view == "top" else flow_request.query_top_rows()
    chart = build_stacked_chart(flow_request, top) if top.rows and view == "top" else None
    table = tables.build_table(top, flow_request, query, is_charted=view == "top")
    context = build_result_context(flow_request, top, chart, query, page_range) | {
        "table": table,
        "has_several_exporters": len(store.list_exporter_addresses()) > 1,
        "by_exporter_url": tables.build_explorer_url(query, by="exporter"),
    }
    if top.rows and view == "sankey":
        context["sankey"] = sankey.build_sankey(table)
    return context
