"""Replays stored samples, to preview a rule or to backfill anomalies."""

import heapq
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
from django.db.models import Count, QuerySet

from collectors.events.anomalies import Floats
from collectors.events.thresholds import Threshold
from collectors.store.layout import (
    CRC,
    DAY_S,
    DISCARDS,
    PORT,
    STEP_S,
    TRAFFIC,
    FileLayout,
    floor_to_step,
)
from collectors.store.table import Grid
from monitoring.alerts import port_down, rules
from monitoring.alerts.evaluator import AlertEvaluator
from monitoring.alerts.kinds import PortMetric, ThresholdSpec, list_sensor_kinds
from monitoring.alerts.models import Rule
from monitoring.alerts.scopes import Members
from monitoring.alerts.targets import RuleTargets
from monitoring.core.times import Window
from monitoring.events import anomalies
from monitoring.events.inventory_cache import InventoryCache
from monitoring.events.models import Anomaly
from monitoring.inventory import port_attributes
from monitoring.inventory.models import Device, Port, PortRole, Sensor
from monitoring.timeseries.base import ReaderCache
from monitoring.timeseries.links import LinkSeries
from monitoring.timeseries.sensors import SensorSeries

MAX_PREVIEW_SERIES = 60
_PREVIEW_PERIOD_S = 7 * DAY_S
_ANOMALY_FILES = (TRAFFIC, DISCARDS, CRC)


class PreviewAlert(NamedTuple):
    target: Device | Port
    start: float
    end: float | None


class Preview(NamedTuple):
    alerts: list[PreviewAlert]
    # Of ports or sensors. Both are 0 if no samples are replayed.
    replayed_count: int = 0
    covered_count: int = 0


def backfill_anomalies(window: Window) -> None:
    """Record the anomalies in samples that were never evaluated. All are held in memory."""
    evaluator = AlertEvaluator()
    readers = ReaderCache()
    grid = _build_grid(window)
    ports = list(Port.objects.exclude(first_up_at=None).select_related("device"))
    sensors = list(Sensor.objects.filter(kind__in=list_sensor_kinds()).select_related("device"))
    port_values = [_read_port_values(port, grid, readers, _ANOMALY_FILES) for port in ports]
    sensor_values = [_read_sensor_values(sensor, grid, readers) for sensor in sensors]
    sources = (
        (evaluator.threshold_evaluator.process_port_samples, ports, port_values),
        (evaluator.threshold_evaluator.process_sensor_samples, sensors, sensor_values),
    )
    feeds = [
        (process_samples, np.array([owner.pk for owner in owners]), np.stack(values, 1))
        for process_samples, owners, values in sources
        if values and len(grid)
    ]
    for index, end in enumerate(grid.edges[1:].tolist()):
        for process_samples, owner_ids, values in feeds:
            spans_s = np.full(len(owner_ids), float(STEP_S))
            evaluator.recorder.add_samples(process_samples(end, owner_ids, spans_s, values[index]))
    evaluator.recorder.save_anomalies(window.end)
    evaluator.save_baselines()


def preview_rule(rule: Rule, members: Members | None) -> Preview | None:
    """Return the alerts that `rule` would have opened in the last week.

    The result is None for an alert kind whose conditions are not recorded.
    """
    readers = ReaderCache()
    kind = rule.alert_kind
    window = Window(readers.now - _PREVIEW_PERIOD_S, readers.now)
    targets = RuleTargets.from_members(rule, members)
    if rule.kind == "link_down":
        return _preview_port_down(targets, window)
    recorded = anomalies.filter_anomalies(window).filter(kind=kind.anomaly_kind)
    if kind.threshold:
        owners = _list_covered_owners(targets, kind.threshold)
        replayed_ids = _select_owners(owners, kind.target == "device", recorded)
        grid = _build_grid(window)
        alerts = [
            alert
            for owner_id in replayed_ids
            for alert in _replay_threshold(rule, kind.threshold, owner_id, grid, readers)
        ]
        return Preview(_sort_newest_first(alerts), len(replayed_ids), len(owners))
    if not kind.anomaly_kind:
        return None
    alerts = [
        PreviewAlert(anomaly.port or anomaly.device, anomaly.start, anomaly.end)
        for anomaly in recorded.select_related("port__device", "port__link", "device")
        if anomaly.end - anomaly.start >= rule.hold_s
        and targets.covers(anomaly.device_id, anomaly.port_id)
    ]
    return Preview(alerts)


