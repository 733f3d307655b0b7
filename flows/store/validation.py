"""Checks the content of format-1 segments, whose files were written without checksums."""

import math
from statistics import median_low

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from flows.store.checksums import MEDIA_ERRORS
from flows.store.store import FlowStore, Segment
from flows.store.tables import RECORDS, SLOT_MS, SegmentTable

_SUMS = ("bytes", "packets")
_RELATIVE_TOLERANCE = 1e-9  # for rounding in the rollups' floating-point sums


def find_invalid_files(store: FlowStore, segment: Segment) -> set[str]:
    """Return the files that cannot be decoded, or that contradict the catalog or each other."""
    totals = {
        segment.get_file_name(table): _read_totals(store, segment, table)
        for table in segment.tables
    }
    readable = {file: sums for file, sums in totals.items() if sums}
    # Every table of a segment has the same totals, so the median is that of the intact files.
    expected = [median_low(column) for column in zip(*readable.values(), strict=True)]
    return totals.keys() - {
        file
        for file, sums in readable.items()
        if all(
            math.isclose(*pair, rel_tol=_RELATIVE_TOLERANCE)
            for pair in zip(sums, expected, strict=True)
        )
    }


def _read_totals(store: FlowStore, segment: Segment, table: SegmentTable) -> list[float] | None:
    store.report_progress()
    try:
        with pq.ParquetFile(store.segment_dir / segment.get_file_name(table)) as file:
            rows = file.read(use_threads=False)
        record_count = len(rows) if table is RECORDS else rows["flows"].to_numpy().sum()
        starts = rows["start_ms"].to_numpy()
        is_in_range = segment.start_ms - SLOT_MS < starts.min() and starts.max() <= segment.end_ms
        totals = [float(rows[name].to_numpy().sum(dtype=np.float64)) for name in _SUMS]
    except MemoryError:
        raise
    except FileNotFoundError, KeyError, ValueError, pa.ArrowException:
        return None
    except OSError as error:
        if error.errno not in (None, *MEDIA_ERRORS):  # pyarrow's decoding errors have no errno
            raise
        return None
    is_valid = (
        is_in_range and record_count == segment.record_count and all(map(math.isfinite, totals))
    )
    return totals if is_valid else None
