"""Writes a segment's files. A segment is visible only once the caller adds it to the catalog."""

import uuid
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pyarrow as pa

from flows.records import (
    COLUMNS,
    Column,
    RecordBuffer,
    Records,
    count_records,
    select_rows,
)
from flows.schema import OPTIONAL_COLUMNS
from flows.store.parquet import (
    FINAL_ENCODINGS,
    UNFINALISED_ENCODINGS,
    read_row_groups,
    write_parquet,
)
from flows.store.pieces import Pieces, prepare_flows, split_flows
from flows.store.rollups import build_rollup
from flows.store.store import FINAL_TIER, FOLDED_TIER, FlowStore, Segment
from flows.store.tables import (
    DESTINATIONS,
    PORTS,
    RECORDS,
    ROLLUPS,
    SLOT_MS,
    SOURCES,
    STEP_MS,
    TALKERS,
    SegmentTable,
)
from flows.store.tiling import GROUP_ROWS, sort_into_tiles, split_by_duration
from flows.store.transit import list_transit_interfaces, mask_interfaces

SEGMENT_RECORDS = 1_250_000
# From this rate, a chart with short steps would take too long to read from records.
BUSY_FLOWS_PER_S = 4000


def write_unfinalised_segment(store: FlowStore, records: Records, tier: int, now: float) -> Segment:
    """Write only the records, without rollups. `now` is store time."""
    records = _remove_unknown_columns(records)
    segment = _build_segment(records, tier, now)
    row_groups: Sequence[slice | Column]
    if tier and segment.record_count > 4 * GROUP_ROWS:
        row_groups = sort_into_tiles(records)
    else:  # unsorted, since they will soon be merged
        row_groups = split_by_duration(records)
    size = _write_records(store, segment, records, row_groups)
    return segment._replace(records_bytes=size)


def write_final_segment(store: FlowStore, records: Records, now: float) -> Segment:
    """Write the records and every rollup. `now` is store time.

    If the caller keeps no reference to `records`, each column is freed once it has been copied.
    """
    records = _remove_unknown_columns(records)
    segment = _build_segment(records, FINAL_TIER, now)._replace(step_ms=_choose_step(records))
    tiles = sort_into_tiles(records)
    records_bytes = _write_records(store, segment, records, tiles)
    flows = prepare_flows(records, {})
    del records
    transit = list_transit_interfaces(store.catalog)

    def keep_transit_interfaces(pieces: Pieces) -> Pieces:
        return pieces.replace_cells(mask_interfaces(store.catalog, transit, pieces.cells))

    pieces = split_flows(flows, SLOT_MS)
    rollup_bytes = sum(
        _write_rollup(store, segment, table, keep_transit_interfaces(pieces))
        for table in (SOURCES, DESTINATIONS)
    )
    if segment.step_ms != SLOT_MS:
        del pieces
        pieces = split_flows(flows, segment.step_ms)
    del flows
    rollup_bytes += _write_rollup(store, segment, TALKERS, pieces)
    rollup_bytes += _write_rollup(store, segment, PORTS, keep_transit_interfaces(pieces))
    return segment._replace(
        records_bytes=records_bytes, rollup_bytes=rollup_bytes, transit_count=len(transit)
    )


def write_folded_segment(store: FlowStore, parts: Sequence[Segment]) -> Segment:
    """Merge the rollups of `parts` into one segment, folding the light hosts."""
    end_ms = max(part.end_ms for part in parts)
    segment = Segment(
        name=_generate_name(end_ms),
        tier=FOLDED_TIER,
        record_count=sum(part.record_count for part in parts),
        start_ms=min(part.start_ms for part in parts),
        end_ms=end_ms,
        stored_at=max(part.stored_at for part in parts),
        records_bytes=0,
        rollup_bytes=0,
        transit_count=min(part.transit_count for part in parts),
    )
    rollup_bytes = 0
    for table in ROLLUPS:
        pieces = split_flows(prepare_flows(*_read_rollups(store, parts, table)), SLOT_MS)
        rollup_bytes += _write_rollup(store, segment, table, pieces)
    return segment._replace(rollup_bytes=rollup_bytes)


