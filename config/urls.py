from django.urls import include, path

from config.health import show_process_health
from monitoring.core.permissions import Permission, require_permission
from monitoring.sharing.urls import public_urlpatterns

urlpatterns = [
    *public_urlpatterns,
    path("", include("config.api")),
    *require_permission(Permission.ANYONE, path("healthz", show_process_health)),
    path("", include("monitoring.accounts.urls")),
    path("", include("monitoring.inventory.urls")),
    path("", include("monitoring.graphs.urls")),
    path("", include("monitoring.traffic.urls")),
    path("", include("monitoring.paths.urls")),
    path("", include("monitoring.alerts.urls")),
    path("", include("monitoring.health.urls")),
    path("", include("monitoring.incidents.urls")),
    path("", include("monitoring.reports.urls")),
    path("", include("monitoring.sharing.urls")),
    path("", include("monitoring.demo.urls")),
]
