"""Merges anomaly samples into anomalies, and stores them."""

import math
from collections.abc import Callable, Iterable

from django.db import connection, transaction

from collectors.events.anomalies import AnomalySample, AnomalyType
from collectors.store.layout import DAY_S, HOUR_S
from monitoring.core import runtime
from monitoring.events import inventory_cache
from monitoring.events.anomalies import is_microburst
from monitoring.events.models import Anomaly

RETENTION_DAYS = 1100
# Longer than polls are retained, so that processing a poll twice changes nothing.
DEDUPLICATION_WINDOW_S = 2 * HOUR_S
MAX_CLOCK_SKEW_S = 300  # a timestamp further ahead was stored while the clock was wrong
# Samples that are at most this far apart belong to one anomaly.
_MAX_GAPS_S = {
    AnomalyType.BURST: 60,
    AnomalyType.CPU: 120,
    AnomalyType.DEVICE_DOWN: 60,
    AnomalyType.REBOOT: 0,
    AnomalyType.SPEED: 0,
}
_DEFAULT_MAX_GAP_S = 600
_DEVICE_KINDS = {AnomalyType.REBOOT, AnomalyType.DEVICE_DOWN}
_SENSOR_KINDS = {AnomalyType.CPU, AnomalyType.RX_POWER}
_MIN_ACCESS_PORT_FLAPS = 4
_UPDATE_INTERVAL_S = 60  # for anomalies that are already stored
_FIXED_WEIGHTS: dict[str, float] = {
    AnomalyType.DEVICE_DOWN: 80,
    AnomalyType.REBOOT: 60,
    AnomalyType.FLAP: 55,
    AnomalyType.CPU: 35,
    AnomalyType.SPEED: 30,
}

type _AnomalyKey = tuple[str, int, int | None, str]  # kind, device ID, port ID, direction


