"""Selects the flows that crossed a link in one direction.

A packet can be sampled at either end of a link, on ingress or egress of either device, and by two
protocols. Each of those is an observation point, and only one of them is counted.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
from django.db.models import Q
from numpy.typing import NDArray

from collectors.store.layout import (
    DAY_S,
    FIVE_MINUTES_S,
    STEP_S,
    TRAFFIC,
    ceil_to_step,
    floor_to_step,
)
from collectors.store.table import Grid
from flows.query import sql
from flows.query.activity import MAX_GAP_MS, Activity
from flows.query.planner import Slice, clip_slices
from flows.query.topology import get_observation_point
from flows.store.streams import StreamRecord, list_streams
from monitoring.core import runtime
from monitoring.core.times import Window
from monitoring.inventory import port_attributes
from monitoring.inventory.models import Adjacency, InterfaceStack, Port, PortAttribute
from monitoring.timeseries.base import ReaderCache
from monitoring.timeseries.links import LinkSeries
from monitoring.traffic.exporters import allowlist
from monitoring.traffic.query import store

DIRECTIONS = ("in", "out")
# A direct observation point is preferred if its fit is at least this fraction of the best.
_GOOD_FIT = 0.85
_MAX_STREAMS = 10_000
# Each period in which another observation point substitutes costs a scan.
_MAX_SUBSTITUTIONS = 4
_COUNTER_CELLS = 200


class ObservationPoint(NamedTuple):
    port: Port
    side: str  # "in" or "out": the direction of the traffic at `port`
    is_egress: bool
    protocol: str
    streams: list[StreamRecord]
    slices: list[Slice]

    @property
    def is_direct(self) -> bool:
        """Whether it samples at `port` itself, rather than at the device's other ports."""
        return self.is_egress == (self.side == "out")

    @property
    def spans(self) -> Activity:
        """The time for which it is used."""
        return Activity.from_spans(part[:2] for part in self.slices)

    def query_activity(self) -> Activity:
        """Return the part of `spans` in which its exporter sent flows, on any interface."""
        if not (spans := self.spans.spans):
            return Activity()
        start_ms = spans[0][0]
        end_ms = spans[-1][1]
        streams = {record.id: record.stream for record in self.streams}
        activity = store.query_stream_activity(streams, (start_ms, end_ms))
        return activity.subtract_spans(self.spans.invert_spans(start_ms, end_ms))


class LinkObservation(NamedTuple):
    points: list[ObservationPoint]
    # The link's ports that have no exporter at either end.
    unobserved_ports: list[Port]

    @property
    def slices(self) -> list[Slice]:
        return [part for point in self.points for part in point.slices]


def resolve_link_observation(
    series: LinkSeries, direction: str, window: Window, readers: ReaderCache
) -> LinkObservation:
    """Choose the observation points for the link of `series`, for each port that it is bound to."""
    streams = _load_streams_by_device(window)
    observation = LinkObservation([], [])
    for binding in series.bindings:
        port = binding.port
        port_window = Window(
            max(binding.since or 0, window.start), min(binding.until or window.end, window.end)
        )
        if port_window.length_s <= 0:
            continue
        # A LAG with no counters is bound to its members, but flows may have the LAG's ifIndex.
        if (lag := series.link.port) and lag != port:
            port = lag
            port_window = window
        side = _reverse_direction(direction) if binding.reversed else direction
        candidates = list(_list_candidates(port, side, streams[port.device_id], port_window))
        if streams.keys() - {port.device_id}:
            for remote_port in _list_remote_ports(port, port_window):
                candidates += _list_candidates(
                    remote_port,
                    _reverse_direction(side),
                    streams[remote_port.device_id],
                    port_window,
                )
        if candidates:
            read_counters = partial(_read_counter_bytes, port, side, readers)
            observation.points.extend(_choose_points(candidates, read_counters, port_window))
        else:
            observation.unobserved_ports.append(port)
        if port != binding.port:  # the LAG covers all of the bindings
            break
    return observation


