"""The rate, capacity and headroom of one direction of a link."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from collectors.store.gaps import Gap
from collectors.store.layout import PORT, STEP_S, TRAFFIC
from collectors.store.reader import find_unexplained_gaps
from collectors.store.table import Floats, Grid, SeriesTable
from monitoring.inventory import port_attributes
from monitoring.inventory.models import Port
from monitoring.inventory.port_attributes import Span
from monitoring.paths.analysis import capacity
from monitoring.paths.resolver.segments import DirectedLink
from monitoring.timeseries.base import ReaderCache
from monitoring.timeseries.links import LinkSeries

_MAX_REFINED_CELLS = 20  # each costs a read


class LoadSample(NamedTuple):
    """The peak of one interval, with the capacity in that interval."""

    bps: float
    capacity_bps: float | None
    start: int
    end: int

    @property
    def utilisation_percent(self) -> float | None:
        return self.bps / self.capacity_bps * 100 if self.capacity_bps else None


class LoadLocation(NamedTuple):
    device: str
    interface: str
    direction: str
    peer_name: str | None = None  # if a peer measured it


@dataclass(eq=False)
class LoadSource(ABC):
    """One direction of a link, over `grid`. Subclasses read its rates and capacities."""

    grid: Grid

    @property
    @abstractmethod
    def location(self) -> LoadLocation: ...

    @property
    @abstractmethod
    def interval_s(self) -> int: ...

    @abstractmethod
    def _read_rates(self) -> SeriesTable: ...

    @abstractmethod
    def _read_capacities(self) -> list[Span]:
        """Disjoint, and in order."""

    def _get_validity(self) -> tuple[float | None, float | None]:
        """When the link joined and left the path. None is unbounded."""
        return None, None

    def get_down_spans(self) -> list[Span]:
        return []

    def find_samples_until(self) -> int | None:
        """See `Readers.find_samples_until`."""
        return None

    def list_gaps(self, table: SeriesTable) -> list[Gap]:
        return find_unexplained_gaps(table, 0, table.grid.end)

    @property
    def name(self) -> str:
        return f"{self.location.device} {self.location.interface} {self.location.direction}"

    @cached_property
    def rates(self) -> SeriesTable:
        return self._read_rates()

    @cached_property
    def is_in_use(self) -> NDArray[np.bool_]:
        """Per interval, whether the link was on the path, and so limits its headroom."""
        edges = self.grid.edges
        since, until = self._get_validity()
        return (edges[1:] > (since or 0)) & (edges[:-1] < (until or np.inf))

    @cached_property
    def _known_s(self) -> float:
        return float(self.rates.known_s[:, 0][self.is_in_use].sum())

    @property
    def has_samples(self) -> bool:
        return self._known_s > 0

    @property
    def is_measured(self) -> bool:
        return self.max_utilisation_sample is not None

    @cached_property
    def mean_bps(self) -> float | None:
        total = float(self.rates.total[:, 0][self.is_in_use].sum())
        return total / self._known_s if self.has_samples else None

    @cached_property
    def peak(self) -> LoadSample | None:
        """The interval with the highest rate."""
        if np.isnan(self._peaks_bps).all():
            return None
        index = int(np.nanargmax(self._peaks_bps))
        refined = self._refined_cells.get(index)
        return refined.peak if refined else self._get_sample(index)

    @cached_property
    def max_utilisation_sample(self) -> LoadSample | None:
        """The interval with the highest utilisation. At a constant capacity it is `peak`."""
        utilisation = self._peaks_bps / self._peak_capacities_bps
        if np.isnan(utilisation).all():
            return None
        samples = [
            self._get_sample(int(np.nanargmax(utilisation))),
            *filter(
                None, (refined.max_utilisation_sample for refined in self._refined_cells.values())
            ),
        ]
        return max(samples, key=lambda sample: sample.utilisation_percent or 0)

    @property
    def max_utilisation_percent(self) -> float | None:
        sample = self.max_utilisation_sample
        return sample.utilisation_percent if sample else None

    @property
    def down_s(self) -> float:
        return sum(span.end - span.start for span in self.get_down_spans())

    @cached_property
    def capacity_spans(self) -> list[Span]:
        """Within the grid."""
        return capacity.clip_spans(self._all_capacity_spans, self.grid.start, self.grid.end)

    @property
    def min_capacity_bps(self) -> float | None:
        return min((span.value for span in self.capacity_spans), default=None)

    @property
    def max_capacity_bps(self) -> float | None:
        return max((span.value for span in self.capacity_spans), default=None)

    @cached_property
    def headroom_by_means(self) -> Floats:
        means_bps = self.rates.mean[:, 0]
        capacities_bps = self._allow_for_detection_delay(means_bps, self._capacity.mean_bps)
        return np.maximum(capacities_bps * (1 - self._down_fraction) - means_bps, 0)

    @cached_property
    def headroom_by_peaks(self) -> Floats:
        """A lower bound, in a cell that holds several samples."""
        peaks_bps = self.rates.peak[:, 0]
        if max(self.grid.step_s, self.rates.coarsest_s) <= max(self.interval_s, STEP_S):
            bounds = np.minimum(self._peak_capacities_bps - peaks_bps, self.headroom_by_means)
        else:
            bounds = self._capacity.min_bps * (self._down_fraction == 0) - peaks_bps
            for index, refined in self._refined_cells.items():
                bounds[index] = np.fmin.reduce(refined.headroom_by_peaks)
        return np.maximum(bounds, 0)

    @cached_property
    def _all_capacity_spans(self) -> list[Span]:
        return self._read_capacities()

    def _compute_capacity(self, margin_s: int) -> capacity.CapacityStatistics:
        """Over each cell's whole stored row, since the row's peak counts in every cell of it."""
        starts = self.grid.edges[:-1]
        ends = self.grid.edges[1:]
        if (row_s := self.rates.coarsest_s) > STEP_S:
            starts = starts // row_s * row_s
            ends = (ends + row_s - 1) // row_s * row_s
        return capacity.compute_statistics(
            self._all_capacity_spans, starts - margin_s, ends + margin_s
        )

    @cached_property
    def _capacity(self) -> capacity.CapacityStatistics:
        return self._compute_capacity(0)

    def _allow_for_detection_delay(self, loads_bps: Floats, capacities_bps: Floats) -> Floats:
        """A speed is dated by the poll that saw it, so a sample beside a change may have either."""
        if not (is_over_capacity := loads_bps > capacities_bps).any():
            return capacities_bps
        nearby_bps = self._compute_capacity(self.interval_s + STEP_S).max_bps
        return np.where(is_over_capacity, nearby_bps, capacities_bps)

    @cached_property
    def _peaks_bps(self) -> Floats:
        return np.where(self.is_in_use, self.rates.peak[:, 0], np.nan)

    @cached_property
    def _peak_capacities_bps(self) -> Floats:
        """The maximum in each cell: a peak from before a reduction must not read as overload."""
        return self._allow_for_detection_delay(self._peaks_bps, self._capacity.max_bps)

    @cached_property
    def _down_fraction(self) -> Floats:
        return capacity.compute_covered_fraction(self.get_down_spans(), self.grid.edges)

    @cached_property
    def _refined_cells(self) -> dict[int, LoadSource]:
        """By index, the most utilised cells with a capacity change, read again from finer rows."""
        min_bps, _, max_bps = self._capacity
        indexes = np.flatnonzero((min_bps < max_bps) & ~np.isnan(self._peaks_bps))
        if self.grid.step_s <= max(self.interval_s, STEP_S) or not len(indexes):
            return {}
        edges = self.grid.edges.tolist()
        indexes = indexes[np.argsort(-self._peaks_bps[indexes] / min_bps[indexes])]
        loads = {
            index: replace(self, grid=Grid(edges[index], edges[index + 1], STEP_S))
            for index in indexes[:_MAX_REFINED_CELLS].tolist()
        }
        return {
            index: load
            for index, load in loads.items()
            if load.is_measured and load.rates.coarsest_s < self.grid.step_s
        }

    def _get_sample(self, index: int) -> LoadSample:
        capacity_bps = float(self._peak_capacities_bps[index])
        return LoadSample(
            float(self._peaks_bps[index]),
            None if np.isnan(capacity_bps) else capacity_bps,
            *self.grid.edges[index : index + 2].tolist(),
        )


def _read_direction(series: LinkSeries, direction: str, grid: Grid) -> SeriesTable:
    return series.read_table(TRAFFIC, grid).select_column(TRAFFIC.sources.index(f"{direction}_bps"))


@dataclass(eq=False)
class LinkLoad(LoadSource):
    """Of a `Link`, through all the ports that it was bound to."""

    series: LinkSeries
    direction: str

    @property
    def location(self) -> LoadLocation:
        return LoadLocation("", str(self.series.link), self.direction)

    @property
    def interval_s(self) -> int:
        return self.series.interval_s

    def _read_rates(self) -> SeriesTable:
        return _read_direction(self.series, self.direction, self.grid)

    def _read_capacities(self) -> list[Span]:
        return self.series.list_capacity_spans(*capacity.get_lookup_range(self.grid))


@dataclass(eq=False)
class PortLoad(LoadSource):
    """Of a monitored link on a path."""

    link: DirectedLink
    readers: ReaderCache
    capacities: dict[int, list[Span]]  # by port
    down_spans: list[Span]  # when its segment had no link up

    @cached_property
    def _polled_end(self) -> tuple[Port, str]:
        """The end whose rates are read: upstream, unless only the other end has samples."""
        ends = self.link.ends
        return next((end for end in ends if self._read_port_rates(*end).known_s.any()), ends[0])

    @property
    def port(self) -> Port:
        return self._polled_end[0]

    @property
    def direction(self) -> str:
        return self._polled_end[1]

    @property
    def location(self) -> LoadLocation:
        return LoadLocation(self.port.device.name, self.port.name, self.direction)

    @property
    def interval_s(self) -> int:
        return self.port.interval_s

    @property
    def has_speed_mismatch(self) -> bool:
        """Whether its ends' capacities differed throughout, or for over two polls."""
        spans = port_attributes.merge_spans(
            capacity.clip_spans(self._list_end_capacities(), self.grid.start, self.grid.end),
            lambda values: values[0] != values[1] if len(values) == 2 else None,
        )
        min_duration_s = 2 * max(port.interval_s for port, _ in self.link.ends)
        return any(
            is_mismatch and (len(spans) == 1 or end - start >= min_duration_s)
            for start, end, is_mismatch in spans
        )

    def get_down_spans(self) -> list[Span]:
        return self.down_spans

    def find_samples_until(self) -> int | None:
        series = LinkSeries.from_port(self.link.ends[0][0], self.readers)
        return series.find_samples_until(self.grid.end)

    def read_counter(self, port: Port | None, source: str, grid: Grid) -> SeriesTable | None:
        """The series `source` of `port`. None if the port has no such counter."""
        if not port or not (series := LinkSeries.from_port(port, self.readers)).supports_source(
            source
        ):
            return None
        file = PORT.get_file_layout(source)
        return series.read_table(file, grid).select_column(file.sources.index(source))

    def list_gaps(self, table: SeriesTable) -> list[Gap]:
        return LinkSeries.from_port(self.port, self.readers).list_gaps(
            f"{self.direction}_bps", table, 0
        )

    def _read_rates(self) -> SeriesTable:
        return self._read_port_rates(*self._polled_end)

    def _read_capacities(self) -> list[Span]:
        """The minimum of both ends', which differ if unmonitored equipment lies between."""
        return port_attributes.merge_spans(self._list_end_capacities(), min)

    def _list_end_capacities(self) -> list[Span]:
        ends = self.link.ends
        return [span for port, _ in ends for span in self.capacities[port.pk] if span.value]

    def _get_validity(self) -> tuple[float | None, float | None]:
        return self.link.since, self.link.until

    def _read_port_rates(self, port: Port, direction: str) -> SeriesTable:
        return _read_direction(LinkSeries.from_port(port, self.readers), direction, self.grid)