class AnomalyRecorder:
    """`alerts_when_down` tells whether a port ID has a port-down alert rule."""

    def __init__(
        self,
        inventory: inventory_cache.InventoryCache,
        since: float,
        alerts_when_down: Callable[[int], bool],
    ) -> None:
        self._inventory = inventory
        self._alerts_when_down = alerts_when_down
        recent = Anomaly.objects.filter(
            end__range=(since - DEDUPLICATION_WINDOW_S, since + MAX_CLOCK_SKEW_S)
        )
        self._latest: dict[_AnomalyKey, Anomaly] = {
            (anomaly.kind, anomaly.device_id, anomaly.port_id, anomaly.direction): anomaly
            for anomaly in recent.order_by("end")
        }
        # Both hold anomalies with unsaved changes: the latest of each key, and earlier ones.
        self._changed: dict[_AnomalyKey, Anomaly] = {}
        self._finished: list[Anomaly] = []
        self._saved_at = -math.inf

    def add_samples(self, samples: Iterable[AnomalySample]) -> None:
        """Extend or start an anomaly for each sample, in memory."""
        for sample in samples:
            device_id, port_id = self._locate_sample(sample)
            if not device_id:
                continue
            key = (sample.kind, device_id, port_id, sample.direction)
            anomaly = self._latest.get(key)
            if anomaly and sample.end <= anomaly.end:
                is_same_cpu_poll = sample.kind == AnomalyType.CPU and sample.end == anomaly.end
                if is_same_cpu_poll and sample.level > anomaly.peak:  # another CPU of the device
                    anomaly.peak = sample.level
                    self._changed[key] = anomaly
                continue
            if not anomaly or not _is_continuation(anomaly, sample):
                if key in self._changed:
                    self._finished.append(self._changed.pop(key))
                previous_end = anomaly.end if anomaly else 0
                anomaly = Anomaly(
                    kind=sample.kind,
                    device_id=device_id,
                    port_id=port_id,
                    direction=sample.direction,
                    start=max(sample.start, sample.end - Anomaly.MAX_DURATION_S, previous_end),
                    peak=sample.level,
                    peak_at=sample.end,
                    total=0,
                )
                self._latest[key] = anomaly
            _extend_anomaly(anomaly, sample)
            self._changed[key] = anomaly

    def save_anomalies(self, now: float) -> None:
        """Save the pending changes if an anomaly is new, or else every `_UPDATE_INTERVAL_S`."""
        pending = [*self._finished, *self._changed.values()]
        new_anomalies = [
            anomaly for anomaly in pending if not anomaly.pk and self._is_notable(anomaly)
        ]
        is_update_due = pending and abs(now - self._saved_at) >= _UPDATE_INTERVAL_S
        if not new_anomalies and not is_update_due:
            return
        for anomaly in pending:
            anomaly.weight = self._compute_weight(anomaly)
        with transaction.atomic():
            _update_anomalies([anomaly for anomaly in pending if anomaly.pk])
            Anomaly.objects.bulk_create(new_anomalies)
        self._saved_at = now
        self._finished = []
        self._changed = {}
        self._latest = {
            key: anomaly
            for key, anomaly in self._latest.items()
            if anomaly.end > now - DEDUPLICATION_WINDOW_S
        }

    def _locate_sample(self, sample: AnomalySample) -> tuple[int, int | None]:
        """Return the device ID, which is 0 if the owner is not polled, and the port ID."""
        if sample.kind in _DEVICE_KINDS:
            return sample.owner, None
        if sample.kind in _SENSOR_KINDS:
            device_id, port_id, _ = self._inventory.sensors[sample.owner].tolist()
            return int(device_id), int(port_id) or None
        return int(self._inventory.ports.item(sample.owner, inventory_cache.DEVICE)), sample.owner

    def _is_important(self, anomaly: Anomaly) -> bool:
        if not anomaly.port_id:
            return True
        return bool(self._inventory.ports.item(anomaly.port_id, inventory_cache.IS_IMPORTANT))

    def _is_notable(self, anomaly: Anomaly) -> bool:
        """False for a few flaps of an access port, whose host may be powered off daily."""
        if anomaly.kind != AnomalyType.FLAP or anomaly.total >= _MIN_ACCESS_PORT_FLAPS:
            return True
        port_id = anomaly.port_id or 0
        is_access = self._inventory.ports[port_id, inventory_cache.IS_ACCESS]
        return not is_access or self._alerts_when_down(port_id)

    def _compute_weight(self, anomaly: Anomaly) -> float:
        magnitude = math.log10(max(anomaly.total, 1))
        match anomaly.kind:
            case AnomalyType.DISCARDS:
                weight = (15 + 9 * magnitude) / (2 if is_microburst(anomaly) else 1)
            case AnomalyType.BURST:
                weight = 15 + 40 * min(anomaly.load or 0, 1) ** 2
            case AnomalyType.CRC:
                weight = 20 + 9 * magnitude
            case AnomalyType.RX_POWER:
                weight = 30 - anomaly.peak
            case _:
                weight = _FIXED_WEIGHTS[anomaly.kind]
        return weight if self._is_important(anomaly) else weight / 2


def _is_continuation(anomaly: Anomaly, sample: AnomalySample) -> bool:
    max_gap_s = _MAX_GAPS_S.get(sample.kind, _DEFAULT_MAX_GAP_S)
    return (
        sample.start - anomaly.end <= max_gap_s
        and sample.end - anomaly.start <= Anomaly.MAX_DURATION_S
    )


def _extend_anomaly(anomaly: Anomaly, sample: AnomalySample) -> None:
    is_worse = (
        sample.level < anomaly.peak
        if sample.kind == AnomalyType.RX_POWER
        else sample.level > anomaly.peak
    )
    if is_worse:
        anomaly.peak = sample.level
        anomaly.peak_at = sample.end
    anomaly.end = sample.end
    anomaly.total += sample.amount
    if sample.utilisation is not None:
        anomaly.load = max(anomaly.load or 0, sample.utilisation)


def _update_anomalies(anomalies: Iterable[Anomaly]) -> None:
    """Faster than `bulk_update`, which builds a CASE expression for every row and field."""
    with connection.cursor() as cursor:
        cursor.executemany(
            f'UPDATE {Anomaly._meta.db_table} SET "end" = %s, "peak" = %s, "peak_at" = %s, '
            '"total" = %s, "load" = %s, "weight" = %s WHERE id = %s',
            [
                (row.end, row.peak, row.peak_at, row.total, row.load, row.weight, row.pk)
                for row in anomalies
            ],
        )


def purge_expired_anomalies() -> None:
    cutoff = runtime.get_series_store().get_expiry_time() - RETENTION_DAYS * DAY_S
    Anomaly.objects.filter(end__lt=cutoff).delete()