def _read_counter_bytes(
    port: Port, side: str, readers: ReaderCache, grid: Grid
) -> NDArray[np.float64]:
    """Return the bytes that `port` counted in each cell of `grid`."""
    bits = LinkSeries.from_port(port, readers).read_table(TRAFFIC, grid).total
    return bits[:, DIRECTIONS.index(side)] / 8


def _build_stream_condition(streams: list[StreamRecord]) -> sql.Sql:
    return sql.build_in_clause(
        "stream", (record.id for record in streams), "UINTEGER"
    ).require_columns()


def _reverse_direction(direction: str) -> str:
    return "out" if direction == "in" else "in"


def _load_streams_by_device(window: Window) -> dict[int, list[StreamRecord]]:
    streams = list_streams(runtime.get_flow_store().catalog)
    devices = allowlist.resolve_devices({record.stream.exporter for record in streams}, window)
    streams_by_device = defaultdict(list)
    for record in streams:
        if record.stream.exporter in devices:
            streams_by_device[devices[record.stream.exporter]].append(record)
    return streams_by_device


def _list_remote_ports(port: Port, window: Window) -> list[Port]:
    """Return the remote port if there was only one: on a shared segment, traffic differs."""
    adjacencies = Adjacency.objects.filter_overlapping(window.start, window.end).filter(
        Q(near=port) | Q(far=port)
    )
    remote_ids = {pk for pair in adjacencies.values_list("near", "far") for pk in pair} - {port.pk}
    remote_ports = Port.objects.filter(pk__in=remote_ids).exclude(device=port.device_id)
    return list(remote_ports.select_related("device", "link")) if len(remote_ids) == 1 else []


def _list_candidates(
    port: Port, side: str, streams: list[StreamRecord], window: Window
) -> Iterator[ObservationPoint]:
    by_source = defaultdict(list)
    for record in streams:
        point = get_observation_point(record.stream)
        by_source[point.protocol, point.is_egress].append(record)
    spans = _load_ifindex_spans(port, window) if streams else []
    for (protocol, is_egress), source_streams in by_source.items():
        stream_condition = _build_stream_condition(source_streams)
        slices = [
            store.build_slice(
                start,
                end,
                sql.join_conditions(
                    [stream_condition, sql.build_in_clause(f"{side}_if", indexes, "UINTEGER")]
                ),
            )
            for start, end, indexes in spans
        ]
        yield ObservationPoint(port, side, is_egress, protocol, source_streams, slices)


def _load_ifindex_spans(port: Port, window: Window) -> list[port_attributes.Span]:
    """Return the ifIndexes under which the traffic of `port` is reported, over time.

    Those are its own, its LAG members', and those of subinterfaces that are on it alone.
    """
    stack_entries = InterfaceStack.objects.filter_overlapping(window.start, window.end)
    related: list[tuple[int, float | None, float | None]] = [(port.pk, None, None)]
    for entry in stack_entries.filter(Q(upper=port, is_lag=True) | Q(lower=port, is_lag=False)):
        if entry.is_lag:
            related.append((entry.lower_id, entry.since, entry.until))
        elif not stack_entries.filter(upper=entry.upper_id).exclude(lower=port).exists():
            related.append((entry.upper_id, entry.since, entry.until))
    # Before its discovery, a port is assumed to have had its first ifIndex, for imported flows.
    discovery_end = port.discovered_at + FIVE_MINUTES_S
    indexes = port_attributes.load_timelines(
        {pk for pk, _, _ in related},
        [PortAttribute.Kind.IFINDEX],
        0,
        max(window.end, discovery_end),
    )
    spans = []
    for pk, since, until in related:
        for start, end, index in indexes[pk]:
            start = max(start, since or 0)
            if start <= discovery_end and index == indexes[pk][0].value:
                start = window.start
            else:
                start = max(start, window.start)
            end = min(end, until or end, window.end)
            if start < end:
                spans.append(port_attributes.Span(start, end, index))
    return port_attributes.merge_spans(spans, sorted)


