from django.urls import path

from monitoring.core.permissions import Permission, require_permission
from monitoring.incidents.views import fast_polling, incidents, timeline

urlpatterns = [
    *require_permission(
        Permission.VIEW,
        path("happened/", timeline.show_timeline, name="happened"),
        path("happened/<int:pk>/", timeline.show_anomaly_evidence, name="anomaly-evidence"),
        path("happened/incidents/", incidents.list_incidents, name="incidents"),
        path("happened/incidents/<int:pk>/", incidents.show_incident, name="incident"),
        path(
            "happened/incidents/<int:pk>/report.html",
            incidents.download_report,
            name="incident-report",
        ),
        path(
            "happened/incidents/<int:pk>/samples.csv",
            incidents.download_samples,
            name="incident-samples",
        ),
    ),
    *require_permission(
        Permission.OPERATE,
        path("happened/incidents/new/", incidents.create_incident, name="incident-new"),
        path("happened/incidents/<int:pk>/edit/", incidents.edit_incident, name="incident-edit"),
        path(
            "happened/incidents/<int:pk>/attach/", incidents.attach_evidence, name="incident-attach"
        ),
        path(
            "happened/incidents/<int:pk>/retry/",
            incidents.retry_missing_evidence,
            name="incident-retry",
        ),
        path(
            "happened/incidents/<int:pk>/delete/", incidents.delete_incident, name="incident-delete"
        ),
        path(
            "happened/incidents/<int:pk>/delete/<int:evidence_id>/",
            incidents.delete_evidence,
            name="evidence-delete",
        ),
        path("closer/<slug:kind>/<int:pk>/", fast_polling.toggle_fast_polling, name="look-closer"),
    ),
]
