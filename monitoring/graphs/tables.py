"""Rows for the tables of ports, links and sensors."""

from dataclasses import dataclass, replace

import numpy as np

from collectors.store.layout import CRC, DISCARDS, ERRORS, TRAFFIC
from collectors.store.table import SeriesTable
from monitoring.core import units
from monitoring.core.times import Window
from monitoring.graphs.charts.sensors import build_sensor_style
from monitoring.graphs.rendering import sparklines
from monitoring.inventory.models import Port, Sensor
from monitoring.timeseries.base import ReaderCache
from monitoring.timeseries.links import LinkSeries
from monitoring.timeseries.sensors import SensorSeries
from monitoring.timeseries.summary import read_latest_values


@dataclass
class PortRow:
    """None means unknown."""

    port: Port
    sparklines: list[str]
    now_bps: list[float | None]
    peak_bps: float | None
    discards: float | None
    errors: float | None
    crc_errors: float | None
    traffic: SeriesTable | None = None

    @property
    def peak_percent(self) -> float | None:
        capacity_bps = self.port.capacity_bps
        if self.peak_bps is None or not capacity_bps:
            return None
        return self.peak_bps / capacity_bps * 100


@dataclass
class SensorRow:
    sensor: Sensor
    sparklines: list[str]
    current_text: str
    worst_text: str


def build_port_row(port: Port, window: Window, readers: ReaderCache) -> PortRow:
    if not port.first_up_at:
        return PortRow(port, [], [None, None], None, None, None, None)
    return _build_row(port, LinkSeries.from_port(port, readers), window, readers)


def build_sensor_row(sensor: Sensor, window: Window, readers: ReaderCache) -> SensorRow:
    style = build_sensor_style(sensor.kind, sensor.sensor_type)

    def format_value(value: float | None) -> str:
        return units.format_quantity(
            None if value is None else value * style.scale, style.display_unit
        )

    series = SensorSeries(sensor, readers, negated=style.low_is_bad)
    table = series.read_table(
        series.file, readers.build_grid(window, sparklines.POINTS, series.file)
    )
    if style.low_is_bad:
        table = replace(table, peak=-table.peak)
    if style.total_type:
        total = _sum_counts(table)
        worst_text = units.UNKNOWN if total is None else f"{units.format_count(total)} total"
    elif style.low_is_bad and table.known_s.any():
        worst_text = format_value(float(np.nanmin(table.peak)))
    else:
        worst_text = format_value(table.max_peak)
    current_value = read_latest_values(SensorSeries(sensor, readers), series.file, readers.now)[0]
    paths = sparklines.build_paths(table, style.ceiling)
    return SensorRow(sensor, paths, format_value(current_value), worst_text)


def build_link_row(series: LinkSeries, window: Window, readers: ReaderCache) -> PortRow:
    """The row's `port` is an unsaved placeholder with the total capacity of the members."""
    capacities = [port.capacity_bps for port in series.ports]
    capacity_bps = None if None in capacities else sum(filter(None, capacities))
    return _build_row(Port(speed_bps=capacity_bps), series, window, readers)


def build_member_rows(
    members: list[Port], window: Window, readers: ReaderCache
) -> list[tuple[PortRow, list[float | None]]]:
    """Pair each row with its inbound and outbound percentage of the traffic.

    The percentages cover only the time in which all `members` were measured.
    """
    rows = [build_port_row(port, window, readers) for port in members]
    tables = {row.port: row.traffic for row in rows if row.traffic}
    common_s = np.minimum.reduce([table.known_s for table in tables.values()] or [np.zeros(2)])
    volumes = {port: np.nansum(table.mean * common_s, axis=0) for port, table in tables.items()}
    totals = sum(volumes.values(), np.zeros(2))

    def compute_percentages(port: Port) -> list[float | None]:
        if port not in volumes:
            return [None, None]
        return [
            volume / total * 100 if total else None
            for volume, total in zip(volumes[port], totals, strict=True)
        ]

    return [(row, compute_percentages(row.port)) for row in rows]


def _build_row(port: Port, series: LinkSeries, window: Window, readers: ReaderCache) -> PortRow:
    grid = readers.build_grid(window, sparklines.POINTS, TRAFFIC)
    traffic = series.read_table(TRAFFIC, grid)
    return PortRow(
        port=port,
        sparklines=sparklines.build_paths(traffic),
        now_bps=read_latest_values(series, TRAFFIC, readers.now),
        peak_bps=traffic.max_peak,
        discards=_sum_counts(series.read_table(DISCARDS, grid)),
        errors=_sum_counts(series.read_table(ERRORS, grid)),
        crc_errors=_sum_counts(series.read_table(CRC, grid)),
        traffic=traffic,
    )


def _sum_counts(table: SeriesTable) -> float | None:
    return float(table.total.sum()) if table.known_s.any() else None
