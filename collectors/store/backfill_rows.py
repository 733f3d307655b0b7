"""Files of late or imported rows, stored beside the RRD files, which can only be appended to.

A file holds only the times that had no stored value when its rows arrived.
"""

import io
import os
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from zlib_ng import zlib_ng

from collectors.files import write_atomically
from collectors.store import damage
from collectors.store.header import DamagedFileError
from collectors.store.layout import STEP_S
from collectors.store.rrd import RrdRows
from collectors.store.table import Grid, SeriesTable

LATE = "late"
IMPORTED = "imported"
ORIGINS = (LATE, IMPORTED)
# The field names are stored. `taken_from` and `taken_to` bound the original row, which may be
# longer than the stored part.
ROW_DTYPE = np.dtype(
    [
        *((name, "<u4") for name in ("start", "end", "taken_from", "taken_to")),
        ("mean", "<f8"),
        ("max", "<f8"),
        ("source", "u1"),
        ("max_is_bound", "?"),
    ]
)
BackfillRows = NDArray[np.void]
NO_ROWS: BackfillRows = np.zeros(0, ROW_DTYPE)
Times = NDArray[np.integer]
# A CRC-32 follows the rows, where `numpy.load` ignores it.
_TRAILER_MAGIC = b"\nCRC-32\n"
_TRAILER_BYTES = 12


def build_rows(
    starts: Times, ends: Times, mean: NDArray[np.float64], peak: NDArray[np.float64]
) -> BackfillRows:
    """Return a row for each non-empty span with a finite `mean`."""
    rows = np.zeros(len(starts), ROW_DTYPE)
    rows["start"] = rows["taken_from"] = starts
    rows["end"] = rows["taken_to"] = ends
    rows["mean"] = mean
    rows["max"] = peak
    return rows.compress(np.isfinite(mean) & (starts < ends))


def merge_rows(*row_arrays: BackfillRows) -> BackfillRows:
    """Concatenate the arrays, and sort the rows by source and start."""
    rows = np.concatenate(row_arrays)
    return rows.take(np.lexsort((rows["start"], rows["source"])))


def find_containing_spans(starts: Times, ends: Times, timestamps: Times) -> NDArray[np.intp]:
    """Return the index of the sorted span that contains each timestamp, or -1."""
    index = starts.searchsorted(timestamps, "right") - 1
    return np.where(timestamps < np.append(ends, np.int64(0))[index], index, -1)


def subtract_spans(rows: BackfillRows, starts: Times, ends: Times) -> BackfillRows:
    """Return the parts of one source's `rows` that the sorted spans do not cover."""
    if not len(rows) or not ((starts < rows["end"][-1]) & (ends > rows["start"][0])).any():
        return rows.copy()
    # `np.unique` hashes, which is slower than merging these sorted runs.
    bounds = np.concatenate((rows["start"], rows["end"], starts, ends), dtype=np.int64)
    bounds.sort(kind="stable")
    bounds = bounds[np.append(True, bounds[1:] != bounds[:-1])]
    row_index = find_containing_spans(rows["start"], rows["end"], bounds[:-1])
    is_uncovered = (row_index >= 0) & (find_containing_spans(starts, ends, bounds[:-1]) < 0)
    pieces = rows.take(row_index[is_uncovered])
    pieces["start"] = bounds[:-1][is_uncovered]
    pieces["end"] = bounds[1:][is_uncovered]
    return pieces


def merge_spans(starts: Times, ends: Times) -> tuple[Times, Times]:
    """Merge the sorted spans that are adjacent."""
    is_first = np.append(True, starts[1:] != ends[:-1])[: len(starts)]
    return starts[is_first], ends[np.roll(is_first, -1)]


def merge_zero_rows(rows: BackfillRows) -> BackfillRows:
    """Merge adjacent zero rows. Their original length is set to 0, meaning valid at any step."""
    is_zero = (rows["mean"] == 0) & ~(rows["max"] != 0)
    starts, ends = merge_spans(rows["start"][is_zero], rows["end"][is_zero])
    zeros = build_rows(starts, ends, np.zeros(len(starts)), np.zeros(len(starts)))
    zeros["taken_to"] = starts
    return merge_rows(rows.compress(~is_zero), zeros)


def compute_original_lengths(rows: BackfillRows) -> NDArray[np.uint32]:
    lengths: NDArray[np.uint32] = rows["taken_to"] - rows["taken_from"]
    return lengths


