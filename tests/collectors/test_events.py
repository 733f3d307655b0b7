import numpy as np
import pytest

from collectors.events.anomalies import AnomalyDetector
from collectors.events.thresholds import Threshold
from collectors.store.layout import PORT

OWNER = np.array([0])
SPAN = np.array([20.0])


def iter_open_states(levels):
    threshold = Threshold()
    threshold.set_settings(np.array([[60, 40, 60.0]]))
    for level in levels:
        threshold.evaluate_samples(0, OWNER, SPAN, np.array([level]))
        yield bool(threshold.open_levels)


@pytest.mark.parametrize("seed", range(5))
def test_threshold_unknown_samples_are_ignored_and_replay_agrees(seed):
    rng = np.random.default_rng(seed)
    levels = np.repeat(rng.choice([0, 50, 70, np.nan], 150), rng.integers(1, 6, 150))
    is_open = np.array(list(iter_open_states(levels)))
    is_known = ~np.isnan(levels)
    assert is_open[is_known].tolist() == list(iter_open_states(levels[is_known]))
    changes = np.flatnonzero(np.diff(is_open, prepend=False))
    assert (levels[changes[::2]] == 70).all()
    assert (levels[changes[1::2]] == 0).all()
    threshold = Threshold()
    threshold.set_settings(np.array([[60, 40, 60.0]]))
    violations = list(threshold.replay_samples(np.arange(1, len(levels) + 1) * 20, 20, levels))
    opening_indexes = changes[::2]
    closing_indexes = changes[1::2]
    assert len(violations) == len(opening_indexes) > 0
    for (start, _), index in zip(violations, opening_indexes, strict=True):
        assert levels[int(start) // 20] == 70
        assert start <= (index + 1) * 20 - 60
    for (_, end), index in zip(violations, closing_indexes, strict=False):
        recovery_levels = levels[int(end) // 20 : index + 1]
        assert recovery_levels[~np.isnan(recovery_levels)].tolist() == [0, 0, 0]


@pytest.mark.parametrize(
    ("baseline_bps", "uses_baseline", "is_burst"), [(2e8, 1, 1), (2e8, 0, 0), (2e9, 1, 0)]
)
def test_detector_burst_below_capacity_needs_baseline_far_exceeded(
    baseline_bps, uses_baseline, is_burst
):
    detector = AnomalyDetector()
    values = np.zeros((1, len(PORT.sources)))

    def detect_anomalies(bps):
        values[0, 0] = bps
        return list(
            detector.detect_port_anomalies(
                0, OWNER, SPAN, values, np.array([1e10]), np.array([uses_baseline])
            )
        )

    assert not any(
        detect_anomalies(baseline_bps * factor)
        for factor in np.random.default_rng(1).uniform(0.8, 1.2, 200)
    )
    assert len(detect_anomalies(4e9)) == is_burst


def test_detector_rx_power_3_db_below_baseline_is_anomalous():
    detector = AnomalyDetector()
    levels = [-4.0] * 200 + [-6, np.nan, -7.5]
    detected_levels = [
        sample.level
        for dbm in levels
        for sample in detector.detect_low_rx_power(0, OWNER, SPAN, np.array([dbm]))
    ]
    assert detected_levels == [-7.5]
