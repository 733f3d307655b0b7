from django.urls import path

from monitoring.core.permissions import Permission, require_permission
from monitoring.paths.views import paths, peers

urlpatterns = [
    *require_permission(
        Permission.VIEW,
        path("paths/", paths.list_paths, name="paths"),
        path("paths/<int:pk>/", paths.show_path, name="path"),
        path("paths/<int:pk>/report.json", paths.download_report, name="path-report"),
        path("paths/<int:pk>/<slug:name>.<slug:suffix>", paths.download_chart, name="path-chart"),
        write_permission=Permission.VIEW,
    ),
    *require_permission(
        Permission.OPERATE,
        path("paths/<int:pk>/edit/", paths.edit_path, name="path-edit"),
        path("paths/<int:pk>/add/", paths.add_trace, name="path-add"),
        path("paths/<int:pk>/correct/", paths.override_segment, name="path-override"),
        path("paths/<int:pk>/delete/", paths.delete_path, name="path-delete"),
        path("paths/<int:pk>/look-again/", paths.refresh_tables, name="path-refresh"),
    ),
    *require_permission(
        Permission.ADMINISTER,
        path("peers/", peers.list_peers, name="peers"),
        path("peers/<int:pk>/remove/", peers.remove_peer, name="peer-remove"),
    ),
]
