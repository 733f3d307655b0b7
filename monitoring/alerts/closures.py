"""Decides whether an alert whose condition is absent has recovered or is no longer monitored."""

from monitoring.alerts.kinds import KINDS
from monitoring.alerts.models import Alert
from monitoring.alerts.port_down import PortDownDetector
from monitoring.alerts.recovery import Closure
from monitoring.alerts.targets import RuleTargets, find_enabled_rule
from monitoring.alerts.thresholds import ThresholdEvaluator
from monitoring.events import inventory_cache
from monitoring.events.inventory_cache import REMOVED_PORT_TIMEOUT_S, InventoryCache
from monitoring.inventory.models import Device

RULE_IS_OFF = "its rule was turned off"


class ClosureResolver:
    def __init__(
        self,
        inventory: InventoryCache,
        threshold_evaluator: ThresholdEvaluator,
        port_down: PortDownDetector,
    ) -> None:
        self._inventory = inventory
        self._threshold_evaluator = threshold_evaluator
        self._port_down = port_down

    def is_polled(self, device_id: int | None) -> bool:
        return device_id is None or device_id in self._inventory.devices

    def get_unmonitored_reason(self, alert: Alert, targets: list[RuleTargets], now: float) -> str:
        """Return an empty string if the subject of `alert` is still evaluated."""
        if not self.is_polled(alert.device_id):
            is_paused = Device.objects.exclude_removed().filter(pk=alert.device_id or 0).exists()
            return f"the device was {'paused' if is_paused else 'removed'}"
        if not find_enabled_rule(targets, alert.device_id, alert.port_id):
            return RULE_IS_OFF
        return self._get_port_reason(alert.kind, alert.port_id, now) if alert.port_id else ""

    def confirm_recovery(self, alert: Alert, absent_since: float) -> Closure | None:
        """Return None while there is no evidence either way."""
        threshold = self._threshold_evaluator.thresholds.get(alert.kind)
        if not threshold:
            return KINDS[alert.kind].confirm_recovery(alert, absent_since)
        owners = self._threshold_evaluator.get_owners(alert)
        ended_at = max((threshold.recovered_at.get(owner, 0) for owner in owners), default=0)
        if ended_at < alert.started_at:
            return Closure(unmonitored_reason="the device stopped reporting the value")
        return Closure(ended_at)

    def _get_port_reason(self, kind: str, port_id: int, now: float) -> str:
        ports = self._inventory.ports
        row = ports[port_id if port_id < len(ports) else 0]
        is_port_down_alert = kind == "link_down"
        requires_port_up = KINDS[kind].requires_port_up
        removed_at = row[inventory_cache.REMOVED_AT]
        timeout_s = REMOVED_PORT_TIMEOUT_S if is_port_down_alert else 0
        if not row[inventory_cache.DEVICE] or (removed_at and removed_at <= now - timeout_s):
            return "the port was removed from the interface table"
        if is_port_down_alert and not self._port_down.is_enabled(port_id):
            return "its rule does not apply to the port's role"
        if (is_port_down_alert or requires_port_up) and row[inventory_cache.IS_SHUT_DOWN]:
            return "the port was shut down"
        if requires_port_up and row[inventory_cache.IS_DOWN]:
            return "the port is down"
        return ""
