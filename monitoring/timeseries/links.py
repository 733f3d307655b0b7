"""The series of a link: the sum of its ports' series over their dated bindings."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce

import numpy as np
from django.db.models import QuerySet

from collectors.poller.rates import SOURCE_COUNTERS
from collectors.store.backfill_rows import IMPORTED, BackfillRows, compute_original_lengths
from collectors.store.gaps import Gap, GapReason, clip_gaps, merge_gaps
from collectors.store.layout import (
    DAY_S,
    FIVE_MINUTES_S,
    PORT,
    READING,
    STEP_S,
    TRAFFIC,
    FileLayout,
    ceil_to_step,
    floor_to_step,
    resolve_direction,
)
from collectors.store.reader import OwnerSeries, find_unexplained_gaps
from collectors.store.table import Grid, SeriesTable
from monitoring.core import runtime
from monitoring.core.prepared_queries import prepare_query
from monitoring.core.times import Window
from monitoring.inventory import port_attributes
from monitoring.inventory.models import Binding, Link, Port
from monitoring.inventory.port_attributes import Span
from monitoring.timeseries.base import ReaderCache, explain_gaps, list_lifetime_gaps
from monitoring.timeseries.percentiles import read_five_minute_table


@dataclass(frozen=True, eq=False)
class _PortSeries:
    """The series of one member port, in the link's orientation."""

    port: Port
    series: OwnerSeries
    reversed: bool
    # Monitored but not yet up: it has no samples, and counts as zero in a sum.
    is_idle: bool = False
    uses_archive: bool = False

    def get_port_source(self, link_source: str) -> str:
        return resolve_direction(link_source, self.reversed)

    def read_table(self, file: FileLayout, grid: Grid, strict: bool) -> SeriesTable:
        if self.uses_archive and grid.step_s == FIVE_MINUTES_S:
            table = read_five_minute_table(
                runtime.get_series_store(), self.port.pk, self.series, grid, strict
            )
        else:
            table = self.series.read_table(file, grid, strict=strict)
        if not self.reversed:
            return table
        return table.select_columns(
            [file.sources.index(self.get_port_source(source)) for source in file.sources]
        )


