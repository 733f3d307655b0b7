"""Finds the records of traffic that another observation point has already counted.

Sampled records cannot be matched one by one, so whole interfaces are decided, period by period.
Traffic between two exporters counts at the upstream one, unless the downstream one saw more of it.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from itertools import pairwise
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

from flows.query.exclusions import (
    ExclusionRules,
    Exclusions,
    InterfaceRequirement,
    TransitIndex,
    pack_keys,
)
from flows.query.interconnects import AmbiguousBytes, Bytes, InterconnectSolver, KeyedRows
from flows.query.scaling import Scales
from flows.query.topology import Ambiguity, AmbiguityReason, Network, get_observation_point
from flows.query.volumes import Mask, Periods, compare_observations, query_volumes, sum_volumes
from flows.records import Records, select_rows
from flows.store.streams import Stream
from flows.store.transit import INTERFACE_COLUMNS, list_transit_interfaces

if TYPE_CHECKING:
    from flows.query.engine import Engine

# An ambiguity about less than this fraction of all traffic is not reported.
_MIN_AMBIGUOUS_FRACTION = 0.001


class Duplicates(NamedTuple):
    exclusions: Exclusions | None = None
    ambiguities: tuple[Ambiguity, ...] = ()


def find_duplicates(
    engine: Engine,
    scales: Scales,
    network: Network,
    start_ms: int,
    end_ms: int,
) -> Duplicates:
    """`network.devices` must have the exporter of each stream in `scales`."""
    streams = scales.streams
    transit_index = TransitIndex(list_transit_interfaces(engine.store.catalog))
    interfaces = network.list_exporter_interfaces(streams.values())
    transit_count = max((transit_index.get_min_count(*pair) for pair in interfaces), default=0)
    periods = Periods.from_range(start_ms, end_ms, network.changes_ms)
    rows = query_volumes(engine, scales, periods, transit_count)
    if not len(rows["stream"]):
        return Duplicates()
    edges_ms = periods.edges_ms
    # The fraction of each period that lies in the range.
    fractions = np.diff(edges_ms.clip(start_ms, end_ms)) / np.diff(edges_ms)
    finder = _DuplicateFinder(rows, streams, network, len(fractions))
    ambiguous_bytes: dict[AmbiguityReason, float] = defaultdict(float)
    ambiguous_devices: dict[AmbiguityReason, set[int]] = defaultdict(set)
    min_bytes = _MIN_AMBIGUOUS_FRACTION * float(rows["bytes"] @ fractions[rows["period"]])
    bounds = edges_ms.searchsorted([edges_ms[0], *periods.changes_ms, edges_ms[-1]]).tolist()
    for first, stop in pairwise(bounds):
        middle_ms = int(edges_ms[first] + edges_ms[stop]) // 2
        for reason, devices, byte_counts in finder.solve_periods(first, stop, middle_ms):
            if (max_bytes := float(byte_counts @ fractions[first:stop])) > 0:
                ambiguous_bytes[reason] += max_bytes
                ambiguous_devices[reason].update(devices)
    exporters = sorted({streams[stream].exporter for stream in np.unique(rows["stream"]).tolist()})
    ambiguities = tuple(
        Ambiguity(
            reason,
            [address for address in exporters if network.devices[address] in devices],
            round(ambiguous_bytes[reason]),
        )
        for reason, devices in ambiguous_devices.items()
        if ambiguous_bytes[reason] > min_bytes
    )
    if not (rules := finder.build_rules()):
        return Duplicates(None, ambiguities)
    requirements = _list_requirements(rules.values(), edges_ms, streams, transit_index)
    return Duplicates(Exclusions(edges_ms, rules, requirements), ambiguities)


def _list_requirements(
    rules: Iterable[ExclusionRules],
    edges_ms: NDArray[np.int64],
    streams: Mapping[int, Stream],
    transit_index: TransitIndex,
) -> list[InterfaceRequirement]:
    counts = np.zeros(len(edges_ms) - 1)
    for keys, is_excluded in rules:
        key_counts = [
            transit_index.get_min_count(streams[key >> 32].exporter, key & 0xFFFFFFFF)
            for key in keys.tolist()
        ]
        by_period = np.where(is_excluded, np.array(key_counts)[:, None], 0).max(axis=0)
        counts = np.maximum(counts, by_period)
    requirements: list[InterfaceRequirement] = []
    for (start_ms, end_ms), count in zip(pairwise(edges_ms.tolist()), counts.tolist(), strict=True):
        if requirements and requirements[-1].transit_count == count:
            start_ms = requirements.pop().start_ms
        requirements.append(InterfaceRequirement(start_ms, end_ms, count))
    return requirements


class _DuplicateFinder:
    """A key is a stream and an ifIndex. Each interface column has its own keys."""

    def __init__(
        self, rows: Records, streams: Mapping[int, Stream], network: Network, period_count: int
    ) -> None:
        self._network = network
        self._rows = dict(rows)
        points = sorted({get_observation_point(stream) for stream in streams.values()})
        point_indexes = {point: index for index, point in enumerate(points)}
        self._point_devices = np.array([network.devices[point.exporter] for point in points])
        stream_points = np.zeros(max(streams) + 1, np.intp)
        stream_points[list(streams)] = [
            point_indexes[get_observation_point(stream)] for stream in streams.values()
        ]
        self._rows["point"] = stream_points[rows["stream"]]
        self._rows["device"] = self._point_devices[self._rows["point"]]
        self._keys = {}
        self._key_points = {}
        self._is_excluded = {}
        for column in INTERFACE_COLUMNS:
            keys, self._rows[f"{column}_key"] = np.unique(
                pack_keys(rows["stream"], rows[column]), return_inverse=True
            )
            self._keys[column] = keys
            self._key_points[column] = stream_points[keys >> 32]
            self._is_excluded[column] = np.zeros((len(keys), period_count), bool)

    def build_rules(self) -> dict[str, ExclusionRules]:
        """Include only the keys that exclude some traffic."""
        rules = {}
        for column, is_excluded in self._is_excluded.items():
            row_keys = self._rows[f"{column}_key"]
            if len(used := np.unique(row_keys[is_excluded[row_keys, self._rows["period"]]])):
                rules[column] = ExclusionRules(self._keys[column][used], is_excluded[used])
        return rules

    def solve_periods(self, first: int, stop: int, at_ms: int) -> list[AmbiguousBytes]:
        """Solve the periods `first` to `stop`, which share a topology. Return ambiguous bytes."""
        rows = select_rows(
            self._rows, (self._rows["period"] >= first) & (self._rows["period"] < stop)
        )
        rows["period"] = rows["period"] - first
        is_excluded = {
            column: matrix[:, first:stop] for column, matrix in self._is_excluded.items()
        }
        active_points = np.unique(rows["point"])
        devices, point_counts = np.unique(self._point_devices[active_points], return_counts=True)
        ambiguous: list[AmbiguousBytes] = []
        for device in devices[point_counts > 1].tolist():
            byte_counts = self._select_points(
                select_rows(rows, rows["device"] == device), is_excluded
            )
            ambiguous.append((AmbiguityReason.MISSING_INTERFACES, [device], byte_counts))
        if len(devices) < 2:
            return ambiguous
        interfaces = {
            column: np.stack([self._point_devices[self._key_points[column]], keys & 0xFFFFFFFF], 1)
            for column, keys in self._keys.items()
        }
        reported = {
            (device, ifindex)
            for column in INTERFACE_COLUMNS
            for device, ifindex in interfaces[column][np.unique(rows[f"{column}_key"])].tolist()
        }
        for column, matrix in is_excluded.items():
            rows = select_rows(rows, ~matrix[rows[f"{column}_key"], rows["period"]])
        topology = self._network.build_topology(at_ms, reported)
        solver = InterconnectSolver(KeyedRows(rows, interfaces, stop - first), topology)
        for column, matrix in solver.list_exclusions().items():
            is_excluded[column] |= matrix
        return [*ambiguous, *solver.list_ambiguous_bytes()]

    def _select_points(self, rows: Records, is_excluded: Mapping[str, Mask]) -> Bytes:
        """Select one observation point for each interface of the device that `rows` belong to.

        Return, by period, a bound on the bytes that count twice because they have no interface.
        """
        column = max(INTERFACE_COLUMNS, key=lambda name: len(set(rows["point"][rows[name] > 0])))
        if (is_named := rows[column] > 0).any():
            self._select_by_interface(select_rows(rows, is_named), column, is_excluded)
        points, row_points = np.unique(rows["point"], return_inverse=True)
        shape = (len(points), is_excluded[column].shape[1])
        is_counted = ~is_excluded[column][rows[f"{column}_key"], rows["period"]]
        counted, unnamed = (
            sum_volumes(rows, np.where(is_selected, row_points, -1), shape)[..., 0]
            for is_selected in (is_counted, ~is_named)
        )
        total = counted.sum(axis=0)
        overlap = np.minimum(unnamed, total - counted).sum(axis=0)
        return np.asarray(np.minimum(overlap, total - counted.max(axis=0)))

    def _select_by_interface(
        self, rows: Records, column: str, is_excluded: Mapping[str, Mask]
    ) -> None:
        points = np.unique(rows["point"]).tolist()
        keys, row_keys = np.unique(rows[f"{column}_key"], return_inverse=True)
        ifindexes = self._keys[column][keys] & 0xFFFFFFFF
        key_groups = np.unique(ifindexes, return_inverse=True)[1]
        shape = (int(key_groups.max()) + 1, is_excluded[column].shape[1])
        volumes = [
            sum_volumes(rows, np.where(rows["point"] == point, key_groups[row_keys], -1), shape)
            for point in points
        ]
        best = volumes[0]
        selected = np.full(shape, points[0])
        is_best_active = np.broadcast_to(best[..., 0].any(axis=0), shape)
        for point, other in zip(points[1:], volumes[1:], strict=True):
            is_active = np.broadcast_to(other[..., 0].any(axis=0), shape)
            use_other = compare_observations(best, other, is_best_active, is_active).use_second
            best = np.where(use_other[..., None], other, best)
            selected[use_other] = point
            is_best_active = is_best_active | is_active
        is_excluded[column][keys] |= selected[key_groups] != self._key_points[column][keys, None]
