"""The `watcher` process: reads new polls, records anomalies, and opens and closes alerts."""

import logging
import threading
from collections import defaultdict
from collections.abc import Iterator
from itertools import chain

import numpy as np
from django.conf import settings

from collectors.events.anomalies import AnomalySample, AnomalyType
from collectors.files import write_atomically
from collectors.store import layout
from collectors.store.layout import PORT, STEP_S
from monitoring.alerts import rules
from monitoring.alerts.closures import ClosureResolver
from monitoring.alerts.conditions import AlertCondition
from monitoring.alerts.isolation import isolate_failure
from monitoring.alerts.kinds import KINDS, CheckContext, list_sensor_kinds
from monitoring.alerts.manager import AlertManager
from monitoring.alerts.models import Rule
from monitoring.alerts.port_down import PortDownDetector
from monitoring.alerts.targets import RuleTargets
from monitoring.alerts.thresholds import ThresholdEvaluator
from monitoring.core import heartbeats, runtime
from monitoring.core.prepared_queries import prepare_query
from monitoring.events import inventory_cache
from monitoring.events.inventory_cache import DeviceState, InventoryCache
from monitoring.events.recorder import DEDUPLICATION_WINDOW_S, MAX_CLOCK_SKEW_S, AnomalyRecorder
from monitoring.inventory.models import PortAttribute

logger = logging.getLogger(__name__)

_POLL_BATCH_SIZE = 4000
_BASELINE_SAVE_INTERVAL_S = 1800
_SCOPE_RELOAD_INTERVAL_S = 300
_BOOT_TIME_TOLERANCE_S = 120
# Older polls were read before a restart, and the recorder no longer holds their anomalies.
_MAX_POLL_AGE_S = DEDUPLICATION_WINDOW_S / 2


def run_evaluator(stop: threading.Event) -> None:
    """Evaluate every STEP_S until `stop` is set."""
    clock = runtime.get_series_store().clock
    evaluator = None
    while True:
        heartbeats.report_progress("watcher")
        try:
            evaluator = evaluator or AlertEvaluator()
            evaluator.run_step()
        except Exception as error:  # a restart of the process would not help
            logger.error("Alert evaluation failed, and will be retried: %r", error)
            evaluator = None  # its state may be ahead of the database
        heartbeats.report_progress("watcher")
        if stop.wait(clock.to_real_seconds(STEP_S)):
            return