class LinkSeries:
    """A sum of ports is known only while all of its members are."""

    def __init__(self, link: Link, bindings: Sequence[Binding], readers: ReaderCache) -> None:
        self.link = link
        self.bindings = bindings
        self._readers = readers
        self.ports = [binding.port for binding in bindings if binding.until is None]

    @classmethod
    def from_link(cls, link: Link, readers: ReaderCache) -> LinkSeries:
        return cls(link, select_bindings(link.pk), readers)

    @classmethod
    def from_port(cls, port: Port, readers: ReaderCache) -> LinkSeries:
        """Needs no query, except for a LAG without counters, so pages can list many ports."""
        if port.lag_speed_bps and "in_octets" not in port.counters:
            return cls.from_link(port.link, readers)
        return cls(Link(port_id=port.pk), [Binding(port=port)], readers)

    @property
    def interval_s(self) -> int:
        intervals = [binding.port.interval_s for binding in self.bindings]
        return max(intervals + [port.device.interval_s for port in self._list_idle_ports()])

    def build_grid(self, window: Window, points: int, file: FileLayout) -> Grid:
        lengths = compute_original_lengths(self.read_imported_rows(window.start, window.end))
        imported_s = int(lengths[lengths >= STEP_S].min(initial=DAY_S)) if len(lengths) else 0
        return self._readers.build_grid(window, points, file, imported_s)

    def read_imported_rows(self, start: float, end: float) -> BackfillRows:
        return np.concatenate(
            [
                self._get_port_series(binding.port).read_backfill_rows(
                    IMPORTED, int(start), int(end)
                )
                for binding in self.bindings
            ]
        )

    def list_imported_ends(self, file: FileLayout, grid: Grid) -> list[int]:
        """Return the times in `grid` at which imported history ends."""
        ends: set[int] = set()
        for binding in self.bindings:
            if port_ends := self._get_port_series(binding.port).list_import_ends(file, grid):
                until = floor_to_step(binding.until or grid.end, STEP_S)
                ends |= {min(end, until) for end in port_ends if end > (binding.since or 0)}
        return sorted(end for end in ends if end > grid.start)

    @property
    def removed_ports(self) -> list[Port]:
        """The current members that can no longer be polled."""
        return [] if self.link.port_id else list(filter(get_removal_time, self.ports))

    def find_samples_until(self, end: float) -> int | None:
        """See `Readers.find_samples_until`."""
        all_series = [self._get_port_series(port) for port in self.ports]
        all_series += [
            self._readers.get_reference_series(port.device_id) for port in self._list_idle_ports()
        ]
        return self._readers.find_samples_until(all_series, self.interval_s, end)

    def read_table(self, file: FileLayout, grid: Grid) -> SeriesTable:
        return self._readers.read_table(partial(self._read_table, file), file, grid)

    def read_five_minute_means(self, start: int, end: int) -> SeriesTable:
        """Read the traffic in 5-minute cells, including archived means, which have no peaks."""
        read = partial(self._read_table, TRAFFIC, uses_archive=True)
        return self._readers.read_table(read, TRAFFIC, Grid(start, end, FIVE_MINUTES_S))

    def _read_table(self, file: FileLayout, grid: Grid, uses_archive: bool = False) -> SeriesTable:
        change_times = [
            timestamp
            for binding in self.bindings
            for timestamp in (binding.since, binding.until)
            if timestamp
        ]
        is_near_change = any(
            grid.start - DAY_S < timestamp < grid.end + DAY_S for timestamp in change_times
        )
        tables = []
        for start, end, members in self._list_member_spans(grid, uses_archive):
            span_grid = Grid(int(start), int(end), grid.step_s)
            first_member: _PortSeries = members[0]
            # A coarse row that straddles a change of port includes another link's traffic.
            strict = span_grid != grid or is_near_change
            if len(members) > 1:
                tables += [
                    table.resample_to_grid(grid)
                    for table in self._read_sums(members, file, span_grid, strict)
                ]
            elif strict:
                tables.append(
                    first_member.read_table(file, span_grid, strict).resample_to_grid(grid)
                )
            else:
                return first_member.read_table(file, grid, strict)
        return reduce(
            SeriesTable.merge_disjoint, tables, SeriesTable.create_empty(grid, len(file.sources))
        )

    def list_gaps(self, source: str, table: SeriesTable, column: int) -> list[Gap]:
        grid = table.grid
        recorded: list[Gap] = []
        unmonitored: list[Gap] = []
        for start, end, members in self._list_member_spans(grid):
            bounds = int(start), int(end)
            for member in members:
                if not member.is_idle:
                    port_source = member.get_port_source(source)
                    recorded = merge_gaps(recorded, member.series.list_gaps(port_source, *bounds))
                elif _needs_reference_series(member, members):
                    reference = self._readers.get_reference_series(member.port.device_id)
                    recorded = merge_gaps(
                        recorded, reference.list_gaps(READING.sources[0], *bounds)
                    )
                member_gaps = clip_gaps(self._list_unmonitored_gaps(member, grid), *bounds)
                unmonitored = merge_gaps(member_gaps, unmonitored)
        until = self.find_samples_until(grid.end) or grid.end
        return explain_gaps(recorded, unmonitored, find_unexplained_gaps(table, column, until))

    def supports_source(self, source: str) -> bool:
        """Return whether every bound port has a counter for `source`."""
        return all(
            not binding.port.counters.keys().isdisjoint(
                SOURCE_COUNTERS[resolve_direction(source, binding.reversed)]
            )
            for binding in self.bindings
        )

    def list_capacity_spans(self, start: float, end: float) -> list[Span]:
        """Return the capacity in b/s, for the spans in which that of every member is known."""
        if port_id := self.link.port_id:
            return port_attributes.load_capacities([port_id], start, end)[port_id]
        by_port = port_attributes.load_capacities(
            {binding.port.pk for binding in self.bindings}, start, end
        )
        spans = []
        for binding in self.bindings:
            since = max(binding.since or start, start)
            until = min(binding.until or end, end)
            known_spans = [
                Span(max(since, span.start), min(until, span.end), span.value)
                for span in by_port[binding.port.pk]
            ]
            spans += [
                span for span in (*known_spans, Span(since, until, None)) if span.start < span.end
            ]

        def sum_capacities(values: list[int | None]) -> int | None:
            # Each bound port adds one None, and one number if its capacity is known.
            return sum(filter(None, values)) if values.count(None) * 2 == len(values) else None

        return port_attributes.merge_spans(spans, sum_capacities)

    def _get_port_series(self, port: Port) -> OwnerSeries:
        return self._readers.get_series(port.device_id, PORT, port.pk)

    def _list_idle_ports(self) -> list[Port]:
        """Return the members of a sum that were never up, on devices with no measured member."""
        measured_devices = {port.device_id for port in self.ports if port.first_up_at}
        idle_ports = [port for port in self.ports if port.device_id not in measured_devices]
        return idle_ports if len(self.ports) > 1 else []

    def _list_unmonitored_gaps(self, member: _PortSeries, grid: Grid) -> list[Gap]:
        port = member.port
        first_up_at = port.discovered_at if member.is_idle else port.first_up_at
        gaps = list_lifetime_gaps(port.discovered_at, first_up_at, port.removed_at, grid)
        if not self.link.port_id and (removed_at := get_removal_time(port)):
            return merge_gaps(
                [Gap(floor_to_step(removed_at, STEP_S), grid.end, GapReason.MEMBER_REMOVED)], gaps
            )
        return gaps

    def _list_member_spans(self, grid: Grid, uses_archive: bool = False) -> list[Span]:
        """Split `grid` into spans whose value is the list of members in that span."""
        spans = []
        for binding in self.bindings:
            port = binding.port
            member = _PortSeries(
                port, self._get_port_series(port), binding.reversed, uses_archive=uses_archive
            )
            start = max(ceil_to_step(binding.since or 0, STEP_S), grid.start)
            end = min(floor_to_step(binding.until or grid.end, STEP_S), grid.end)
            if start >= end:
                continue
            if len(self.bindings) == 1:
                return [Span(start, end, [member])]
            idle_until = port.first_up_at or get_removal_time(port) or end
            idle_start, idle_end = (
                min(max(floor_to_step(timestamp, STEP_S), start), end)
                for timestamp in (get_monitoring_start(port), idle_until)
            )
            # Each value is (member if alone, member if summed). A port's traffic before its
            # discovery is unknown, and so is the sum. The copy of `member` forces a span boundary
            # at that time, which excludes a coarse row that straddles it.
            spans += [
                Span(start, idle_start, (member, replace(member))),
                Span(idle_start, idle_end, (member, replace(member, is_idle=True))),
                Span(idle_end, end, (member, member)),
            ]
        return port_attributes.merge_spans(
            [span for span in spans if span.start < span.end],
            lambda pairs: [in_sum for _, in_sum in pairs] if len(pairs) > 1 else [pairs[0][0]],
        )

    def _read_sums(
        self, members: Sequence[_PortSeries], file: FileLayout, span_grid: Grid, strict: bool
    ) -> Iterator[SeriesTable]:
        """Sum at the finest retained resolution, since a sum of maxima overstates a failover."""
        start = span_grid.start
        tiers = runtime.get_series_store().retention.list_tiers(file)
        for tier, finer in zip(tiers[::-1], [*tiers[-2::-1], None], strict=True):
            end = span_grid.end
            if finer:
                end = min(end, ceil_to_step(self._readers.now - finer.retention_s, tier.step_s))
            if start < end:
                grid = Grid(start, end, np.gcd(tier.step_s, span_grid.step_s).item())
                yield _sum_tables(
                    [self._read_summand(member, members, file, grid, strict) for member in members]
                )
                start = end

    def _read_summand(
        self,
        member: _PortSeries,
        members: Sequence[_PortSeries],
        file: FileLayout,
        grid: Grid,
        strict: bool,
    ) -> SeriesTable:
        """An idle port is zero only while its device responded, since it may come up undetected."""
        table = member.read_table(file, grid, strict)
        if not member.is_idle:
            return table
        known_s = np.diff(grid.edges).astype(np.float64)[:, None]
        if _needs_reference_series(member, members):
            known_s = (
                self._readers.get_reference_series(member.port.device_id)
                .read_table(READING, grid)
                .known_s
            )
        known_s = known_s.repeat(len(file.sources), axis=1)
        zeros = np.zeros_like(known_s)
        return table.fill_unknown(SeriesTable(grid, zeros, known_s, zeros.copy()))


