"""Reads planned files. DuckDB decodes and filters them, and `Prorator` does the arithmetic."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache, partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

from flows.query.exclusions import Exclusions
from flows.query.measures import Measures
from flows.query.planner import FileScan, Scan
from flows.query.proration import Prorator
from flows.query.scaling import Scales
from flows.query.sql import (
    NONZERO_DURATION_MS,
    Sql,
    build_parquet_scan,
    format_sql,
    join_sql,
)
from flows.records import COLUMNS, Column, Records
from flows.schema import OPTIONAL_COLUMNS
from flows.store.columns import get_optional_columns
from flows.store.tables import KNOWN_PORTS, PORTS, RECORDS, TALKERS
from flows.store.transit import INTERFACE_COLUMNS, OTHER_IFINDEX

if TYPE_CHECKING:
    from flows.query.engine import Engine

NO_EDGES = np.empty(0, np.int64)
_HIGH_PORT = 65535  # represents any port that the ports rollup folded
_STREAM_COLUMNS = ("rate", "exporter", "egress")

# A read, and the further columns to select from it. Every read of a scan has the same names.
Selection = tuple[FileScan, Sequence[Sql]]


class Pieces(NamedTuple):
    """The parts of some rows that lie in the window and are no duplicates, split into cells."""

    batch: Records  # from `Engine.iter_batches`
    rows: NDArray[np.int64]  # each piece's index in `batch`
    cells: NDArray[np.uint32]
    measures: Measures

    def get_column(self, name: str) -> Column:
        return self.batch[name].take(self.rows)


def iter_pieces(
    engine: Engine,
    scales: Scales,
    selections: Iterable[Selection],
    exclusions: Exclusions | None = None,
    edges_ms: NDArray[np.int64] = NO_EDGES,
) -> Iterator[Pieces]:
    """Run one statement. `edges_ms` separate the cells. An item is valid until the next one."""
    if not (selections := list(selections)):
        return
    get_scales_table = cache(partial(scales.get_table, engine))
    if exclusions:
        selections = [
            (read, [*select_interfaces(read.scan, exclusions.rules), *columns])
            for read, columns in selections
        ]
    batches = engine.iter_batches(build_scan_query(selections, get_scales_table))
    scans = [read.scan for read, _ in selections]
    yield from prorate_batches(batches, scans, scales, exclusions, edges_ms)


def prorate_batches(
    batches: Iterable[Records],
    scans: Sequence[Scan],
    scales: Scales,
    exclusions: Exclusions | None,
    edges_ms: NDArray[np.int64],
) -> Iterator[Pieces]:
    """`batches` have the columns of `build_scan_query`. Without `read`, there is one scan."""
    split_edges_ms = np.union1d(edges_ms, exclusions.changes_ms) if exclusions else edges_ms
    starts_ms = np.append(np.iinfo(np.int64).min, split_edges_ms)
    output_cells = edges_ms.searchsorted(starts_ms, "right").astype(np.uint32)
    matrices = exclusions.get_matrices(starts_ms) if exclusions else {}
    prorator = Prorator(scans, scales.rates, scales.accuracy_flags, split_edges_ms, matrices)
    for batch in batches:
        if "read" not in batch:
            batch["read"] = np.zeros(len(batch["stream"]), np.uint16)
        rules = exclusions.find_rules(batch) if exclusions else {}
        for rows, cells, measures in prorator.split_rows(batch | rules):
            if len(split_edges_ms) > len(edges_ms):
                cells = output_cells.take(cells)
            yield Pieces(batch, rows, cells, measures)


def build_scan_query(
    selections: Sequence[Selection], get_scales_table: Callable[[], str] | None = None
) -> Sql:
    """Select what `Prorator` needs, and each selection's columns. `read` is its index."""
    parts = []
    for index, (read, columns) in enumerate(selections):
        is_records = read.scan.table is RECORDS
        counts = "1::UINTEGER AS flows, 0::UINTEGER AS carried" if is_records else "flows, carried"
        counters = Sql(
            f"{index}::USMALLINT AS read, stream, start_ms, duration_ms, {counts}, "
            "bytes::DOUBLE AS byte_count, packets::DOUBLE AS packet_count"
        )
        parts.append(build_overlap_query(read, join_sql([counters, *columns]), get_scales_table))
    return join_sql(parts, " UNION ALL ")


def select_interfaces(scan: Scan, names: Iterable[str] = INTERFACE_COLUMNS) -> list[Sql]:
    template = "{}" if scan.reads_interfaces else f"{OTHER_IFINDEX}::UINTEGER AS {{}}"
    return [Sql(template.format(name)) for name in names]


def build_overlap_query(
    read: FileScan, select: Sql, get_scales_table: Callable[[], str] | None = None
) -> Sql:
    """Select the rows that match and overlap the window. Stream columns need the scales."""
    scan, condition, paths = read.scan, read.condition, read.paths
    rows = build_parquet_scan(paths)
    required_columns = condition.required_columns | select.required_columns
    if scan.table is PORTS and KNOWN_PORTS in required_columns:
        ports = (f"coalesce({name}, {_HIGH_PORT}) AS {name}" for name in ("src_port", "dst_port"))
        rows = format_sql(f"(SELECT * REPLACE ({', '.join(ports)}) FROM {{}})", rows)
    elif columns := required_columns.intersection(OPTIONAL_COLUMNS):
        rows = _read_optional_columns(paths, columns)
    if get_scales_table and any(
        name in condition.text or name in select.text for name in _STREAM_COLUMNS
    ):
        rows = format_sql(f"{{}} JOIN {get_scales_table()} USING (stream)", rows)
    tests = []
    if any(segment.end_ms >= scan.end_ms for segment in read.segments):
        tests.append(f"start_ms < {scan.end_ms:d} AND ")
    if any(segment.start_ms < scan.start_ms for segment in read.segments):
        tests.append(f"start_ms + {NONZERO_DURATION_MS} > {scan.start_ms:d} AND ")
    template = f"SELECT {{}} FROM {{}} WHERE {''.join(tests)}{{}}"
    # The other rollups' order gives no branch anything to prune.
    branches = (scan.table not in (PORTS, TALKERS) and condition.branches) or (condition,)
    return join_sql(
        (format_sql(template, select, rows, branch) for branch in branches),
        " UNION ALL ",
    )


def _read_optional_columns(paths: Sequence[str], columns: frozenset[str]) -> Sql:
    """Read records files of any age, with NULL for each of `columns` that a file lacks.

    DuckDB's `union_by_name` would hold every file's footer in memory. With a constant NULL it also
    skips the files that cannot match.
    """
    paths_by_columns = defaultdict(list)
    for path in paths:
        paths_by_columns[get_optional_columns(path) & columns].append(path)
    parts = []
    for stored, group in paths_by_columns.items():
        selected = [
            name if name in stored else f"NULL::{OPTIONAL_COLUMNS[name].sql_type} AS {name}"
            for name in sorted(columns)
        ]
        template = f"SELECT {', '.join([*COLUMNS, *selected])} FROM {{}}"
        parts.append(format_sql(template, build_parquet_scan(group)))
    return format_sql("({})", join_sql(parts, " UNION ALL "))
