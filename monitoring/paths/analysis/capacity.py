"""A link's capacity and downtime per interval, computed from spans."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from collectors.mibs import DOWN_STATUSES
from collectors.store.layout import DAY_S
from collectors.store.table import Floats, Grid, Integers
from monitoring.inventory import port_attributes
from monitoring.inventory.port_attributes import Span
from monitoring.paths.resolver.segments import DirectedLink


class CapacityStatistics(NamedTuple):
    """Per interval, over the time in which the capacity is known. NaN if it never is."""

    min_bps: Floats
    mean_bps: Floats
    max_bps: Floats


def get_lookup_range(grid: Grid) -> tuple[int, int]:
    """The time whose capacities `grid` needs: its first and last rows may reach outside it."""
    return grid.start - DAY_S, grid.end + DAY_S


def clip_spans(spans: Iterable[Span], start: float, end: float) -> list[Span]:
    clipped = (Span(max(span.start, start), min(span.end, end), span.value) for span in spans)
    return [span for span in clipped if span.start < span.end]


def compute_statistics(
    spans: Sequence[Span], starts: Integers, ends: Integers
) -> CapacityStatistics:
    """`spans` must not overlap. `starts` and `ends` are ascending."""
    for start, end, bps in spans:
        if start <= starts[0] and ends[-1] <= end:  # a constant needs no arrays
            constant_bps = np.broadcast_to(np.float64(bps), len(starts))
            return CapacityStatistics(constant_bps, constant_bps, constant_bps)
    min_bps, max_bps = np.full((2, len(starts)), np.nan)
    total_bits, known_s = np.zeros((2, len(starts)))
    for cells, overlap_s, bps in _find_overlaps(spans, starts, ends):
        min_bps[cells] = np.fmin(min_bps[cells], bps)
        max_bps[cells] = np.fmax(max_bps[cells], bps)
        total_bits[cells] += overlap_s * bps
        known_s[cells] += overlap_s
    # The clip removes the rounding error where the capacity is constant.
    mean_bps = (total_bits / np.where(known_s, known_s, np.nan)).clip(min_bps, max_bps)
    return CapacityStatistics(min_bps, mean_bps, max_bps)


def compute_covered_fraction(spans: Sequence[Span], edges: Integers) -> Floats:
    """The fraction of each interval between `edges` that the disjoint `spans` cover."""
    covered_s = np.zeros(len(edges) - 1)
    if not spans:
        return covered_s
    for cells, overlap_s, _ in _find_overlaps(spans, edges[:-1], edges[1:]):
        covered_s[cells] += overlap_s
    return covered_s / np.diff(edges)


def find_down_spans(links: Sequence[DirectedLink], statuses: dict[int, list[Span]]) -> list[Span]:
    """When every one of `links` had an end down. `statuses` holds ifOperStatus by port ID."""
    spans = [
        Span(start, end, index)
        for index, link in enumerate(links)
        for port, _ in link.ends
        for start, end, status in statuses[port.pk]
        if status in DOWN_STATUSES and start < end
    ]
    return port_attributes.merge_spans(
        spans, lambda indexes: len(set(indexes)) == len(links) or None
    )


def _find_overlaps(
    spans: Sequence[Span], starts: Integers, ends: Integers
) -> Iterator[tuple[slice, Floats, float]]:
    """For each span: the intervals that it overlaps, each overlap in seconds, and its value."""
    start_times = starts.astype(float)
    end_times = ends.astype(float)
    for start, end, value in spans:
        cells = slice(end_times.searchsorted(start, "right"), start_times.searchsorted(end))
        yield cells, end_times[cells].clip(max=end) - start_times[cells].clip(min=start), value
