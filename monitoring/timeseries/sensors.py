"""The series of a sensor, and the pointwise maximum of several series."""

from collections.abc import Sequence
from functools import partial, reduce

import numpy as np

from collectors.store.gaps import Gap
from collectors.store.layout import STEP_S, FileLayout, ceil_to_step, floor_to_step
from collectors.store.reader import find_unexplained_gaps
from collectors.store.table import Grid, SeriesTable
from monitoring.inventory.models import Sensor
from monitoring.timeseries.base import ReaderCache, Series, explain_gaps, list_lifetime_gaps


class SensorSeries:
    """With `negated`, values are sign-inverted, so that the table's peaks are the minima."""

    def __init__(self, sensor: Sensor, readers: ReaderCache, *, negated: bool = False) -> None:
        self.sensor = sensor
        self._readers = readers
        self._negated = negated
        series_type = sensor.sensor_type.series_type
        self.file = series_type.files[0]
        self._series = readers.get_series(sensor.device_id, series_type, sensor.pk)

    @property
    def interval_s(self) -> int:
        return self.sensor.device.interval_s

    def find_samples_until(self, end: float) -> int | None:
        """See `Readers.find_samples_until`."""
        series = self._series
        if self.file.is_created_on_first_fault:
            series = self._readers.get_reference_series(self.sensor.device_id)
        return self._readers.find_samples_until([series], self.interval_s, end)

    def read_table(self, file: FileLayout, grid: Grid) -> SeriesTable:
        return self._readers.read_table(partial(self._read_table, file), file, grid)

    def _read_table(self, file: FileLayout, grid: Grid) -> SeriesTable:
        if self._negated:
            return self._series.read_negated_table(file, grid)
        if not file.is_created_on_first_fault:
            return self._series.read_table(file, grid)
        # Missing rows mean a count of zero only while the sensor was being polled.
        start = max(grid.start, ceil_to_step(self.sensor.discovered_at + self.interval_s, STEP_S))
        end = min(grid.end, floor_to_step(self.sensor.removed_at or grid.end, STEP_S))
        if start >= end:
            return self._series.read_stored_table(file, grid)
        unpolled_grids = [
            Grid(*bounds, grid.step_s)
            for bounds in ((grid.start, start), (end, grid.end))
            if bounds[0] < bounds[1]
        ]
        polled_table = self._series.read_table(
            file,
            Grid(start, end, grid.step_s),
            reference_sensor=self._readers.get_reference_series(self.sensor.device_id),
        )
        return reduce(
            SeriesTable.merge_disjoint,
            [
                self._series.read_stored_table(file, part, strict=True).resample_to_grid(grid)
                for part in unpolled_grids
            ],
            polled_table.resample_to_grid(grid),
        )

    def list_gaps(self, source: str, table: SeriesTable, column: int) -> list[Gap]:
        grid = table.grid
        sensor = self.sensor
        until = self.find_samples_until(grid.end) or grid.end
        removed_at = sensor.removed_at or sensor.device.removed_at
        return explain_gaps(
            self._series.list_gaps(source, grid.start, grid.end),
            list_lifetime_gaps(sensor.discovered_at, sensor.discovered_at, removed_at, grid),
            find_unexplained_gaps(table, column, until),
        )


class MaxSeries:
    """The pointwise maximum of `members`, such as the CPUs of a device."""

    def __init__(self, members: Sequence[Series]) -> None:
        self._members = members

    @property
    def interval_s(self) -> int:
        return self._members[0].interval_s

    def read_table(self, file: FileLayout, grid: Grid) -> SeriesTable:
        tables = [member.read_table(file, grid) for member in self._members]
        mean = np.fmax.reduce([table.mean for table in tables])
        known_s = np.maximum.reduce([table.known_s for table in tables])
        peak = np.fmax.reduce([table.peak for table in tables])
        coarsest_s = max(table.coarsest_s for table in tables)
        return SeriesTable(grid, np.nan_to_num(mean * known_s), known_s, peak, coarsest_s)

    def list_gaps(self, source: str, table: SeriesTable, column: int) -> list[Gap]:
        return self._members[0].list_gaps(source, table, column)
