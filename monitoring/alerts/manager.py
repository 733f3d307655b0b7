"""Opens and closes alerts. Each notification is queued in the transaction of its change."""

from collections.abc import Iterable
from typing import NamedTuple

from django.db import transaction

from monitoring.alerts.closures import RULE_IS_OFF, ClosureResolver
from monitoring.alerts.conditions import AlertCondition
from monitoring.alerts.isolation import isolate_failure
from monitoring.alerts.kinds import KINDS
from monitoring.alerts.maintenance import find_silences
from monitoring.alerts.models import Alert
from monitoring.alerts.notifications import queue
from monitoring.alerts.recovery import Closure
from monitoring.alerts.suppression import find_topology_reasons
from monitoring.alerts.targets import RuleTargets, find_enabled_rule
from monitoring.core.queries import insert_instances, update_rows
from monitoring.inventory.models import Device, Port

# An alert that reopens within _FLAP_WINDOW_S is flapping, and then closes only after its condition
# has been absent for _FLAP_RECOVERY_S.
_FLAP_WINDOW_S = 1800
_FLAP_RECOVERY_S = 900
_DEBOUNCE_S = 30
# Devices behind one that has recovered need a poll or two to be seen as up.
_SUPPRESSION_GRACE_S = 60
_REVIEW_INTERVAL_S = 60

AlertKey = tuple[str, str]  # the kind and the subject


class _Onset(NamedTuple):
    first_seen_at: float
    started_at: float


class AlertManager:
    def __init__(self, resolver: ClosureResolver, now: float) -> None:
        self._resolver = resolver
        # An alert that opened while the clock was ahead could otherwise not end until that time.
        Alert.objects.filter(resolved_at=None, started_at__gt=now).update(
            started_at=now, opened_at=now
        )
        self.open_alerts = {
            (alert.kind, alert.subject): alert for alert in Alert.objects.filter(resolved_at=None)
        }
        self._conditions: dict[AlertKey, AlertCondition] = {}
        self._onsets: dict[AlertKey, _Onset] = {}
        self._last_seen = dict.fromkeys(self.open_alerts, now)
        self._absent_since: dict[AlertKey, float] = {}
        self._grace_started_at: dict[int, float] = {}  # by alert ID
        self._reviewed_at = 0.0
        self._down_devices: dict[int, float] = {}

    def update_alerts(
        self,
        conditions: Iterable[AlertCondition],
        targets: dict[str, list[RuleTargets]],
        now: float,
    ) -> None:
        """Reconcile the alerts with all current `conditions`. `targets` is keyed by alert kind."""
        self._conditions = {}
        delays_s: dict[AlertKey, int] = {}
        disabled_keys: set[AlertKey] = set()
        for condition in conditions:
            key = condition.kind, condition.subject
            rule = find_enabled_rule(
                targets[condition.kind], condition.device_id, condition.port_id
            )
            if not rule:
                disabled_keys.add(key)
            elif self._resolver.is_polled(condition.device_id):
                self._conditions[key] = condition
                delays_s[key] = rule.hold_s
        self._track_times(now)
        due_keys = [
            key
            for key, delay_s in delays_s.items()
            if key not in self.open_alerts and self._is_due(key, delay_s, now)
        ]
        closures = {
            self.open_alerts[key]: closure
            for key in self.open_alerts
            if key not in self._conditions
            and (closure := self._get_closure(key, targets[key[0]], key in disabled_keys, now))
        }
        down_devices = self._get_start_times("silent")
        is_waiting = self._grace_started_at or any(
            not (alert.notified_at or alert.held_for) for alert in self.open_alerts.values()
        )
        is_stale = self.open_alerts and abs(now - self._reviewed_at) >= _REVIEW_INTERVAL_S
        if due_keys or closures or is_waiting or is_stale or down_devices != self._down_devices:
            self._reviewed_at = now
            self._down_devices = down_devices
            with transaction.atomic():
                self._close_alerts(closures, now)
                alerts = _create_alerts(
                    [(self._conditions[key], self._onsets[key].started_at) for key in due_keys], now
                )
                self.open_alerts.update(zip(due_keys, alerts, strict=True))
                self._review_alerts(now)

    def _track_times(self, now: float) -> None:
        self._last_seen |= dict.fromkeys(self._conditions, now)
        # An absence shorter than _DEBOUNCE_S does not restart the delay.
        for key in self._last_seen.keys() - self._conditions.keys():
            if now - self._last_seen[key] >= _DEBOUNCE_S:
                self._onsets.pop(key, None)
            if key not in self._onsets and key not in self.open_alerts:
                del self._last_seen[key]
        for key in self._conditions.keys() - self._onsets.keys():
            self._onsets[key] = _Onset(now, min(self._conditions[key].started_at, now))
        self._absent_since = {
            key: self._absent_since.get(key, now)
            for key in self.open_alerts
            if key not in self._conditions or self._conditions[key].is_over
        }

    def _is_due(self, key: AlertKey, delay_s: int, now: float) -> bool:
        condition = self._conditions[key]
        onset = self._onsets[key]
        return condition.is_due or (
            now - onset.started_at >= delay_s
            and now - onset.first_seen_at >= min(delay_s, condition.min_observed_s)
        )

    def _get_start_times(self, kind: str) -> dict[int, float]:
        """Return the start time of each current condition of `kind`, by device or port ID."""
        return {
            int(key[1]): self._onsets[key].started_at for key in self._conditions if key[0] == kind
        }

    def _get_closure(
        self, key: AlertKey, targets: list[RuleTargets], is_disabled: bool, now: float
    ) -> Closure | None:
        alert = self.open_alerts[key]
        if reason := self._resolver.get_unmonitored_reason(alert, targets, now):
            return Closure(unmonitored_reason=reason)
        if is_disabled:
            return Closure(unmonitored_reason=RULE_IS_OFF)
        if now - self._last_seen[key] < _get_recovery_delay_s(alert):
            return None
        with isolate_failure(f"confirm the recovery of alert {alert.pk}"):
            return self._resolver.confirm_recovery(alert, self._absent_since[key])
        return None

    def _close_alerts(self, closures: dict[Alert, Closure], now: float) -> None:
        for alert, (ended_at, reason) in closures.items():
            alert.resolved_at = now
            alert.unmonitored_reason = reason
            alert.ended_at = ended_at and max(min(ended_at, now), alert.started_at)
            alert.save(update_fields=["resolved_at", "ended_at", "unmonitored_reason"])
            del self.open_alerts[alert.kind, alert.subject]
            self._onsets.pop((alert.kind, alert.subject), None)
        notified = [
            alert for alert in closures if alert.notified_at and KINDS[alert.kind].notifies_closure
        ]
        silences = find_silences(notified, now)
        for alert in notified:
            queue.queue_closing(alert, is_silenced=alert in silences or alert.needs_reminder)

    def _review_alerts(self, now: float) -> None:
        alerts = self.open_alerts.values()
        silences = find_silences(alerts, now)
        reasons = find_topology_reasons(
            alerts, silences, self._down_devices, self._get_start_times("link_down")
        )
        reasons |= {alert: f"Silenced: {silence.reason}" for alert, silence in silences.items()}
        previous_grace_starts = self._grace_started_at
        self._grace_started_at = {}
        changed_alerts = []
        due_alerts = []
        for key, alert in self.open_alerts.items():
            if key not in self._conditions:
                continue
            reason = reasons.get(alert, "")
            was_suppressed_by_topology = alert.held_for and not alert.needs_reminder
            if was_suppressed_by_topology and not reason:
                grace_started_at = previous_grace_starts.get(alert.pk, now)
                if now - grace_started_at < _SUPPRESSION_GRACE_S:
                    self._grace_started_at[alert.pk] = grace_started_at
                    continue
            is_due = not reason and (not alert.notified_at or alert.needs_reminder)
            if is_due:
                due_alerts.append(alert)
            if is_due or reason != alert.held_for:
                alert.held_for = reason
                alert.needs_reminder = alert in silences
                changed_alerts.append(alert)
        _notify_openings(due_alerts, now)
        if changed_alerts:
            update_rows(
                Alert,
                ["held_for", "needs_reminder", "notified_at"],
                (
                    (row.held_for, row.needs_reminder, row.notified_at, row.pk)
                    for row in changed_alerts
                ),
            )


