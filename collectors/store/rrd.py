"""Creates, describes and fetches one RRD file, through librrd."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from collectors.files import write_atomically
from collectors.store import header, librrd
from collectors.store.header import MIN_TIMESTAMP as MIN_TIMESTAMP
from collectors.store.header import Header, Metadata
from collectors.store.layout import DAY_S, STEP_S, FileLayout, Retention, Tier, floor_to_step
from collectors.store.librrd import RrdError as RrdError
from collectors.store.update_text import format_updates as format_updates

# The oldest row is not read: after a long gap librrd leaves a stale value there.
SPARE_ROWS = 1
# The value of `known` in rows that a longer retention added, for times that had already expired.
ONLY_IN_COARSER = -1.0


class RrdRows(NamedTuple):
    """Rows of any length, in time order; a column of `mean` and `peak` for each source."""

    starts: NDArray[np.int64]
    ends: NDArray[np.int64]
    mean: NDArray[np.float64]
    peak: NDArray[np.float64]
    known_fraction: NDArray[np.float64]  # the measured fraction of each row


def list_archives(file: FileLayout, retention: Retention) -> list[tuple[str, int, int]]:
    """Return the consolidation function, step and row count of each archive."""
    tiers = retention.list_tiers(file)
    # Each tier is longer by one row of the next tier, so that they meet on a row boundary.
    return [
        (function, step_s, (retention_s + coarser.step_s) // step_s + SPARE_ROWS)
        for (step_s, retention_s), coarser in zip(tiers, [*tiers[1:], tiers[-1]], strict=True)
        for function in file.list_functions(step_s)
    ]


def create_file(
    path: str,
    file: FileLayout,
    retention: Retention,
    started_at: int,
    *,
    is_replacement: bool = False,
) -> None:
    """Create the file at the previous midnight, so that `known` covers each tier's first row."""
    definitions = [f"DS:{name}:GAUGE:{header.HEARTBEAT_S}:U:U" for name in (*file.sources, "known")]
    definitions += [
        f"RRA:{function}:{header.XFF}:{step_s // STEP_S}:{row_count}"
        for function, step_s, row_count in list_archives(file, retention)
    ]
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with write_atomically(Path(path), fsync=True) as temp_path:
        librrd.create_file(str(temp_path), floor_to_step(started_at, DAY_S), STEP_S, definitions)
        header.write_checksum(temp_path, Metadata(started_at, is_replacement))


def update_file(path: str, updates: str) -> None:
    """Apply `updates`, skipping those that the file already has, so that a replay is harmless."""
    librrd.update_file(path, updates)


def require_header(path: str) -> Header:
    """Raise RrdError if the file is missing or damaged. Call it before fetching from the file."""
    if (file_header := header.read_header(path)) is None:
        raise RrdError(f"{path} does not exist")
    return file_header


def read_last_update(path: str) -> int:
    return header.check_rrd_file(path, header.MAX_HEADER_BYTES).last_update


def read_tiers(path: str) -> list[Tier]:
    return get_tiers(require_header(path))


def get_tiers(file_header: Header) -> list[Tier]:
    """Return the file's own tiers, which differ from the store's during a retention change."""
    return [
        Tier(archive.step_s, (archive.row_count - SPARE_ROWS) * archive.step_s)
        for archive in file_header.structure.archives
        if archive.function == "AVERAGE"
    ]


def fetch_rows(path: str, step_s: int, start: int, end: int, extreme: str = "MAX") -> RrdRows:
    """Return a tier's rows. `start` and `end` are multiples of `step_s` within its retention."""
    mean = fetch_archive(path, "AVERAGE", step_s, start, end)
    peak = mean if step_s == STEP_S else fetch_archive(path, extreme, step_s, start, end)
    starts = np.arange(start, end, step_s)
    return RrdRows(starts, starts + step_s, mean[:, :-1], peak[:, :-1], np.nan_to_num(mean[:, -1]))


def fetch_archive(
    path: str, function: str, step_s: int, start: int, end: int
) -> NDArray[np.float64]:
    return librrd.fetch_rows(path, function, step_s, start, end - 1)
