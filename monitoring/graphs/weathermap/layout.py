"""A radial tree layout: the children of each node lie in a ring around it."""

import cmath
import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

Point = complex

SPACING = 84.0  # between adjacent nodes, with space for a label
# The angle that a ring leaves free in the direction of its centre node's parent.
_OPENING_ANGLE = math.pi * 0.6
_MAX_RING_SIZE = 14
_GOLDEN_ANGLE = math.pi * (3 - math.sqrt(5))
_MAX_ROOT_CANDIDATES = 12
_MAX_RADIUS = 100_000.0  # radii double at each level, and would overflow in a deep tree
# A large tree is drawn wider than it is tall, as screens are.
_LARGE_TREE_SIZE = 60
_HORIZONTAL_STRETCH = 1.8


def compute_layout(
    nodes: Sequence[int], edges: Iterable[tuple[int, int]], pinned: Mapping[int, Point]
) -> dict[int, Point]:
    """Return each node's position. A node in `pinned` keeps its position, and its subtree
    is laid out around it. Connected components are packed in rows."""
    neighbours: dict[int, set[int]] = {node: set() for node in nodes}
    for near, far in edges:
        neighbours[near].add(far)
        neighbours[far].add(near)
    trees = _build_spanning_trees(neighbours)
    positions: dict[int, Point] = {}
    max_row_width = math.sqrt(sum((2 * tree.radius) ** 2 for tree in trees)) * 1.4
    cursor = 0j
    row_height = 0.0
    for tree in trees:
        points = tree.compute_points(0j, {})
        low, high = _compute_bounds(points.values())
        if cursor.real and cursor.real + (high - low).real > max_row_width:
            cursor = complex(0, cursor.imag + row_height + SPACING)
            row_height = 0.0
        positions |= tree.compute_points(cursor - low, pinned)
        cursor += (high - low).real + SPACING * 1.5
        row_height = max(row_height, (high - low).imag)
    return positions


def _compute_bounds(points: Iterable[Point]) -> tuple[Point, Point]:
    xs, ys = zip(*((point.real, point.imag) for point in points), strict=True)
    return complex(min(xs), min(ys)), complex(max(xs), max(ys))


class _Tree:
    def __init__(self, parents: dict[int, int | None]) -> None:
        """`parents` maps each node to its parent, with parents before their children."""
        self._parents = parents
        self._offsets: dict[int, Point] = {}
        radii: dict[int, float] = {}
        children = defaultdict(list)
        for node, parent in parents.items():
            children[parent].append(node)
        for node in reversed(parents):
            offsets = _compute_ring_offsets(
                [radii[child] for child in children[node]], is_root=parents[node] is None
            )
            if len(children[node]) == 1 and len(children[children[node][0]]) == 1:
                offsets = [complex(SPACING * 1.5)]  # the rest of a chain lies straight ahead
            self._offsets.update(zip(children[node], offsets, strict=True))
            extents = (abs(self._offsets[child]) + radii[child] for child in children[node])
            radii[node] = min(max(extents, default=SPACING / 2), _MAX_RADIUS)
        self.radius: float = radii[next(iter(parents))]

    def compute_points(self, centre: Point, pinned: Mapping[int, Point]) -> dict[int, Point]:
        points: dict[int, Point] = {}
        headings: dict[int, Point] = {}
        widening = _HORIZONTAL_STRETCH if len(self._parents) > _LARGE_TREE_SIZE else 1
        for node, parent in self._parents.items():
            step = 0j if parent is None else self._offsets[node] * headings[parent]
            shift = complex(step.real * widening, step.imag)
            points[node] = pinned.get(node, centre if parent is None else points[parent] + shift)
            headings[node] = step / abs(step) if step else 1
        return points


def _compute_ring_offsets(radii: list[float], is_root: bool) -> list[Point]:
    """Return the offsets of discs with `radii` around a node whose parent is on the left."""
    if len(radii) > _MAX_RING_SIZE and max(radii) == min(radii):  # pack along a Fermat spiral
        return [
            cmath.rect(radii[0] * 1.25 * math.sqrt(index + 3), index * _GOLDEN_ANGLE)
            for index in range(len(radii))
        ]
    available_angle = 2 * math.pi - (0 if is_root else _OPENING_ANGLE)
    distance = SPACING * 1.5

    def compute_half_angles() -> list[float]:
        return [math.asin(radius / compute_distance(radius)) for radius in radii]

    def compute_distance(radius: float) -> float:
        # A subtree opens towards its parent, so its disc may come close.
        return max(distance, radius * 1.02 if radius <= SPACING * 3 else radius * 1.1)

    while 2 * sum(compute_half_angles()) > available_angle:
        distance *= 1.06
    half_angles = compute_half_angles()
    stretch = min(available_angle / (2 * sum(half_angles) or 1), math.inf if is_root else 1.6)
    angle = -sum(half_angles) * stretch
    offsets = []
    for radius, half_angle in zip(radii, half_angles, strict=True):
        offsets.append(cmath.rect(compute_distance(radius), angle + half_angle * stretch))
        angle += 2 * half_angle * stretch
    return offsets


def _build_spanning_trees(neighbours: dict[int, set[int]]) -> list[_Tree]:
    trees = []
    unvisited = dict.fromkeys(neighbours)
    while unvisited:
        members = list(_traverse_breadth_first(neighbours, next(iter(unvisited))))
        hubs = sorted(
            members,
            key=lambda node: (-sum(len(neighbours[other]) > 1 for other in neighbours[node]), node),
        )
        candidates = [
            _traverse_breadth_first(neighbours, hub) for hub in hubs[:_MAX_ROOT_CANDIDATES]
        ]
        trees.append(min((_Tree(parents) for parents in candidates), key=lambda tree: tree.radius))
        for node in members:
            del unvisited[node]
    return sorted(trees, key=lambda tree: -tree.radius)


def _traverse_breadth_first(neighbours: dict[int, set[int]], root: int) -> dict[int, int | None]:
    parents: dict[int, int | None] = {root: None}
    queue = [root]
    for node in queue:
        for other in sorted(neighbours[node] - parents.keys()):
            parents[other] = node
            queue.append(other)
    return parents