def _get_recovery_delay_s(alert: Alert) -> float:
    if alert.is_flapping:
        return _FLAP_RECOVERY_S
    return _DEBOUNCE_S if KINDS[alert.kind].is_debounced else 0


def _notify_openings(alerts: list[Alert], now: float) -> None:
    """Queue the notifications of the `alerts` that no user has acknowledged."""
    if not alerts:
        return
    acknowledged = Alert.objects.filter(resolved_at=None).exclude(acknowledged_by="")
    acknowledged_ids = set(acknowledged.values_list("pk", flat=True))
    queue.queue_openings([alert for alert in alerts if alert.pk not in acknowledged_ids])
    for alert in alerts:
        alert.notified_at = now


def _create_alerts(onsets: list[tuple[AlertCondition, float]], now: float) -> list[Alert]:
    """Store an alert for each condition and start time. One fault can open thousands."""
    if not onsets:
        return []
    devices = Device.objects.in_bulk({condition.device_id or 0 for condition, _ in onsets})
    ports = Port.objects.select_related("device", "link").in_bulk(
        {condition.port_id or 0 for condition, _ in onsets}
    )
    recent_recoveries = Alert.objects.filter(
        resolved_at__range=(now - _FLAP_WINDOW_S, now), unmonitored_reason=""
    )
    flapping_keys = set(recent_recoveries.values_list("kind", "subject"))
    alerts = []
    for condition, started_at in onsets:
        port_id = condition.port_id
        target = ports[port_id] if port_id else devices.get(condition.device_id or 0)
        alert = Alert(
            kind=condition.kind,
            subject=condition.subject,
            device_id=condition.device_id,
            port_id=port_id,
            text=_describe_condition(condition, target),
            page=condition.page or (target.get_absolute_url() if target else ""),
            started_at=started_at,
            opened_at=now,
            is_flapping=(condition.kind, condition.subject) in flapping_keys,
        )
        alerts.append(alert)
    insert_instances(Alert, alerts)
    return alerts


def _describe_condition(condition: AlertCondition, target: Device | Port | None) -> str:
    detail = condition.detail
    if isinstance(target, Port) and condition.kind == "link_down":
        detail = ", ".join(filter(None, [target.role, target.alias, detail]))
    elif isinstance(target, Device) and condition.kind == "silent":
        detail = target.down_reason
    return ": ".join(str(part) for part in (KINDS[condition.kind].title, target, detail) if part)
