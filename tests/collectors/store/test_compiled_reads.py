"""The compiled loops that read stored bytes, against librrd and on arbitrary input."""

from compression import zstd

import numpy as np
import pytest

from collectors.store import header, librrd, mean_codec
from collectors.store.consolidation import Consolidator
from collectors.store.layout import DAY_S, PORT, TRAFFIC, Retention
from collectors.store.poll_filter import filter_polls
from collectors.store.table import Grid
from collectors.store.tiers import read_tier_rows
from tests.support.clock import MIDNIGHT
from tests.support.samples import create_store, write_samples


def test_read_tier_rows_any_range_equals_librrd_fetch(tmp_path, clock):
    rng = np.random.default_rng(0)
    store = create_store(tmp_path, Retention(1, 2, 4, 30), clock)
    write_samples(store, MIDNIGHT, 100, in_bps=rng.random(5003))
    path = PORT.get_rrd_path(store.root, 1, TRAFFIC)
    file_header = header.read_header(path)
    steps = set()
    for _ in range(200):
        start, end = sorted((MIDNIGHT + rng.integers(-DAY_S, 7 * DAY_S, 2) // 20 * 20).tolist())
        grid = Grid(start, end, int(rng.choice([20, 300, 900, 3600, DAY_S])))
        for first, step_s, means, peaks in read_tier_rows(path, file_header, grid, False, "MAX")[0]:
            steps.add(step_s)
            last = first + len(means) // 24 * step_s - 1
            for function, content in (
                ("AVERAGE", means),
                ("MAX" if step_s > 20 else "AVERAGE", peaks),
            ):
                expected = librrd.fetch_rows(path, function, step_s, first, last)
                np.testing.assert_array_equal(np.frombuffer(content), expected.ravel())
    assert steps == {20, 300, 3600, DAY_S}


def test_consolidator_extreme_times_and_bytes_stay_within_the_grid():
    rng = np.random.default_rng(1)
    times = [
        np.nan,
        np.inf,
        -np.inf,
        1e300,
        -1e300,
        2.0**63,
        9.999999999,
        10,
        40,
        99.999999999,
        100,
    ]
    for _ in range(500):
        consolidator = Consolidator(10, 100, 20, 2)
        start, step_s, until = rng.choice(times, 3)
        content = rng.bytes(rng.integers(100))
        consolidator.add_tier_rows(start, step_s, content, content, until)
        consolidator = Consolidator(10, 100, 20, 2)
        starts, ends = rng.choice(times, (2, 1))
        consolidator.add_rows(starts, ends, np.ones((1, 2)), np.ones((1, 2)), np.ones(1))
        expected_s = np.fmax(np.minimum(ends[0], 100) - np.maximum(starts[0], 10), 0)
        assert consolidator.arrays[1][:, 1].sum() == pytest.approx(expected_s)


@pytest.mark.parametrize("arguments", [(1, 0, 20, 1), (0, 1, 0, 1), (0, 2**62, 1, 1), (0, 1, 1, 9)])
def test_consolidator_invalid_grid_or_width_raises(arguments):
    with pytest.raises(ValueError, match=r"is invalid|width must"):
        Consolidator(*arguments)


def test_mean_codec_any_payload_is_decoded_or_rejected():
    rng = np.random.default_rng(2)
    for _ in range(300):
        content = rng.bytes(rng.integers(200))
        codes = mean_codec.decompress_codes(zstd.compress(content))
        if len(content) % 12 == 0 < len(content):
            assert zstd.decompress(mean_codec.compress_codes(codes)) == content
        first_row = int(rng.integers(-2, 12))
        total, known_s = np.zeros((2, 5, 2))
        if 0 <= first_row <= codes.shape[1] - 5:
            mean_codec.decode_rows(codes, first_row, total, known_s)
            assert known_s[:, 0].tolist() == codes[2, first_row:][:5].clip(min=0).tolist()
        else:
            with pytest.raises(ValueError, match="lacks 5 rows"):
                mean_codec.decode_rows(codes, first_row, total, known_s)


def test_filter_polls_any_length_returns_the_owners_whole_records():
    rng = np.random.default_rng(3)
    owner_bytes = b"\xff" * 4
    for record_size in range(4, 40):
        polls = [(end, bytes(rng.choice([255, 255, 255, 0], end).tolist())) for end in range(90)]
        expected = [
            (end, records[offset : offset + record_size])
            for end, records in polls
            for offset in range(0, len(records) - record_size + 1, record_size)
            if records.startswith(owner_bytes, offset)
        ]
        assert filter_polls(polls, record_size, 2**32 - 1) == expected