@prepare_query
def select_bindings(link_id: int) -> QuerySet[Binding]:
    return Binding.objects.filter(link=link_id).select_related("link", "port__device")


def get_monitoring_start(port: Port) -> float:
    """Return when `port` was discovered, or the start of its imported history."""
    return min(port.discovered_at, port.first_up_at or port.discovered_at)


def get_removal_time(port: Port) -> float | None:
    """Return when `port` or its device was removed, if either was."""
    return port.removed_at or port.device.removed_at


def _needs_reference_series(idle_member: _PortSeries, members: Sequence[_PortSeries]) -> bool:
    """Return False if another member's samples already show the device's outages."""
    return all(
        member.is_idle for member in members if member.port.device_id == idle_member.port.device_id
    )


def _sum_tables(tables: Sequence[SeriesTable]) -> SeriesTable:
    grid = tables[0].grid
    known_s = np.minimum.reduce([table.known_s for table in tables])
    mean = np.sum([table.mean for table in tables], axis=0)
    peak = np.sum([table.peak for table in tables], axis=0)
    coarsest_s = max(table.coarsest_s for table in tables)
    summed = SeriesTable(grid, np.nan_to_num(mean * known_s), known_s, peak, coarsest_s)
    has_several_peaks = sum(bool(table.max_peak) for table in tables) > 1
    is_consolidated = max(grid.step_s, coarsest_s) > STEP_S and bool(known_s.any())
    return replace(
        summed,
        lacks_peaks=any(table.lacks_peaks for table in tables),
        peak_is_bound=(has_several_peaks and is_consolidated)
        or any(table.peak_is_bound for table in tables),
    )