def _choose_points(
    candidates: list[ObservationPoint],
    read_counters: Callable[[Grid], NDArray[np.float64]],
    window: Window,
) -> list[ObservationPoint]:
    """Return the candidate closest to the port's counters, or else the one with most bytes.

    Other candidates follow it, limited to the periods in which its exporter was inactive.
    """
    if len(candidates) < 2:
        return candidates
    # Whole slots, so that the query can use rollups.
    slots = Grid(
        floor_to_step(window.start, FIVE_MINUTES_S), ceil_to_step(window.end, FIVE_MINUTES_S), DAY_S
    )
    widened = [
        store.build_slice(
            slots.start if part.start_ms <= window.start * 1000 else part.start_ms / 1000,
            slots.end if part.end_ms >= window.end * 1000 else part.end_ms / 1000,
            part.condition,
        )
        for point in candidates
        for part in point.slices
    ]
    rows = store.build_flow_query(widened).query_top_rows(["stream"], _MAX_STREAMS).rows
    by_stream = {row.key["stream"]: row.totals.bytes for row in rows}
    volumes = [sum(by_stream.get(record.id, 0) for record in point.streams) for point in candidates]
    expected_bytes = float(read_counters(slots).sum()) or max(*volumes, 1)
    fits = [_compute_fit(volume, expected_bytes) for volume in volumes]
    if max(fits) >= _GOOD_FIT:
        return _rank_points(candidates, fits)[:1]
    # An exporter that sent for part of the range is compared over that part.
    activities = [candidate.query_activity() for candidate in candidates]
    fits = [
        _compute_fit(volume, _count_active_bytes(read_counters, activity) or expected_bytes)
        for volume, activity in zip(volumes, activities, strict=True)
    ]
    ranked = _rank_points(candidates, fits)
    return _fill_pauses(ranked, [activities[candidates.index(point)] for point in ranked])


def _compute_fit(volume: float, expected_bytes: float) -> float:
    return min(volume, expected_bytes) / max(volume, expected_bytes)


def _rank_points(candidates: list[ObservationPoint], fits: list[float]) -> list[ObservationPoint]:
    """Sort `candidates` best first, preferring a direct one among those with a good fit."""

    def get_rank(index: int) -> tuple[bool, bool, float]:
        is_good = fits[index] >= max(fits) * _GOOD_FIT
        return not is_good, not (is_good and candidates[index].is_direct), -fits[index]

    return [candidates[index] for index in sorted(range(len(candidates)), key=get_rank)]


def _count_active_bytes(
    read_counters: Callable[[Grid], NDArray[np.float64]], activity: Activity
) -> float:
    if not activity.spans:
        return 0
    start = floor_to_step(activity.spans[0][0] / 1000, STEP_S)
    end = ceil_to_step(activity.spans[-1][1] / 1000, STEP_S)
    grid = Grid(start, end, ceil_to_step((end - start) / _COUNTER_CELLS, FIVE_MINUTES_S))
    return float(read_counters(grid) @ (activity.measure_cells(grid.edges) / np.diff(grid.edges)))


def _fill_pauses(
    ranked: list[ObservationPoint], activities: list[Activity]
) -> list[ObservationPoint]:
    """Return the first of `ranked`, and the others for the time that no earlier one covers."""
    covered = activities[0]
    remaining = ranked[0].spans
    substitutes = []
    for point, activity in zip(ranked[1:], activities[1:], strict=True):
        spans = sorted(activity.subtract_spans(covered).spans, key=lambda span: span[0] - span[1])
        spans = [span for span in spans[:_MAX_SUBSTITUTIONS] if span[1] - span[0] >= MAX_GAP_MS]
        if spans:
            substitutes.append(point._replace(slices=clip_slices(point.slices, spans)))
            covered = Activity.from_spans([*covered.spans, *spans])
            remaining = remaining.subtract_spans(Activity.from_spans(spans))
    return [ranked[0]._replace(slices=clip_slices(ranked[0].slices, remaining.spans)), *substitutes]
