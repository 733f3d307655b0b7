from django.contrib import messages
from django.core.paginator import Paginator
from django.db.models import Count, Q
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.views.decorators.http import require_POST

from collectors.mibs import OperStatus
from monitoring.core.views import get_post_data, handle_form, queue_task
from monitoring.inventory import dependents, devices, search
from monitoring.inventory.forms.devices import DeviceForm, DeviceImportForm, PortForm
from monitoring.inventory.models import Device, Port
from monitoring.inventory.tasks import scan_due_devices

_DEVICES_PER_PAGE = 200


def list_devices(request: HttpRequest) -> HttpResponse:
    page = Paginator(Device.objects.exclude_removed(), _DEVICES_PER_PAGE).get_page(
        request.GET.get("page")
    )
    counts = (
        Port.objects.filter(device__in=[device.pk for device in page], removed_at=None)
        .values_list("device")
        .annotate(Count("pk"), up_count=Count("pk", filter=Q(status=OperStatus.UP)))
    )
    counts_by_device = {
        device_id: (port_count, up_count) for device_id, port_count, up_count in counts
    }
    rows = [(device, *counts_by_device.get(device.pk, (0, 0))) for device in page]
    return render(request, "inventory/device_list.html", {"page": page, "rows": rows})


def edit_device(request: HttpRequest, pk: int | None = None) -> HttpResponse:
    """Without `pk`, add a device."""
    device = None if pk is None else get_object_or_404(Device.objects.exclude_removed(), pk=pk)
    form = DeviceForm(get_post_data(request), device)

    def save_form() -> Device:
        queue_task(scan_due_devices)
        return form.save()

    return handle_form(request, "inventory/device_form.html", form, save_form, device=device)


@require_POST
def set_device_paused(_request: HttpRequest, pk: int, paused: bool) -> HttpResponse:
    device = get_object_or_404(Device.objects.exclude_removed(), pk=pk)
    devices.set_paused(device, paused)
    return redirect(device)


@require_POST
def rediscover_device(request: HttpRequest, pk: int) -> HttpResponse:
    device = get_object_or_404(Device.objects.exclude_removed(), pk=pk)
    devices.request_rediscovery(device)
    queue_task(scan_due_devices)
    messages.info(request, "Rediscovering the device's interfaces.")
    return redirect(device)


def remove_device(request: HttpRequest, pk: int) -> HttpResponse:
    device = get_object_or_404(Device.objects.exclude_removed(), pk=pk)
    if request.method != "POST":
        context = {
            "device": device,
            "retention_days": devices.REMOVED_DEVICE_RETENTION_DAYS,
            "dependents": dependents.list_device_dependents(device),
        }
        return render(request, "inventory/device_remove.html", context)
    devices.remove_device(device, force=True)
    messages.info(request, f"Removed {device}.")
    return redirect("devices")


def import_devices(request: HttpRequest) -> HttpResponse:
    form = DeviceImportForm(get_post_data(request), request.FILES or None)

    def save_form() -> str:
        result = form.save()
        queue_task(scan_due_devices)
        summary = f"Added {len(result.added):,}."
        if result.monitored_count:
            summary += f" {result.monitored_count:,} already monitored."
        messages.info(request, summary)
        for warning in result.warnings:
            messages.warning(request, warning)
        return "devices"

    return handle_form(request, "inventory/device_import.html", form, save_form)


def edit_port(request: HttpRequest, pk: int) -> HttpResponse:
    port = get_object_or_404(Port, pk=pk, device__removed_at=None)
    form = PortForm(get_post_data(request), port)
    return handle_form(request, "inventory/port_form.html", form, form.save, port=port)


def show_search_results(request: HttpRequest) -> HttpResponse:
    query = request.GET.get("q", "")
    context = {
        "query": query,
        "results": search.search_inventory(query),
        "limit": search.MAX_RESULTS,
    }
    return render(request, "inventory/search.html", context)
