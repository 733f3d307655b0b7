import numpy as np

from collectors.store.layout import PORT, TRAFFIC
from collectors.store.samples import Samples
from collectors.store.update_text import UpdateBuilder, format_updates


def parse_updates(text):
    return np.array([word.replace("U", "nan").split(":") for word in text.split(" ")], float)


def test_format_updates_any_bit_pattern_round_trips_or_is_unknown():
    values = np.random.default_rng(1).integers(0, 2**64, (5000, 3), np.uint64).view(float)
    values[:2] = [np.nan, np.inf, -np.inf], [0, 5e-324, np.finfo(float).max]
    expected = np.where(np.isfinite(values), values, np.nan)
    np.testing.assert_equal(parse_updates(format_updates(values)), expected)


def test_build_updates_random_samples_fill_each_step_with_its_value():
    rng = np.random.default_rng(2)
    for _ in range(300):
        steps = np.flatnonzero(np.append(rng.random(12) < 0.7, True))
        values = rng.choice([0, 0, 0, 2.5, np.nan], (len(steps), len(PORT.sources)))
        samples = Samples(PORT, steps * 0, steps, steps + 1, np.isnan(values), values)
        text = UpdateBuilder(samples).build_updates(slice(0, len(steps)), PORT.get_columns(TRAFFIC))
        updates = parse_updates(text)
        expected = np.tile([np.nan, np.nan, 0], (14, 1))
        expected[steps + 1] = np.column_stack((values[:, :2], ~np.isnan(values[:, :2]).all(1)))
        np.testing.assert_equal(updates[updates[:, 0].searchsorted(range(14)), 1:], expected)
        assert np.diff(np.nan_to_num(updates[:, 1:], nan=-1), axis=0).any(axis=1).all()
