"""Chooses the files that a query reads.

Whole slots are read from a rollup, if one has the required columns. A partial slot is read from the
records inside the window, or from the rollup minus the records outside it, whichever are fewer.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from enum import Enum
from pathlib import Path
from typing import NamedTuple

from flows.errors import FlowError
from flows.query.exclusions import InterfaceRequirement, get_required_count
from flows.query.sql import Sql
from flows.store.losses import list_losses
from flows.store.quarantine import quarantine_damaged_files
from flows.store.store import FlowStore, Segment
from flows.store.tables import PORTS, RECORDS, ROLLUPS, SLOT_MS, TALKERS, SegmentTable

BUSY_SLOT_RECORDS = 1_500_000  # with fewer, subtracting costs more to plan than it saves


class Slice(NamedTuple):
    start_ms: int
    end_ms: int
    condition: Sql


def clip_slices(slices: Sequence[Slice], spans_ms: Sequence[tuple[int, int]]) -> list[Slice]:
    """Return the parts of `slices` that lie in `spans_ms`."""
    clipped = (
        Slice(max(part.start_ms, start_ms), min(part.end_ms, end_ms), part.condition)
        for part in slices
        for start_ms, end_ms in spans_ms
    )
    return [part for part in clipped if part.start_ms < part.end_ms]


class OverlapMode(Enum):
    """Which overlapping records a scan counts as flows, so that a window counts each once."""

    ALL = 0
    STARTED = 1
    ENDED = 2


class Scan(NamedTuple):
    table: SegmentTable
    start_ms: int
    end_ms: int
    overlap_mode: OverlapMode = OverlapMode.ALL
    sign: int = 1
    reads_interfaces: bool = False


class FileScan(NamedTuple):
    scan: Scan
    condition: Sql
    directory: Path
    segments: Sequence[Segment]

    @property
    def paths(self) -> list[str]:
        return [
            f"{self.directory}/{segment.get_file_name(self.scan.table)}"
            for segment in self.segments
        ]


class Plan(NamedTuple):
    reads: list[FileScan]
    is_rolled_up: bool  # light traffic may be missing or folded, and times are to the slot


class PlanOptions(NamedTuple):
    # Rollups may be used if their rows' time step divides this. 0 allows all, and 1 none.
    resolution_ms: int = 0
    allow_lossy: bool = False  # the lossy rollup may be used, even where records remain
    may_subtract: bool = False
    requirements: Sequence[InterfaceRequirement] = ()  # the interfaces to read
    # Otherwise the exclusions change inside a slot, which only records can resolve.
    is_slot_aligned: bool = True


def build_plan(
    store: FlowStore,
    slices: Sequence[Slice],
    required_columns: frozenset[str],
    options: PlanOptions,
) -> Plan:
    """Return a plan, every file of which has passed its checksum."""
    while True:
        result = _build_unverified_plan(store, slices, required_columns, options)
        if not quarantine_damaged_files(
            store, (path for read in result.reads for path in read.paths)
        ):
            return result


def _build_unverified_plan(
    store: FlowStore,
    slices: Sequence[Slice],
    required_columns: frozenset[str],
    options: PlanOptions,
) -> Plan:
    requirements = options.requirements
    is_slot_aligned = options.is_slot_aligned
    reads = []
    is_rolled_up = False
    for part in slices:
        columns = required_columns | part.condition.required_columns
        files: dict[Scan, list[Segment]] = defaultdict(list)
        segments = store.list_overlapping_segments(part.start_ms, part.end_ms)
        records_per_ms = (
            _estimate_records_per_ms(segments) if options.may_subtract and is_slot_aligned else 0
        )
        uses_rollups = (
            is_slot_aligned or sum(segment.record_count for segment in segments) > BUSY_SLOT_RECORDS
        )
        for segment in segments:
            transit_count = get_required_count(requirements, segment)
            rollups = list_rollups(segment, transit_count)
            exact = next((table for table in rollups if columns <= table.exact_columns), None)
            rollup = exact or (None if needs_records(columns) else TALKERS)
            if segment.records_bytes:
                is_usable = (
                    rollup
                    and segment.rollup_bytes
                    and uses_rollups
                    and (exact or options.allow_lossy)
                    and options.resolution_ms % _get_step_ms(segment, rollup) == 0
                )
                scans = list(
                    _split_scans(
                        part, segment, rollup if is_usable else None, records_per_ms if exact else 0
                    )
                )
                is_rolled_up |= not exact and any(scan.table is TALKERS for scan in scans)
            elif rollup:
                scans = [Scan(rollup, part.start_ms, part.end_ms)]
                is_rolled_up = True
            elif has_lost_records(store, segment, part.start_ms, part.end_ms):
                continue  # the result is marked incomplete
            else:
                raise FlowError(
                    "Some of this range is kept only as rollups, which have no flags, sizes or "
                    "durations of flows, and no optional fields such as VLANs, next hops or NAT "
                    "addresses. Leave those out, or choose a later range."
                )
            for scan in scans:
                files[scan._replace(reads_interfaces=transit_count > 0)].append(segment)
        reads += [
            FileScan(scan, part.condition, store.segment_dir, group)
            for scan, group in files.items()
        ]
    return Plan(reads, is_rolled_up)


def list_rollups(segment: Segment, transit_count: float) -> Sequence[SegmentTable]:
    """Return those that have the interfaces, smallest first. Only the talkers rollup has all."""
    return ROLLUPS if transit_count <= segment.transit_count else (TALKERS,)


def _get_step_ms(segment: Segment, rollup: SegmentTable) -> int:
    return (segment.step_ms or SLOT_MS) if rollup in (PORTS, TALKERS) else SLOT_MS


def needs_records(columns: frozenset[str]) -> bool:
    """Return whether no rollup has all of `columns`."""
    return not columns <= TALKERS.exact_columns | TALKERS.lossy_columns


def has_lost_records(store: FlowStore, segment: Segment, start_ms: int, end_ms: int) -> bool:
    """Return whether damage, rather than retention, removed records of `segment` in the range."""
    return any(
        loss.has_rollups and segment.start_ms <= loss.start_ms and loss.end_ms <= segment.end_ms
        for loss in list_losses(store.catalog, start_ms, end_ms)
    )


def _estimate_records_per_ms(segments: Sequence[Segment]) -> float:
    """Return 0 if a slot has fewer than BUSY_SLOT_RECORDS."""
    ordered = sorted(segments, key=lambda segment: segment.end_ms)
    span_ms = ordered[-1].end_ms - ordered[0].end_ms if ordered else 0
    records_per_ms = (
        sum(segment.record_count for segment in ordered[1:]) / span_ms if span_ms else 0
    )
    return records_per_ms if records_per_ms * SLOT_MS >= BUSY_SLOT_RECORDS else 0


def _split_scans(
    part: Slice, segment: Segment, rollup: SegmentTable | None, records_per_ms: float
) -> Iterator[Scan]:
    start, end, _ = part
    step_ms = _get_step_ms(segment, rollup or RECORDS)
    first, last = _find_rollup_bounds(start, end, segment, step_ms, records_per_ms)
    if not rollup or first >= last:
        yield Scan(RECORDS, start, end)
        return
    for scan in (
        Scan(RECORDS, start, first),
        Scan(RECORDS, first, start, OverlapMode.ENDED, -1),
        Scan(rollup, first, last, OverlapMode.ALL if first <= start else OverlapMode.STARTED),
        Scan(RECORDS, last, end, OverlapMode.STARTED),
        Scan(RECORDS, end, last, OverlapMode.STARTED, -1),
    ):
        if max(scan.start_ms, segment.start_ms) < min(scan.end_ms, segment.end_ms + 1):
            yield scan


def _find_rollup_bounds(
    start: int, end: int, segment: Segment, step_ms: int, records_per_ms: float
) -> tuple[int, int]:
    """Return `start` and `end`, each rounded up or down to a multiple of `step_ms`."""

    def measure_overlap_ms(since: int, until: int) -> float:
        """Most flows are short, so most of a segment's records lie just before its end."""
        bulk_start = segment.end_ms - segment.record_count / records_per_ms
        return max(min(until, segment.end_ms) - max(since, bulk_start), 0)

    (before, first), (last, after) = (
        (edge // step_ms * step_ms, -(-edge // step_ms) * step_ms) for edge in (start, end)
    )
    if records_per_ms and measure_overlap_ms(before, start) <= measure_overlap_ms(start, first):
        first = before
    if segment.end_ms < end or (
        records_per_ms and measure_overlap_ms(end, after) < measure_overlap_ms(last, end)
    ):
        last = after
    return first, last
