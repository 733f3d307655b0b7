"""A link's top talkers as text, for the event timeline and for incidents."""

from typing import NamedTuple
from zoneinfo import ZoneInfo

from flows.errors import FlowError
from monitoring.core import units
from monitoring.core.units import Unit
from monitoring.traffic.query.labels import LabelResolver
from monitoring.traffic.query.request import FlowRequest
from monitoring.traffic.query.warnings import list_caveats


class TopTalkers(NamedTuple):
    rows: list[list[str]]  # the grouped fields with their names, the bytes and the percentage
    notes: list[str]


def query_top_talkers(request: FlowRequest, zone: ZoneInfo) -> TopTalkers:
    """Raises `FlowError` if the query fails. A last row holds the traffic beyond the limit."""
    if not (request.observation and request.observation.points):
        raise FlowError("No exporter sees this link.")
    top = request.query_top_rows()
    labels = LabelResolver([row.key for row in top.rows], request.window)

    def format_volume(byte_count: float, is_unscaled: bool) -> list[str]:
        volume = units.format_quantity(byte_count, Unit.BYTES)
        percentage = units.format_quantity(byte_count / max(top.total.bytes, 1) * 100, Unit.PERCENT)
        return [f"{volume} (unscaled)" if is_unscaled else volume, percentage]

    rows = [
        [
            *(" ".join(filter(None, labels.get_label(row.key, field)[:2])) for field in request.by),
            *format_volume(row.totals.bytes, row.totals.is_unscaled),
        ]
        for row in top.rows
    ]
    other_bytes = top.total.bytes - sum(row.totals.bytes for row in top.rows)
    if len(rows) == request.limit and other_bytes >= 1:
        blanks = [""] * (len(request.by) - 1)
        rows.append(["All others", *blanks, *format_volume(other_bytes, top.total.is_unscaled)])
    return TopTalkers(rows, list_caveats(request, top, zone))
