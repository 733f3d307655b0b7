import itertools
import random

import pytest

from monitoring.graphs.weathermap.layout import SPACING, compute_layout


def generate_campus_edges(rng, node_count):
    edges = [(0, 1)] + [
        (core, 2 + building) for building in range(node_count // 20) for core in (0, 1)
    ]
    first_access_node = 2 + node_count // 20
    return edges + [
        (rng.randrange(2, first_access_node) if rng.random() < 0.9 else node - 1, node)
        for node in range(first_access_node, node_count - 5)
    ]


@pytest.mark.parametrize("node_count", [40, 120, 500])
def test_layout_of_campus_has_no_overlapping_devices(node_count):
    positions = compute_layout(
        range(node_count), generate_campus_edges(random.Random(node_count), node_count), {}
    )
    assert len(positions) == node_count
    assert (
        min(abs(first - second) for first, second in itertools.combinations(positions.values(), 2))
        > SPACING * 0.7
    )


def test_layout_of_long_chain_or_empty_network_is_bounded():
    assert compute_layout([], [], {}) == {}
    positions = compute_layout(range(1500), itertools.pairwise(range(1500)), {})
    assert all(abs(point) < 1e7 for point in positions.values())


def test_layout_with_pinned_parent_puts_new_node_beside_it():
    pinned = {0: 5000 + 5000j, 1: -5000j, 2: 0j}
    positions = compute_layout(range(4), [(0, 1), (0, 2), (0, 3)], pinned)
    assert positions.items() >= pinned.items()
    assert abs(positions[3] - pinned[0]) < 3 * SPACING
