"""The exact top ports from the ports rollup, where that can be proved.

The rollup has each known port exactly, and another port only where it is heavy in the segment. That
gives its bytes to within a known slack, and those that could be among the top are then summed from
the records.
"""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from flows import services
from flows.query import summaries, top_hosts
from flows.query.measures import BYTES
from flows.query.ranking import GroupSums
from flows.query.results import TopResult
from flows.query.scans import NO_EDGES, iter_pieces
from flows.query.sql import build_in_clause
from flows.query.timeline import Timeline
from flows.store.tables import HEAVY_PORT_FRACTION, KNOWN_PORTS, PORTS, RECORDS

if TYPE_CHECKING:
    from flows.query.queries import FlowQuery

_KNOWN_PORTS = [*range(services.FIRST_HIGH_PORT), *services.KNOWN_HIGH_PORTS]
_MAX_ROWS = 100
_MAX_EDGES = 300  # the timeline has a row for every known port


def query_top_ports(
    flows: FlowQuery, side: str, limit: int, edges_ms: NDArray[np.int64] = NO_EDGES
) -> TopResult | None:
    """Return the top `limit` ports on `side` by bytes, or None if the shortcut does not apply.

    The result has a timeline if the rollups resolve `edges_ms`.
    """
    (part,) = flows.slices
    store = flows.engine.store
    flows = replace(flows, allow_lossy=False)
    if limit > _MAX_ROWS or not part.condition.required_columns <= PORTS.exact_columns - {
        KNOWN_PORTS
    }:
        return None
    needs = frozenset({KNOWN_PORTS})
    reads = flows.plan_reads(needs, edges_ms).reads
    if len(edges_ms) > _MAX_EDGES or not any(read.scan.table is PORTS for read in reads):
        edges_ms = NO_EDGES
        reads = flows.plan_reads(needs).reads
    segments = store.list_overlapping_segments(part.start_ms, part.end_ms)
    final_segments = [segment for segment in segments if segment.rollup_bytes]
    if (
        not all(segment.records_bytes and segment.step_ms for segment in final_segments)
        or sum(segment.record_count for segment in final_segments) < top_hosts.MIN_RECORDS
        or not all(read.scan.table in (PORTS, RECORDS) for read in reads)
    ):
        return None
    keys = flows.build_keys([f"{side}port"])
    timeline = Timeline(keys, [(port,) for port in _KNOWN_PORTS], edges_ms)
    sums = GroupSums(keys.dtypes)
    selections = [(read, keys.list_columns()) for read in reads]
    for pieces in iter_pieces(flows.engine, flows.scales, selections, flows.exclusions, edges_ms):
        encoded_keys = keys.encode_pieces(pieces)
        timeline.add_rows(encoded_keys, pieces.cells, pieces.measures)
        sums.add_rows(encoded_keys, pieces.measures)
    groups = sums.get_groups()
    null_bits, ports = groups.keys
    min_bytes = groups.sums[:, BYTES] * (null_bits == 0)
    slack = (
        summaries.sum_bytes(flows.engine, flows.scales, final_segments) * HEAVY_PORT_FRACTION * 1.01
    )
    if len(ports) < limit or (threshold := np.partition(min_bytes, -limit)[-limit]) <= slack:
        return None
    candidates = np.setdiff1d(ports[min_bytes + slack >= threshold], _KNOWN_PORTS).tolist()
    if candidates:
        flows = flows.add_condition(build_in_clause(f"{side}_port", candidates, "USMALLINT"))
        raw_keys = [(port,) for port in candidates]
        timeline.move_from_rest(flows.query_timeline(keys, raw_keys, edges_ms))
    # A plan may have quarantined damaged records, and the result is then from rollups.
    segments = store.list_overlapping_segments(part.start_ms, part.end_ms)
    if not all(segment.records_bytes for segment in segments):
        return None
    return timeline.rank_keys(limit)
