from django.urls import path

from monitoring.core.permissions import Permission, require_permission
from monitoring.inventory.views import devices, discovery, links

urlpatterns = [
    *require_permission(
        Permission.VIEW,
        path("search/", devices.show_search_results, name="search"),
        path("devices/", devices.list_devices, name="devices"),
        path("ports/names.json", links.list_name_suggestions, name="port-names"),
    ),
    *require_permission(
        Permission.OPERATE,
        path("devices/add/", devices.edit_device, name="device-add"),
        path("devices/<int:pk>/edit/", devices.edit_device, name="device-edit"),
        path(
            "devices/<int:pk>/pause/",
            devices.set_device_paused,
            {"paused": True},
            name="device-pause",
        ),
        path(
            "devices/<int:pk>/resume/",
            devices.set_device_paused,
            {"paused": False},
            name="device-resume",
        ),
        path("devices/<int:pk>/refresh/", devices.rediscover_device, name="device-refresh"),
        path("devices/<int:pk>/remove/", devices.remove_device, name="device-remove"),
        path("devices/import/", devices.import_devices, name="device-import"),
        path("discovery/", discovery.list_discoveries, name="discoveries"),
        path("discovery/new/", discovery.edit_discovery, name="discovery-new"),
        path("discovery/<int:pk>/", discovery.show_discovery, name="discovery"),
        path("discovery/<int:pk>/edit/", discovery.edit_discovery, name="discovery-edit"),
        path("discovery/<int:pk>/run/", discovery.run_discovery, name="discovery-run"),
        path("discovery/<int:pk>/delete/", discovery.delete_discovery, name="discovery-delete"),
        path(
            "discovery/<int:pk>/credentials/",
            discovery.edit_credentials,
            name="credentials-add",
        ),
        path(
            "discovery/<int:pk>/credentials/<int:set_pk>/",
            discovery.edit_credentials,
            name="credentials-edit",
        ),
        path(
            "discovery/<int:pk>/credentials/<int:set_pk>/earlier/",
            discovery.move_credentials_up,
            name="credentials-earlier",
        ),
        path(
            "discovery/<int:pk>/credentials/<int:set_pk>/delete/",
            discovery.delete_credentials,
            name="credentials-delete",
        ),
        path("links/new/", links.create_link, name="link-new"),
        path("links/<int:pk>/edit/", links.edit_link, name="link-edit"),
        path("links/<int:pk>/delete/", links.delete_link, name="link-delete"),
        path("links/<int:pk>/add/", links.add_link_port, name="link-add"),
        path("links/<int:pk>/drop/<int:port_pk>/", links.remove_link_port, name="link-drop"),
        path("links/<int:pk>/move/<int:port_pk>/", links.move_link, name="link-move"),
        path("ports/<int:pk>/edit/", devices.edit_port, name="port-edit"),
    ),
]
