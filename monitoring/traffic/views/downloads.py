"""Downloads of flow tables, charts and records."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from django.http import FileResponse, Http404, HttpRequest, HttpResponse, HttpResponseBase

from collectors.errors import InputError
from flows.nfdump.export import write_file
from flows.query.planner import has_lost_records
from flows.query.results import TOTALS_KEYS
from monitoring.core import runtime
from monitoring.core.page_range import PageRange
from monitoring.core.serializers import dump_json, format_csv_with_range
from monitoring.graphs.charts.spec import BAND_COLOUR_COUNT, Chart
from monitoring.graphs.views.downloads import (
    build_chart_response,
    build_file_name,
    build_file_response,
)
from monitoring.timeseries.base import ReaderCache
from monitoring.traffic import charts
from monitoring.traffic.query import records
from monitoring.traffic.query.request import FlowRequest
from monitoring.traffic.query.snapshots import load_snapshot
from monitoring.traffic.query.warnings import mark_incomplete
from monitoring.traffic.views.explorer import parse_flow_range


def _parse_request(request: HttpRequest) -> tuple[FlowRequest, PageRange, dict[str, Any]]:
    """Return the query, its range, and the page's cached results if the URL has a snapshot ID."""
    readers = ReaderCache.from_query(request.GET)
    page_range = parse_flow_range(request, readers.now)
    flow_request = FlowRequest.from_query(request.GET, page_range.window, readers)
    return flow_request, page_range, load_snapshot(flow_request, request.GET.get("snapshot", ""))


def download_top_table(request: HttpRequest, suffix: str) -> HttpResponse:
    if suffix not in ("json", "csv"):
        raise Http404
    flow_request, page_range, snapshot = _parse_request(request)
    document = snapshot.get("top") or flow_request.query_document()
    if suffix == "json":
        return build_file_response(dump_json(document), "flows", suffix, flow_request.window)
    flags = {
        "is_rolled_up": document["is_rolled_up"],
        "is_incomplete": document["is_incomplete"],
        "is_ambiguous": bool(document["ambiguities"]),
    }
    rows = document["rows"] if flow_request.by else [document["total"]]
    columns = [*flow_request.by, *TOTALS_KEYS]
    body = format_csv_with_range(
        [*columns, *flags],
        ([*(row[column] for column in columns), *flags.values()] for row in rows),
        flow_request.window,
        page_range.zone,
    )
    return build_file_response(body, "flows", suffix, flow_request.window)


def download_records(request: HttpRequest, suffix: str) -> HttpResponseBase:
    flow_request, page_range, snapshot = _parse_request(request)
    window = flow_request.window
    if suffix == "nfcapd":
        with export_nfcapd_file(flow_request) as (path, _):
            name = build_file_name(_get_title("flows", flow_request), suffix, window)
            response = FileResponse(path.open("rb"), as_attachment=True, filename=name)
            return mark_incomplete(response, flow_request)
    if suffix not in ("json", "csv"):
        raise Http404
    flow_records = (
        snapshot["records"] if "records" in snapshot else records.list_records(flow_request)
    )
    if suffix == "json":
        body = dump_json(
            [record | {"from": window.start, "to": window.end} for record in flow_records]
        )
    else:
        for record in flow_records:
            start = datetime.fromtimestamp(record["start"], page_range.zone)
            record["start"] = start.isoformat(timespec="milliseconds")
        optional_columns = [field.keyword for field in records.list_optional_fields(flow_records)]
        columns = [*records.COLUMNS, *optional_columns]
        rows = ([record[column] for column in columns] for record in flow_records)
        body = format_csv_with_range(columns, rows, window, page_range.zone, len(records.COLUMNS))
    title = _get_title("flow records", flow_request)
    return mark_incomplete(build_file_response(body, title, suffix, window), flow_request)


def _get_title(title: str, flow_request: FlowRequest) -> str:
    """Mark an incomplete file of records in its name, since it has no field for that."""
    return f"{title} incomplete" if flow_request.list_losses(for_records=True) else title


def download_chart(request: HttpRequest, suffix: str) -> HttpResponse:
    flow_request, page_range, snapshot = _parse_request(request)
    flow_request.limit = min(flow_request.limit, BAND_COLOUR_COUNT)

    def build_chart(points: int) -> Chart:
        if "points" not in request.GET and "stack" in snapshot:
            return charts.restore_chart(flow_request, snapshot["stack"])
        points = points if "points" in request.GET else charts.POINTS
        top = charts.query_charted_top(flow_request, points) if flow_request.by else None
        return charts.build_stacked_chart(flow_request, top, points)

    return build_chart_response(request.GET, page_range, suffix, build_chart)


@contextmanager
def export_nfcapd_file(flow_request: FlowRequest) -> Iterator[tuple[Path, int]]:
    """Yield a temporary nfcapd file of the flows, without duplicates, and its record count."""
    store = runtime.get_flow_store()
    window = flow_request.window
    start_ms = round(window.start * 1000)
    end_ms = round(window.end * 1000)
    if not all(
        segment.records_bytes or has_lost_records(store, segment, start_ms, end_ms)
        for segment in store.list_overlapping_segments(start_ms, end_ms)
    ):
        raise InputError("Part of this range is stored only as rollups. Choose a later range.")
    with TemporaryDirectory(dir=store.temp_dir) as temp_directory:
        yield write_file(flow_request.flows.iter_records(), Path(temp_directory))
