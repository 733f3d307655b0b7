"""The charts of sensors, one per sensor kind."""

from collections.abc import Sequence

import numpy as np
from django.utils.text import slugify

from collectors.profiles.sensor_types import SensorKind
from collectors.store.layout import FileLayout
from collectors.store.table import Grid, SeriesTable
from monitoring.core.times import Window
from monitoring.core.units import Unit
from monitoring.graphs.charts.spec import Chart, Line, Style, serialize_visible_gaps
from monitoring.inventory.models import Sensor
from monitoring.timeseries.base import ReaderCache
from monitoring.timeseries.sensors import MaxSeries, SensorSeries
from monitoring.timeseries.summary import summarise_column

_MAX_LINES = 4
# The display unit and scale of the kinds that are not displayed in their stored unit.
_DISPLAY_UNITS = {"response": ("ms", 1000), "uptime": ("days", 1 / 86400)}
_PERCENT = "percent"
# The codes, for `Chart.unit` and series keys, of the profile units that are not their own code.
_UNIT_CODES: dict[str, str] = {Unit.PERCENT: _PERCENT}


def build_sensor_style(kind: str, sensor_type: SensorKind) -> Style:
    if sensor_type.is_count:
        return Style(sensor_type.title, "1/s", Unit.PER_MINUTE, 60, "count")
    display_unit, scale = _DISPLAY_UNITS.get(kind, (sensor_type.unit, 1))
    unit = _get_unit_code(sensor_type)
    return Style(
        sensor_type.title,
        unit,
        display_unit,
        scale,
        ceiling=100 if unit == _PERCENT else None,
        low_is_bad=sensor_type.low_is_bad,
    )


def build_sensor_key(sensor: Sensor) -> str:
    """Return the sensor's series key in exports, such as `cpu_12_percent` or `uptime_s`."""
    sensor_type = sensor.sensor_type
    unit = "per_s" if sensor_type.is_count else slugify(_get_unit_code(sensor_type))
    sensor_id = str(sensor.pk) if sensor.oids else ""
    return "_".join(filter(None, (sensor.kind, sensor_id, unit)))


def build_sensor_chart(
    kind: str,
    sensor_type: SensorKind,
    sensors: Sequence[Sensor],
    subject: str,
    window: Window,
    points: int,
    readers: ReaderCache,
) -> Chart:
    file = sensor_type.series_type.files[0]
    grid = readers.build_grid(window, points, file)
    chart = Chart.create_empty(kind, build_sensor_style(kind, sensor_type), subject, grid)
    # Negated where low is bad, so that the peak is always the worst value.
    series_by_sensor = {
        sensor: SensorSeries(sensor, readers, negated=sensor_type.low_is_bad) for sensor in sensors
    }
    sample_ends = (series.find_samples_until(grid.end) for series in series_by_sensor.values())
    chart.samples_until = max(filter(None, sample_ends), default=None)
    with readers.limit_samples(chart.samples_until):
        _add_lines(chart, series_by_sensor, file, grid, readers)
    return chart


def _get_unit_code(sensor_type: SensorKind) -> str:
    return _UNIT_CODES.get(sensor_type.unit, sensor_type.unit)


def _group_sensors(
    series_by_sensor: dict[Sensor, SensorSeries], file: FileLayout, grid: Grid
) -> list[list[Sensor]]:
    """Return one group per line. Beyond `_MAX_LINES`, all but the worst share the last line."""
    sensors = list(series_by_sensor)
    if len(sensors) <= _MAX_LINES:
        return [[sensor] for sensor in sensors]
    peaks = {
        sensor: np.fmax.reduce(series.read_table(file, grid).peak, axis=None, initial=-np.inf)
        for sensor, series in series_by_sensor.items()
    }
    worst_sensors = sorted(sensors, key=lambda sensor: -peaks[sensor])[: _MAX_LINES - 1]
    groups = [[sensor] for sensor in sensors if sensor in worst_sensors]
    return [*groups, [sensor for sensor in sensors if sensor not in worst_sensors]]


def _add_lines(
    chart: Chart,
    series_by_sensor: dict[Sensor, SensorSeries],
    file: FileLayout,
    grid: Grid,
    readers: ReaderCache,
) -> None:
    for group in _group_sensors(series_by_sensor, file, grid):
        members = [series_by_sensor[sensor] for sensor in group]
        series = MaxSeries(members)
        table = series.read_table(file, grid)
        summary = summarise_column(series, file, table, 0, readers)
        if len(group) == 1:
            key = build_sensor_key(group[0])
            label = group[0].name
        else:
            key = f"other_{chart.name}"
            label = f"{'Lowest' if chart.low_is_bad else 'Highest'} of the other {len(group)}"
            summary.total = _sum_totals([member.read_table(file, grid) for member in members])
        chart.add_line(key, label, table, 0, summary)
        if chart.low_is_bad:
            unnegated = MaxSeries([SensorSeries(sensor, readers) for sensor in group])
            _restore_sign(chart.lines[-1], unnegated.read_table(file, grid))
        if len(chart.lines) == 1:
            chart.gaps = serialize_visible_gaps(series.list_gaps(file.sources[0], table, 0))


def _sum_totals(tables: list[SeriesTable]) -> float | None:
    if not any(table.known_s.any() for table in tables):
        return None
    return sum(float(table.total.sum()) for table in tables)


def _restore_sign(line: Line, unnegated_table: SeriesTable) -> None:
    """Invert a line that was read negated. `0 - x`, unlike `-x`, never gives -0.0."""
    line.mean = 0 - line.mean
    line.min = 0 - line.max
    line.max = unnegated_table.peak[:, 0].copy()
    summary = line.summary
    if summary.mean is not None:
        summary.mean = 0 - summary.mean
    if summary.peak is not None:
        summary.peak = 0 - summary.peak
    summary.total = None
