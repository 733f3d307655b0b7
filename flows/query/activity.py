"""The time during which exporters sent flows. Outside it their traffic is unknown, not zero."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Self

import numpy as np
from numpy.typing import NDArray

from flows.grouping import group_rows, sum_by_group
from flows.query.planner import PlanOptions, Slice, build_plan
from flows.query.scans import build_overlap_query
from flows.query.sql import NONZERO_DURATION_MS, Sql, build_in_clause, format_sql, join_sql
from flows.query.summaries import Summary, iter_summaries
from flows.store.tables import SLOT_MS

if TYPE_CHECKING:
    from flows.query.engine import Engine

Span = tuple[int, int]  # start and end, in ms

# A longer time with no flow is a pause, unless the exporter's flows are sparse.
MAX_GAP_MS = 300_000
# With this many pauses and so few records between them, sampling explains the pauses.
_SPARSE_SPAN_COUNT = 4
_SPARSE_SPAN_RECORDS = 1000
# A span this short is a single sample, which does not show when its exporter was sending.
_MIN_SPAN_MS = 1000
# Beyond this many, the ends of spans stay rounded to the rollups' slots.
_MAX_REFINED_SLOTS = 16


@dataclass(frozen=True)
class Activity:
    spans: tuple[Span, ...] = ()  # sorted and disjoint

    @classmethod
    def from_spans(cls, spans: Iterable[Span], max_gap_ms: int = 0) -> Self:
        merged: list[Span] = []
        for start_ms, end_ms in sorted(spans):
            if merged and start_ms - merged[-1][1] <= max_gap_ms:
                merged[-1] = merged[-1][0], max(end_ms, merged[-1][1])
            elif start_ms < end_ms:
                merged.append((start_ms, end_ms))
        return cls(tuple(merged))

    @classmethod
    def from_union(cls, activities: Iterable[Activity]) -> Self:
        return cls.from_spans(span for activity in activities for span in activity.spans)

    def clip_spans(self, start_ms: int, end_ms: int) -> Self:
        return self.from_spans(
            (max(start, start_ms), min(end, end_ms)) for start, end in self.spans
        )

    def invert_spans(self, start_ms: int, end_ms: int) -> Self:
        bounds = [
            start_ms,
            *(bound_ms for span in self.clip_spans(start_ms, end_ms).spans for bound_ms in span),
            end_ms,
        ]
        return self.from_spans(zip(bounds[::2], bounds[1::2], strict=True))

    def subtract_spans(self, other: Activity) -> Self:
        return self.from_union(other.invert_spans(*span) for span in self.spans)

    @property
    def duration_s(self) -> float:
        return sum(end_ms - start_ms for start_ms, end_ms in self.spans) / 1000

    def measure_cells(self, edges: NDArray[np.int64]) -> NDArray[np.float64]:
        """Return the active seconds between consecutive `edges`, which are in epoch seconds."""
        if not self.spans:
            return np.zeros(len(edges) - 1)
        bounds_ms = np.array(self.spans)
        elapsed_ms = np.concatenate(([0], np.diff(bounds_ms).cumsum().repeat(2)[:-1]))
        at_edges_ms: NDArray[np.float64] = np.interp(edges * 1000, bounds_ms.ravel(), elapsed_ms)
        return np.diff(at_edges_ms).round() / 1000


def query_activity(
    engine: Engine,
    keys: Mapping[int, str],
    range_ms: Span,
    get_lifetime: Callable[[int], Sequence[int]],
) -> dict[str, Activity]:
    """Return the activity of the streams in `keys`, by the key that each stream's ID has there.

    `get_lifetime` returns the times of the first and last datagram of a stream's exporter, which
    are used if its flows are sparse.
    """
    start_ms = (range_ms[0] - MAX_GAP_MS) // SLOT_MS * SLOT_MS
    end_ms = -(-(range_ms[1] + MAX_GAP_MS) // SLOT_MS) * SLOT_MS
    spans: dict[str, list[Span]] = defaultdict(list)
    slot_spans: dict[str, list[Span]] = defaultdict(list)
    record_counts: dict[str, int] = defaultdict(int)
    streams = {}
    segments = engine.store.list_overlapping_segments(start_ms, end_ms)
    for rows in iter_summaries(engine, segments, start_ms, end_ms):
        for stream, is_record, since_ms, until_ms, record_count in _merge_rows(rows):
            if key := keys.get(stream):
                streams[key] = stream
                (spans if is_record else slot_spans)[key].append((since_ms, until_ms))
                record_counts[key] += record_count
    slot_spans = {
        key: list(Activity.from_spans(rounded).spans) for key, rounded in slot_spans.items()
    }
    slots, ends_ms = _list_boundary_slots(range_ms, slot_spans, spans)
    bounds_ms = _query_slot_bounds(engine, keys, slots)
    starts_ms = {key_and_slot: min(times_ms) for key_and_slot, times_ms in bounds_ms.items()}
    ends_ms |= {
        (key, slot_ms + SLOT_MS): max(times_ms) for (key, slot_ms), times_ms in bounds_ms.items()
    }
    for key, rounded_spans in slot_spans.items():
        spans[key] += [
            (starts_ms.get((key, start), start), ends_ms.get((key, end), end))
            for start, end in rounded_spans
        ]
    return {
        key: _join_spans(spans[key], record_count, partial(get_lifetime, streams[key])).clip_spans(
            *range_ms
        )
        for key, record_count in record_counts.items()
    }


def _merge_rows(rows: Summary) -> Iterator[tuple[int, bool, int, int, int]]:
    """Yield a stream, `is_record`, a span and its flow count. A rollup's span is whole slots."""
    (streams, are_records, slots_ms), groups = group_rows(
        rows["stream"], rows["is_record"], rows["cell_ms"]
    )
    firsts_ms = slots_ms + SLOT_MS * are_records
    lasts_ms = slots_ms + SLOT_MS * ~are_records
    np.minimum.at(firsts_ms, groups, rows["first_ms"])
    np.maximum.at(lasts_ms, groups, rows["last_ms"])
    counts = sum_by_group(groups, rows["flows"], len(streams)).astype(int)
    order = np.lexsort((slots_ms, are_records, streams))
    streams, are_records, firsts_ms, lasts_ms, counts = (
        column[order] for column in (streams, are_records, firsts_ms, lasts_ms, counts)
    )
    # Adjacent slots are joined here, so that a year gives a few rows.
    is_continued = (firsts_ms[1:] == lasts_ms[:-1]) & (streams[1:] == streams[:-1])
    is_continued &= are_records[1:] == are_records[:-1]
    starts = np.flatnonzero(np.append(True, ~is_continued)[: len(order)])
    columns = (
        *(column[starts] for column in (streams, are_records, firsts_ms)),
        np.maximum.reduceat(lasts_ms, starts),
        np.add.reduceat(counts, starts),
    )
    return zip(*(column.tolist() for column in columns), strict=True)


