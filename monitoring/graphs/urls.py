from django.urls import path

from monitoring.core.permissions import Permission, require_permission
from monitoring.graphs.charts.providers import DeviceChartProvider, LinkChartProvider
from monitoring.graphs.rendering import highcharts
from monitoring.graphs.views import pages, weathermap
from monitoring.graphs.views.downloads import download_chart

urlpatterns = [
    *require_permission(
        Permission.VIEW,
        path("", pages.show_dashboard, name="home"),
        path("map/", weathermap.show_weathermap, name="map"),
        path("map/frames.json", weathermap.get_frames, name="map-frames"),
        path("map/positions.json", weathermap.save_positions, name="map-positions"),
        path("links/", pages.list_links, name="links"),
        path("links/<int:pk>/", pages.show_link, name="link"),
        path(
            "links/<int:pk>/<slug:name>.<slug:suffix>",
            download_chart,
            {"provider_class": LinkChartProvider},
        ),
        path("devices/<int:pk>/", pages.show_device, name="device"),
        path(
            "devices/<int:pk>/<slug:name>.<slug:suffix>",
            download_chart,
            {"provider_class": DeviceChartProvider},
        ),
        path(
            f"vendor/highcharts-{highcharts.VERSION}/<path:name>",
            pages.serve_highcharts_file,
            name="highcharts",
        ),
    ),
]
