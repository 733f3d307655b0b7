from django.urls import path

from monitoring.alerts.views import alerts, channels, rules
from monitoring.core.permissions import Permission, require_permission

urlpatterns = [
    *require_permission(
        Permission.VIEW,
        path("alerts/", alerts.list_alerts, name="alerts"),
        path("alerts/rules/", rules.list_rules, name="rules"),
    ),
    *require_permission(
        Permission.OPERATE,
        path("alerts/<int:pk>/", alerts.update_alert, name="alert-act"),
        path("alerts/maintenance/", alerts.schedule_maintenance, name="maintenance"),
        path("alerts/maintenance/<int:pk>/end/", alerts.end_silence, name="silence-end"),
        path("alerts/rules/<int:pk>/", rules.edit_rule, name="rule"),
        path(
            "alerts/rules/<int:pk>/narrow/",
            rules.edit_rule,
            {"is_new_override": True},
            name="rule-narrow",
        ),
        path("alerts/tags/new/", rules.edit_tag, name="tag-new"),
        path("alerts/tags/<int:pk>/", rules.edit_tag, name="tag"),
    ),
    *require_permission(
        Permission.ADMINISTER,
        path("alerts/channels/", channels.list_channels, name="channels"),
        path("alerts/channels/<int:pk>/", channels.update_channel, name="channel-act"),
        path(
            "alerts/channels/<int:pk>/delete/",
            channels.confirm_deletion,
            name="channel-delete",
        ),
    ),
]
