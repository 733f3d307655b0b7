"""The dashboard, and the link and device pages."""

from typing import Any

from django.core.paginator import Paginator
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import render
from django.views.static import serve

from collectors.store.layout import FIVE_MINUTES_S, TRAFFIC
from collectors.store.recent_activity import WINDOW_S
from monitoring.core import processes, runtime
from monitoring.core.page_range import PageRange
from monitoring.graphs import dashboard, tables
from monitoring.graphs.charts import providers
from monitoring.graphs.charts.legends import build_legend
from monitoring.graphs.charts.serialization import dump_chart_json
from monitoring.graphs.charts.spec import DEFAULT_POINTS
from monitoring.graphs.rendering import highcharts
from monitoring.inventory import lags, topology
from monitoring.inventory.models import Address, Link, Neighbour, Port, Sensor
from monitoring.timeseries.base import ReaderCache
from monitoring.timeseries.links import LinkSeries, get_monitoring_start, get_removal_time
from monitoring.timeseries.summary import read_latest_values

_PAGE_SIZE = 100
_MAX_SENSOR_ROWS = 200
_MAX_NEIGHBOURS = 5
# With more sensors, a chart may merge some into one line, so a table lists them all.
_MAX_SENSORS_WITHOUT_TABLE = 4
_HALF_WIDTH_POINTS = 300
_YEAR_S = 365 * 86400


def show_dashboard(request: HttpRequest) -> HttpResponse:
    context = {
        "dashboard": dashboard.build_dashboard(),
        "minutes": WINDOW_S // 60,
        "hours": dashboard.SPARKLINE_HOURS,
        "poller_is_running": processes.is_running("poller"),
        "clock_has_jumped": runtime.get_series_store().recent.is_holding(),
        "range": PageRange.from_query(request.GET, runtime.get_current_time()),
    }
    return render(request, "graphs/home.html", context)


def show_link(request: HttpRequest, pk: int) -> HttpResponse:
    readers = ReaderCache()
    provider = providers.LinkChartProvider.load(pk, readers)
    series = provider.series
    port = provider.port
    monitored_since = min(get_monitoring_start(binding.port) for binding in series.bindings)
    page_range = PageRange.from_query(request.GET, readers.now, data_since=monitored_since)
    now_bps = read_latest_values(series, TRAFFIC, readers.now)
    link_url = series.link.get_absolute_url()
    panels = _build_panels(provider, provider.chart_names, link_url, page_range)
    if port and port.removed_at:
        panels = [panel for panel in panels if not panel["is_unsupported"]]
    sensor_rows = []
    if len(provider.sensors) > _MAX_SENSORS_WITHOUT_TABLE:
        sensor_rows = _build_sensor_rows(provider.sensors, page_range, readers)
    members = lags.list_lag_members(port) if port else series.ports
    removed_at = get_removal_time(port) if port else None
    context: dict[str, Any] = {
        "link": series.link,
        "port": port,
        "now_bps": now_bps,
        "range": page_range,
        "panels": panels,
        "sensor_rows": sensor_rows,
        "member_rows": tables.build_member_rows(members, page_range.window, readers),
        "removed_at": removed_at,
        "removed_members": [(member, get_removal_time(member)) for member in series.removed_ports],
    }
    if removed_at:
        context["lifetime_query"] = page_range.build_query(
            int(monitored_since), int(removed_at) + 1
        )
    if port:
        context |= _describe_topology(port, page_range, readers)
    else:
        context |= _describe_unmeasured_members(series, page_range)
    return render(request, "graphs/link.html", context)


def _describe_unmeasured_members(series: LinkSeries, page_range: PageRange) -> dict[str, Any]:
    """Return the context for members that make a sum unknown, other than removed members."""
    monitored_since = {binding: get_monitoring_start(binding.port) for binding in series.bindings}
    link_start = max(min(monitored_since.values()) + FIVE_MINUTES_S, page_range.window.start)
    devices = {port.device for port in series.ports if not get_removal_time(port)}
    return {
        "later_members": [
            (binding.port, since)
            for binding, since in monitored_since.items()
            if since > max(link_start, binding.since or 0)
            and (binding.until or since) > page_range.window.start
        ],
        "member_devices": sorted(devices, key=str),
    }


