"""The traffic between each stream's interfaces in each period, and how two such volumes compare."""

from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

from flows.query.exclusions import InterfaceRequirement
from flows.query.measures import BYTES, MEASURE_COUNT, PACKETS, VARIANCE
from flows.query.planner import PlanOptions, Slice, build_plan
from flows.query.ranking import GroupSums
from flows.query.scaling import AccuracyFlag, Scales
from flows.query.sql import TRUE
from flows.query.summaries import Summary, iter_summaries, summarise_reads
from flows.records import Records
from flows.store.tables import SLOT_MS
from flows.store.transit import INTERFACE_COLUMNS

if TYPE_CHECKING:
    from flows.query.engine import Engine

MAX_PERIODS = 100
# Above this, topology changes are rounded to the regular periods.
_MAX_CHANGES = 24
# Two volumes differ only beyond this fraction plus this many standard errors of sampling.
_TOLERANCE = 0.005
_Z_SCORE = 3

# The last axis is bytes, packets (NaN if not exported) and the sampling variance of the bytes.
Volumes = NDArray[np.float64]
Mask = NDArray[np.bool_]
MEASURES = ("bytes", "packets", "variance")


class Periods(NamedTuple):
    """Multiples of one step, which is whole slots, split again at each topology change."""

    edges_ms: NDArray[np.int64]
    changes_ms: list[int]

    @classmethod
    def from_range(cls, start_ms: int, end_ms: int, changes_ms: Iterable[int]) -> Periods:
        start_ms = start_ms // SLOT_MS * SLOT_MS
        end_ms = -(-end_ms // SLOT_MS) * SLOT_MS
        step_ms = max(-(-(end_ms - start_ms) // (SLOT_MS * MAX_PERIODS)), 1) * SLOT_MS
        changes = {change_ms for change_ms in changes_ms if start_ms < change_ms < end_ms}
        if len(changes) > _MAX_CHANGES:
            rounded = {round(change_ms / step_ms) * step_ms for change_ms in changes}
            changes = {change_ms for change_ms in rounded if start_ms < change_ms < end_ms}
        regular = range(start_ms // step_ms * step_ms + step_ms, end_ms, step_ms)
        edges_ms = np.array(sorted({start_ms, *regular, *changes, end_ms}))
        return cls(edges_ms, sorted(changes))


def query_volumes(
    engine: Engine, scales: Scales, periods: Periods, transit_count: float
) -> Records:
    """Return the columns stream, in_if, out_if, period and MEASURES, scaled by `scales`."""
    key_names = ("stream", *INTERFACE_COLUMNS)
    sums = GroupSums([np.uint32] * 4)
    for rows in _iter_summaries(engine, periods, transit_count):
        period_indexes = periods.edges_ms.searchsorted(rows["cell_ms"], "right") - 1
        measures = np.zeros((len(rows), MEASURE_COUNT))
        measures[:, BYTES] = rows["bytes"]
        measures[:, PACKETS] = rows["packets"]
        measures[:, VARIANCE] = rows["sized_bytes"]
        sums.add_rows([*(rows[name] for name in key_names), period_indexes], measures)
    groups = sums.get_groups()
    # A stream may have opened since.
    keys, measures = groups.select_rows(np.flatnonzero(groups.keys[0] < len(scales.rates)))
    rates = scales.rates[keys[0]]
    has_packets = scales.accuracy_flags[keys[0]] & AccuracyFlag.NO_PACKETS == 0
    return dict(zip(key_names, keys, strict=False)) | {
        "period": keys[-1].astype(np.intp),
        "bytes": measures[:, BYTES] * rates,
        "packets": np.where(has_packets, measures[:, PACKETS] * rates, np.nan),
        "variance": measures[:, VARIANCE] * rates * (rates - 1),
    }


def _iter_summaries(engine: Engine, periods: Periods, transit_count: float) -> Iterator[Summary]:
    """Yield rows that each lie in one period."""
    start_ms, end_ms = periods.edges_ms[[0, -1]].tolist()
    store = engine.store
    # A slot in which the topology changes is read again, split at the change.
    slots_ms = sorted({ms // SLOT_MS * SLOT_MS for ms in periods.changes_ms if ms % SLOT_MS})
    segments = store.list_overlapping_segments(start_ms, end_ms)
    for rows in iter_summaries(engine, segments, start_ms, end_ms, transit_count):
        yield rows[~np.isin(rows["cell_ms"], slots_ms)] if slots_ms else rows
    if slots_ms:
        options = PlanOptions(
            requirements=[InterfaceRequirement(start_ms, end_ms, transit_count)],
            is_slot_aligned=False,
        )
        slices = [Slice(slot_ms, slot_ms + SLOT_MS, TRUE) for slot_ms in slots_ms]
        reads = build_plan(store, slices, frozenset(), options).reads
        edges_ms = np.union1d(periods.edges_ms, [ms for part in slices for ms in part[:2]])
        for _, rows in summarise_reads(engine, reads, edges_ms):
            yield rows


def sum_volumes(rows: Records, groups: NDArray[np.intp], shape: Sequence[int]) -> Volumes:
    """Sum by group and period; `shape` has their counts. Rows in group -1 are omitted."""
    is_grouped = groups >= 0
    cells = (groups * shape[1] + rows["period"])[is_grouped]
    sums = [np.bincount(cells, rows[name][is_grouped], shape[0] * shape[1]) for name in MEASURES]
    return np.stack(sums, axis=-1, dtype=float).reshape(*shape, len(MEASURES))


class Comparison(NamedTuple):
    """Of two observations of the same traffic, by group and period."""

    use_second: Mask  # it saw traffic that the first did not
    is_second_smaller: Mask


def compare_observations(
    first: Volumes, second: Volumes, is_first_active: Mask, is_second_active: Mask
) -> Comparison:
    """The first is preferred wherever sampling error or timing can explain the difference."""
    are_active = is_first_active & is_second_active
    is_larger = _is_significantly_larger(second, first)
    is_smaller = _is_significantly_larger(first, second)
    # Two exporters may time one flow on either side of a period's edge.
    nearby_first, nearby_second = (
        _add_neighbours(np.where(are_active[..., None], volumes, 0)) for volumes in (first, second)
    )
    is_larger, is_smaller = (
        is_larger
        & (
            _is_significantly_larger(nearby_second, nearby_first)
            | ~_add_neighbours(is_smaller & are_active)
        ),
        is_smaller
        & (
            _is_significantly_larger(nearby_first, nearby_second)
            | ~_add_neighbours(is_larger & are_active)
        ),
    )
    # Periods with too few samples to decide alone are decided together.
    is_undecided = are_active & ~is_larger & ~is_smaller
    pooled_first, pooled_second = (
        np.where(is_undecided[..., None], volumes, 0).sum(axis=1, keepdims=True)
        for volumes in (first, second)
    )
    is_pool_larger = _is_significantly_larger(pooled_second, pooled_first) | (
        pooled_first[..., 0] == 0
    )
    # So are those among a majority in which the second saw more.
    is_pool_larger |= ((is_larger & are_active).sum(axis=1) > is_undecided.sum(axis=1))[:, None]
    return Comparison(
        is_larger | ~is_first_active | (is_undecided & is_pool_larger),
        is_smaller | (is_first_active & ~is_second_active),
    )


def _is_significantly_larger(volumes: Volumes, other: Volumes) -> Mask:
    """Compare bytes and packets, since sFlow's bytes include a header that NetFlow's do not."""
    with np.errstate(divide="ignore", invalid="ignore"):
        excess = np.fmin.reduce(1 - other[..., :2] / volumes[..., :2], axis=-1)
        noise = np.sqrt(volumes[..., 2] + other[..., 2]) / volumes[..., 0]
        return np.asarray(excess > _TOLERANCE + _Z_SCORE * noise)


def _add_neighbours[T: np.generic](values: NDArray[T]) -> NDArray[T]:
    """Return each period plus the previous and the next one."""
    sums = values.copy()
    np.add(sums[:, 1:], values[:, :-1], out=sums[:, 1:])
    np.add(sums[:, :-1], values[:, 1:], out=sums[:, :-1])
    return sums
