"""The series protocol, the per-request reader cache, and the attribution of gaps."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Protocol, Self
from zoneinfo import ZoneInfo

from django.http import QueryDict

from collectors.store.gaps import Gap, GapReason, clip_gaps, merge_gaps
from collectors.store.layout import (
    SENSOR,
    STEP_S,
    FileLayout,
    SeriesType,
    Tier,
    ceil_to_step,
    floor_to_step,
)
from collectors.store.reader import DeviceReader, OwnerSeries
from collectors.store.table import Grid, SeriesTable
from monitoring.core import runtime
from monitoring.core.times import Window, parse_time
from monitoring.inventory.models import Sensor

# The maximum delay from the end of an interval until its sample is committed.
_MAX_COMMIT_DELAY_S = 40
_UTC = ZoneInfo("UTC")


class Series(Protocol):
    @property
    def interval_s(self) -> int: ...

    def read_table(self, file: FileLayout, grid: Grid) -> SeriesTable: ...

    def list_gaps(self, source: str, table: SeriesTable, column: int) -> list[Gap]:
        """Return the gaps in `column` of `table`, with their reasons."""


class ReaderCache:
    """Caches one `DeviceReader` per device, and the current time, for one request."""

    def __init__(self) -> None:
        self.now = runtime.get_current_time()
        self.samples_until: int | None = None  # later samples read as unknown
        self._device_readers: dict[int, DeviceReader] = {}
        self._reference_sensor_ids: dict[int, int] = {}

    @classmethod
    def from_query(cls, query: QueryDict) -> Self:
        """Apply the `as_of` and `samples_until` parameters of `PageRange.build_export_query`."""
        readers = cls()
        if as_of := query.get("as_of"):
            readers.now = min(parse_time(as_of, readers.now, _UTC), readers.now)
            readers.samples_until = ceil_to_step(readers.now + 1, STEP_S)
        if text := query.get("samples_until"):
            samples_until = floor_to_step(parse_time(text, readers.now, _UTC), STEP_S)
            readers.samples_until = min(samples_until, readers.samples_until or samples_until)
        return readers

    def read_table(
        self, read: Callable[[Grid], SeriesTable], file: FileLayout, grid: Grid
    ) -> SeriesTable:
        """Return `read(grid)`, without the samples after `samples_until`."""
        if self.samples_until is None or self.samples_until >= grid.end:
            return read(grid)
        if self.samples_until <= grid.start:
            return SeriesTable.create_empty(grid, len(file.sources))
        return read(Grid(grid.start, self.samples_until, grid.step_s)).resample_to_grid(grid)

    def find_samples_until(
        self, all_series: Iterable[OwnerSeries], interval_s: int, end: float
    ) -> int | None:
        """Return the end of the newest complete step that all of `all_series` have.

        Return None if no sample before `end` can still be uncommitted.
        """
        if self.samples_until is not None:
            return self.samples_until
        if end < (threshold := self.now - interval_s - _MAX_COMMIT_DELAY_S):
            return None
        newest_ends = (series.get_newest_end() or 0 for series in all_series)
        recent_ends = [newest_end for newest_end in newest_ends if newest_end >= threshold]
        return floor_to_step(min(recent_ends, default=self.now), STEP_S)

    @contextmanager
    def limit_samples(self, samples_until: int | None) -> Iterator[None]:
        """Exclude samples after `samples_until`, so that a page's chart matches its exports."""
        previous_limit = self.samples_until
        self.samples_until = samples_until
        try:
            yield
        finally:
            self.samples_until = previous_limit

    def get_series(self, device_id: int, series_type: SeriesType, owner_id: int) -> OwnerSeries:
        if device_id not in self._device_readers:
            self._device_readers[device_id] = DeviceReader(runtime.get_series_store(), device_id)
        return self._device_readers[device_id].get_series(series_type, owner_id)

    def release_devices(self) -> None:
        """Free the polls and tables that have been read."""
        self._device_readers.clear()

    def get_reference_series(self, device_id: int) -> OwnerSeries:
        """Return the response-time series, which is known exactly when the device responded."""
        if device_id not in self._reference_sensor_ids:
            sensor = Sensor.objects.get(device=device_id, kind="response")
            self._reference_sensor_ids[device_id] = sensor.pk
        return self.get_series(device_id, SENSOR, self._reference_sensor_ids[device_id])

    def build_grid(
        self, window: Window, points: int, file: FileLayout, imported_s: int = 0
    ) -> Grid:
        """Return a grid of at most `points` cells, at a resolution retained for `window`.

        Imported rows, of length `imported_s`, never expire, so the tiers that can display them
        are treated as unlimited.
        """
        tiers = runtime.get_series_store().retention.list_tiers(file)
        if imported_s:
            finest_s = max(step_s for step_s, _ in tiers if step_s <= max(imported_s, STEP_S))
            tiers = [
                Tier(tier.step_s, int(self.now)) if tier.step_s >= finest_s else tier
                for tier in tiers
            ]
        return Grid.fit_range(window.start, window.end, points, tiers, self.now)


def list_lifetime_gaps(
    discovered_at: float, first_up_at: float | None, removed_at: float | None, grid: Grid
) -> list[Gap]:
    """Return the gaps before a port or sensor was discovered or first up, and after removal."""
    discovery_time = floor_to_step(discovered_at, STEP_S)
    up_time = first_up_at or grid.end
    never_up = []
    if up_time > discovered_at:
        never_up.append(Gap(discovery_time, ceil_to_step(up_time, STEP_S), GapReason.NEVER_UP))
    unmonitored = [Gap(0, discovery_time + _MAX_COMMIT_DELAY_S, GapReason.NOT_MONITORED)]
    if removed_at:
        unmonitored.append(
            Gap(floor_to_step(removed_at, STEP_S), grid.end, GapReason.NOT_MONITORED)
        )
    return merge_gaps(never_up, unmonitored)


def explain_gaps(recorded: list[Gap], unmonitored: list[Gap], missing: list[Gap]) -> list[Gap]:
    """Merge the `recorded` gaps with `missing`, which take any reason that `unmonitored` has."""
    explained = [part for gap in missing for part in clip_gaps(unmonitored, gap.start, gap.end)]
    return merge_gaps(recorded, merge_gaps(explained, missing))
