"""Reads recent samples, RRD files, and late or imported rows as a single series."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from collectors.store import backfill_rows, rrd
from collectors.store.backfill_rows import BackfillRows, Times
from collectors.store.gaps import Gap, GapReason, clip_gaps, merge_gaps, subtract_ranges
from collectors.store.header import Header
from collectors.store.layout import (
    DAY_S,
    STEP_S,
    FileLayout,
    SeriesType,
    ceil_to_step,
    floor_to_step,
)
from collectors.store.owner_files import OwnerFiles
from collectors.store.poll_filter import filter_polls
from collectors.store.rrd import RrdRows
from collectors.store.samples import OwnedGap, Samples
from collectors.store.store import SeriesStore
from collectors.store.table import MIN_KNOWN_S, Grid, SeriesTable
from collectors.store.tiers import plan_tier_ranges

# Most requests read a port or two. Parsing all of a device's costs as much as about six.
_MAX_SINGLY_PARSED_OWNERS = 5


class DeviceReader:
    """Reads a device's series as of the reader's creation. Create one for each request."""

    def __init__(self, store: SeriesStore, device_id: int) -> None:
        self._store = store
        # Read before any RRD file: a concurrent flush can then duplicate a sample, which is
        # handled, but cannot hide one.
        pending = store.recent.read_pending_polls(device_id, with_held=True)
        self._polls = pending.polls
        self._overrides_files = pending.overrides_files
        self._samples: dict[SeriesType, Samples] = {}
        self._owner_counts = Counter[SeriesType]()
        self._series: dict[tuple[SeriesType, int], OwnerSeries] = {}

    def get_series(self, kind: SeriesType, owner: int) -> OwnerSeries:
        if (kind, owner) not in self._series:
            recent = self._get_recent_samples(kind, owner)
            files = OwnerFiles(self._store, owner, recent, self._overrides_files)
            self._series[kind, owner] = OwnerSeries(self._store, owner, recent, files)
        return self._series[kind, owner]

    def _get_recent_samples(self, kind: SeriesType, owner: int) -> Samples:
        polls = self._polls.get(kind, [])
        self._owner_counts[kind] += 1
        if self._owner_counts[kind] <= _MAX_SINGLY_PARSED_OWNERS:
            return Samples.from_polls(kind, filter_polls(polls, kind.record_dtype.itemsize, owner))
        if kind not in self._samples:
            self._samples[kind] = Samples.from_polls(kind, polls)
        return self._samples[kind].select_owner(owner)


@dataclass
class OwnerSeries:
    """All the series of one port or sensor."""

    _store: SeriesStore
    _owner: int
    _recent: Samples
    _files: OwnerFiles
    _polled_tables: dict[tuple[FileLayout, Grid, bool], SeriesTable] = field(default_factory=dict)
    _merged_tables: dict[tuple[FileLayout, Grid, bool], SeriesTable] = field(default_factory=dict)
    _gaps: dict[tuple[int, int], list[OwnedGap]] = field(default_factory=dict)
    _backfill_rows: dict[tuple[str, int, int], BackfillRows] = field(default_factory=dict)
    _finest_rows: dict[tuple[FileLayout, int, int], RrdRows] = field(default_factory=dict)

    def read_table(
        self,
        file: FileLayout,
        grid: Grid,
        *,
        strict: bool = False,
        reference_sensor: OwnerSeries | None = None,
    ) -> SeriesTable:
        """Consolidate `file`'s sources on `grid`. `strict` omits coarse rows that exceed it.

        Before a fault file exists, its series are 0 wherever the first file of `reference_sensor`
        (by default, of this owner) shows that the device was polled.
        """
        if (key := (file, grid, strict)) not in self._merged_tables:
            self._merged_tables[key] = self._merge_backfill(
                self._read_polled_table(*key, reference_sensor), file, strict
            )
        return self._merged_tables[key]

    def read_stored_table(
        self, file: FileLayout, grid: Grid, *, strict: bool = False
    ) -> SeriesTable:
        """Like `read_table`, without the implied zeros before the first fault."""
        return self._merge_backfill(self._files.read_table(file, grid, strict), file, strict)

    def read_stored_tables(self, files: Sequence[FileLayout], grid: Grid) -> list[SeriesTable]:
        """Like `read_stored_table` for each of `files`, with the store locked only once."""
        with self._files.hold_lock():
            return [self.read_stored_table(file, grid) for file in files]

    def read_negated_table(self, file: FileLayout, grid: Grid) -> SeriesTable:
        """Return the series times -1, so that its minima are consolidated as peaks."""
        table = self._files.read_table(file, grid, False, is_negated=True)
        if len(late := self.read_backfill_rows(backfill_rows.LATE, grid.start, grid.end).copy()):
            late["mean"] = late["max"] = -late["mean"]
            return table.fill_unknown(
                backfill_rows.build_table(late, self._get_source_indexes(file), grid, False)
            )
        return table

    def read_backfill_rows(self, origin: str, start: int, end: int) -> BackfillRows:
        if (key := (origin, start, end)) not in self._backfill_rows:
            path = self._recent.kind.get_backfill_path(self._store.root, self._owner, origin)
            self._backfill_rows[key] = backfill_rows.read_rows(path, start, end)
        return self._backfill_rows[key]

    def list_gaps(self, source: str, start: int, end: int) -> list[Gap]:
        """Return the gaps with a recorded reason, except where backfill rows cover them."""
        sources = self._recent.kind.sources
        source_gaps = self._list_recorded_gaps(source, start, end)
        owner_gaps = self._list_recorded_gaps(sources[0], start, end)
        gaps = merge_gaps(source_gaps, owner_gaps)
        if lost := clip_gaps(
            self._files.list_lost_ranges(self._recent.kind.get_file_layout(source)), start, end
        ):
            gaps = merge_gaps(gaps, lost)
        for origin in backfill_rows.ORIGINS if gaps else ():
            rows = self.read_backfill_rows(origin, start, end)
            source_rows = rows[rows["source"] == sources.index(source)]
            starts, ends = backfill_rows.merge_spans(source_rows["start"], source_rows["end"])
            gaps = subtract_ranges(gaps, zip(starts.tolist(), ends.tolist(), strict=True))
        return gaps

    def list_import_ends(self, file: FileLayout, grid: Grid) -> list[int]:
        """Return the times at which imported history is followed by polled samples, or ends."""
        if not len(rows := self.read_backfill_rows(backfill_rows.IMPORTED, grid.start, 1 << 32)):
            return []
        source_rows = rows[rows["source"] == self._get_source_indexes(file)[0]]
        ends = backfill_rows.merge_spans(source_rows["start"], source_rows["end"])[1]
        cells = grid.get_cell_indexes(ends).clip(0, len(grid) - 1)
        is_end = self._read_polled_table(file, grid, False).known_s[cells, 0] > 0
        is_end[-1:] = True
        return [int(end) for end in ends[is_end & (ends <= grid.end)]]

    def find_measured_spans(self, source: str, start: int, end: int) -> tuple[Times, Times]:
        """Return the starts and ends of the spans in which `source` was measured."""
        kind = self._recent.kind
        file = kind.get_file_layout(source)
        if file.is_created_on_first_fault:
            starts, ends = self._find_known_spans(kind.files[0], 0, start, end)
            polled = backfill_rows.build_rows(
                starts, ends, np.zeros(len(starts)), np.zeros(len(starts))
            )
            gap_bounds = [
                gap[:2] for gap in merge_gaps(self._list_recorded_gaps(source, start, end), [])
            ]
            measured = backfill_rows.subtract_spans(
                polled, *np.array(gap_bounds, int).reshape(-1, 2).T
            )
            return measured["start"], measured["end"]
        return self._find_known_spans(file, file.sources.index(source), start, end)

    def get_newest_end(self) -> int | None:
        """Return the end of the newest sample, whether or not it was measured."""
        if len(self._recent):
            return int(self._recent.ends[-1])
        file_header = self._files.get_header(self._recent.kind.files[0])
        return file_header.last_update if file_header else None

    def _find_known_spans(
        self, file: FileLayout, column: int, start: int, end: int
    ) -> tuple[Times, Times]:
        if (key := (file, start, end)) not in self._finest_rows:
            start = floor_to_step(start, STEP_S)
            end = ceil_to_step(end, STEP_S)
            if end - start > DAY_S:  # skip the leading days that have no data
                days = self._files.read_rows(file, Grid(start, end, DAY_S))
                start = max(start, int(days.starts[days.known_fraction > 0].min(initial=end)))
            self._finest_rows[key] = self._files.read_rows(file, Grid(start, end, STEP_S))
        rows = self._finest_rows[key]
        is_known = ~np.isnan(rows.mean[:, column])
        return backfill_rows.merge_spans(rows.starts[is_known], rows.ends[is_known])

    def _get_source_indexes(self, file: FileLayout) -> range:
        kind = self._recent.kind
        return range(len(kind.sources))[kind.get_columns(file)]

    def _merge_backfill(self, table: SeriesTable, file: FileLayout, strict: bool) -> SeriesTable:
        grid = table.grid
        for origin in backfill_rows.ORIGINS:
            if len(rows := self.read_backfill_rows(origin, grid.start, grid.end)):
                table = table.fill_unknown(
                    backfill_rows.build_table(rows, self._get_source_indexes(file), grid, strict)
                )
        return table

    def _read_polled_table(
        self,
        file: FileLayout,
        grid: Grid,
        strict: bool,
        reference_sensor: OwnerSeries | None = None,
    ) -> SeriesTable:
        if (key := (file, grid, strict)) not in self._polled_tables:
            table = self._files.read_table(file, grid, strict)
            if file.is_created_on_first_fault:
                table = self._add_implied_zeros(file, table, strict, reference_sensor or self)
            self._polled_tables[key] = table
        return self._polled_tables[key]

    def _list_recorded_gaps(self, source: str, start: int, end: int) -> list[Gap]:
        if (start, end) not in self._gaps:
            stored = self._store.recent.list_gaps(self._recent.kind, self._owner, start, end)
            self._gaps[start, end] = [*stored, *self._recent.iter_gaps()]
        return clip_gaps(
            (owned.gap for owned in self._gaps[start, end] if owned.source == source), start, end
        )

    def _add_implied_zeros(
        self, file: FileLayout, table: SeriesTable, strict: bool, reference_sensor: OwnerSeries
    ) -> SeriesTable:
        """Add zeros for the time in which `reference_sensor` was polled before `file` began."""
        grid = table.grid
        zeros_end = grid.end
        if file_header := self._files.get_header(file):
            zeros_end = min(zeros_end, _get_zeros_end(file_header, reference_sensor))
        if zeros_end <= grid.start or self._files.is_lost(file):
            return table
        faults = table
        if zeros_end < grid.end:
            faults = self._files.read_table(file, Grid(grid.start, zeros_end, grid.step_s), strict)
        polled = reference_sensor._read_polled_table(
            reference_sensor._recent.kind.files[0], faults.grid, strict
        )
        zeros = self._build_zero_table(file, faults, polled)
        return table.merge_disjoint(zeros.resample_to_grid(grid) if zeros_end < grid.end else zeros)

    def _build_zero_table(
        self, file: FileLayout, faults: SeriesTable, polled: SeriesTable
    ) -> SeriesTable:
        """Zeros where the counters were read, as `polled` shows, and `faults` is unknown."""
        grid = faults.grid
        gap_seconds = [self._compute_gap_seconds(source, grid) for source in file.sources]
        readable_s = np.diff(grid.edges)[:, None] - np.column_stack(gap_seconds)
        zero_s = np.minimum(polled.known_s[:, :1], readable_s) - faults.known_s
        is_zero = zero_s > MIN_KNOWN_S
        return SeriesTable(
            grid,
            np.zeros_like(zero_s),
            zero_s * is_zero,
            np.where(is_zero, 0.0, np.nan),
            polled.coarsest_s,
        )

    def _compute_gap_seconds(self, source: str, grid: Grid) -> np.typing.NDArray[np.float64]:
        gaps = merge_gaps(self._list_recorded_gaps(source, grid.start, grid.end), [])
        if not gaps:
            return np.zeros(len(grid))
        bounds = np.array([gap[:2] for gap in gaps])
        cumulative_s = np.cumsum(np.diff(bounds, prepend=bounds[:, :1]).ravel())
        return np.asarray(np.diff(np.interp(grid.edges, bounds.ravel(), cumulative_s)))


def _get_zeros_end(file_header: Header, reference_sensor: OwnerSeries) -> int:
    """Return the end of the row in which a fault file began, or 0 if it is a replacement."""
    if file_header.metadata.is_replacement:
        return 0
    started_at = file_header.metadata.started_at or file_header.last_update
    last_update = max(file_header.last_update, reference_sensor.get_newest_end() or 0)
    parts = plan_tier_ranges(
        tuple(rrd.get_tiers(file_header)), last_update, started_at - 1, started_at, STEP_S
    )
    return next((part.end for part in parts), started_at)


def find_unexplained_gaps(table: SeriesTable, column: int, until: int) -> list[Gap]:
    """Return the runs of unknown cells before `until`, as NOT_POLLED gaps."""
    is_unknown = np.concatenate(([False], table.known_s[:, column] == 0, [False]))
    bounds = table.grid.edges[np.flatnonzero(is_unknown[1:] != is_unknown[:-1])].reshape(-1, 2)
    gaps = [Gap(start, end, GapReason.NOT_POLLED) for start, end in bounds.tolist()]
    return clip_gaps(gaps, table.grid.start, until)
