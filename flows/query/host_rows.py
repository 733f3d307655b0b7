"""Reads each file's heaviest hosts, and single hosts' rollup rows, for `top_hosts`.

Neither depends on a window, and DuckDB takes over a millisecond for each host in each file. They
are therefore cached, and a window that moves with the clock reads only the files that are new.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing
from itertools import chain
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

from flows.query.file_cache import FileCache
from flows.query.measures import BYTES, MIN_BYTES
from flows.query.planner import FileScan, Scan
from flows.query.proration import MAX_TIME_MS
from flows.query.ranking import TopGroups
from flows.query.scaling import Scales
from flows.query.scans import build_scan_query, iter_pieces, select_interfaces
from flows.query.sql import TRUE, Sql, build_in_clause
from flows.query.summaries import list_slot_edges
from flows.records import Records
from flows.store.store import Segment
from flows.store.tables import RECORDS

if TYPE_CHECKING:
    from flows.query.engine import Engine

_MAX_HEAVY_ROWS = 1500  # of each file
_HEAVY_FILES_PER_QUERY = 8
_LOOKUP_FILES_PER_QUERY = 64
_ROW_DTYPE = np.dtype(
    [("hi", np.uint64), ("lo", np.uint64), ("start_ms", np.int64)]
    + [(name, np.float64) for name in ("byte_count", "packet_count")]
    + [
        (name, np.uint32)
        for name in ("duration_ms", "stream", "flows", "carried", "in_if", "out_if")
    ]
)
_ROW_BYTES = f"V{_ROW_DTYPE.itemsize}"  # numpy copies this much faster than the fields


class HeavyHosts(NamedTuple):
    """A file's largest sums by host and slot. They are scaled, and include duplicates."""

    hi: NDArray[np.uint64]
    lo: NDArray[np.uint64]
    slots_ms: NDArray[np.int64]
    bytes: NDArray[np.float64]
    max_omitted_bytes: float  # in any one slot


class _HostRows(NamedTuple):
    lows: frozenset[int]  # the low address halves that were looked up
    rows: NDArray[np.void]


# By path, side and rates.
_heavy_cache = FileCache[HeavyHosts](6 << 20, lambda hosts: 4 * hosts.bytes.nbytes)
# By path, and whether the interfaces were read.
_row_cache = FileCache[_HostRows](10 << 20, lambda entry: entry.rows.nbytes + 64 * len(entry.lows))


def iter_heavy_hosts(
    engine: Engine, scales: Scales, read: FileScan, side: str
) -> Iterator[tuple[Segment, HeavyHosts]]:
    """Yield those of each file of `read`: of all records, or of a rollup's heavy rows."""
    table = read.scan.table
    rates = hash(scales.rates.tobytes())
    missing_segments = []
    for segment, path in zip(read.segments, read.paths, strict=True):
        if hosts := _heavy_cache.get_entry((path, side, rates)):
            yield segment, hosts
        else:
            missing_segments.append(segment)
    scan = Scan(table, -MAX_TIME_MS, MAX_TIME_MS)
    condition = TRUE if table is RECORDS else Sql("is_heavy")
    for segments in engine.iter_chunks(missing_segments, _HEAVY_FILES_PER_QUERY):
        whole_files = FileScan(scan, condition, read.directory, segments)
        results = _rank_hosts(engine, scales, whole_files, side)
        for segment, path, hosts in zip(segments, whole_files.paths, results, strict=True):
            _heavy_cache.set_entry((path, side, rates), hosts)
            yield segment, hosts


