from collections.abc import Callable
from typing import Any
from urllib.parse import urlencode

from django.conf import settings
from django.contrib import messages
from django.db.models import Count, Max, Q
from django.forms import Form
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.views.decorators.http import require_POST

from collectors.errors import InputError
from collectors.traces.parser import parse_traces
from monitoring.core import runtime
from monitoring.core.page_range import PageRange, parse_int_param
from monitoring.core.permissions import Permission, get_permissions
from monitoring.core.serializers import dump_json
from monitoring.core.times import Window, parse_time
from monitoring.core.views import get_post_data, handle_form
from monitoring.graphs.charts.legends import build_legend
from monitoring.graphs.charts.spec import Chart
from monitoring.graphs.views.downloads import build_chart_response, build_file_response
from monitoring.inventory.lookup import find_device, find_port
from monitoring.paths import diagram, forms, forwarding_tables, saved_paths
from monitoring.paths.analysis import route_changes, summary
from monitoring.paths.analysis.asymmetry import list_asymmetries
from monitoring.paths.chart_provider import PathChartProvider
from monitoring.paths.models import Path
from monitoring.paths.resolver import builder
from monitoring.paths.resolver.segments import SegmentKey
from monitoring.timeseries.base import ReaderCache

_MAX_LISTED_UNSAVED_PATHS = 10


def list_paths(request: HttpRequest) -> HttpResponse:
    """List the paths, and create an unnamed one from a posted trace."""
    form = forms.AnalysisForm(get_post_data(request), request.FILES or None)

    def save_traces() -> str:
        form_data = form.cleaned_data
        start = form_data["start"] or "now-1h"
        end = form_data["end"] or "now"
        Window.from_text(
            start, end, runtime.get_current_time(), settings.DISPLAY_ZONE
        )  # only to validate them
        forward_traces = form.parse_traces()
        try:
            return_traces = parse_traces(form_data["back"]) if form_data["back"].strip() else []
        except InputError as error:
            raise InputError(f"The return trace: {error}") from None
        path = saved_paths.create_path(forward_traces, return_traces, form_data["source"])
        return f"{path.get_absolute_url()}?{urlencode({'from': start, 'to': end})}"

    paths = Path.objects.annotate(
        last_traced_at=Max("runs__at"),
        changed_at=Max("runs__at", filter=Q(runs__is_change=True)),
        trace_count=Count("runs"),
    )
    return handle_form(
        request,
        "paths/list.html",
        form,
        save_traces,
        saved_paths=paths.exclude(name="").order_by("name"),
        unsaved_paths=Path.objects.filter(name="").order_by("-pk")[:_MAX_LISTED_UNSAVED_PATHS],
    )


def _can_view_flows(request: HttpRequest) -> bool:
    return Permission.FLOWS in get_permissions(request)


def _load_provider(request: HttpRequest, pk: int) -> tuple[PathChartProvider, PageRange]:
    path = get_object_or_404(Path, pk=pk)
    readers = ReaderCache.from_query(request.GET)
    page_range = PageRange.from_query(request.GET, readers.now)
    provider = PathChartProvider(
        path, page_range.window, readers, request.GET, uses_flows=_can_view_flows(request)
    )
    return provider, page_range


def show_path(request: HttpRequest, pk: int) -> HttpResponse:
    provider, page_range = _load_provider(request, pk)
    path = provider.path
    report = provider.forward_report
    return_report = provider.return_report
    context: dict[str, Any] = {
        "path": path,
        "range": page_range,
        "run": provider.run,
        "has_return_path": return_report is not None,
    }
    if not (report and provider.run):
        return render(request, "paths/path.html", context)
    # A trace that is added later must not replace the displayed one in an export.
    parameters = urlencode(dict(page_range.other_params) | {"run": provider.run.pk})
    export_query = f"{page_range.build_export_query(provider.pin_samples())}&{parameters}"
    history_panels = [
        diagram.build_plot_context(provider, name, export_query)
        | {"legend": build_legend(chart, page_range.zone)}
        for name, chart in (provider.history_charts.items() if path.name else ())
        if chart.lines[0].summary.mean is not None
    ]
    context |= {
        "directions": [
            diagram.build_direction_context(provider, direction, page_range.zone, export_query)
            for direction in provider.reports
        ],
        "export_query": export_query,
        "export_formats": ("png", "svg", "csv", "json"),
        "asymmetries": list_asymmetries(report.route, return_report.route) if return_report else [],
        "tcp_sentences": summary.format_tcp_requirements(report),
        "params": {
            name: request.GET.get(name, "") for name in ("run", "rate", "rtt", "mss", "window")
        },
        "history_panels": history_panels,
        "has_change_in_range": bool(provider.route_change_marks),
        "changes": route_changes.list_route_changes(path),
        "change_count": path.runs.filter(is_change=True).count(),
    }
    return render(request, "paths/path.html", context)


