"""Each segment's sums by stream, interfaces and slot, from which volumes and activity are derived.

Every query needs them whatever its filter, so they are cached. A segment is immutable and the sums
are unscaled, so an entry is never stale.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from flows.grouping import add_to_groups
from flows.query.file_cache import FileCache
from flows.query.measures import BYTES, FLOWS, PACKETS, VARIANCE
from flows.query.planner import FileScan, OverlapMode, Scan, list_rollups
from flows.query.proration import MAX_TIME_MS
from flows.query.ranking import GroupSums
from flows.query.scaling import RateOverrides, Scales, build_scales
from flows.query.scans import iter_pieces, select_interfaces
from flows.query.sql import TRUE, Sql
from flows.records import Records
from flows.store.quarantine import quarantine_damaged_files
from flows.store.store import Segment
from flows.store.tables import RECORDS, SLOT_MS, SegmentTable
from flows.store.transit import INTERFACE_COLUMNS

if TYPE_CHECKING:
    from flows.query.engine import Engine

# A cell is the time from `cell_ms` to the next edge. `sized_bytes` is the sum of bytes times packet
# size, which gives the sampling variance. `flows` and `carried` are as in a rollup. The last two
# are the flows' bounds within the cell.
SUMMARY_DTYPE = np.dtype(
    [(name, np.uint32) for name in ("stream", *INTERFACE_COLUMNS)]
    + [("is_record", bool), ("cell_ms", np.int64)]
    + [(name, np.float64) for name in ("flows", "bytes", "packets", "sized_bytes", "carried")]
    + [("first_ms", np.int64), ("last_ms", np.int64)],
    align=True,
)
Summary = NDArray[np.void]

_DEFAULT_PACKET_BYTES = 1000
# A summary has a row for each slot and pair of interfaces, so this bounds a statement's memory.
_SLOTS_PER_QUERY = 500

# By the path of the file that was summarised, and whether its interfaces were read.
_cache = FileCache[Summary](16 << 20, lambda summary: summary.nbytes)


def iter_summaries(
    engine: Engine,
    segments: Sequence[Segment],
    start_ms: int,
    end_ms: int,
    transit_count: float = 0,
) -> Iterator[Summary]:
    """Yield the rows of the slots that start in the range, for some of `segments` at a time.

    Interfaces are read if `transit_count` is not 0, from rollups that have at least that count.
    """
    groups = defaultdict(list)
    slot_count = 0
    for segment in sorted(segments, key=lambda segment: segment.end_ms):
        slot_count += (segment.end_ms - segment.start_ms) // SLOT_MS + 1
        groups[slot_count // _SLOTS_PER_QUERY].append(segment)
    for (group,) in engine.iter_chunks(groups.values(), 1):
        if parts := _load_summaries(engine, group, transit_count):
            rows = np.concatenate([part.view(f"V{part.itemsize}") for part in parts])
            cells_ms = rows.view(SUMMARY_DTYPE)["cell_ms"]
            yield rows[(cells_ms >= start_ms) & (cells_ms < end_ms)].view(SUMMARY_DTYPE)


def sum_bytes(
    engine: Engine,
    scales: Scales,
    segments: Sequence[Segment],
    start_ms: int = -MAX_TIME_MS,
    end_ms: int = MAX_TIME_MS,
) -> float:
    """Return the scaled bytes of `segments` in the slots of the range, duplicates included."""
    return sum(
        float((rows["bytes"] * scales.rates.take(rows["stream"], mode="clip")).sum())
        for rows in iter_summaries(engine, segments, start_ms, end_ms)
    )


def list_slot_edges(segments: Sequence[Segment]) -> NDArray[np.int64]:
    """Return consecutive slot boundaries that enclose every flow of `segments`."""
    first_slot = min(segment.start_ms for segment in segments) // SLOT_MS
    last_slot = max(segment.end_ms for segment in segments) // SLOT_MS
    return np.arange(first_slot, last_slot + 2) * SLOT_MS


def convert_to_rollup(summary: Summary) -> Records:
    """Return the columns that `prorate_batches` needs."""
    counts = ("stream", *INTERFACE_COLUMNS, "flows", "carried")
    return {name: summary[name].astype(np.uint32) for name in counts} | {
        "start_ms": summary["cell_ms"].copy(),
        "duration_ms": np.full(len(summary), SLOT_MS, np.uint32),
        "byte_count": summary["bytes"].copy(),
        "packet_count": summary["packets"].copy(),
    }


def summarise_reads(
    engine: Engine, reads: Sequence[FileScan], edges_ms: NDArray[np.int64]
) -> Iterator[tuple[str, Summary]]:
    """Yield each read's paths, with a summary. `edges_ms` must enclose every read's window."""
    key_names = ("read", "file_index", "stream", *INTERFACE_COLUMNS)
    selections = [(read, [Sql("file_index"), *select_interfaces(read.scan)]) for read in reads]
    sums = GroupSums([np.uint32] * (len(key_names) + 1))
    bounds_ms = np.empty((2, 0), np.int64)
    carried_counts = np.empty(0)
    unscaled = build_scales(engine, RateOverrides(as_exported=True))
    for pieces in iter_pieces(engine, unscaled, selections, None, edges_ms):
        batch, rows, cells, measures = pieces
        packet_bytes = np.full(len(batch["stream"]), _DEFAULT_PACKET_BYTES, float)
        packets = batch["packet_count"]
        np.divide(batch["byte_count"], packets, packet_bytes, where=packets > 0)
        measures[:, VARIANCE] = measures[:, BYTES] * packet_bytes.take(rows)
        groups = sums.add_rows([*map(pieces.get_column, key_names), cells], measures)
        if len(sums) > bounds_ms.shape[1]:
            bounds_ms = np.hstack((bounds_ms, np.tile([[MAX_TIME_MS], [-MAX_TIME_MS]], len(sums))))
            carried_counts = np.append(carried_counts, np.zeros(len(sums)))
        starts_ms = pieces.get_column("start_ms")
        cells_ms = edges_ms.take(cells - 1)
        carried = pieces.get_column("carried") * (starts_ms <= cells_ms)
        carried += pieces.get_column("flows") * (starts_ms < cells_ms)
        add_to_groups(carried_counts, groups, carried.astype(float))
        np.minimum.at(bounds_ms[0], groups, starts_ms)
        np.maximum.at(bounds_ms[1], groups, starts_ms + pieces.get_column("duration_ms").clip(1))
    (read_indexes, file_indexes, *keys, cells), measures = sums.get_groups()
    summary = np.empty(len(cells), SUMMARY_DTYPE)
    columns = (
        *keys,
        np.array([read.scan.table is RECORDS for read in reads], bool)[read_indexes],
        edges_ms[cells - 1],
        *measures[:, [FLOWS, BYTES, PACKETS, VARIANCE]].T,
        carried_counts[: len(cells)],
        np.maximum(bounds_ms[0, : len(cells)], edges_ms[cells - 1]),
        np.minimum(bounds_ms[1, : len(cells)], edges_ms[cells]),
    )
    for name, column in zip(SUMMARY_DTYPE.names or (), columns, strict=True):
        summary[name] = column
    files = read_indexes.astype(np.int64) << 32 | file_indexes
    for read_index, read in enumerate(reads):
        for file_index, path in enumerate(read.paths):
            yield path, summary[files == read_index << 32 | file_index]


def _load_summaries(
    engine: Engine, segments: Sequence[Segment], transit_count: float
) -> list[Summary]:
    store = engine.store
    reads_interfaces = transit_count > 0
    summaries = []
    missing_segments: dict[SegmentTable, list[Segment]] = defaultdict(list)
    for segment in segments:
        table = list_rollups(segment, transit_count)[0] if segment.rollup_bytes else RECORDS
        path = f"{store.segment_dir}/{segment.get_file_name(table)}"
        if (summary := _cache.get_entry((path, True))) is None:
            summary = _cache.get_entry((path, reads_interfaces))
        if summary is None:
            missing_segments[table].append(segment)
        else:
            summaries.append(summary)
    if not missing_segments:
        return summaries
    edges_ms = list_slot_edges(list(chain.from_iterable(missing_segments.values())))
    start_ms, end_ms = edges_ms[[0, -1]].tolist()
    reads = [
        FileScan(
            Scan(table, start_ms, end_ms, OverlapMode.STARTED, 1, reads_interfaces),
            TRUE,
            store.segment_dir,
            group,
        )
        for table, group in missing_segments.items()
    ]
    if quarantine_damaged_files(store, (path for read in reads for path in read.paths)):
        remaining = [
            current
            for segment in segments
            for current in store.list_segments("name = ?", segment.name)
        ]
        return _load_summaries(engine, remaining, transit_count)
    for path, summary in summarise_reads(engine, reads, edges_ms):
        summaries.append(summary)
        _cache.set_entry((path, reads_interfaces), summary)
    return summaries