def _describe_topology(port: Port, page_range: PageRange, readers: ReaderCache) -> dict[str, Any]:
    """Return the context for the LAG, addresses, neighbours and remote port of `port`.

    The remote port is charted too, since the sender counts discards and the receiver errors.
    """
    remote_ports = topology.list_remote_ports(port)
    panels = []
    if len(remote_ports) == 1:
        provider = providers.LinkChartProvider.load(remote_ports[0].link.pk, readers)
        names = [name for name in provider.chart_names if name not in ("traffic", "packets")]
        remote_url = remote_ports[0].get_absolute_url()
        panels = _build_panels(provider, names, remote_url, page_range, id_prefix="remote-")
    neighbours = Neighbour.objects.filter_current().filter(port=port)[:_MAX_NEIGHBOURS]
    return {
        "addresses": Address.objects.filter_current().filter(port=port),
        "lag": lags.find_lag(port),
        "remote_ports": remote_ports,
        "remote_panels": [panel for panel in panels if not panel["chart"].has_zero_count],
        "remote_zero_titles": [
            panel["chart"].title for panel in panels if panel["chart"].has_zero_count
        ],
        "neighbours": [] if remote_ports else neighbours,
        "mismatches": topology.find_mismatches(port) if remote_ports else [],
    }


def list_links(request: HttpRequest) -> HttpResponse:
    readers = ReaderCache()
    page_range = PageRange.from_query(request.GET, readers.now)
    links = Link.objects.filter(port=None).order_by("name")
    page = Paginator(links, _PAGE_SIZE).get_page(request.GET.get("page"))
    all_series = [LinkSeries.from_link(link, readers) for link in page]
    rows = [
        (series, tables.build_link_row(series, page_range.window, readers)) for series in all_series
    ]
    context = {"range": page_range, "page": page, "rows": rows}
    return render(request, "graphs/link_list.html", context)


def show_device(request: HttpRequest, pk: int) -> HttpResponse:
    readers = ReaderCache()
    provider = providers.DeviceChartProvider.load(pk, readers)
    device = provider.device
    page_range = PageRange.from_query(request.GET, readers.now, data_since=device.added_at)
    # A device that was never scanned can have only imported ports.
    show_all = request.GET.get("ports") == "all" or not device.inventoried_at
    all_ports = device.ports.select_related("link")
    ports = all_ports if show_all else all_ports.exclude(first_up_at=None).filter(removed_at=None)
    page = Paginator(ports, _PAGE_SIZE).get_page(request.GET.get("page"))
    panels = []
    if device.inventoried_at:
        device_url = device.get_absolute_url()
        panels = _build_panels(provider, provider.chart_names, device_url, page_range)
    context = {
        "device": device,
        "range": page_range,
        "page": page,
        "show_all": show_all,
        "port_count": all_ports.count(),
        "port_rows": [tables.build_port_row(port, page_range.window, readers) for port in page],
        "sensor_rows": _build_sensor_rows(provider.sensors, page_range, readers),
        "panels": panels,
    }
    return render(request, "graphs/device.html", context)


def serve_highcharts_file(request: HttpRequest, name: str) -> Any:
    if name not in highcharts.FILES:
        raise Http404
    response = serve(request, name, document_root=str(highcharts.get_directory()))
    response["Cache-Control"] = f"private, max-age={_YEAR_S}, immutable"
    return response


def _build_sensor_rows(
    sensors: list[Sensor], page_range: PageRange, readers: ReaderCache
) -> list[tables.SensorRow]:
    polled_sensors = [sensor for sensor in sensors if sensor.oids and not sensor.removed_at]
    return [
        tables.build_sensor_row(sensor, page_range.window, readers)
        for sensor in polled_sensors[:_MAX_SENSOR_ROWS]
    ]


def _build_panels(
    provider: providers.ChartProvider,
    names: list[str],
    base_url: str,
    page_range: PageRange,
    id_prefix: str = "",
) -> list[dict[str, Any]]:
    """Return the `panel` variable of `graphs/panel.html` for each chart in `names`."""
    panels = []
    for name in names:
        points = DEFAULT_POINTS if name == "traffic" else _HALF_WIDTH_POINTS
        chart = provider.build_chart(name, page_range.window, points)
        panels.append(
            {
                "id": f"{id_prefix}{chart.name}",
                "chart": chart,
                "path": f"{base_url}{chart.name}",
                "export_query": page_range.build_export_query(chart.samples_until),
                "legend": build_legend(chart, page_range.zone),
                "is_unsupported": all(line.unsupported for line in chart.lines),
                "spec": dump_chart_json(chart).decode() if highcharts.get_active_version() else "",
            }
        )
    return panels
