from typing import Any, Literal

from django.http import HttpRequest
from ninja import Field, Query, Router, Schema

from flows.query.topology import AmbiguityReason
from monitoring.core.api import PositiveId, TimeRangeIn, build_json_response, build_route_options
from monitoring.core.permissions import Permission
from monitoring.timeseries.base import ReaderCache
from monitoring.traffic.query import records
from monitoring.traffic.query.request import MAX_ROWS, Counting, FlowRequest
from monitoring.traffic.query.warnings import mark_incomplete

router = Router(tags=["flows"])


class FlowQueryIn(TimeRangeIn):
    filter: str = Field("", description="In nfdump's syntax")
    order: Literal["bytes", "packets", "flows"] = "bytes"
    limit: int = Field(20, ge=1, le=MAX_ROWS)
    link: PositiveId | None = Field(None, description="Only the flows on this link")
    direction: Literal["in", "out"] = "in"
    duplicates: int = Field(0, ge=0, le=1, description="1 counts traffic wherever it was sampled")


class FlowTotalsOut(Schema):
    flows: int
    bytes: int
    packets: int | None
    error: float | None = Field(description="The relative sampling error, at 95% confidence")
    is_unscaled: bool


class AmbiguityOut(Schema):
    reason: AmbiguityReason
    exporters: list[str]
    max_bytes: int = Field(description="At most this much of the total is counted twice")


class TopFlowsOut(Schema):
    total: FlowTotalsOut
    rows: list[FlowTotalsOut] = Field(description="Each also has the fields in `by`")
    is_cut_short: bool
    is_rolled_up: bool
    counting: Counting
    ambiguities: list[AmbiguityOut] = Field(description="Where topology cannot find duplicates")
    is_incomplete: bool = Field(description="Flows in the range were lost to a damaged file")
    losses: list[dict[str, float]] = Field(description="Each has from and to")


class FlowRecordOut(Schema):
    start: float
    duration_s: float
    exporter: str
    srcip: str | None
    srcport: int
    dstip: str | None
    dstport: int
    proto: int
    bytes: int
    packets: int | None
    rate: float | None
    is_duplicate: bool = Field(description="Totals count its traffic from another record")


@router.get(
    "/flows/top",
    **build_route_options(
        Permission.FLOWS, TopFlowsOut, operation_id="monitoring_traffic_api_top_flows"
    ),
)
def query_top_flows(request: HttpRequest, params: Query[FlowQueryIn], by: str = "") -> Any:
    """Sum the matching flows, grouped by the fields in `by`, such as srcip,dstport."""
    return build_json_response(
        FlowRequest.from_query(request.GET, params.parse_window(), ReaderCache()).query_document()
    )


@router.get(
    "/flows/records",
    **build_route_options(
        Permission.FLOWS, list[FlowRecordOut], operation_id="monitoring_traffic_api_flow_records"
    ),
)
def list_flow_records(request: HttpRequest, params: Query[FlowQueryIn]) -> Any:
    """List flow records. The header Flows-Incomplete is true if file damage lost any."""
    flow_request = FlowRequest.from_query(request.GET, params.parse_window(), ReaderCache())
    return mark_incomplete(build_json_response(records.list_records(flow_request)), flow_request)
