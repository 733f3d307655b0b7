"""Anomaly labels and queries."""

from django.db.models import QuerySet

from collectors.events.anomalies import LOW_UTILISATION, AnomalyType
from monitoring.core.times import Window
from monitoring.events.models import Anomaly

ANOMALY_LABELS: dict[str, str] = {
    AnomalyType.BURST: "burst",
    AnomalyType.DISCARDS: "discards",
    AnomalyType.CRC: "CRC errors",
    AnomalyType.FLAP: "flap",
    AnomalyType.SPEED: "speed change",
    AnomalyType.CPU: "high CPU",
    AnomalyType.RX_POWER: "low Rx power",
    AnomalyType.REBOOT: "reboot",
    AnomalyType.DEVICE_DOWN: "device down",
}


def filter_anomalies(window: Window) -> QuerySet[Anomaly]:
    """Return the anomalies that overlap `window`. Bounding `end` lets the query use an index."""
    end_range = (window.start, window.end + Anomaly.MAX_DURATION_S)
    return Anomaly.objects.filter(end__range=end_range, start__lt=window.end)


def is_microburst(anomaly: Anomaly) -> bool:
    """Whether it is discards at a low mean utilisation, which suggests microbursts."""
    return (
        anomaly.kind == AnomalyType.DISCARDS
        and anomaly.load is not None
        and anomaly.load < LOW_UTILISATION
    )
