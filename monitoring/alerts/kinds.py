"""The alert kinds. To add one, add an entry to KINDS.

An entry has either a `threshold` on polled samples, or `checks` that find its conditions.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from collectors.events import anomalies
from collectors.events.anomalies import AnomalyDetector, AnomalySample, Floats, Owners
from collectors.store.layout import CRC, DISCARDS, TRAFFIC, FileLayout
from monitoring.alerts import conditions, recovery, self_checks
from monitoring.alerts.conditions import AlertCondition
from monitoring.alerts.models import Alert
from monitoring.alerts.port_down import PortDownDetector
from monitoring.alerts.recovery import Closure
from monitoring.alerts.targets import RuleTargets
from monitoring.core.units import Unit
from monitoring.events.inventory_cache import InventoryCache

_SLOW_CHECK_INTERVAL_S = 120
# Spans two runs of a slow check, since the first may run while Peakhold is starting.
_SLOW_CHECK_DELAY_S = 180


class PortMetric(NamedTuple):
    file: FileLayout  # read by a rule's preview
    # Takes rows of PORT.sources and capacities in b/s. Returns levels in the threshold's unit.
    compute_levels: Callable[[Floats, Floats], Floats]


class SensorMetric(NamedTuple):
    sensor_kind: str
    detect_anomalies: (
        Callable[[AnomalyDetector, int, Owners, Floats, Floats], Iterable[AnomalySample]] | None
    ) = None


@dataclass(frozen=True, kw_only=True)
class ThresholdSpec:
    """A metric, with the default rule's threshold (`limit`) and recovery threshold."""

    metric: PortMetric | SensorMetric
    unit: str  # a `Unit` or a sensor's unit, for display only
    limit: float
    clears_at: float
    is_lower_bound: bool = False
    # What one second past the recovery threshold subtracts from the time in violation. Below 1,
    # a fault that appears in every other poll still alerts.
    recovery_weight: float = 1

    @property
    def sign(self) -> int:
        """The factor that makes a worse level a higher one."""
        return -1 if self.is_lower_bound else 1


class CheckContext(NamedTuple):
    now: float
    inventory: InventoryCache
    port_down: PortDownDetector
    targets: list[RuleTargets]  # of the rules of the check's kind, widest first


@dataclass(frozen=True)
class ConditionCheck:
    name: str  # unique, and logged if the check fails
    find_conditions: Callable[[CheckContext], Iterable[AlertCondition]]
    interval_s: float = 0  # 0 runs it in every evaluation


@dataclass(frozen=True, kw_only=True)
class AlertKind:
    title: str
    hold_s: int  # the default rule's delay
    target: Literal["port", "device", "site"] = "port"  # what an override can select
    threshold: ThresholdSpec | None = None
    checks: tuple[ConditionCheck, ...] = ()
    # Without a threshold: takes an alert and the time since which its condition has been absent.
    # It returns None to keep the alert open.
    confirm_recovery: Callable[[Alert, float], Closure | None] = recovery.assume_recovery
    anomaly_kind: str = ""  # the recorded anomalies that a rule's preview starts from
    is_debounced: bool = False  # a brief absence of the condition does not close the alert
    requires_port_up: bool = False  # a port that is down is not monitored
    notifies_closure: bool = True


def _compute_utilisation(values: Floats, capacities: Floats) -> Floats:
    bps = np.fmax(values[:, 0], values[:, 1])
    # A port that is down may have no speed, and its alert must still recover.
    return np.where(bps == 0, 0, bps / capacities * 100)


def _compute_discard_rate(values: Floats, _capacities: Floats) -> Floats:
    inbound, outbound = anomalies.select_discards(values).T
    # If one direction is NaN, the other counts alone.
    return np.asarray(np.fmax(inbound + outbound, np.fmax(inbound, outbound)) * 60)


def _compute_crc_rate(values: Floats, _capacities: Floats) -> Floats:
    return anomalies.select_crc_errors(values) * 60


