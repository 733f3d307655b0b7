"""Exports link series as one table, each period at the finest resolution that is stored."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

from collectors.errors import InputError
from collectors.files import write_atomically
from collectors.store import backfill_rows
from collectors.store.layout import DAY_S, PORT, STEP_S, TRAFFIC, ceil_to_step, floor_to_step
from collectors.store.table import Grid
from monitoring.core import runtime
from monitoring.core.serializers import format_csv_cell
from monitoring.core.times import Window
from monitoring.inventory.models import Link
from monitoring.timeseries.base import ReaderCache
from monitoring.timeseries.links import LinkSeries

_CHUNK_CELLS = 50_000
_TIME_TYPE = pa.timestamp("s", "UTC")
_VALUE_COLUMNS = [
    f"{source}_{part}" for source in PORT.sources for part in ("mean", "max", "known_s")
]
SCHEMA = pa.schema(
    [
        ("link_id", pa.int32()),
        *((name, pa.string()) for name in ("link", "device", "interface")),
        ("from", _TIME_TYPE),
        ("to", _TIME_TYPE),
        *((name, pa.float64()) for name in _VALUE_COLUMNS),
    ]
)


def export_links(
    links: Sequence[Link],
    window: Window,
    step_s: int | None,
    path: Path,
    progress: Callable[[int, int], None],
) -> int:
    """Write `path` as CSV or Parquet, and return the row count. Unknown periods have no row.

    `step_s` is a fixed resolution, or None for the finest that is stored.
    """
    if (suffix := path.suffix.lower()) not in (".csv", ".parquet"):
        raise InputError("The file's name must end in .csv or .parquet.")
    if step_s is not None and (step_s <= 0 or step_s % STEP_S):
        raise InputError(f"--step must be a multiple of {STEP_S} seconds, not {step_s}.")
    row_count = 0
    try:
        with (
            write_atomically(path, fsync=False) as temp_path,
            temp_path.open("wb") as file,
            (
                pyarrow.csv.CSVWriter(file, SCHEMA)
                if suffix == ".csv"
                else pyarrow.parquet.ParquetWriter(file, SCHEMA, compression="zstd")
            ) as writer,
        ):
            for done_count, link in enumerate(links, 1):
                port = link.port
                names = [str(link), port and port.device.name, port and port.name]
                labels = [link.pk, *(map(format_csv_cell, names) if suffix == ".csv" else names)]
                table = _build_link_table(link, labels, window, step_s)
                if len(table):
                    writer.write_table(table)
                row_count += len(table)
                progress(done_count, len(links))
    except OSError as error:
        raise InputError(f"{path} cannot be written: {error.strerror or error}.") from None
    return row_count


def _build_link_table(
    link: Link, labels: list[object], window: Window, step_s: int | None
) -> pa.Table:
    readers = ReaderCache()
    series = LinkSeries.from_link(link, readers)
    parts: list[Any] = [np.zeros((0, 2 + len(_VALUE_COLUMNS)))]
    elapsed_window = Window(window.start, min(window.end, readers.now))
    for full_grid in _iter_grids(series, elapsed_window, step_s, readers.now):
        chunk_s = full_grid.step_s * _CHUNK_CELLS
        for start in range(floor_to_step(full_grid.start, chunk_s), full_grid.end, chunk_s):
            grid = Grid(
                max(start, full_grid.start), min(start + chunk_s, full_grid.end), full_grid.step_s
            )
            tables = [series.read_table(file, grid) for file in PORT.files]
            values = np.hstack(
                [
                    np.stack((table.mean, table.peak, table.known_s), axis=2).reshape(len(grid), -1)
                    for table in tables
                ]
            )
            rows = np.column_stack((grid.edges[:-1], grid.edges[1:], values))
            parts.append(rows[values[:, 2::3].any(axis=1)])
    starts, ends, *columns = np.concatenate(parts).T
    return pa.table(
        [
            *(
                pa.repeat(pa.scalar(label, arrow_type), len(starts))
                for label, arrow_type in zip(labels, SCHEMA.types, strict=False)
            ),
            *(pa.array(times.astype(np.int64), _TIME_TYPE) for times in (starts, ends)),
            *(pa.array(column, from_pandas=True) for column in columns),
        ],
        SCHEMA,
    )


def _iter_grids(
    series: LinkSeries, window: Window, step_s: int | None, now: float
) -> Iterator[Grid]:
    start = floor_to_step(window.start, STEP_S)
    end = ceil_to_step(window.end, STEP_S)
    imported = series.read_imported_rows(start, end)
    discovered_at = min(
        (
            binding.port.discovered_at
            for binding in series.bindings
            if binding.port.polled_objects or not len(imported)
        ),
        default=end,
    )
    # The first sample's timestamp may be slightly before its port was discovered.
    polled_start = min(max(start, floor_to_step(discovered_at, STEP_S) - STEP_S), end)
    if step_s:
        first = min(
            polled_start, floor_to_step(int(imported["start"].min(initial=polled_start)), STEP_S)
        )
        if max(start, first) < end:
            yield Grid(max(start, first), end, step_s)
        return
    yield from _iter_imported_grids(imported, start, polled_start)
    tiers = runtime.get_series_store().retention.list_tiers(TRAFFIC)
    for tier, finer in zip(tiers[::-1], [*tiers[-2::-1], None], strict=True):
        until = min(end, ceil_to_step(now - finer.retention_s, tier.step_s)) if finer else end
        if polled_start < until:
            yield Grid(polled_start, until, tier.step_s)
            polled_start = until


def _iter_imported_grids(rows: backfill_rows.BackfillRows, start: int, end: int) -> Iterator[Grid]:
    """Yield a grid for each run of equal-length rows. An unaligned row gets its own cell."""
    if not len(rows):
        return
    edges = np.concatenate((rows["start"], rows["end"])).astype(np.int64)
    edges = np.unique(((edges + STEP_S // 2) // STEP_S * STEP_S).clip(start, end))
    lengths = np.diff(edges)
    steps = np.where(edges[:-1] % lengths == 0, lengths, DAY_S)
    run_starts = np.flatnonzero((np.diff(steps, prepend=0) != 0) | (steps != lengths))
    for first, stop in zip(run_starts, [*run_starts[1:], len(steps)], strict=False):
        yield Grid(int(edges[first]), int(edges[stop]), int(steps[first]))