class AlertEvaluator:
    """A new instance rereads the recent polls, and so reaches the state of its predecessor."""

    def __init__(self) -> None:
        now = runtime.get_current_time()
        self._store = runtime.get_series_store()
        self._inventory = InventoryCache(list_sensor_kinds())
        self._inventory.refresh()
        self._port_down = PortDownDetector(self._inventory)
        self.threshold_evaluator = ThresholdEvaluator(self._inventory)
        self.recorder = AnomalyRecorder(self._inventory, now, self._port_down.is_enabled)
        self._resolver = ClosureResolver(self._inventory, self.threshold_evaluator, self._port_down)
        self._manager = AlertManager(self._resolver, now)
        self._last_poll_id = 0
        self._evaluated_at = now
        self._select_rule_revisions = prepare_query(
            lambda: Rule.objects.values_list("pk", "revision")
        )
        self._rule_revisions: object = None
        self._inventory_version: object = None
        self._targets: dict[str, list[RuleTargets]] = {}
        self._conditions_by_check: dict[str, list[AlertCondition]] = {}
        self._last_run_at = {"baselines": now}
        self._baseline_path = settings.STATE_DIR / "usual.npz"
        if self._baseline_path.exists():
            with isolate_failure(f"load the baselines from {self._baseline_path}"):
                self._load_baselines()
        self._restore_open_thresholds()
        self._refresh_rules(now)

    def run_step(self) -> None:
        """Evaluate the polls and the inventory changes since the last call."""
        now = runtime.get_current_time()
        previous_devices = self._inventory.devices
        if now < self._evaluated_at - MAX_CLOCK_SKEW_S:
            self._discard_future_state(now)
        self._evaluated_at = now
        changes = self._inventory.refresh()
        self._refresh_rules(now)
        with isolate_failure("read the recent polls"):
            self._read_polls(now)
        self.recorder.add_samples(self._detect_state_anomalies(previous_devices, changes, now))
        self.recorder.save_anomalies(now)
        self._run_checks(now)
        self.threshold_evaluator.restart_unknown_timeouts()
        conditions = [
            *self.threshold_evaluator.find_conditions(),
            *chain.from_iterable(self._conditions_by_check.values()),
        ]
        self._manager.update_alerts(conditions, self._targets, now)
        if self._claim_if_due("baselines", _BASELINE_SAVE_INTERVAL_S, now):
            with isolate_failure(f"write {self._baseline_path}"):
                self.save_baselines()

    def save_baselines(self) -> None:
        detector = self.threshold_evaluator.detector
        with (
            write_atomically(self._baseline_path, fsync=False) as temp_path,
            temp_path.open("wb") as file,
        ):
            np.savez(file, bps=detector.baseline_bps, light=detector.baseline_dbm)

    def _load_baselines(self) -> None:
        with self._baseline_path.open("rb") as file, np.load(file) as arrays:
            bps = arrays["bps"]
            rx_power = arrays["light"]
        if (bps.shape[1:], rx_power.shape[1:]) != ((3, 2), (3, 1)):
            raise ValueError(f"unexpected shapes {bps.shape} and {rx_power.shape}")
        detector = self.threshold_evaluator.detector
        detector.baseline_bps = bps
        detector.baseline_dbm = rx_power

    def _refresh_rules(self, now: float) -> None:
        rule_revisions = self._select_rule_revisions()
        inventory_version = (self._inventory.revision, len(self._inventory.ports))
        has_overrides = any(len(targets) > 1 for targets in self._targets.values())
        is_stale = rule_revisions != self._rule_revisions or (
            has_overrides and self._claim_if_due("scopes", _SCOPE_RELOAD_INTERVAL_S, now)
        )
        if is_stale:
            self._targets = rules.load_targets()
        if is_stale or inventory_version != self._inventory_version:
            self.threshold_evaluator.apply_rules(self._targets)
            self._port_down.apply_rules(self._targets["link_down"])
        self._rule_revisions = rule_revisions
        self._inventory_version = inventory_version

    def _run_checks(self, now: float) -> None:
        """A check that is not due, or that fails, retains its previous conditions."""
        for key, kind in KINDS.items():
            context = CheckContext(now, self._inventory, self._port_down, self._targets[key])
            for check in kind.checks:
                if self._claim_if_due(check.name, check.interval_s, now):
                    with isolate_failure(f"check {check.name}"):
                        self._conditions_by_check[check.name] = list(check.find_conditions(context))

    def _claim_if_due(self, task: str, interval_s: float, now: float) -> bool:
        """Return whether `task` is due, and if so record `now` as its last run."""
        is_due = abs(now - self._last_run_at.get(task, 0)) >= interval_s
        if is_due:
            self._last_run_at[task] = now
        return is_due

    def _restore_open_thresholds(self) -> None:
        for alert in self._manager.open_alerts.values():
            if threshold := self.threshold_evaluator.thresholds.get(alert.kind):
                for owner in self.threshold_evaluator.get_owners(alert):
                    threshold.reopen_violation(owner, 0, alert.started_at)

    def _discard_future_state(self, now: float) -> None:
        """After the clock steps back, future timestamps would block anomalies and alerts."""
        self.recorder = AnomalyRecorder(self._inventory, now, self._port_down.is_enabled)
        self._manager = AlertManager(self._resolver, now)

    def _read_polls(self, now: float) -> None:
        while polls := self._store.recent.list_all_polls_after(
            self._last_poll_id, _POLL_BATCH_SIZE
        ):
            heartbeats.report_progress("watcher")
            self._last_poll_id = polls[-1][0]
            batches = defaultdict(list)
            for _, name, end, is_provisional, blob in polls:
                if now - _MAX_POLL_AGE_S < end <= now + MAX_CLOCK_SKEW_S:
                    batches[end, name, is_provisional].append(blob)
            for (end, name, is_provisional), blobs in sorted(batches.items()):
                with isolate_failure(f"evaluate a batch of {name} polls"):
                    self._evaluate_polls(
                        end, layout.SERIES_TYPES[name], bool(is_provisional), blobs
                    )
            if len(polls) < _POLL_BATCH_SIZE:
                return

    def _evaluate_polls(
        self, end: int, series_type: layout.SeriesType, is_provisional: bool, blobs: list[bytes]
    ) -> None:
        records = np.frombuffer(b"".join(blobs), series_type.record_dtype)
        if not len(records):
            return
        owners = records["owner"].astype(np.intp)
        spans_s = records["span_s"].astype(float)
        values = records["values"]
        if series_type is not PORT:
            samples = self.threshold_evaluator.process_sensor_samples(end, owners, spans_s, values)
        else:
            if is_provisional:  # its error counts are real, but its traffic peaks may be false
                values = values.copy()
                values[:, :2] = np.nan
            samples = self.threshold_evaluator.process_port_samples(end, owners, spans_s, values)
        self.recorder.add_samples(samples)

    def _detect_state_anomalies(
        self,
        previous_devices: dict[int, DeviceState],
        changes: list[inventory_cache.AttributeChange],
        now: float,
    ) -> Iterator[AnomalySample]:
        for device_id, state in self._inventory.devices.items():
            if state.down_since:
                yield AnomalySample(AnomalyType.DEVICE_DOWN, device_id, "", state.down_since, now)
            previous_boot = previous_devices.get(device_id, state).booted_at
            booted_at = state.booted_at
            if previous_boot and booted_at and booted_at > previous_boot + _BOOT_TIME_TOLERANCE_S:
                yield AnomalySample(AnomalyType.REBOOT, device_id, "", booted_at, booted_at)
        for port_id, kind, changed_at, value in changes:
            if kind == PortAttribute.Kind.STATUS:
                yield AnomalySample(AnomalyType.FLAP, port_id, "", changed_at, changed_at, amount=1)
            elif (
                kind != PortAttribute.Kind.ADMIN_STATUS
                and isinstance(value, int)
                and PortAttribute.objects.filter(port=port_id, kind=kind, until=changed_at).exists()
            ):
                yield AnomalySample(AnomalyType.SPEED, port_id, "", changed_at, changed_at, value)