def _preview_port_down(targets: RuleTargets, window: Window) -> Preview:
    inventory = InventoryCache()
    inventory.refresh()
    detector = port_down.PortDownDetector(inventory)
    detector.apply_rules([targets])
    port_ids = np.flatnonzero(detector.get_enabled_mask()).tolist()
    outages = port_down.find_outages(port_ids, window)
    ports = Port.objects.select_related("device", "link").in_bulk(outages)
    alerts = [
        PreviewAlert(ports[port_id], start, end if end < window.end else None)
        for port_id, spans in outages.items()
        for start, end, _ in spans
        if end - start >= targets.rule.hold_s
    ]
    return Preview(_sort_newest_first(alerts))


def _list_covered_owners(targets: RuleTargets, spec: ThresholdSpec) -> list[tuple[Any, ...]]:
    """Return each covered port's or sensor's ID, device ID, port ID and port role."""
    rows: Iterable[tuple[Any, ...]]
    if isinstance(spec.metric, PortMetric):
        ports = Port.objects.filter(removed_at=None, device__removed_at=None).order_by()
        rows = ports.exclude(first_up_at=None).values_list("pk", "device", "pk", "role")
    else:
        sensors = Sensor.objects.filter(kind=spec.metric.sensor_kind, removed_at=None)
        rows = sensors.values_list("pk", "device", "port", "port__role")
    return [row for row in rows if targets.covers(row[1], row[2])]


def _select_owners(
    owners: list[tuple[Any, ...]], is_by_device: bool, recorded: QuerySet[Anomaly]
) -> list[int]:
    """Return the IDs of the `owners` with the most `recorded` anomalies."""
    group_field = "device" if is_by_device else "port"
    anomaly_counts = dict(recorded.values_list(group_field).annotate(Count("pk")))
    access = PortRole.ACCESS.value
    ranks = (
        (-anomaly_counts.get(port_id or device_id, 0), role == access, owner_id)
        for owner_id, device_id, port_id, role in owners
    )
    return [owner_id for *_, owner_id in heapq.nsmallest(MAX_PREVIEW_SERIES, ranks)]


def _replay_threshold(
    rule: Rule, spec: ThresholdSpec, owner_id: int, grid: Grid, readers: ReaderCache
) -> Iterator[PreviewAlert]:
    target: Device | Port
    if isinstance(spec.metric, PortMetric):
        target = Port.objects.select_related("device", "link").get(pk=owner_id)
        values = _read_port_values(target, grid, readers, [spec.metric.file])
        levels = spec.metric.compute_levels(values, _load_capacities(target, grid))
    else:
        sensor = Sensor.objects.select_related("device", "port").get(pk=owner_id)
        target = sensor.port or sensor.device
        levels = _read_sensor_values(sensor, grid, readers)[:, 0]
    threshold = Threshold(spec.recovery_weight)
    threshold.set_settings(np.array([rules.get_parameters(rule)]))
    for start, end in threshold.replay_samples(grid.edges[1:], STEP_S, levels * spec.sign):
        yield PreviewAlert(target, start, end)


def _sort_newest_first(alerts: list[PreviewAlert]) -> list[PreviewAlert]:
    return sorted(alerts, key=lambda alert: -alert.start)


def _build_grid(window: Window) -> Grid:
    return Grid(floor_to_step(window.start, STEP_S), floor_to_step(window.end, STEP_S), STEP_S)


def _read_port_values(
    port: Port, grid: Grid, readers: ReaderCache, files: Iterable[FileLayout]
) -> Floats:
    """Return a row of PORT.sources for each cell of `grid`, with NaN outside `files`."""
    values = np.full((len(grid), len(PORT.sources)), np.nan, order="F")  # read by column
    series = LinkSeries.from_port(port, readers)
    for file in files:
        values[:, PORT.get_columns(file)] = series.read_table(file, grid).mean
    return values


def _read_sensor_values(sensor: Sensor, grid: Grid, readers: ReaderCache) -> Floats:
    series = SensorSeries(sensor, readers)
    return series.read_table(series.file, grid).mean


def _load_capacities(port: Port, grid: Grid) -> Floats:
    """Return the port's capacity in each cell of `grid`, or NaN."""
    capacities = np.full(len(grid), np.nan)
    for start, end, bps in port_attributes.load_capacities([port.pk], grid.start, grid.end)[
        port.pk
    ]:
        first, last = np.searchsorted(grid.edges[1:], (start, end), "right")
        capacities[first:last] = bps or np.nan
    return capacities