def _list_boundary_slots(
    range_ms: Span,
    slot_spans: Mapping[str, Sequence[Span]],
    record_spans: Mapping[str, Sequence[Span]],
) -> tuple[set[int], dict[tuple[str, int], int]]:
    """Return the slots in which an exporter started or stopped, and the ends already known."""
    slots = set()
    ends_ms = {}
    for exporter, spans in slot_spans.items():
        unfinalised = record_spans.get(exporter, ())
        bounds = {
            bound_ms
            for span in Activity.from_spans([*spans, *unfinalised]).spans
            for bound_ms in span
        }
        for start_ms, end_ms in spans:
            if start_ms in bounds and range_ms[0] - SLOT_MS < start_ms < range_ms[1]:
                slots.add(start_ms)
            # Unfinalised records are the newest, so the current slot need not be read again.
            if newest := [end for _, end in unfinalised if end_ms - SLOT_MS < end <= end_ms]:
                ends_ms[exporter, end_ms] = max(newest)
            elif end_ms in bounds and range_ms[0] < end_ms < range_ms[1] + SLOT_MS:
                slots.add(end_ms - SLOT_MS)
    return slots if len(slots) <= _MAX_REFINED_SLOTS else {min(slots), max(slots)}, ends_ms


def _query_slot_bounds(
    engine: Engine, keys: Mapping[int, str], slots: Iterable[int]
) -> dict[tuple[str, int], list[int]]:
    """Return, by key and slot, its streams' first and last flow times, if the slot has records."""
    queries = []
    is_selected = build_in_clause("stream", keys, "UINTEGER").require_columns()
    for slot_ms in slots:
        slot = Slice(slot_ms, slot_ms + SLOT_MS, is_selected)
        plan = build_plan(engine.store, [slot], frozenset(), PlanOptions(resolution_ms=1))
        select = (
            f"SELECT stream, {slot_ms}, greatest(min(start_ms), {slot_ms}), "
            f"least(max(start_ms + {NONZERO_DURATION_MS}), {slot.end_ms}) "
            "FROM ({}) GROUP BY stream"
        )
        queries += [
            format_sql(select, build_overlap_query(read, Sql("stream, start_ms, duration_ms")))
            for read in plan.reads
            if not plan.is_rolled_up
        ]
    times_ms: dict[tuple[str, int], list[int]] = defaultdict(list)
    if queries:
        for stream, slot_ms, *bounds_ms in engine.fetch_rows(join_sql(queries, " UNION ALL ")):
            times_ms[keys[stream], slot_ms] += bounds_ms
    return times_ms


def _join_spans(
    spans: Sequence[Span], record_count: int, get_lifetime: Callable[[], Sequence[int]]
) -> Activity:
    """Merge across the gaps that sampling leaves in a low-rate exporter's flows."""
    max_gap_ms = MAX_GAP_MS
    activity = Activity.from_spans(spans, max_gap_ms)
    while _SPARSE_SPAN_COUNT <= len(activity.spans) > record_count / _SPARSE_SPAN_RECORDS:
        max_gap_ms *= 2
        activity = Activity.from_spans(spans, max_gap_ms)
    has_lone_sample = any(end - start < _MIN_SPAN_MS for start, end in activity.spans)
    if has_lone_sample and record_count < _SPARSE_SPAN_RECORDS:
        bounds = [activity.spans[0][0], activity.spans[-1][1], *get_lifetime()]
        return Activity(((min(bounds), max(*bounds, min(bounds) + MAX_GAP_MS)),))
    # Otherwise a mean would depend on the millisecond at which the last flow ended.
    return Activity.from_spans(
        (start // 1000 * 1000, -(-end // 1000) * 1000) for start, end in activity.spans
    )
