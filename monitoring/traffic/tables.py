"""The tables of the flow pages, in which each value links to a query filtered by it."""

from collections.abc import Sequence
from typing import NamedTuple
from urllib.parse import urlencode

from django.http import QueryDict
from django.urls import reverse

from flows.query.fields import FIELDS, Value
from flows.query.lexer import format_as_factor
from flows.query.results import TopResult, Totals
from monitoring.graphs.charts.spec import BAND_COLOUR_COUNT
from monitoring.traffic.query.labels import UNKNOWN_LABELS, GroupKey, Label, LabelResolver
from monitoring.traffic.query.request import FlowRequest

# The grouping after a drill-down that leaves no other field to group by.
_DRILL_DOWN_FIELDS = ("srcip", "dstip", "service")


class TableCell(NamedTuple):
    label: Label
    url: str


class TableRow(NamedTuple):
    cells: list[TableCell]
    totals: Totals
    percent: float | None
    mean_bps: float | None  # over the time in which flows were sent
    colour: int | None


class FlowTable(NamedTuple):
    headings: list[str]
    rows: list[TableRow]
    total: TableRow


def build_explorer_url(query: QueryDict, **changes: str | Sequence[str] | None) -> str:
    """Return the explorer's URL for `query` with `changes`. None removes a parameter."""
    parameters = {**dict(query.lists()), **changes}
    pairs = [(name, value) for name, value in parameters.items() if value is not None]
    return f"{reverse('flows')}?{urlencode(pairs, doseq=True)}"


def build_cells(key: GroupKey, labels: LabelResolver, query: QueryDict) -> list[TableCell]:
    return [
        TableCell(labels.get_label(key, field), _build_drill_down_url(key, field, query))
        for field in key
    ]


def build_table(
    top: TopResult, flow_request: FlowRequest, query: QueryDict, *, is_charted: bool = False
) -> FlowTable:
    """With `is_charted`, each row has the colour of its band in the chart."""
    labels = LabelResolver([row.key for row in top.rows], flow_request.window)
    total = top.total.get_metric(flow_request.order)

    def build_row(key: GroupKey, totals: Totals, colour: int | None) -> TableRow:
        value = totals.get_metric(flow_request.order)
        percent = value / total * 100 if total and value is not None else None
        active_s = flow_request.get_activity(key).duration_s
        mean_bps = totals.bytes * 8 / active_s if active_s else None
        return TableRow(build_cells(key, labels, query), totals, percent, mean_bps, colour)

    rows = [
        build_row(row.key, row.totals, min(index, BAND_COLOUR_COUNT) if is_charted else None)
        for index, row in enumerate(top.rows)
    ]
    return FlowTable(
        [FIELDS[field].title for field in top.by], rows, build_row({}, top.total, None)
    )


def _build_drill_down_url(key: GroupKey, field: str, query: QueryDict) -> str:
    """Return the URL of `query` filtered by `key[field]`, or "" if no filter selects that."""
    value = "" if key[field] is None and field.endswith("name") else key[field]
    # In a filter, an optional field's 0 also selects the flows in which it is unknown.
    if value is None or (value == 0 and field in UNKNOWN_LABELS):
        return ""
    filter_values: dict[str, Value] = {field: value}
    if field.endswith("if") and "exporter" in key:
        filter_values["exporter"] = key["exporter"]
    terms = [FIELDS[name].format_term(filter_value) for name, filter_value in filter_values.items()]
    if current_filter := query.get("filter", "").strip():
        terms.insert(0, format_as_factor(current_filter))
    by = [name for name in query.getlist("by") if name not in filter_values]
    return build_explorer_url(
        query,
        filter=" and ".join(terms),
        by=by or [name for name in _DRILL_DOWN_FIELDS if name != field],
    )
