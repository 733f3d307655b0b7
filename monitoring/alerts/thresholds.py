"""Feeds polled samples to the alert thresholds and to the anomaly detector."""

from collections.abc import Iterable, Iterator

import numpy as np
from numpy.typing import NDArray

from collectors.events.anomalies import AnomalyDetector, AnomalySample, Floats, Owners
from collectors.events.thresholds import Threshold
from monitoring.alerts import rules
from monitoring.alerts.conditions import AlertCondition
from monitoring.alerts.kinds import KINDS, PortMetric, SensorMetric, get_threshold_specs
from monitoring.alerts.models import Alert
from monitoring.alerts.targets import RuleTargets
from monitoring.core import units
from monitoring.events import inventory_cache
from monitoring.events.inventory_cache import InventoryCache


class ThresholdEvaluator:
    """Holds one `Threshold` per alert kind. An owner is a port ID or a sensor ID, by metric."""

    def __init__(self, inventory: InventoryCache) -> None:
        self._inventory = inventory
        self._specs = get_threshold_specs()
        # Most violations persist unchanged, and formatting a level is slow.
        self._conditions: dict[tuple[str, int, float, float], AlertCondition] = {}
        self.detector = AnomalyDetector()
        self.thresholds = {
            kind: Threshold(spec.recovery_weight) for kind, spec in self._specs.items()
        }

    def apply_rules(self, targets_by_kind: dict[str, list[RuleTargets]]) -> None:
        ports = self._inventory.ports
        sensors = self._inventory.sensors
        self._conditions = {}  # their devices and ports may have changed
        for kind, threshold in self.thresholds.items():
            if self._has_port_metric(kind):
                device_ids = ports[:, inventory_cache.DEVICE]
                port_ids = np.arange(len(ports), dtype=float)
                is_excluded = (device_ids == 0) | (ports[:, inventory_cache.REMOVED_AT] > 0)
            else:
                device_ids = sensors[:, inventory_cache.DEVICE]
                port_ids = sensors[:, inventory_cache.PORT]
                is_excluded = device_ids == 0
            parameters = rules.build_parameter_table(targets_by_kind[kind], device_ids, port_ids)
            parameters[is_excluded] = np.nan
            threshold.set_settings(parameters)

    def find_conditions(self) -> Iterable[AlertCondition]:
        violations = [
            (kind, owner, level, threshold.get_start_time(owner))
            for kind, threshold in self.thresholds.items()
            for owner, level in threshold.open_levels.items()
        ]
        self._conditions = {
            violation: self._conditions.get(violation) or self._build_condition(*violation)
            for violation in violations
        }
        return self._conditions.values()

    def _build_condition(
        self, kind: str, owner: int, level: float, started_at: float
    ) -> AlertCondition:
        spec = self._specs[kind]
        if self._has_port_metric(kind):
            device_id = int(self._inventory.ports[owner, inventory_cache.DEVICE])
            port_id = owner
        else:
            device_id, port_id, _ = map(int, self._inventory.sensors[owner])
        # A device's CPUs share one alert, as do a port's optical lanes.
        return AlertCondition(
            kind,
            str(port_id or device_id),
            device_id,
            port_id or None,
            units.format_quantity(level * spec.sign, spec.unit),
            started_at=started_at,
            is_due=True,
        )

    def get_owners(self, alert: Alert) -> list[int]:
        """Return the port, or the sensors, whose samples decide a threshold alert."""
        metric = self._specs[alert.kind].metric
        if isinstance(metric, PortMetric):
            return [alert.port_id or 0]
        row = (alert.device_id, alert.port_id or 0, self._get_sensor_code(metric))
        return list(np.flatnonzero((self._inventory.sensors == row).all(1)).tolist())

    def restart_unknown_timeouts(self) -> None:
        """Keep a down device's series monitored, since the outage has its own alert."""
        down_ids = {pk for pk, state in self._inventory.devices.items() if state.down_since}
        for kind, threshold in self.thresholds.items() if down_ids else ():
            rows = self._inventory.ports if self._has_port_metric(kind) else self._inventory.sensors
            for owner in threshold.open_levels:
                if rows.item(owner, inventory_cache.DEVICE) in down_ids:
                    threshold.restart_unknown_timeout(owner)

    def process_port_samples(
        self, end: int, owners: Owners, spans_s: Floats, values: Floats
    ) -> Iterator[AnomalySample]:
        """Evaluate the samples that end at `end`, and return those that are anomalous."""
        if owners.max() >= len(self._inventory.ports):
            is_cached = owners < len(self._inventory.ports)
            owners = owners[is_cached]
            spans_s = spans_s[is_cached]
            values = values[is_cached]
        ports = self._inventory.ports[owners]
        capacities = ports[:, inventory_cache.CAPACITY]
        capacities = np.where(capacities > 0, capacities, np.nan)
        for kind, spec in self._specs.items():
            if isinstance(spec.metric, PortMetric):
                levels = spec.metric.compute_levels(values, capacities)
                self.thresholds[kind].evaluate_samples(end, owners, spans_s, levels)
        return self.detector.detect_port_anomalies(
            end, owners, spans_s, values, capacities, ports[:, inventory_cache.IS_IMPORTANT]
        )

    def process_sensor_samples(
        self, end: int, owners: Owners, spans_s: Floats, values: Floats
    ) -> Iterator[AnomalySample]:
        """Like `process_port_samples`, but nothing is evaluated until the result is iterated."""
        all_sensors = self._inventory.sensors
        sensors = all_sensors[np.where(owners < len(all_sensors), owners, 0)]
        for kind, spec in self._specs.items():
            if not isinstance(metric := spec.metric, SensorMetric):
                continue
            rows = np.flatnonzero(sensors[:, inventory_cache.KIND] == self._get_sensor_code(metric))
            if not len(rows):
                continue
            levels = values[rows, 0]
            signed_levels = levels * spec.sign
            if KINDS[kind].requires_port_up:
                is_down = self._get_down_mask(sensors[rows, inventory_cache.PORT])
                signed_levels = np.where(is_down, -np.inf, signed_levels)
                levels = np.where(is_down, np.nan, levels)
            self.thresholds[kind].evaluate_samples(end, owners[rows], spans_s[rows], signed_levels)
            if detect_anomalies := metric.detect_anomalies:
                yield from detect_anomalies(self.detector, end, owners[rows], spans_s[rows], levels)

    def _has_port_metric(self, kind: str) -> bool:
        return isinstance(self._specs[kind].metric, PortMetric)

    def _get_sensor_code(self, metric: SensorMetric) -> int:
        """Return the value that the inventory's KIND column has for the sensors of `metric`."""
        return self._inventory.sensor_kinds.index(metric.sensor_kind) + 1

    def _get_down_mask(self, port_ids: Floats) -> NDArray[np.bool_]:
        return np.asarray(self._inventory.ports[port_ids.astype(int), inventory_cache.IS_DOWN] > 0)
