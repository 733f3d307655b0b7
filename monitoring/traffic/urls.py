from django.urls import path

from monitoring.core.permissions import Permission, require_permission
from monitoring.traffic.views import downloads, explorer, exporters, top_talkers

urlpatterns = [
    *require_permission(
        Permission.FLOWS,
        path("flows/", explorer.show_explorer, name="flows"),
        path("flows/top.<slug:suffix>", downloads.download_top_table),
        path("flows/records.<slug:suffix>", downloads.download_records),
        path("flows/chart.<slug:suffix>", downloads.download_chart),
        path("flows/names/", exporters.edit_prefix_names, name="prefix-names"),
        path("flows/accept/", exporters.accept_exporter, name="exporter-accept"),
        path("flows/exporters/", exporters.show_exporters, name="exporters"),
        path("flows/exporters/<str:address>/", exporters.show_exporter, name="exporter"),
        path(
            "flows/exporters/<str:address>/device/",
            exporters.edit_exporter_device,
            name="exporter-device",
        ),
        path(
            "flows/exporters/<str:address>/forget/",
            exporters.confirm_forget,
            name="exporter-forget",
        ),
        path("links/<int:pk>/talkers/", top_talkers.show_top_talkers, name="link-flows"),
    ),
]
