"""Describes an anomaly within a window, in a sentence that omits its location."""

from typing import NamedTuple
from zoneinfo import ZoneInfo

from collectors.events.anomalies import AnomalyType
from monitoring.core import units
from monitoring.core.times import Window, format_time
from monitoring.core.units import Unit
from monitoring.events.models import Anomaly
from monitoring.graphs.charts.legends import format_period
from monitoring.incidents import outages
from monitoring.incidents.anomalies import WindowAnomaly
from monitoring.incidents.measurements import Measurements, get_stored_measurements, measure_anomaly
from monitoring.inventory.models import Port
from monitoring.timeseries.base import ReaderCache


class Description(NamedTuple):
    anomaly: WindowAnomaly
    measurements: Measurements
    text: str


def describe_anomaly(
    anomaly: WindowAnomaly, window: Window, readers: ReaderCache, zone: ZoneInfo
) -> Description | None:
    """None if `window` lies in a gap between the anomaly's discards or errors."""
    measurements = measure_anomaly(anomaly, window, readers)
    if anomaly.kind in (AnomalyType.DISCARDS, AnomalyType.CRC) and measurements.total == 0:
        return None
    if anomaly.kind == AnomalyType.DEVICE_DOWN:
        text = _describe_outage(*_find_outage_bounds(anomaly, window), anomaly, window, zone)
    elif anomaly.port and anomaly.kind == AnomalyType.FLAP:
        text = _describe_flaps(anomaly, anomaly.port, window, readers.now, zone)
    elif measurements.total is None and measurements.peak is None:
        stored_text = _format_measurements(anomaly, get_stored_measurements(anomaly))
        time_range = format_period(anomaly.start // 1, anomaly.end // 1, zone)
        text = f"No samples are stored for this range. Over {time_range}: {stored_text}"
    else:
        text = _format_measurements(anomaly, measurements)
        if anomaly.start < window.start:
            text += ". It started before this range"
        if anomaly.end > window.end:
            text += ". It continued after this range"
    return Description(anomaly, measurements, text)


def _format_measurements(anomaly: WindowAnomaly, measurements: Measurements) -> str:
    direction = f"{anomaly.direction}bound"
    utilisation = units.format_quantity(
        measurements.utilisation and measurements.utilisation * 100, Unit.PERCENT
    )
    count = units.format_count(measurements.total or 0)
    window_text = ""
    if (measurements.window_total or 0) >= (measurements.total or 0) + 1:
        window_text = f" (of {units.format_count(measurements.window_total or 0)} in this range)"
    match anomaly.kind:
        case AnomalyType.BURST:
            peak = units.format_quantity(measurements.peak, Unit.BITS_PER_SECOND)
            volume = units.format_quantity(measurements.total, Unit.BYTES)
            return f"An {direction} burst of up to {peak} ({utilisation}), {volume}"
        case AnomalyType.DISCARDS:
            text = f"{count} {direction} discards{window_text}"
            if measurements.has_low_utilisation:
                text += f", at a utilisation of only {utilisation}: probably microbursts"
            return text
        case AnomalyType.CRC:
            text = f"{count} CRC errors{window_text}"
            if measurements.utilisation is not None:
                text += f", at a utilisation of up to {utilisation}"
            return text
        case AnomalyType.SPEED:
            return (
                f"Speed changed to {units.format_quantity(measurements.peak, Unit.BITS_PER_SECOND)}"
            )
        case AnomalyType.CPU:
            return f"CPU up to {units.format_quantity(measurements.peak, Unit.PERCENT)}"
        case AnomalyType.RX_POWER:
            return f"Rx power fell to {units.format_quantity(measurements.peak, 'dBm')}"
        case _:
            return "Rebooted"


def _find_outage_bounds(anomaly: WindowAnomaly, window: Window) -> tuple[float, float]:
    """Extend a device's outage through its daily `Anomaly` rows outside `window`."""
    start = anomaly.start
    end = anomaly.end
    rows = Anomaly.objects.filter(kind=AnomalyType.DEVICE_DOWN, device=anomaly.device)
    while start <= window.start and (earlier := rows.filter(end=start, start__lt=start).first()):
        start = earlier.start
    while end >= window.end and (later := rows.filter(start=end, end__gt=end).first()):
        end = later.end
    return start, end


def _describe_outage(
    start: float, end: float, anomaly: WindowAnomaly, window: Window, zone: ZoneInfo
) -> str:
    duration = units.format_duration(end - start)
    text = f"Down for {duration}, {format_period(start // 1, end // 1, zone)}"
    if anomaly.is_ongoing:
        text = f"Down since {format_time(start // 1, zone)}, and ongoing: {duration} so far"
    if start < window.start or end > window.end:
        text += f"; {units.format_duration(_get_overlap_s(start, end, window))} of it in this range"
    return text


def _describe_flaps(
    anomaly: WindowAnomaly, port: Port, window: Window, now: float, zone: ZoneInfo
) -> str:
    if not (spans := anomaly.down_spans):
        if outages.was_shut_down(port, anomaly.start, anomaly.end):
            return "Was shut down, or enabled after a shutdown"
        return "Its status changed, but no outage is recorded in this range"
    last = spans[-1]
    sentences = []
    if len(spans) > 1:
        down_s = sum(_get_overlap_s(span.start, span.end, window) for span in spans)
        sentences.append(f"{len(spans):,} outages, for {units.format_duration(down_s)} in total")
    if last.end >= now and not anomaly.is_ongoing:
        sentences = [f"{len(spans) - 1:,} earlier outages"] if len(spans) > 1 else []
        sentences.append(f"Down from {format_time(last.start // 1, zone)} until polling stopped")
    elif anomaly.is_ongoing or len(spans) == 1:
        sentences.append(_describe_outage(last.start, last.end, anomaly, window, zone))
    return ". ".join(sentences)


def _get_overlap_s(start: float, end: float, window: Window) -> float:
    return min(end, window.end) - max(start, window.start)
