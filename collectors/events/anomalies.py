"""Detects anomalous samples, vectorised over all ports or sensors with the same timestamp."""

from collections.abc import Iterator
from enum import StrEnum
from itertools import repeat
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from collectors.store.layout import HOUR_S, PORT

Floats = NDArray[np.float64]
Owners = NDArray[np.intp]

HIGH_UTILISATION = 0.8
LOW_UTILISATION = 0.5
HIGH_CPU_PERCENT = 80
RX_POWER_DROP_DB = 3
LOW_RX_POWER_DBM = -14
_TRAFFIC_BASELINE_WINDOW_S = 6 * HOUR_S
_RX_POWER_BASELINE_WINDOW_S = 168 * HOUR_S
_MIN_BASELINE_S = HOUR_S
# A burst below HIGH_UTILISATION must exceed all three, so that noise on an idle link is ignored.
_BURST_MEAN_FACTOR = 3
_BURST_DEVIATION_COUNT = 6
_BURST_MIN_UTILISATION = 0.25
_BPS = slice(0, 2)
_DISCARDS = slice(PORT.sources.index("in_discards"), PORT.sources.index("out_discards") + 1)
_CRC = PORT.sources.index("crc_errors")
DIRECTIONS = ("in", "out")
_DIRECTION_NAMES = np.array(DIRECTIONS, object)


class AnomalyType(StrEnum):
    """The values are stored."""

    BURST = "burst"
    DISCARDS = "drops"
    CRC = "crc"
    FLAP = "flap"
    SPEED = "speed"
    CPU = "cpu"
    RX_POWER = "light"
    REBOOT = "reboot"
    DEVICE_DOWN = "silence"


class AnomalySample(NamedTuple):
    kind: AnomalyType
    owner: int  # a port ID; a sensor's for CPU, RX_POWER; a device's for REBOOT, DEVICE_DOWN
    direction: str
    start: float
    end: float
    level: float = 0  # b/s, faults/s, percent or dBm
    amount: float = 0  # bytes, or a count
    utilisation: float | None = None  # the fraction of the capacity in use


def grow_array(array: Floats, size: int) -> Floats:
    """Return `array`, padded with zeros to at least `size` rows."""
    if (missing_count := size - len(array)) <= 0:
        return array
    return np.concatenate((array, np.zeros((missing_count, *array.shape[1:]), array.dtype)))


def select_discards(values: Floats) -> Floats:
    return values[:, _DISCARDS]


def select_crc_errors(values: Floats) -> Floats:
    return values[:, _CRC]


class AnomalyDetector:
    def __init__(self) -> None:
        # By owner ID: the baseline's mean, its variance, and the seconds observed.
        self.baseline_bps = np.zeros((0, 3, 2))
        self.baseline_dbm = np.zeros((0, 3, 1))

    def detect_port_anomalies(
        self,
        end: int,
        owners: Owners,
        spans: Floats,
        values: Floats,
        capacities: Floats,
        uses_baseline: Floats,
    ) -> Iterator[AnomalySample]:
        """Yield the bursts, discards and CRC errors in one sample of each port.

        Only ports marked in `uses_baseline` can burst below HIGH_UTILISATION, since an access
        port's traffic often exceeds its baseline.
        """
        bps = values[:, _BPS]
        utilisations = bps / capacities[:, None]
        is_burst = utilisations >= HIGH_UTILISATION
        if len(rows := np.flatnonzero(uses_baseline)):
            self.baseline_bps = grow_array(self.baseline_bps, int(owners.max()) + 1)
            mean, deviation = _update_baseline(
                self.baseline_bps, owners[rows], bps[rows], spans[rows], _TRAFFIC_BASELINE_WINDOW_S
            )
            threshold_bps = np.maximum(
                mean * _BURST_MEAN_FACTOR, mean + deviation * _BURST_DEVIATION_COUNT
            )
            is_burst[rows] |= (bps[rows] > threshold_bps) & (
                utilisations[rows] >= _BURST_MIN_UTILISATION
            )
        checks = (
            (AnomalyType.BURST, is_burst, bps, 1 / 8),
            (AnomalyType.DISCARDS, select_discards(values) > 0, select_discards(values), 1),
            (
                AnomalyType.CRC,
                select_crc_errors(values)[:, None] > 0,
                select_crc_errors(values)[:, None],
                1,
            ),
        )
        for kind, is_anomalous, levels, scale in checks:
            if not is_anomalous.any():
                continue
            cells = np.nonzero(is_anomalous)
            rows, directions = cells
            utilisation = utilisations[cells]
            columns = (
                owners[rows],
                _DIRECTION_NAMES[directions],
                end - spans[rows],
                np.full(len(rows), end),
                levels[cells],
                levels[cells] * spans[rows] * scale,
                np.where(np.isnan(utilisation), None, utilisation),  # type: ignore[call-overload]
            )
            yield from map(AnomalySample, repeat(kind), *(column.tolist() for column in columns))

    def detect_high_cpu(
        self, end: int, owners: Owners, spans: Floats, percent: Floats
    ) -> Iterator[AnomalySample]:
        return _build_samples(
            AnomalyType.CPU, percent >= HIGH_CPU_PERCENT, end, owners, spans, percent
        )

    def detect_low_rx_power(
        self, end: int, owners: Owners, spans: Floats, dbm: Floats
    ) -> Iterator[AnomalySample]:
        self.baseline_dbm = grow_array(self.baseline_dbm, int(owners.max(initial=0)) + 1)
        baseline, _ = _update_baseline(
            self.baseline_dbm, owners, dbm[:, None], spans, _RX_POWER_BASELINE_WINDOW_S
        )
        is_low = (dbm <= baseline[:, 0] - RX_POWER_DROP_DB) | (dbm <= LOW_RX_POWER_DBM)
        return _build_samples(AnomalyType.RX_POWER, is_low, end, owners, spans, dbm)


def _build_samples(
    kind: AnomalyType, is_anomalous: NDArray[np.bool_], end: int, *columns: Floats | Owners
) -> Iterator[AnomalySample]:
    rows = zip(*(column[is_anomalous].tolist() for column in columns), strict=True)
    return (AnomalySample(kind, owner, "", end - span, end, level) for owner, span, level in rows)


def _update_baseline(
    baseline: Floats, owners: Owners, values: Floats, spans: Floats, window_s: float
) -> tuple[Floats, Floats]:
    """Update the moving averages in `baseline`, and return the previous mean and deviation.

    The mean is NaN until _MIN_BASELINE_S has been observed.
    """
    mean, variance, observed_s = baseline[owners].transpose(1, 0, 2)
    seconds = spans[:, None] * ~np.isnan(values)
    weight = seconds / np.clip(observed_s + seconds, 1, window_s)
    residual = np.where(seconds, values - mean, 0)
    baseline[owners] = np.stack(
        (
            mean + weight * residual,
            (1 - weight) * (variance + weight * residual**2),
            observed_s + seconds,
        ),
        1,
    )
    return np.where(observed_s >= _MIN_BASELINE_S, mean, np.nan), np.sqrt(variance)
