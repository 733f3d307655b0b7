from django.contrib import messages
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect
from django.views.decorators.http import require_POST

from collectors.store.layout import HOUR_S
from monitoring.core.page_range import parse_int_param
from monitoring.core.times import Window
from monitoring.inventory import lags
from monitoring.inventory.models import Device, Link, Port
from monitoring.paths.chart_provider import PathChartProvider
from monitoring.paths.models import Path
from monitoring.polling import fast_polling
from monitoring.timeseries.base import ReaderCache


@require_POST
def toggle_fast_polling(request: HttpRequest, kind: str, pk: int) -> HttpResponse:
    """Start fast polling of a device, link or path; or stop it, if `minutes` is 0."""
    devices: list[Device] = []
    ports: list[Port] = []
    target: Device | Link | Path
    if kind == "device":
        target = get_object_or_404(Device.objects.exclude_removed(), pk=pk)
        devices = [target]
    elif kind == "link":
        target = get_object_or_404(Link, pk=pk)
        ports = [binding.port for binding in target.bindings.filter_current()]
    elif kind == "path":
        target = get_object_or_404(Path, pk=pk)
        ports = _list_path_ports(target)
    else:
        raise Http404
    members = [member for port in ports for member in lags.list_lag_members(port)]
    minutes = parse_int_param(
        request.POST, "minutes", range(fast_polling.MAX_MINUTES + 1), fast_polling.DEFAULT_MINUTES
    )
    fast_polling.set_fast_polling(devices, list(dict.fromkeys([*ports, *members])), minutes)
    message = "Fast polling stopped. The configured interval is restored."
    if minutes:
        message = f"Fast polling for {minutes} minutes: every 20 s, or as the device allows."
    messages.info(request, message)
    return redirect(f"{target.get_absolute_url()}?from=now-15m&to=now")


def _list_path_ports(path: Path) -> list[Port]:
    """Both ends of each link that the path used in the last hour, in either direction."""
    readers = ReaderCache()
    provider = PathChartProvider(path, Window(readers.now - HOUR_S, readers.now), readers)
    loads = [load for report in provider.reports for load in report.port_loads]
    return [port for load in loads for port, _ in load.link.ends]