def build_table(
    rows: BackfillRows, sources: Sequence[int], grid: Grid, strict: bool
) -> SeriesTable:
    """Consolidate `rows` on `grid`. `strict` omits those whose original row exceeds the grid."""
    if strict:
        is_within = (rows["taken_from"] >= grid.start) & (rows["taken_to"] <= grid.end)
        rows = rows[is_within | (compute_original_lengths(rows) == 0)]
    rows = rows[np.isin(rows["source"], sources)]
    columns = []
    for source in sources:
        source_rows = rows[rows["source"] == source]
        starts = source_rows["start"].astype(np.int64)
        ends = source_rows["end"].astype(np.int64)
        mean = source_rows["mean"][:, None]
        peak = source_rows["max"][:, None]
        columns.append(
            SeriesTable.from_rows(RrdRows(starts, ends, mean, peak, np.ones(len(starts))), grid)
        )
    longest_s = int(compute_original_lengths(rows).max(initial=0))
    return SeriesTable(
        grid,
        np.hstack([column.total for column in columns]),
        np.hstack([column.known_s for column in columns]),
        np.hstack([column.peak for column in columns]),
        longest_s if longest_s > grid.step_s else STEP_S,
        bool(rows["max_is_bound"].any()),
        bool(np.isnan(rows["max"]).any()),
    )


def read_rows(path: str, start: int = 0, end: int = 1 << 32) -> BackfillRows:
    """Return the rows that overlap the range, by source and start. A damaged file has none."""
    try:
        file_stat = os.stat(path)  # noqa: PTH116  (hot path of every read)
        if _read_last_end(path, file_stat.st_ino, file_stat.st_mtime_ns) <= start:
            return NO_ROWS
        rows = np.load(path, mmap_mode="r")
    except FileNotFoundError:
        return NO_ROWS
    except ValueError as error:
        damage.record_damage(Path(path).parents[2], path, str(error))
        return NO_ROWS
    return np.array(rows[(rows["end"] > np.int64(start)) & (rows["start"] < np.int64(end))])


def load_rows(path: str) -> BackfillRows:
    """Return all rows, or raise DamagedFileError. Format 1 has no checksum after the rows."""
    content = Path(path).read_bytes()
    body = content[:-_TRAILER_BYTES]
    trailer = content[-_TRAILER_BYTES:]
    has_checksum = trailer.startswith(_TRAILER_MAGIC)
    if has_checksum and trailer != _make_trailer(body):
        raise DamagedFileError("it does not match its checksum")
    stream = io.BytesIO(body if has_checksum else content)
    try:
        rows: BackfillRows = np.lib.format.read_array(stream)
    except Exception as error:  # numpy evaluates its header, which can fail in many ways
        raise DamagedFileError(f"it is not a valid .npy file: {error}") from None
    if rows.dtype != ROW_DTYPE or rows.ndim != 1 or stream.read(1):
        raise DamagedFileError("its fields or its size are not those of imported or late rows")
    is_same_source = rows["source"][1:] == rows["source"][:-1]
    overlaps = is_same_source & (rows["start"][1:] < rows["end"][:-1])
    if (rows["start"] >= rows["end"]).any() or overlaps.any():
        raise DamagedFileError("its rows are empty or out of order")
    return rows


def load_for_update(path: str) -> BackfillRows:
    """Like `load_rows`, but quarantine a damaged file, so that `write_rows` cannot overwrite it."""
    try:
        return load_rows(path)
    except FileNotFoundError:
        return NO_ROWS
    except DamagedFileError as error:
        damage.quarantine_file(Path(path).parents[2], path, str(error))
        return NO_ROWS


@lru_cache(maxsize=20_000)
def _read_last_end(path: str, _inode: int, _changed_ns: int) -> int:
    return int(load_rows(path)["end"].max(initial=0))


def _make_trailer(body: bytes) -> bytes:
    return _TRAILER_MAGIC + zlib_ng.crc32(body).to_bytes(4, "little")


def write_rows(path: str, rows: BackfillRows) -> None:
    stream = io.BytesIO()
    np.save(stream, rows)
    body = stream.getvalue()
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with write_atomically(Path(path), fsync=True) as temp_path:
        temp_path.write_bytes(body + _make_trailer(body))
