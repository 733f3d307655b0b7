"""An anomaly's peak, total and utilisation within a window.

The stored values are of its whole duration, so an anomaly that the window clips is measured again
from the samples.
"""

from typing import NamedTuple

from collectors.events.anomalies import LOW_UTILISATION, AnomalyType
from collectors.store.layout import PORT, TRAFFIC
from monitoring.core.times import Window
from monitoring.events import anomalies
from monitoring.events.models import Anomaly
from monitoring.incidents.anomalies import WindowAnomaly
from monitoring.inventory.models import Port
from monitoring.paths.analysis.load import LinkLoad
from monitoring.timeseries.base import ReaderCache
from monitoring.timeseries.links import LinkSeries
from monitoring.timeseries.sensors import MaxSeries, SensorSeries

_POINT_COUNT = 200  # as in a report, so that both read the same rows
_SENSOR_KINDS = {AnomalyType.CPU: "cpu", AnomalyType.RX_POWER: "rx_power"}


class Measurements(NamedTuple):
    """None is unknown."""

    peak: float | None = None  # in the unit of `Anomaly.peak`
    total: float | None = None  # bytes, or a count
    utilisation: float | None = None  # the highest, as a fraction of the capacity
    window_total: float | None = None  # the window's count, if other anomalies add to it

    @property
    def has_low_utilisation(self) -> bool:
        return self.utilisation is not None and self.utilisation < LOW_UTILISATION


def get_stored_measurements(anomaly: WindowAnomaly) -> Measurements:
    """Over its whole duration."""
    if not anomaly.records:
        return Measurements()
    utilisations = [record.load for record in anomaly.records if record.load is not None]
    total = sum(record.total for record in anomaly.records)
    return Measurements(_get_peak_record(anomaly).peak, total, max(utilisations, default=None))


def measure_anomaly(anomaly: WindowAnomaly, window: Window, readers: ReaderCache) -> Measurements:
    measurements = get_stored_measurements(anomaly)
    clipped = anomaly.clip_to_window(window)
    is_clipped = (clipped.start, clipped.end) != (anomaly.start, anomaly.end)
    if is_clipped and anomaly.kind in _SENSOR_KINDS:
        if not clipped.start < _get_peak_record(anomaly).peak_at <= clipped.end:
            return Measurements(_read_sensor_peak(anomaly, clipped, readers))
    elif anomaly.port and anomaly.kind in (
        AnomalyType.BURST,
        AnomalyType.DISCARDS,
        AnomalyType.CRC,
    ):
        series = LinkSeries.from_link(anomaly.port.link, readers)
        if is_clipped:
            measurements = _measure_traffic(anomaly, series, clipped, measurements)
        if anomaly.kind != AnomalyType.BURST:
            measurements = _count_faults(
                anomaly, anomaly.port, series, window, measurements, is_clipped
            )
    return measurements


def _get_peak_record(anomaly: WindowAnomaly) -> Anomaly:
    sign = -1 if anomaly.kind == AnomalyType.RX_POWER else 1
    return max(anomaly.records, key=lambda record: sign * record.peak)


def _read_sensor_peak(anomaly: WindowAnomaly, window: Window, readers: ReaderCache) -> float | None:
    is_low_bad = anomaly.kind == AnomalyType.RX_POWER
    sensors = anomaly.device.sensors.filter(kind=_SENSOR_KINDS[anomaly.kind], port=anomaly.port)
    if not (series := [SensorSeries(sensor, readers, negated=is_low_bad) for sensor in sensors]):
        return None
    file = series[0].file
    peak = (
        MaxSeries(series).read_table(file, readers.build_grid(window, _POINT_COUNT, file)).max_peak
    )
    return -peak if peak and is_low_bad else peak


def _measure_traffic(
    anomaly: WindowAnomaly, series: LinkSeries, window: Window, stored: Measurements
) -> Measurements:
    load = LinkLoad(series.build_grid(window, _POINT_COUNT, TRAFFIC), series, anomaly.direction)
    percent = load.max_utilisation_percent
    utilisation = _clamp_value(None if percent is None else percent / 100, stored.utilisation)
    if anomaly.kind != AnomalyType.BURST:
        return Measurements(utilisation=utilisation)
    volume_bytes = float(load.rates.total.sum()) / 8 if load.has_samples else None
    peak_bps = load.peak.bps if load.peak else None
    return Measurements(
        _clamp_value(peak_bps, stored.peak), _clamp_value(volume_bytes, stored.total), utilisation
    )


def _clamp_value(measured: float | None, stored: float | None) -> float | None:
    """Limit `measured` to `stored`, since a consolidated row may extend beyond the anomaly."""
    return measured if measured is None or stored is None else min(measured, stored)


def _count_faults(
    anomaly: WindowAnomaly,
    port: Port,
    series: LinkSeries,
    window: Window,
    measurements: Measurements,
    is_clipped: bool,
) -> Measurements:
    source = "crc_errors" if anomaly.kind == AnomalyType.CRC else f"{anomaly.direction}_discards"
    window_total = _read_count(series, source, window)
    other_records = (
        anomalies.filter_anomalies(window)
        .filter(kind=anomaly.kind, port=port, direction=anomaly.direction, end__gt=window.start)
        .exclude(pk__in=[record.pk for record in anomaly.records])
    )
    if other_records.exists():
        total = (
            _read_count(series, source, anomaly.clip_to_window(window))
            if is_clipped
            else measurements.total
        )
        return measurements._replace(total=total, window_total=window_total)
    # The stored count lags during an anomaly, but stays exact when its rows are coarse.
    totals = [total for total in (window_total, measurements.total) if total is not None]
    return measurements._replace(total=max(totals, default=None))


def _read_count(series: LinkSeries, source: str, window: Window) -> float | None:
    file = PORT.get_file_layout(source)
    table = series.read_table(file, series.build_grid(window, _POINT_COUNT, TRAFFIC))
    column = file.sources.index(source)
    return float(table.total[:, column].sum()) if table.known_s[:, column].any() else None
