from itertools import pairwise

import numpy as np
import pytest

from collectors.store import librrd, resize
from collectors.store.layout import DAY_S, HOUR_S, LEVEL, PORT, TRAFFIC, Retention
from collectors.store.reader import DeviceReader
from collectors.store.table import Grid
from tests.support.samples import create_store, write_samples


def read_table(store, start, end, step_s):
    return DeviceReader(store, 1).get_series(PORT, 1).read_table(TRAFFIC, Grid(start, end, step_s))


@pytest.mark.parametrize("seed", range(4))
def test_change_retention_random_tiers_keeps_peaks_and_volumes(tmp_path, clock, seed):
    rng = np.random.default_rng(seed)
    store = create_store(tmp_path, Retention(1, 3, 6, 30), clock)
    start = int(clock.get_wall_time()) // DAY_S * DAY_S
    rates = rng.random(4320 * 12 + rng.integers(4320)) ** 9
    cuts = [0, len(rates) - 9000, len(rates) - 4000, len(rates) - 100, len(rates)]
    for first, stop in pairwise(cuts):
        write_samples(store, start + first * 20, in_bps=rates[first:stop])
        write_samples(store, start + first * 20, kind=LEVEL, value=rates[first:stop])
        days = sorted(rng.integers(1, 16, 3).tolist())
        assert list(resize.change_retention(store, Retention(*days, 20 + first % 30))) == [(3, 3)]
        end = start + stop * 20
        for step_s in (20, 300, HOUR_S, DAY_S):
            table = read_table(store, start, end, step_s)
            assert table.total[:, 0].sum() == pytest.approx(rates[:stop].sum() * 20)
            for day in range(stop // 4320):
                cells = slice(day * DAY_S // step_s, (day + 1) * DAY_S // step_s)
                assert table.peak[cells, 0].max() == pytest.approx(
                    rates[day * 4320 : (day + 1) * 4320].max()
                )
        assert read_table(store, end - DAY_S, end, 20).mean[:, 0] == pytest.approx(
            rates[stop - 4320 : stop]
        )
        info = librrd.read_info(PORT.get_rrd_path(store.root, 1, TRAFFIC))
        assert info["rra[0].rows"] == days[0] * 4320 + 16


def test_change_retention_longer_invents_no_detail(tmp_path, clock):
    store = create_store(tmp_path, Retention(1, 1, 9, 9), clock)
    start = int(clock.get_wall_time()) // DAY_S * DAY_S
    write_samples(store, start, in_bps=np.arange(4320 * 4))
    list(resize.change_retention(store, Retention(9, 9, 9, 9)))
    old_table = read_table(store, start + HOUR_S, start + HOUR_S + 60, 20)
    assert (old_table.coarsest_s, old_table.peak[0, 0]) == (HOUR_S, 359)