def _rank_hosts(engine: Engine, scales: Scales, read: FileScan, side: str) -> list[HeavyHosts]:
    edges_ms = list_slot_edges(read.segments)
    dtypes = [np.uint64, np.uint64, np.uint32]
    selection = read, [_select_host(side)]
    with ExitStack() as stack:
        tops = [
            stack.enter_context(
                closing(TopGroups(dtypes, _MAX_HEAVY_ROWS, BYTES, engine.store.temp_dir))
            )
            for _ in read.segments
        ]
        for pieces in iter_pieces(engine, scales, [selection], None, edges_ms):
            files = pieces.get_column("file_index")
            keys = [pieces.get_column("hi"), pieces.get_column("lo"), pieces.cells]
            # DuckDB's threads interleave the files in runs.
            bounds = [0, *(np.flatnonzero(files[1:] != files[:-1]) + 1).tolist(), len(files)]
            for run in map(slice, bounds[:-1], bounds[1:], strict=True):
                tops[files[run.start]].add_rows([key[run] for key in keys], pieces.measures[run])
        results = []
        for (hi, lo, cells), sums in (top.select_top() for top in tops):
            byte_counts = sums[:, BYTES].copy()
            max_omitted = (
                float(byte_counts.min()) + 1 if len(sums) == _MAX_HEAVY_ROWS else MIN_BYTES
            )
            results.append(HeavyHosts(hi, lo, edges_ms[cells - 1], byte_counts, max_omitted))
        return results


def iter_host_rows(
    engine: Engine, read: FileScan, side: str, lows: frozenset[int]
) -> Iterator[Records]:
    """Yield the rollup rows whose low address half is in `lows`, whatever their time."""
    reads_interfaces = read.scan.reads_interfaces
    whole_files = Scan(
        read.scan.table, -MAX_TIME_MS, MAX_TIME_MS, reads_interfaces=reads_interfaces
    )
    no_rows = _HostRows(frozenset(), np.empty(0, _ROW_BYTES))
    for segments in engine.iter_chunks(read.segments, _LOOKUP_FILES_PER_QUERY):
        entries = {}
        segments_by_lows = defaultdict(list)
        for segment, path in zip(segments, read._replace(segments=segments).paths, strict=True):
            entries[path] = _row_cache.get_entry((path, reads_interfaces)) or no_rows
            if missing_lows := lows - entries[path].lows:
                segments_by_lows[missing_lows].append(segment)
        reads = [
            FileScan(
                whole_files,
                build_in_clause(f"{side}_lo", missing_lows, "UBIGINT"),
                read.directory,
                group,
            )
            for missing_lows, group in segments_by_lows.items()
        ]
        for path, parts in _fetch_rows(engine, reads, side).items():
            entry = _HostRows(
                entries[path].lows | lows, np.concatenate([entries[path].rows, *parts])
            )
            entries[path] = entry
            _row_cache.set_entry((path, reads_interfaces), entry)
        rows = np.concatenate([entry.rows for entry in entries.values()])
        rows = rows[np.isin(rows.view(_ROW_DTYPE)["lo"], np.array(list(lows), np.uint64))]
        yield {name: rows.view(_ROW_DTYPE)[name].copy() for name in _ROW_DTYPE.names or ()}


def _fetch_rows(
    engine: Engine, reads: Sequence[FileScan], side: str
) -> dict[str, list[NDArray[np.void]]]:
    paths = [read.paths for read in reads]
    parts: dict[str, list[NDArray[np.void]]] = {path: [] for path in chain.from_iterable(paths)}
    selections = [(read, [_select_host(side), *select_interfaces(read.scan)]) for read in reads]
    for batch in engine.iter_batches(build_scan_query(selections)) if reads else ():
        rows = np.empty(len(batch["lo"]), _ROW_DTYPE)
        for name in _ROW_DTYPE.names or ():
            rows[name] = batch[name]
        files = batch["read"].astype(np.uint64) << 32 | batch["file_index"]
        for file in np.unique(files).tolist():
            parts[paths[file >> 32][file & 0xFFFFFFFF]].append(rows.view(_ROW_BYTES)[files == file])
    return parts


def _select_host(side: str) -> Sql:
    return Sql(f"file_index, {side}_hi AS hi, {side}_lo AS lo")
