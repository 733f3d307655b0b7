from typing import Any

from django.http import HttpRequest
from ninja import Field, Query, Router, Schema

from monitoring.core.api import PathId, Rates, TimeRangeIn, build_json_response, build_route_options
from monitoring.core.permissions import Permission
from monitoring.graphs import serializers
from monitoring.graphs.charts.providers import DeviceChartProvider, LinkChartProvider
from monitoring.graphs.charts.spec import DEFAULT_POINTS, MAX_POINTS
from monitoring.timeseries.base import ReaderCache

router = Router(tags=["series"])


class SeriesQueryIn(TimeRangeIn):
    points: int = Field(DEFAULT_POINTS, ge=1, le=MAX_POINTS, description="Maximum number of points")


class GapOut(Schema):
    start: int = Field(alias="from")
    to: int
    reason: str


class SeriesOut(Schema):
    mean: Rates
    max: Rates
    known_s: list[float] = Field(description="Measured seconds in each interval")
    resolution_s: int
    max_is_upper_bound: bool
    gaps: list[GapOut]


class SeriesSetOut(Schema):
    step: int
    time: list[int] = Field(description="The end of each interval")
    series: dict[str, SeriesOut]
    gaps: list[GapOut]


@router.get(
    "/links/{id}/series",
    **build_route_options(
        Permission.VIEW, SeriesSetOut, operation_id="monitoring_graphs_api_link_series"
    ),
)
def get_link_series(request: HttpRequest, id: PathId, query: Query[SeriesQueryIn]) -> Any:
    readers = ReaderCache()
    series = LinkChartProvider.load(id, readers).series
    return build_json_response(
        serializers.serialize_link_series(series, query.parse_window(), query.points, readers)
    )


@router.get(
    "/devices/{id}/series",
    **build_route_options(
        Permission.VIEW, SeriesSetOut, operation_id="monitoring_graphs_api_device_series"
    ),
)
def get_device_series(request: HttpRequest, id: PathId, query: Query[SeriesQueryIn]) -> Any:
    readers = ReaderCache()
    device = DeviceChartProvider.load(id, readers).device
    return build_json_response(
        serializers.serialize_device_series(device, query.parse_window(), query.points, readers)
    )
