"""A chart as CSV, and all series of a link or device as one JSON document."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np

from collectors.store.layout import PORT, READING, TRAFFIC, FileLayout, ceil_to_step
from collectors.store.table import Grid
from monitoring.core.serializers import format_csv
from monitoring.core.times import Window
from monitoring.graphs.charts.sensors import build_sensor_key
from monitoring.graphs.charts.spec import Chart, serialize_gaps
from monitoring.inventory.models import Device, Sensor
from monitoring.timeseries.base import ReaderCache, Series
from monitoring.timeseries.links import LinkSeries
from monitoring.timeseries.sensors import SensorSeries


def format_chart_csv(chart: Chart, zone: ZoneInfo) -> bytes:
    columns = []
    for line in chart.lines:
        columns.append((f"{line.key}_mean", line.mean))
        if line.min is not None:
            columns.append((f"{line.key}_min", line.min))
        columns.append((f"{line.key}_max", line.max))
        columns.append((f"{line.key}_known_s", line.known_s))
    columns += [(band.label, band.mean) for band in chart.stack]
    times = [datetime.fromtimestamp(edge, zone).isoformat() for edge in chart.edges.tolist()]
    headings = ["from", "to", *(heading for heading, _ in columns)]
    rows = zip(times[:-1], times[1:], *(values.tolist() for _, values in columns), strict=True)
    return format_csv(headings, rows)


def serialize_link_series(
    series: LinkSeries, window: Window, points: int, readers: ReaderCache
) -> dict[str, Any]:
    grid = series.build_grid(window, points, TRAFFIC)
    entries = {
        source: _serialize_series(series, file, grid, column)
        | {"supported": series.supports_source(source)}
        for file in PORT.files
        for column, source in enumerate(file.sources)
    }
    capacity = [
        {"from": start, "to": end, "bps": bps}
        for start, end, bps in series.list_capacity_spans(grid.start, grid.end)
    ]
    if port := series.link.port:
        entries |= _serialize_sensors(list(port.sensors.select_related("device")), grid, readers)
    return _build_document(grid, entries) | {
        "capacity": capacity,
        "imported_ends": series.list_imported_ends(TRAFFIC, grid),
    }


def serialize_device_series(
    device: Device, window: Window, points: int, readers: ReaderCache
) -> dict[str, Any]:
    grid = readers.build_grid(window, points, READING)
    return _build_document(
        grid, _serialize_sensors(list(device.sensors.filter(port=None)), grid, readers)
    )


def _serialize_sensors(
    sensors: Sequence[Sensor], grid: Grid, readers: ReaderCache
) -> dict[str, dict[str, Any]]:
    entries = {}
    for sensor in sensors:
        series = SensorSeries(sensor, readers)
        entry = _serialize_series(series, series.file, grid, 0)
        entry |= {"kind": sensor.kind, "name": sensor.name}
        if sensor.sensor_type.low_is_bad:
            negated = SensorSeries(sensor, readers, negated=True)
            entry["min"] = 0 - negated.read_table(series.file, grid).peak[:, 0]
        entries[build_sensor_key(sensor)] = entry
    return entries


def _serialize_series(series: Series, file: FileLayout, grid: Grid, column: int) -> dict[str, Any]:
    table = series.read_table(file, grid)
    return {
        "mean": np.ascontiguousarray(table.mean[:, column]),
        "max": np.ascontiguousarray(table.peak[:, column]),
        "known_s": np.ascontiguousarray(table.known_s[:, column]),
        "resolution_s": max(grid.step_s, table.coarsest_s),
        "max_is_upper_bound": table.peak_is_bound,
        "gaps": serialize_gaps(series.list_gaps(file.sources[column], table, column)),
    }


def _build_document(grid: Grid, series: dict[str, dict[str, Any]]) -> dict[str, Any]:
    ends = np.arange(len(grid)) * grid.step_s + ceil_to_step(grid.start + 1, grid.step_s)
    gaps = next(iter(series.values()))["gaps"]
    return {
        "from": grid.start,
        "to": grid.end,
        "step": grid.step_s,
        "time": ends,
        "series": series,
        "gaps": gaps,
    }
