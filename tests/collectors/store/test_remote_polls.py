import random

import numpy as np
import pytest

from collectors.store.layout import DISCARDS, PORT, TRAFFIC
from collectors.store.reader import DeviceReader
from collectors.store.remote_polls import backfill_late_polls
from collectors.store.samples import Batch
from collectors.store.table import Grid
from collectors.store.writer import flush_all_devices
from tests.support.samples import build_samples


@pytest.mark.parametrize("seed", range(10))
def test_remote_polls_shuffled_and_duplicated_keep_first_stored(store, clock, seed):
    rng = random.Random(seed)
    start = int(clock.get_wall_time()) // 20 * 20 - 1200
    arrivals = [(slot, rng.random() + 1) for slot in range(60) for _ in range(rng.randint(1, 3))]
    rng.shuffle(arrivals)
    first_values = {}
    for slot, value in arrivals:
        first_values.setdefault(slot, value)
        (poll,) = build_samples(
            start + slot * 20, in_bps=[value], out_discards=[slot % 2]
        ).to_polls()
        store.recent.commit_remote_polls([Batch(1, PORT, *poll)])
        if rng.random() < 0.1:
            flush_all_devices(store)
        if rng.random() < 0.2:
            backfill_late_polls(store)
    while backfill_late_polls(store):
        pass
    series = DeviceReader(store, 1).get_series(PORT, 1)
    expected = [first_values[slot] for slot in range(60)]
    assert series.read_table(TRAFFIC, Grid(start, start + 1200, 20)).mean[:, 0] == pytest.approx(
        expected
    )
    hourly_grid = Grid(start, start + 1200, 3600)
    assert series.read_table(TRAFFIC, hourly_grid).total[:, 0].sum() == pytest.approx(
        sum(expected) * 20
    )
    assert series.read_table(DISCARDS, hourly_grid).total[:, 1].sum() == pytest.approx(600)
    assert np.sum(series.read_table(DISCARDS, hourly_grid).known_s[:, 1]) == pytest.approx(1200)
    assert series.read_stored_table(DISCARDS, hourly_grid).total[:, 1].sum() == pytest.approx(600)
    assert series.list_gaps("in_bps", start, start + 1200) == []
