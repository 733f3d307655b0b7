"""Writes and reads a segment's Parquet files, and chooses each column's encoding."""

import os
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from flows.store import tables
from flows.store.checksums import register_file
from flows.store.store import FlowStore


class Encoding(NamedTuple):
    name: str | None  # None for a dictionary
    compression: str


class Encodings(NamedTuple):
    default: Encoding
    by_column: dict[str, Encoding]


# A dictionary takes two to four times as long to write as the others, so only columns with few
# values have one. DuckDB decodes it fastest, then _DELTA and _SPLIT_LZ4, and zstd half as fast.
_DICTIONARY = Encoding(None, "none")
_DICTIONARY_ZSTD = Encoding(None, "zstd")
_DELTA = Encoding("DELTA_BINARY_PACKED", "none")
_PLAIN = Encoding("PLAIN", "none")
_PLAIN_ZSTD = Encoding("PLAIN", "zstd")
_SPLIT_LZ4 = Encoding("BYTE_STREAM_SPLIT", "lz4")
_SPLIT_ZSTD = Encoding("BYTE_STREAM_SPLIT", "zstd")
_ADDRESSES = (*tables.SOURCE, *tables.DESTINATION)
_ROLLUP_ENCODINGS = Encodings(
    _SPLIT_ZSTD,
    dict.fromkeys((*_ADDRESSES, "src_as", "dst_as", "is_heavy", "duration_ms"), _PLAIN_ZSTD)
    | {"start_ms": _DICTIONARY_ZSTD},
)
UNFINALISED_ENCODINGS = Encodings(_DELTA, dict.fromkeys(_ADDRESSES, _PLAIN))
FINAL_ENCODINGS = dict.fromkeys(tables.ROLLUPS, _ROLLUP_ENCODINGS) | {
    tables.PORTS: Encodings(_SPLIT_LZ4, {}),
    tables.RECORDS: Encodings(
        _SPLIT_ZSTD,
        dict.fromkeys(("start_ms", "duration_ms", "src_lo", "dst_lo", "bytes"), _DELTA)
        | dict.fromkeys(("stream", "in_if", "out_if", "src_hi", "dst_hi", "packets"), _DICTIONARY)
        | dict.fromkeys(("src_port", "dst_port"), _SPLIT_LZ4),
    ),
}
# More than a row group has, so that each of its columns is one page.
_MAX_PAGE_ROWS = 1 << 20


def write_parquet(
    store: FlowStore, name: str, row_groups: Iterable[pa.Table], encodings: Encodings
) -> int:
    """Write the file `name` durably, register its checksum, and return its size."""
    path = store.segment_dir / name
    remaining = iter(row_groups)
    first_group = next(remaining)
    options = _build_options(first_group.column_names, encodings)
    try:
        with path.open("wb") as file:
            with pq.ParquetWriter(file, first_group.schema, **options) as writer:
                for row_group in chain([first_group], remaining):
                    writer.write_table(row_group)
                    store.report_progress()
            file.flush()
            os.fsync(file)
            size = file.tell()
    except OSError:
        path.unlink(missing_ok=True)
        raise
    directory_descriptor = os.open(path.parent, os.O_RDONLY)
    os.fsync(directory_descriptor)
    os.close(directory_descriptor)
    register_file(store.catalog, path)
    return size


def _build_options(columns: Sequence[str], encodings: Encodings) -> dict[str, object]:
    chosen = {column: encodings.by_column.get(column, encodings.default) for column in columns}
    return {
        "use_dictionary": [column for column in columns if not chosen[column].name],
        "column_encoding": {column: name for column, (name, _) in chosen.items() if name},
        "compression": {column: compression for column, (_, compression) in chosen.items()},
        "store_schema": False,
        "write_batch_size": _MAX_PAGE_ROWS,
        "max_rows_per_page": _MAX_PAGE_ROWS,
    }


def read_row_groups(store: FlowStore, name: str) -> Iterator[pa.Table]:
    with pq.ParquetFile(store.segment_dir / name, pre_buffer=False) as file:
        for index in range(file.num_row_groups):
            yield file.read_row_group(index, use_threads=False)