def download_report(request: HttpRequest, pk: int) -> HttpResponse:
    provider, page_range = _load_provider(request, pk)
    body = dump_json(provider.serialize_reports(page_range.zone))
    return build_file_response(body, str(provider.path), "json", page_range.window)


def download_chart(request: HttpRequest, pk: int, name: str, suffix: str) -> HttpResponse:
    path = get_object_or_404(Path, pk=pk)
    readers = ReaderCache.from_query(request.GET)
    page_range = PageRange.from_query(request.GET, readers.now)
    uses_flows = _can_view_flows(request)

    def build_chart(point_count: int) -> Chart:
        provider = PathChartProvider(
            path, page_range.window, readers, request.GET, point_count, uses_flows=uses_flows
        )
        return provider.build_chart(name)

    return build_chart_response(request.GET, page_range, suffix, build_chart)


def _build_page_url(request: HttpRequest, path: Path) -> str:
    """The path's page, with the request's time range and run."""
    params = {
        name: request.GET[name] for name in ("from", "to", "tz", "run") if name in request.GET
    }
    return f"{path.get_absolute_url()}?{urlencode(params)}"


def _handle_path_form(
    request: HttpRequest, path: Path, form: Form, save: Callable[[], Any], **context: object
) -> HttpResponse:
    return handle_form(
        request, "core/form_page.html", form, save, back=_build_page_url(request, path), **context
    )


def edit_path(request: HttpRequest, pk: int) -> HttpResponse:
    path = get_object_or_404(Path, pk=pk)
    initial = {
        "name": path.name,
        "source": path.source,
        "destination": path.destination,
        "every_minutes": path.every_minutes or "",
    }
    form = forms.PathForm(get_post_data(request), initial=initial)

    def save_path() -> str:
        form_data = form.cleaned_data
        saved_paths.update_path(
            path,
            form_data["name"],
            form_data["source"],
            form_data["destination"],
            form_data["every_minutes"],
        )
        return _build_page_url(request, path)

    title = f"Edit {path}" if path.name else "Save this path"
    return _handle_path_form(request, path, form, save_path, title=title, submit="Save")


def add_trace(request: HttpRequest, pk: int) -> HttpResponse:
    path = get_object_or_404(Path, pk=pk)
    form = forms.TraceRunForm(
        get_post_data(request), request.FILES or None, initial={"is_return": "back" in request.GET}
    )

    def save_traces() -> str:
        form_data = form.cleaned_data
        timestamp = None
        if form_data["at"]:
            timestamp = parse_time(
                form_data["at"], runtime.get_current_time(), settings.DISPLAY_ZONE
            )
        saved_paths.add_traces(
            path, form.parse_traces(), is_return=form_data["is_return"], traced_at=timestamp
        )
        return _build_page_url(request, path)

    return _handle_path_form(request, path, form, save_traces, title="Add a trace", submit="Add")


def override_segment(request: HttpRequest, pk: int) -> HttpResponse:
    path = get_object_or_404(Path, pk=pk)
    query = request.GET
    key = SegmentKey(
        after=query.get("after", "")[:300],
        before=query.get("before", "")[:300],
        segment_index=parse_int_param(query, "place", range(100), 0),
    )
    override = builder.find_override(key)
    initial = {"device": query.get("device", "")}
    if override and override.port:
        initial = {
            "choice": override.direction,
            "device": override.port.device.name,
            "interface": override.port.name,
        }
    form = forms.SegmentOverrideForm(get_post_data(request), initial=initial)

    def save_override() -> str:
        form_data = form.cleaned_data
        match form_data["choice"]:
            case "auto":
                builder.delete_override(key)
            case "none":
                builder.set_override(key, None, "")
            case direction:
                port = find_port(find_device(form_data["device"]), form_data["interface"])
                builder.set_override(key, port, direction)
        return _build_page_url(request, path)

    text = (
        f"The segment is between {key.after} and {key.before}. "
        "The override applies to every trace with those two hops."
    )
    return _handle_path_form(
        request, path, form, save_override, title="Override a segment", text=text, submit="Save"
    )


def delete_path(request: HttpRequest, pk: int) -> HttpResponse:
    path = get_object_or_404(Path, pk=pk)

    def confirm_deletion() -> str:
        path.delete()
        return "paths"

    return _handle_path_form(
        request,
        path,
        Form(get_post_data(request)),
        confirm_deletion,
        title=f"Delete {path}?",
        text="Its traces and route history are deleted too. The links' samples are not.",
        submit="Delete",
        is_destructive=True,
    )


@require_POST
def refresh_tables(request: HttpRequest, pk: int) -> HttpResponse:
    provider, _ = _load_provider(request, pk)
    if provider.forward_report:
        forwarding_tables.request_refresh(provider.forward_report.route.find_edge_device_ids())
    messages.info(
        request, "The ARP and MAC tables near the endpoints are being read. Reload in a minute."
    )
    return redirect(_build_page_url(request, provider.path))
