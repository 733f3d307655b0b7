from typing import Any, Literal

from django.http import HttpRequest
from django.shortcuts import get_object_or_404
from ninja import Router, Schema
from ninja.pagination import paginate

from monitoring.alerts import actions
from monitoring.core.api import Pagination, PathId, build_route_options
from monitoring.core.permissions import Permission

router = Router(tags=["alerts"])


class AlertOut(Schema):
    id: int
    kind: str
    device: str | None
    interface: str | None
    state: Literal["open", "resolved"]
    text: str
    started_at: float
    ended_at: float | None
    duration_s: float | None
    resolution: Literal["recovered", "unmonitored"] | None
    unmonitored_reason: str | None
    opened_at: float
    resolved_at: float | None
    is_flapping: bool
    held_for: str | None
    acknowledged_by: str | None


@router.get(
    "/alerts",
    **build_route_options(
        Permission.VIEW, list[AlertOut], operation_id="monitoring_alerts_api_list_alerts"
    ),
)
@paginate(Pagination, serialize=actions.serialize_alert)
def list_alerts(request: HttpRequest, state: Literal["", "open", "resolved"] = "") -> Any:
    """List alerts, newest first."""
    return actions.list_alerts(state)


@router.post(
    "/alerts/{id}/acknowledge",
    **build_route_options(
        Permission.OPERATE, AlertOut, operation_id="monitoring_alerts_api_acknowledge_alert"
    ),
)
def acknowledge_alert(request: HttpRequest, id: PathId) -> Any:
    alert = get_object_or_404(actions.list_alerts(), pk=id)
    actions.acknowledge_alert(alert)
    return actions.serialize_alert(alert)
