"""The exact top hosts without summing every host, where that can be proved.

A rollup's heavy rows give each host's bytes to within a known slack. The top candidates are then
summed exactly, and the result is valid if no other host could have reached the last of them.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from flows.grouping import GroupTable, sum_by_group
from flows.query import host_rows, summaries
from flows.query.keys import GroupKeys, RawKey
from flows.query.planner import FileScan, Slice
from flows.query.results import TopResult
from flows.query.scans import NO_EDGES, iter_pieces, prorate_batches
from flows.query.sql import TRUE, Sql, build_in_clause
from flows.query.timeline import Timeline
from flows.store.tables import HEAVY_HOST_FRACTION, RECORDS, SLOT_MS

if TYPE_CHECKING:
    from flows.query.queries import FlowQuery

MIN_RECORDS = 1_500_000  # with fewer, summing every host is as fast
_SEGMENTS_PER_MIN_RECORDS = 30  # the shortcut reads each segment more than once
_MAX_ROWS = 1000


def query_top_hosts(
    flows: FlowQuery, side: str, limit: int, edges_ms: NDArray[np.int64] = NO_EDGES
) -> TopResult | None:
    """Return the top `limit` hosts on `side` by bytes, or None if the shortcut does not apply.

    The result has a timeline if `edges_ms` are between slots.
    """
    (part,) = flows.slices
    store = flows.engine.store
    segments = store.list_overlapping_segments(part.start_ms, part.end_ms)
    final_counts = [segment.record_count for segment in segments if segment.rollup_bytes]
    if (
        part.condition.required_columns
        or limit > _MAX_ROWS
        or not all(segment.records_bytes for segment in segments)
        or sum(final_counts) < MIN_RECORDS * max(len(final_counts) / _SEGMENTS_PER_MIN_RECORDS, 1)
    ):
        return None
    # The cached rows are read without SQL, so a condition on streams is applied to their rates.
    scales = flows.scales.select_streams(flows.engine, part.condition)
    flows = replace(flows, scales=scales, allow_lossy=False)
    keys = flows.build_keys([f"{side}ip"])
    reads = flows.plan_reads(keys.required_columns).reads
    # The plan may have quarantined damaged records, and the result is then from rollups.
    segments = store.list_overlapping_segments(part.start_ms, part.end_ms)
    if not all(segment.records_bytes for segment in segments):
        return None
    if (edges_ms % SLOT_MS).any():
        edges_ms = NO_EDGES
    max_bytes, max_other_bytes = _find_candidates(flows, side, limit * 8 + 20)
    timeline = _sum_records_and_total(flows, keys, reads, list(max_bytes), edges_ms)
    rollup_reads = [read for read in reads if read.scan.table is not RECORDS]
    # Each host costs a row group of each file, so only those that could be in the top are summed.
    summed = list(max_bytes)[:limit]
    timeline.move_from_rest(_sum_rollup_rows(flows, keys, rollup_reads, summed, edges_ms))
    threshold = min((timeline.get_bytes(host) for host in summed), default=0)
    contenders = [host for host in list(max_bytes)[limit:] if max_bytes[host] + 1 >= threshold]
    for index in range(0, len(contenders), limit):
        if hosts := [
            host for host in contenders[index:][:limit] if max_bytes[host] + 1 >= threshold
        ]:
            timeline.move_from_rest(_sum_rollup_rows(flows, keys, rollup_reads, hosts, edges_ms))
            summed += hosts
            threshold = sorted(map(timeline.get_bytes, summed))[-limit]
    if len(summed) < limit or threshold <= max_other_bytes + 1:
        return None
    return timeline.rank_keys(limit, summed)


def _find_candidates(flows: FlowQuery, side: str, count: int) -> tuple[dict[RawKey, float], float]:
    """Return upper bounds on the bytes of the heaviest hosts, largest first, and on any other's."""
    (part,) = flows.slices
    start_ms = part.start_ms // SLOT_MS * SLOT_MS
    end_ms = -(-part.end_ms // SLOT_MS) * SLOT_MS
    engine = flows.engine
    slots = replace(flows, slices=[Slice(start_ms, end_ms, TRUE)], exclusions=None)
    reads = slots.plan_reads(frozenset({f"{side}_hi", f"{side}_lo"})).reads
    segments = [segment for read in reads for segment in read.segments]
    total_bytes = summaries.sum_bytes(
        engine,
        flows.scales,
        [segment for segment in segments if segment.rollup_bytes],
        start_ms,
        end_ms,
    )
    slack = total_bytes * HEAVY_HOST_FRACTION * 1.01
    table = GroupTable([np.uint64, np.uint64])
    groups = [np.empty(0, np.uint32)]
    byte_counts = [np.empty(0)]
    for read in reads:
        for segment, hosts in host_rows.iter_heavy_hosts(engine, flows.scales, read, side):
            rows = np.flatnonzero((hosts.slots_ms >= start_ms) & (hosts.slots_ms < end_ms))
            groups.append(table.find_groups([hosts.hi[rows], hosts.lo[rows]]))
            byte_counts.append(hosts.bytes[rows])
            slot_count = (
                min(end_ms, segment.end_ms) // SLOT_MS
                - max(start_ms, segment.start_ms) // SLOT_MS
                + 1
            )
            slack += hosts.max_omitted_bytes * slot_count
    sums = sum_by_group(np.concatenate(groups), np.concatenate(byte_counts), len(table))
    ranked = np.argsort(-sums)[: count + 1]
    raw_keys = zip(*(half[ranked[:count]].tolist() for half in table.get_keys()), strict=True)
    max_bytes = dict(zip(raw_keys, (sums[ranked[:count]] + slack).tolist(), strict=True))
    return max_bytes, slack + float(sums[ranked[count:]].sum())


def _sum_records_and_total(
    flows: FlowQuery,
    keys: GroupKeys,
    reads: Sequence[FileScan],
    candidates: Sequence[RawKey],
    edges_ms: NDArray[np.int64],
) -> Timeline:
    """Return a timeline in which all of the rollups' flows are in the rest."""
    timeline = Timeline(keys, candidates, edges_ms)
    selections = [(read, keys.list_columns()) for read in reads if read.scan.table is RECORDS]
    for pieces in iter_pieces(flows.engine, flows.scales, selections, flows.exclusions, edges_ms):
        timeline.add_pieces(pieces)
    for read in reads:
        if (scan := read.scan).table is not RECORDS:
            rows = summaries.iter_summaries(
                flows.engine, read.segments, scan.start_ms, scan.end_ms, int(scan.reads_interfaces)
            )
            batches = map(summaries.convert_to_rollup, rows)
            for pieces in prorate_batches(
                batches, [scan], flows.scales, flows.exclusions, edges_ms
            ):
                timeline.add_to_rest(pieces)
    return timeline


def _sum_rollup_rows(
    flows: FlowQuery,
    keys: GroupKeys,
    reads: Sequence[FileScan],
    hosts: Sequence[RawKey],
    edges_ms: NDArray[np.int64],
) -> Timeline:
    timeline = Timeline(keys, hosts, edges_ms)
    hi_alias, lo_alias = keys.selected_columns
    lows = frozenset(lo for _, lo in hosts)
    for read in reads:
        batches = (
            rows | {hi_alias: rows["hi"], lo_alias: rows["lo"]}
            for rows in host_rows.iter_host_rows(flows.engine, read, keys.by[0][:3], lows)
        )
        for pieces in prorate_batches(
            batches, [read.scan], flows.scales, flows.exclusions, edges_ms
        ):
            timeline.add_pieces(pieces)
    return timeline


def match_hosts(side: str, raw_keys: list[RawKey]) -> Sql:
    """Test only the low half of the address, which selects few other hosts."""
    return build_in_clause(f"{side}_lo", [lo or 0 for _, lo in raw_keys], "UBIGINT")