# The keys, of at most 16 characters, are stored in Rule, Alert and Silence: never change one.
KINDS = {
    "silent": AlertKind(
        title="Device down",
        hold_s=60,
        target="device",
        checks=(
            ConditionCheck(
                "devices", lambda context: conditions.find_down_devices(context.inventory)
            ),
        ),
        confirm_recovery=recovery.confirm_device_recovery,
        anomaly_kind="silence",
        is_debounced=True,
    ),
    "link_down": AlertKind(
        title="Port down",
        hold_s=60,
        checks=(
            ConditionCheck("ports", lambda context: context.port_down.find_conditions(context.now)),
        ),
        confirm_recovery=recovery.confirm_port_recovery,
        is_debounced=True,
    ),
    "utilisation": AlertKind(
        title="High utilisation",
        hold_s=600,
        threshold=ThresholdSpec(
            metric=PortMetric(TRAFFIC, _compute_utilisation),
            unit=Unit.PERCENT,
            limit=90,
            clears_at=80,
        ),
        anomaly_kind="burst",
    ),
    "drops": AlertKind(
        title="Discards",
        hold_s=300,
        threshold=ThresholdSpec(
            metric=PortMetric(DISCARDS, _compute_discard_rate),
            unit=Unit.PER_MINUTE,
            limit=100,
            clears_at=10,
            recovery_weight=0.5,
        ),
        anomaly_kind="drops",
    ),
    "crc": AlertKind(
        title="CRC errors",
        hold_s=60,
        threshold=ThresholdSpec(
            metric=PortMetric(CRC, _compute_crc_rate),
            unit=Unit.PER_MINUTE,
            limit=1,
            clears_at=0,
            recovery_weight=0.5,
        ),
        anomaly_kind="crc",
    ),
    "cpu": AlertKind(
        title="High CPU",
        hold_s=300,
        target="device",
        threshold=ThresholdSpec(
            metric=SensorMetric("cpu", AnomalyDetector.detect_high_cpu),
            unit=Unit.PERCENT,
            limit=90,
            clears_at=75,
        ),
        anomaly_kind="cpu",
    ),
    "light": AlertKind(
        title="Low Rx power",
        hold_s=120,
        threshold=ThresholdSpec(
            metric=SensorMetric("rx_power", AnomalyDetector.detect_low_rx_power),
            unit="dBm",
            limit=-14,
            clears_at=-13,
            is_lower_bound=True,
        ),
        anomaly_kind="light",
        requires_port_up=True,
    ),
    "duplex": AlertKind(
        title="Duplex mismatch",
        hold_s=_SLOW_CHECK_DELAY_S,
        checks=(
            ConditionCheck(
                "duplex",
                lambda context: conditions.find_duplex_mismatches(context.targets),
                _SLOW_CHECK_INTERVAL_S,
            ),
        ),
        confirm_recovery=recovery.confirm_duplex_recovery,
        is_debounced=True,
        requires_port_up=True,
    ),
    "exporter": AlertKind(
        title="No flows received",
        hold_s=_SLOW_CHECK_DELAY_S,
        target="device",
        checks=(
            ConditionCheck(
                "flow exporters", lambda _: conditions.find_idle_exporters(), _SLOW_CHECK_INTERVAL_S
            ),
        ),
        confirm_recovery=recovery.confirm_exporter_recovery,
    ),
    "route": AlertKind(
        title="Route changed",
        hold_s=0,
        target="site",
        checks=(
            ConditionCheck(
                "routes",
                lambda context: conditions.find_route_changes(context.now),
                _SLOW_CHECK_INTERVAL_S,
            ),
        ),
        notifies_closure=False,
    ),
    "peakhold": AlertKind(
        title="System health",
        hold_s=_SLOW_CHECK_DELAY_S,
        target="site",
        checks=(
            ConditionCheck(
                "processes, disk and zones",
                lambda context: self_checks.find_conditions(context.inventory, context.now),
            ),
            ConditionCheck(
                "flow storage", lambda context: self_checks.find_flow_losses(context.now)
            ),
            ConditionCheck(
                "damaged files", lambda _: self_checks.find_damaged_files(), _SLOW_CHECK_INTERVAL_S
            ),
        ),
    ),
}


def get_threshold_specs() -> dict[str, ThresholdSpec]:
    return {key: kind.threshold for key, kind in KINDS.items() if kind.threshold}


def list_sensor_kinds() -> list[str]:
    """Return the sensor kinds that any threshold reads."""
    metrics = (spec.metric for spec in get_threshold_specs().values())
    return sorted({metric.sensor_kind for metric in metrics if isinstance(metric, SensorMetric)})
