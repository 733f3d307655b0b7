from django.urls import path

from monitoring.core.permissions import Permission, require_permission
from monitoring.reports import views

urlpatterns = [
    *require_permission(
        Permission.VIEW,
        path("reports/", views.show_report, name="report"),
        path("reports/report.csv", views.download_report, name="report-file"),
    ),
    *require_permission(
        Permission.OPERATE,
        path("reports/mailings/new/", views.create_schedule, name="mailing-new"),
        path("reports/mailings/<int:pk>/delete/", views.delete_schedule, name="mailing-delete"),
    ),
]
