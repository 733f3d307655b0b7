"""A flow query's parameters, from a URL or a command, and its results."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from functools import cached_property
from typing import Any

import numpy as np
from django.http import QueryDict
from numpy.typing import NDArray

from collectors.errors import InputError
from flows.query import fields, filters, sql
from flows.query.activity import MAX_GAP_MS, Activity, Span
from flows.query.duplicates import Duplicates
from flows.query.queries import FlowQuery, parse_order
from flows.query.results import TopResult, Totals, serialize_totals
from flows.query.scans import NO_EDGES
from flows.query.topology import Ambiguity
from flows.store.losses import Loss, list_losses
from monitoring.core import runtime
from monitoring.core.page_range import parse_int_param
from monitoring.core.times import Window
from monitoring.graphs.charts.providers import LinkChartProvider
from monitoring.timeseries.base import ReaderCache
from monitoring.timeseries.links import LinkSeries
from monitoring.traffic.deduplication import transit
from monitoring.traffic.query import store
from monitoring.traffic.query.observation_points import (
    DIRECTIONS,
    LinkObservation,
    resolve_link_observation,
)

MAX_ROWS = 100_000


class Counting(StrEnum):
    """How often traffic that was sampled at several points is counted."""

    ONCE = "once"
    PER_EXPORTER = "per_exporter"
    PER_RECORD = "per_record"


@dataclass
class FlowRequest:
    window: Window
    readers: ReaderCache
    filter: str = ""
    by: list[str] = field(default_factory=list)
    order: str = "bytes"
    limit: int = 20
    series: LinkSeries | None = None  # of the link that the flows crossed
    direction: str = "in"
    prefers_rollups: bool = False
    as_exported: bool = False  # not scaled by sampling rates
    includes_duplicates: bool = False

    def __post_init__(self) -> None:
        if self.direction not in DIRECTIONS:
            raise InputError(f"direction must be in or out, not {self.direction[:20]!r}.")
        if not 1 <= self.limit <= MAX_ROWS:
            raise InputError(f"limit must be from 1 to {MAX_ROWS:,} rows, not {self.limit}.")
        parse_order(self.order)

    @classmethod
    def from_query(cls, query: QueryDict, window: Window, readers: ReaderCache) -> FlowRequest:
        link_id = parse_int_param(query, "link", range(2**29), 0)
        return cls(
            window,
            readers,
            filter=query.get("filter", "").replace("\0", ""),
            by=fields.parse_fields(query.getlist("by")),
            order=query.get("order") or cls.order,
            limit=parse_int_param(query, "limit", range(1, MAX_ROWS + 1), cls.limit),
            series=LinkChartProvider.load(link_id, readers).series if link_id else None,
            direction=query.get("direction") or cls.direction,
            prefers_rollups=bool(parse_int_param(query, "rollups", range(2), 0)),
            as_exported=bool(parse_int_param(query, "unscaled", range(2), 0)),
            includes_duplicates=bool(parse_int_param(query, "duplicates", range(2), 0)),
        )

    @property
    def _range_ms(self) -> Span:
        return round(self.window.start * 1000), round(self.window.end * 1000)

    @cached_property
    def observation(self) -> LinkObservation | None:
        if not self.series:
            return None
        return resolve_link_observation(self.series, self.direction, self.window, self.readers)

    @cached_property
    def _selection(self) -> FlowQuery:
        """The matching flows, including duplicates."""
        window_slice = store.build_slice(self.window.start, self.window.end, sql.TRUE)
        return store.build_flow_query(
            self.observation.slices if self.observation else [window_slice],
            self.filter,
            prefers_rollups=self.prefers_rollups,
            as_exported=self.as_exported,
        )

    @cached_property
    def counting(self) -> Counting:
        if self.series:
            return Counting.ONCE  # by its choice of observation point
        condition = self._selection.slices[0].condition
        if self.includes_duplicates or "dir" in self.by or filters.has_direction_term(condition):
            return Counting.PER_RECORD
        # An ifIndex belongs to one exporter.
        is_per_exporter = (
            not {"exporter", "inif", "outif"}.isdisjoint(self.by)
            or filters.has_interface_term(condition)
            or filters.has_exporter_term(condition)
        )
        return Counting.PER_EXPORTER if is_per_exporter else Counting.ONCE

    @cached_property
    def _duplicates(self) -> Duplicates:
        if self.series or self.counting == Counting.PER_RECORD:
            return Duplicates()
        # Always scaled, since exporters with different rates are compared.
        scales = store.load_scales() if self.as_exported else self._selection.scales
        return transit.find_site_duplicates(
            scales, self.window, across_exporters=self.counting == Counting.ONCE
        )

    @cached_property
    def flows(self) -> FlowQuery:
        return replace(self._selection, exclusions=self._duplicates.exclusions)

    @cached_property
    def exporter_activities(self) -> dict[str, Activity]:
        return store.query_exporter_activities(self._selection.scales.streams, self._range_ms)

    @cached_property
    def point_activities(self) -> list[Activity]:
        return (
            [point.query_activity() for point in self.observation.points]
            if self.observation
            else []
        )

    @cached_property
    def activity(self) -> Activity:
        """The time in which any exporter that this query selects was sending."""
        if self.observation:
            return Activity.from_union(self.point_activities)
        is_filtered = filters.has_exporter_term(self._selection.slices[0].condition)
        if is_filtered and len(exporters := store.list_exporter_addresses()) > 1:
            rows = self._selection.query_top_rows(["exporter"], len(exporters)).rows
            if rows:
                return Activity.from_union(self._get_exporter_activity(row.key) for row in rows)
        if "exporter" in self.by:
            return Activity.from_union(self.exporter_activities.values())
        return store.query_stream_activity(self._selection.scales.streams, self._range_ms)

    @property
    def is_partly_covered(self) -> bool:
        """Whether flows were sent for some of the range, but not for all that has elapsed."""
        elapsed_s = min(self.window.end, self.readers.now) - self.window.start
        return 0 < self.activity.duration_s < elapsed_s - min(MAX_GAP_MS / 1000, elapsed_s / 10)

    def get_activity(self, key: Mapping[str, fields.Value]) -> Activity:
        """Return the activity of the exporter in a row's `key`, or else that of the query."""
        has_exporter = "exporter" in key and not self.observation
        return self._get_exporter_activity(key) if has_exporter else self.activity

    def _get_exporter_activity(self, key: Mapping[str, fields.Value]) -> Activity:
        return self.exporter_activities.get(str(key["exporter"]), Activity())

    def list_losses(self, *, for_records: bool = False) -> list[Loss]:
        """Return the losses that make totals, or with `for_records` listings, incomplete.

        Call it after the query, which may be what finds the damage.
        """
        losses = list_losses(runtime.get_flow_store().catalog, *self._range_ms)
        for_records = for_records or bool(losses and self._selection.needs_records(self.by))
        return [loss for loss in losses if for_records or not loss.has_rollups]

    def list_ambiguities(self, total: Totals) -> list[Ambiguity]:
        return [
            ambiguity._replace(max_bytes=min(ambiguity.max_bytes, total.bytes))
            for ambiguity in self._duplicates.ambiguities
            if total.bytes
        ]

    def query_top_rows(self, edges: NDArray[np.int64] = NO_EDGES) -> TopResult:
        """`edges` are those of a chart that will be drawn from the result."""
        return self._omit_unreliable_errors(
            self.flows.query_top_rows(self.by, self.limit, self.order, edges)
        )

    def query_tops(
        self, groupings: Sequence[Sequence[str]], edges: NDArray[np.int64]
    ) -> list[TopResult]:
        """`edges` are those of a chart that will be drawn from the first result."""
        return [
            self._omit_unreliable_errors(top)
            for top in self.flows.query_groupings(groupings, self.limit, self.order, edges)
        ]

    def _omit_unreliable_errors(self, top: TopResult) -> TopResult:
        """Remove the error estimates of `top` if its figures may be too low."""
        may_lack_hosts = top.is_rolled_up and top.total.error == 0 and (top.by or self.filter)
        return top.omit_errors() if may_lack_hosts or self.list_losses() else top

    def query_document(self) -> dict[str, Any]:
        """Run the query, and return the JSON object that the command and the URLs give."""
        if self.observation and not self.observation.points:
            raise InputError("No exporter observes this link: neither of its ends has sent flows.")
        return self.serialize_top(self.query_top_rows())

    def serialize_top(self, top: TopResult) -> dict[str, Any]:
        losses = self.list_losses()
        listed_flow_count = sum(row.totals.flows for row in top.rows)
        return {
            "from": self.window.start,
            "to": self.window.end,
            "total": _serialize_rounded_totals(top.total),
            "rows": [row.key | _serialize_rounded_totals(row.totals) for row in top.rows],
            "is_cut_short": bool(self.by) and listed_flow_count < top.total.flows,
            "is_rolled_up": top.is_rolled_up,
            "counting": self.counting.value,
            "ambiguities": [
                {"reason": reason.value, "exporters": exporters, "max_bytes": max_bytes}
                for reason, exporters, max_bytes in self.list_ambiguities(top.total)
            ],
            "is_incomplete": bool(losses),
            "losses": [{"from": loss.start_ms / 1000, "to": loss.end_ms / 1000} for loss in losses],
        }


def _serialize_rounded_totals(totals: Totals) -> dict[str, Any]:
    """Serialize `totals`, with the error rounded to three significant figures."""
    return serialize_totals(totals) | {"error": totals.error and float(f"{totals.error:.3g}")}
