"""The template context of every page."""

from collections.abc import Iterator
from typing import Any

from django.conf import settings
from django.http import HttpRequest
from django.urls import reverse

from monitoring.alerts import actions
from monitoring.core.permissions import Permission, get_permissions
from monitoring.graphs.rendering import highcharts

# The URL name, the label and the required permission.
_NAVIGATION = (
    ("home", "Dashboard", Permission.VIEW),
    ("happened", "Event timeline", Permission.VIEW),
    ("alerts", "Alerts", Permission.VIEW),
    ("map", "Weathermap", Permission.VIEW),
    ("devices", "Devices", Permission.VIEW),
    ("links", "Links", Permission.VIEW),
    ("paths", "Paths", Permission.VIEW),
    ("flows", "Flows", Permission.FLOWS),
    ("report", "Reports", Permission.VIEW),
    ("shares", "Shares", Permission.OPERATE),
    ("health", "Health", Permission.VIEW),
)


def _iter_navigation(request: HttpRequest) -> Iterator[tuple[str, str, bool]]:
    """Yield (label, URL, is_current) for each section that the user may open."""
    for url_name, label, permission in _NAVIGATION:
        if permission in get_permissions(request):
            url = reverse(url_name)
            is_current = request.path == url if url_name == "home" else request.path.startswith(url)
            yield label, url, is_current


def get_site_context(request: HttpRequest) -> dict[str, Any]:
    theme = request.COOKIES.get("theme")
    return {
        "may": dict.fromkeys(map(str, get_permissions(request)), True),
        "sections": _iter_navigation(request),
        "open_alerts": lambda: actions.list_alerts("open").filter(held_for="").count(),
        "is_demo": settings.DEMO,
        "highcharts_version": highcharts.get_active_version,
        "theme": theme if theme in ("light", "dark") else "",
    }
