"""The 5-minute means behind percentiles: archiving them, and reading them at any age."""

import logging
import random
from itertools import chain

import numpy as np

from collectors.store import backfill_rows, mean_archive, rrd
from collectors.store.layout import (
    FIVE_MINUTES_S,
    HOUR_S,
    PORT,
    STEP_S,
    TRAFFIC,
    ceil_to_step,
    floor_to_step,
)
from collectors.store.reader import OwnerSeries
from collectors.store.store import SeriesStore
from collectors.store.table import Grid, SeriesTable

logger = logging.getLogger(__name__)

_MAX_RUN_S = 60  # frees the worker for other tasks; the next run continues


def update_due_archives(store: SeriesStore) -> None:
    deadline = store.clock.get_monotonic_time() + _MAX_RUN_S
    directories = list(store.root.glob(f"{PORT.name}/*/"))
    random.shuffle(directories)  # or a run that times out would always miss the same ports
    for path in chain.from_iterable(
        directory.glob(f"*-{TRAFFIC.name}.rrd") for directory in directories
    ):
        try:
            with store.journal.lock_for_reading():
                is_due = mean_archive.is_update_due(str(path))
            if is_due:
                with store.journal.lock_for_writing():
                    mean_archive.update_archive(str(path))
        except (OSError, rrd.RrdError) as error:
            if path.exists():  # otherwise its port has just been deleted
                logger.error("The 5-minute means of %s were not archived: %s", path, error)
        if store.clock.get_monotonic_time() > deadline:
            return


def read_five_minute_table(
    store: SeriesStore, port_id: int, series: OwnerSeries, grid: Grid, strict: bool
) -> SeriesTable:
    """Read traffic on a 5-minute `grid`, from the archive if any RRD rows have expired.

    An archived table has no peaks. `coarsest_s` exceeds 5 minutes if any data lacks such means.
    """
    retention_s = dict(store.retention.list_tiers(TRAFFIC))[FIVE_MINUTES_S]
    expired_until = ceil_to_step(store.clock.get_wall_time() - retention_s, HOUR_S) + HOUR_S
    if grid.start >= expired_until:
        table = series.read_table(TRAFFIC, grid, strict=strict)
        # Otherwise the retention was lengthened, and the RRD file has fewer rows than it implies.
        if table.coarsest_s <= FIVE_MINUTES_S:
            return table
    return _read_with_archive(PORT.get_rrd_path(store.root, port_id, TRAFFIC), series, grid, strict)


def _read_with_archive(rrd_path: str, series: OwnerSeries, grid: Grid, strict: bool) -> SeriesTable:
    """A year has 105,000 cells, so parts are written in place, and the peaks take no memory."""
    start = floor_to_step(grid.start, FIVE_MINUTES_S)
    end = ceil_to_step(grid.end, FIVE_MINUTES_S)
    total, known_s, is_archived = mean_archive.read_archive(rrd_path, start, end)
    # A partial cell at either end does not correspond to an archive row.
    is_archived[0] &= grid.start == start
    is_archived[-1] &= grid.end == end
    coarsest_s = STEP_S
    run_bounds = np.flatnonzero(np.diff(is_archived, prepend=True, append=True))
    for first, last in run_bounds.reshape(-1, 2).tolist():
        run = series.read_table(TRAFFIC, grid.select_cells(first, last), strict=strict)
        total[first:last] = run.total
        known_s[first:last] = run.known_s
        coarsest_s = max(coarsest_s, run.coarsest_s)
    table = SeriesTable(grid, total, known_s, np.broadcast_to(np.nan, total.shape), coarsest_s)
    # Late and imported rows never expire, so they are not in the archive.
    for origin in backfill_rows.ORIGINS:
        if len(origin_rows := series.read_backfill_rows(origin, start, end)):
            sources = range(len(TRAFFIC.sources))
            table = table.fill_unknown(
                backfill_rows.build_table(origin_rows, sources, grid, strict)
            )
    return table
