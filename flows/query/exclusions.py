"""The records that a query excludes as duplicates, by stream, interface and period."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from flows.grouping import GroupTable
from flows.records import Column, Records
from flows.store.store import Segment
from flows.store.tables import SLOT_MS
from flows.store.transit import ExporterInterface


class InterfaceRequirement(NamedTuple):
    """Over this time, a query needs rollups whose `transit_count` is at least this."""

    start_ms: int
    end_ms: int
    transit_count: float


class TransitIndex:
    """The lowest `transit_count` at which rollups keep each interface."""

    def __init__(self, interfaces: Iterable[ExporterInterface]) -> None:
        self._counts = {interface: count for count, interface in enumerate(interfaces, 1)}

    def get_min_count(self, exporter: str, ifindex: int | None) -> float:
        """Return infinity if no rollup has the interface."""
        return min(self._counts.get((exporter, index), math.inf) for index in (ifindex, None))


def get_required_count(requirements: Iterable[InterfaceRequirement], segment: Segment) -> float:
    """Return 0 if the query needs no interface of `segment`."""
    return max(
        (
            transit_count
            for start_ms, end_ms, transit_count in requirements
            if start_ms <= segment.end_ms and segment.start_ms < end_ms
        ),
        default=0,
    )


def pack_keys(streams: Column, ifindexes: Column) -> NDArray[np.int64]:
    return streams.astype(np.int64) << 32 | ifindexes.astype(np.int64)


class ExclusionRules(NamedTuple):
    keys: NDArray[np.int64]  # from `pack_keys`, sorted
    is_excluded: NDArray[np.bool_]  # a row for each key, a column for each period


@dataclass(frozen=True)
class Exclusions:
    edges_ms: NDArray[np.int64]  # of the periods
    rules: Mapping[str, ExclusionRules]  # by column: in_if or out_if
    requirements: list[InterfaceRequirement]

    @cached_property
    def changes_ms(self) -> NDArray[np.int64]:
        """The times at which a rule changes."""
        is_changed = [np.diff(rule.is_excluded).any(axis=0) for rule in self.rules.values()]
        return self.edges_ms[1:-1][np.any(is_changed, axis=0)]

    @property
    def is_slot_aligned(self) -> bool:
        """Whether every rule changes only between slots, so that rollups give exact results."""
        return not (self.changes_ms % SLOT_MS).any()

    def get_matrices(self, times_ms: Column) -> dict[str, NDArray[np.bool_]]:
        """Return, by column, whether each rule (row) excludes each of `times_ms` (column)."""
        periods = self._find_periods(times_ms)
        return {column: rule.is_excluded[:, periods] for column, rule in self.rules.items()}

    def find_rules(self, records: Records) -> Records:
        """Return each record's `in_if_rule` and `out_if_rule`: the rule count if it has none."""
        return {
            f"{column}_rule": table.look_up_groups([records["stream"], records[column]])
            for column, table in self._rule_tables.items()
        }

    def match_records(self, records: Records) -> NDArray[np.bool_]:
        """Return whether each record is excluded at its start, where it counts as a flow."""
        periods = self._find_periods(records["start_ms"])
        matches = np.zeros(len(periods), bool)
        for rule, indexes in zip(
            self.rules.values(), self.find_rules(records).values(), strict=True
        ):
            matches |= np.pad(rule.is_excluded, ((0, 1), (0, 0)))[indexes, periods]
        return matches

    def _find_periods(self, times_ms: Column) -> NDArray[np.intp]:
        return self.edges_ms[1:-1].searchsorted(times_ms, "right")

    @cached_property
    def _rule_tables(self) -> dict[str, GroupTable]:
        tables = {column: GroupTable([np.uint32, np.uint32]) for column in self.rules}
        for column, rule in self.rules.items():
            tables[column].find_groups([rule.keys >> 32, rule.keys & 0xFFFFFFFF])
        return tables
