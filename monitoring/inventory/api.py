from django.db.models import QuerySet
from django.http import HttpRequest
from django.shortcuts import get_object_or_404
from ninja import Query, Router, Status
from ninja.pagination import paginate

from monitoring.core.api import Pagination, PathId, PositiveId, build_route_options
from monitoring.core.permissions import Permission
from monitoring.inventory import devices, ports
from monitoring.inventory.models import Device, Link, Port
from monitoring.inventory.schemas import DeviceIn, DeviceOut, LinkOut, PortIn, PortOut

router = Router(tags=["inventory"])


@router.get(
    "/devices",
    **build_route_options(
        Permission.VIEW, list[DeviceOut], operation_id="monitoring_inventory_api_list_devices"
    ),
)
@paginate(Pagination)
def list_devices(request: HttpRequest, name: str = "") -> QuerySet[Device]:
    """`name` matches any substring of a device's name."""
    return Device.objects.exclude_removed().filter(name__icontains=name[:255])


@router.post(
    "/devices",
    **build_route_options(
        Permission.OPERATE, DeviceOut, 201, operation_id="monitoring_inventory_api_add_device"
    ),
)
def add_device(request: HttpRequest, body: DeviceIn) -> Status[Device]:
    """The device's ports are discovered in the background."""
    device = devices.add_device(body.build_settings())
    _update_paused(device, body.paused)
    return Status(201, device)


@router.get(
    "/devices/{id}",
    **build_route_options(
        Permission.VIEW, DeviceOut, operation_id="monitoring_inventory_api_get_device"
    ),
)
def get_device(request: HttpRequest, id: PathId) -> Device:
    return get_object_or_404(Device.objects.exclude_removed(), pk=id)


@router.patch(
    "/devices/{id}",
    **build_route_options(
        Permission.OPERATE, DeviceOut, operation_id="monitoring_inventory_api_change_device"
    ),
)
def change_device(request: HttpRequest, id: PathId, body: DeviceIn) -> Device:
    device = get_object_or_404(Device.objects.exclude_removed(), pk=id)
    devices.edit_device(device, body.build_settings())
    _update_paused(device, body.paused)
    return device


@router.delete(
    "/devices/{id}",
    **build_route_options(
        Permission.OPERATE, None, 204, 409, operation_id="monitoring_inventory_api_remove_device"
    ),
)
def remove_device(request: HttpRequest, id: PathId, force: bool = False) -> Status[None]:
    """Without `force`, 409 names the links, shares and rules that use the device, if any do."""
    devices.remove_device(get_object_or_404(Device.objects.exclude_removed(), pk=id), force=force)
    return Status(204, None)


@router.get(
    "/ports",
    **build_route_options(
        Permission.VIEW, list[PortOut], operation_id="monitoring_inventory_api_list_ports"
    ),
)
@paginate(Pagination)
def list_ports(request: HttpRequest, device: Query[PositiveId | None] = None) -> QuerySet[Port]:
    queryset = Port.objects.filter(device__removed_at=None).select_related("device", "link")
    if device:
        queryset = queryset.filter(device=device)
    return queryset.order_by("pk")


@router.patch(
    "/ports/{id}",
    **build_route_options(
        Permission.OPERATE, PortOut, operation_id="monitoring_inventory_api_change_port"
    ),
)
def change_port(request: HttpRequest, id: PathId, body: PortIn) -> Port:
    port = get_object_or_404(Port, pk=id, device__removed_at=None)
    ports.set_role(port, None if body.role == "default" else body.role)
    return port


@router.get(
    "/links",
    **build_route_options(
        Permission.VIEW, list[LinkOut], operation_id="monitoring_inventory_api_list_links"
    ),
)
@paginate(Pagination)
def list_links(request: HttpRequest) -> QuerySet[Link]:
    """The named links. Each port also has an unnamed link."""
    return Link.objects.filter(port=None).order_by("pk")


def _update_paused(device: Device, paused: bool | None) -> None:
    if paused is not None and paused != device.paused:
        devices.set_paused(device, paused)