def read_records(store: FlowStore, *segments: Segment) -> Records:
    buffer = RecordBuffer(sum(segment.record_count for segment in segments))
    for rows in _read_tables(store, segments, RECORDS):
        buffer.append_records({name: _convert_column(rows[name]) for name in rows.column_names})
    return buffer.get_records()


def _read_tables(
    store: FlowStore, segments: Iterable[Segment], table: SegmentTable
) -> Iterator[pa.Table]:
    for segment in segments:
        yield from read_row_groups(store, segment.get_file_name(table))


def _convert_column(column: pa.ChunkedArray) -> Column:
    """Return a masked array if `column` has nulls, which `to_numpy` would convert to NaN."""
    if not column.null_count:
        return np.asarray(column.to_numpy())
    return np.ma.masked_array(column.fill_null(0).to_numpy(), column.is_null().to_numpy())


def _read_rollups(
    store: FlowStore, segments: Iterable[Segment], table: SegmentTable
) -> tuple[Records, Records]:
    """Return the columns, with 0 for null, and the keep mask of each that has nulls."""
    rows = pa.concat_tables(_read_tables(store, segments, table), promote_options="default")
    columns = {name: _convert_column(rows[name]) for name in rows.column_names}
    return (
        {name: np.ma.getdata(column) for name, column in columns.items()},
        {
            name: ~np.ma.getmaskarray(column)
            for name, column in columns.items()
            if isinstance(column, np.ma.MaskedArray)
        },
    )


def _choose_step(records: Records) -> int:
    """The earliest tenth of the flows' ends is ignored, since a few are exported late."""
    count = count_records(records)
    sample = slice(None, None, count // 1000 + 1)
    ends = records["start_ms"][sample] + records["duration_ms"][sample]
    span_ms = max(ends.max() - np.percentile(ends, 10), STEP_MS)
    return STEP_MS if count * 1000 / span_ms >= BUSY_FLOWS_PER_S else SLOT_MS


def _remove_unknown_columns(records: Records) -> Records:
    """Return the base columns, and the optional ones in which at least one record has a value."""
    return {name: records[name] for name in COLUMNS} | {
        name: records[name]
        for name in OPTIONAL_COLUMNS
        if name in records and np.ma.count(records[name])
    }


def _write_records(
    store: FlowStore, segment: Segment, records: Records, row_groups: Sequence[slice | Column]
) -> int:
    encodings = FINAL_ENCODINGS[RECORDS] if segment.tier == FINAL_TIER else UNFINALISED_ENCODINGS
    tables = (_build_arrow_table(select_rows(records, rows)) for rows in row_groups)
    return write_parquet(store, segment.get_file_name(RECORDS), tables, encodings)


def _write_rollup(store: FlowStore, segment: Segment, table: SegmentTable, pieces: Pieces) -> int:
    row_groups = build_rollup(table, pieces, is_folded=segment.tier == FOLDED_TIER)
    return write_parquet(store, segment.get_file_name(table), row_groups, FINAL_ENCODINGS[table])


def _build_segment(records: Records, tier: int, now: float) -> Segment:
    start_ms = int(records["start_ms"].min())
    end_ms = int((records["start_ms"] + records["duration_ms"]).max())
    return Segment(
        _generate_name(end_ms), tier, count_records(records), start_ms, end_ms, now, 0, 0
    )


def _generate_name(end_ms: int) -> str:
    return f"{end_ms // 1000}-{uuid.uuid4().hex[:12]}"


def _build_arrow_table(records: Records) -> pa.Table:
    fields = [pa.field(name, pa.from_numpy_dtype(dtype), False) for name, dtype in COLUMNS.items()]
    fields += [
        pa.field(name, pa.from_numpy_dtype(field.dtype))
        for name, field in OPTIONAL_COLUMNS.items()
        if name in records
    ]
    return pa.table([records[field.name] for field in fields], pa.schema(fields))
