"""The compiled proration, against Python's unbounded integers."""

import random
from itertools import pairwise

import numpy as np
import pytest

from flows.query.measures import BYTES, FLOWS
from flows.query.planner import Scan
from flows.query.proration import MAX_TIME_MS, Prorator, add_measures
from flows.query.scans import NO_EDGES
from flows.store.tables import RECORDS

RATES = np.array([0.0, 1.0, 1000.0])


def build_columns(rows):
    dtypes = {
        "stream": np.uint32,
        "start_ms": np.int64,
        "duration_ms": np.uint32,
        "in_if_rule": np.uint32,
    }
    columns = {
        name: np.array(values, dtype)
        for (name, dtype), values in zip(dtypes.items(), zip(*rows, strict=True), strict=True)
    }
    ones = np.ones(len(rows))
    counts = {"flows": ones.astype(np.uint32), "carried": np.zeros(len(rows), np.uint32)}
    return (
        columns
        | counts
        | {"read": np.zeros(len(rows), np.uint16), "byte_count": ones, "packet_count": ones}
    )


@pytest.mark.parametrize("seed", range(20))
def test_prorator_extreme_values_match_reference(seed):
    rng = random.Random(seed)
    times_ms = [-(2**63), 2**63 - 1, -MAX_TIME_MS, MAX_TIME_MS, *range(-900, 900, 50)]
    opens, closes = sorted(rng.sample(times_ms, 2))
    edges_ms = sorted(rng.sample(range(-1000, 1000, 10), rng.choice((0, 1, 150))))
    is_excluded = np.random.default_rng(seed).random((2, len(edges_ms) + 1)) < 0.3
    rows = [
        (
            rng.choice((0, 1, 2, 2, 3, 2**32 - 1)),
            rng.choice(times_ms),
            rng.choice((0, 1, 50, 777, 2**32 - 1)),
            rng.choice((0, 1, 2, 2**32 - 1)),
        )
        for _ in range(100)
    ]
    expected = np.zeros((len(edges_ms) + 1, 2))
    for stream, start, duration, rule in rows:
        for cell, (first, last) in enumerate(pairwise([-MAX_TIME_MS, *edges_ms, MAX_TIME_MS])):
            since = max(start, opens, first)
            overlap_ms = min(start + max(duration, 1), closes, last) - since
            if overlap_ms > 0 and stream in (1, 2) and not (rule < 2 and is_excluded[rule, cell]):
                expected[cell] += (
                    since == max(start, opens),
                    RATES[stream] * overlap_ms / max(duration, 1),
                )
    prorator = Prorator(
        [Scan(RECORDS, opens, closes)],
        RATES,
        np.zeros(3, np.uint8),
        np.array(edges_ms, np.int64),
        {"in_if": is_excluded},
    )
    sums = np.zeros((len(expected), 5))
    # The copies have more pieces than one iteration can hold.
    for _, cells, measures in prorator.split_rows(build_columns(rows * 200)):
        add_measures(sums, cells, measures)
    assert sums[:, [FLOWS, BYTES]] == pytest.approx(expected * 200)


@pytest.mark.parametrize(
    "changes", [{"read": np.ones(1, np.uint16)}, {"carried": np.zeros(0, np.uint32)}]
)
def test_prorator_inconsistent_columns_are_rejected(changes):
    prorator = Prorator([Scan(RECORDS, 0, 9)], RATES, np.zeros(3, np.uint8), NO_EDGES, {})
    with pytest.raises(ValueError, match="must"):
        list(prorator.split_rows(build_columns([(1, 0, 0, 0)]) | changes))
