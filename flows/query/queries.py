"""Queries over stored flows: top N, time series and individual records."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from flows.errors import FlowError
from flows.query import planner, top_groups, top_hosts, top_ports
from flows.query.exclusions import Exclusions
from flows.query.fields import ALL_FIELDS
from flows.query.keys import GroupKeys, RawKey
from flows.query.measures import ACCURACY, BYTES, ORDERS, PACKETS
from flows.query.planner import FileScan, Plan, PlanOptions, Scan, Slice, build_plan, clip_slices
from flows.query.prefix_names import PrefixNames
from flows.query.results import SeriesResult, TopResult, TopRow
from flows.query.scaling import AccuracyFlag, Scales
from flows.query.scans import NO_EDGES, build_overlap_query, iter_pieces
from flows.query.sql import Sql, bind_value, format_sql, join_conditions, join_sql
from flows.query.timeline import Timeline
from flows.records import COLUMNS, Records, select_rows
from flows.store.columns import get_optional_columns
from flows.store.quarantine import quarantine_damaged_files
from flows.store.store import FlowStore, Segment
from flows.store.tables import RECORDS

if TYPE_CHECKING:
    from flows.query.engine import Engine

_RECORD_COLUMNS = (*COLUMNS, "rate", "accuracy", "exporter", "egress")
_HOST_GROUPINGS = (["srcip"], ["dstip"])
_PORT_GROUPINGS = (["srcport"], ["dstport"])


@dataclass(frozen=True)
class FlowQuery:
    """A selection of stored flows: `slices` of time with their filters, scaled when read."""

    engine: Engine
    slices: Sequence[Slice]
    scales: Scales
    prefix_names: PrefixNames
    allow_lossy: bool = False
    exclusions: Exclusions | None = None

    def query_top_rows(
        self,
        by: Sequence[str],
        limit: int,
        order: str = "bytes",
        edges: NDArray[np.int64] = NO_EDGES,
    ) -> TopResult:
        """Group by the fields in `by`, and return the `limit` largest rows by `order`.

        The result may have a timeline for `query_series` with the same `edges`.
        """
        top = None
        if order == "bytes" and len(self.slices) == 1:
            if list(by) in _HOST_GROUPINGS:
                top = top_hosts.query_top_hosts(self, by[0][:3], limit, edges[1:-1] * 1000)
            elif list(by) in _PORT_GROUPINGS:
                top = top_ports.query_top_ports(self, by[0][:3], limit, edges[1:-1] * 1000)
        return top or self.query_groupings([by], limit, order, edges)[0]

    def query_groupings(
        self,
        groupings: Sequence[Sequence[str]],
        limit: int,
        order: str = "bytes",
        edges: NDArray[np.int64] = NO_EDGES,
    ) -> list[TopResult]:
        """Return `query_top_rows` for each of `groupings`. `edges` apply to the first."""
        return top_groups.query_top_groups(self, groupings, limit, order, edges[1:-1] * 1000)

    def query_series(
        self,
        edges: NDArray[np.int64],
        by: Sequence[str] = (),
        rows: Sequence[TopRow] = (),
        of_packets: bool = False,
        timeline: Timeline | None = None,
    ) -> SeriesResult:
        """Return sums for each of `rows` and then for the remainder, with a column per interval.

        `edges` are in seconds, and `timeline` is that of the result that `rows` are from.
        """
        edges_ms = edges[1:-1] * 1000
        raw_keys = [row.raw_key for row in rows]
        if not (timeline and timeline.has_sums(raw_keys, edges_ms)):
            keys = self.build_keys(by if rows else ())
            if rows and list(by) in _HOST_GROUPINGS and self._has_total_in_rollups(edges_ms):
                # A few hosts lie in few row groups, and the total is in the smallest rollup.
                timeline = self.query_timeline(self.build_keys(()), [], edges_ms)
                hosts = self.add_condition(top_hosts.match_hosts(by[0][:3], raw_keys))
                timeline.move_from_rest(hosts.query_timeline(keys, raw_keys, edges_ms))
            else:
                timeline = self.query_timeline(keys, raw_keys, edges_ms)
        sums = timeline.select_sums(raw_keys)
        is_unscaled = (sums[..., ACCURACY].astype(int) & AccuracyFlag.UNSCALED).any(axis=1)
        return SeriesResult(
            sums[..., PACKETS if of_packets else BYTES].clip(0), is_unscaled.tolist()
        )

    def _has_total_in_rollups(self, edges_ms: NDArray[np.int64]) -> bool:
        return (
            not self.allow_lossy
            and self.record_count >= top_hosts.MIN_RECORDS
            and any(
                read.scan.table is not RECORDS
                for read in self.plan_reads(frozenset(), edges_ms).reads
            )
        )

    def query_timeline(
        self, keys: GroupKeys, raw_keys: Sequence[RawKey], edges_ms: NDArray[np.int64]
    ) -> Timeline:
        reads = self.plan_reads(keys.required_columns, edges_ms).reads
        selections = [(read, keys.list_columns()) for read in reads]
        timeline = Timeline(keys, raw_keys, edges_ms)
        for pieces in iter_pieces(self.engine, self.scales, selections, self.exclusions, edges_ms):
            timeline.add_pieces(pieces)
        return timeline

    def build_keys(self, by: Sequence[str]) -> GroupKeys:
        return GroupKeys(by, self.scales, self.prefix_names)

    @property
    def record_count(self) -> int:
        """The records in the segments that the slices overlap, regardless of their conditions."""
        segment_lists = (
            self.engine.store.list_overlapping_segments(part.start_ms, part.end_ms)
            for part in self.slices
        )
        return sum(segment.record_count for segment in set().union(*segment_lists))

    def needs_records(self, by: Sequence[str]) -> bool:
        """Return whether no rollup has the columns of both the filter and the fields in `by`."""
        columns = frozenset(column for name in by for column in ALL_FIELDS[name].required_columns)
        return any(
            planner.needs_records(columns | part.condition.required_columns) for part in self.slices
        )

    def clip_range(self, start_ms: int, end_ms: int) -> FlowQuery:
        return replace(self, slices=clip_slices(self.slices, [(start_ms, end_ms)]))

    def add_condition(self, condition: Sql) -> FlowQuery:
        slices = [
            part._replace(condition=join_conditions([condition, part.condition]))
            for part in self.slices
        ]
        return replace(self, slices=slices)

    def query_records(self, limit: int, order: str = "bytes") -> Records:
        """Return the largest records, or for `order` "flows" the latest, with their stream's
        `rate`.

        Duplicates are included; see `match_duplicates`.
        """
        column = "start_ms" if order == "flows" else order
        ranking = column if order == "flows" else f"{column} * rate"

        def fetch_top_records(flows: FlowQuery, columns: Sequence[str] = ()) -> Records:
            if not (parts := list(flows._iter_record_queries(columns))):
                return {}
            parts = [format_sql("({})", part) for part in parts]
            query = f"SELECT * FROM ({{}}) ORDER BY {ranking} DESC, start_ms LIMIT {{}}"
            return self.engine.fetch_columns(
                format_sql(
                    query, join_sql(parts, " UNION ALL BY NAME "), bind_value(limit, "BIGINT")
                )
            )

        if self.record_count < top_hosts.MIN_RECORDS:
            return fetch_top_records(self)
        # Find the threshold from three columns, and read the others only for records above it.
        top_values = fetch_top_records(self, sorted({column, "start_ms", "rate"})).get(column, ())
        sql_type = "BIGINT" if order == "flows" else "UBIGINT"
        min_value = bind_value(int(min(top_values, default=0)), sql_type)
        return fetch_top_records(self.add_condition(format_sql(f"{column} >= {{}}", min_value)))

    def iter_records(self) -> Iterator[Records]:
        """Yield every record except duplicates, a segment at a time, to bound memory use."""
        for query in self._iter_record_queries(file_by_file=True):
            records = self.engine.fetch_columns(query)
            yield (
                select_rows(records, ~self.match_duplicates(records))
                if self.exclusions
                else records
            )

    def match_duplicates(self, records: Records) -> NDArray[np.bool_]:
        """Return whether each of `records` is excluded from the sums."""
        if not self.exclusions:
            return np.zeros(len(records["stream"]), bool)
        return self.exclusions.match_records(records)

    def _iter_record_queries(
        self, columns: Sequence[str] = (), *, file_by_file: bool = False
    ) -> Iterator[Sql]:
        """Without `columns`, select every column that one of the files has."""
        store = self.engine.store
        get_scales_table = partial(self.scales.get_table, self.engine)
        for start_ms, end_ms, condition in self.slices:
            segments = _list_record_segments(store, start_ms, end_ms)
            batches = (
                [[segment] for segment in segments] if file_by_file else filter(None, [segments])
            )
            for batch in batches:
                read = FileScan(
                    Scan(RECORDS, start_ms, end_ms), condition, store.segment_dir, batch
                )
                select = Sql(", ".join(columns)) if columns else _select_stored_columns(read.paths)
                yield build_overlap_query(read, select, get_scales_table)

    def plan_reads(self, needs: frozenset[str], edges_ms: NDArray[np.int64] = NO_EDGES) -> Plan:
        """Plan to read the columns in `needs`, for sums in the cells that `edges_ms` separate."""
        options = PlanOptions(
            resolution_ms=int(np.gcd.reduce(edges_ms)),
            allow_lossy=self.allow_lossy,
            may_subtract=self.scales.has_uniform_flags,
            requirements=self.exclusions.requirements if self.exclusions else (),
            is_slot_aligned=not self.exclusions or self.exclusions.is_slot_aligned,
        )
        return build_plan(self.engine.store, self.slices, needs, options)


def _select_stored_columns(paths: Sequence[str]) -> Sql:
    optional_columns = sorted(set().union(*map(get_optional_columns, paths)))
    return Sql(", ".join([*_RECORD_COLUMNS, *optional_columns])).require_columns(*optional_columns)


def _list_record_segments(store: FlowStore, start_ms: int, end_ms: int) -> list[Segment]:
    """Return only segments whose records have passed their checksum."""
    while True:
        overlapping = store.list_overlapping_segments(start_ms, end_ms)
        segments = sorted(segment for segment in overlapping if segment.records_bytes)
        if not quarantine_damaged_files(
            store, (segment.get_file_name(RECORDS) for segment in segments)
        ):
            return segments


def parse_order(text: str) -> str:
    if text not in ORDERS:
        raise FlowError(f"order must be one of {', '.join(ORDERS)}.")
    return text
