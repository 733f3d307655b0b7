"""Computes the fraction of the polled time in which a link was up."""

from collections.abc import Collection, Iterable
from enum import IntEnum
from operator import itemgetter

import numpy as np

from collectors.mibs import OperStatus
from collectors.store import backfill_rows
from collectors.store.gaps import GapReason
from collectors.store.layout import READING
from monitoring.core.times import Window
from monitoring.inventory import port_attributes
from monitoring.inventory.models import Binding, Port, PortAttribute
from monitoring.inventory.port_attributes import Span
from monitoring.timeseries.base import ReaderCache

_POINTS = 200


class _State(IntEnum):
    """A link's state is the highest of its ports' states."""

    DOWN = 0
    UNKNOWN = 1
    UP = 2


class AvailabilityCalculator:
    """A port counts as down while its device is down, and as unknown while it is not polled."""

    def __init__(self, ports: Collection[Port], window: Window, readers: ReaderCache) -> None:
        start = window.start
        end = min(window.end, readers.samples_until or readers.now)
        self._statuses = port_attributes.load_timelines(
            {port.pk for port in ports}, [PortAttribute.Kind.STATUS], start, end
        )
        self._gaps_by_device = {
            device: _find_gap_spans(device, Window(start, end), readers)
            for device in {
                port.device_id for port in ports if start < end and self._statuses[port.pk]
            }
        }

    def get_percent(self, bindings: Iterable[Binding]) -> float | None:
        spans = [
            Span(max(start, binding.since or start), min(end, binding.until or end), state)
            for binding in bindings
            for start, end, state in self._get_states(binding.port)
        ]
        seconds = dict.fromkeys(_State, 0.0)
        nonempty_spans = [span for span in spans if span.start < span.end]
        for start, end, state in port_attributes.merge_spans(nonempty_spans, max):
            seconds[state] += end - start
        known_s = seconds[_State.UP] + seconds[_State.DOWN]
        return seconds[_State.UP] / known_s * 100 if known_s else None

    def _get_states(self, port: Port) -> list[Span]:
        if port.device_id not in self._gaps_by_device or not (statuses := self._statuses[port.pk]):
            return []
        spans = [
            Span(start, end, _State.UP if status == OperStatus.UP else _State.DOWN)
            for start, end, status in statuses
        ]
        first = spans[0].start
        last = spans[-1].end
        spans += [
            Span(max(start, first), min(end, last), state)
            for start, end, state in self._gaps_by_device[port.device_id]
            if start < last and end > first
        ]
        return port_attributes.merge_spans(spans, itemgetter(-1))


def _find_gap_spans(device: int, window: Window, readers: ReaderCache) -> list[Span]:
    """Return the spans in which `device` has no samples. Of overlapping ones, the last applies."""
    responses = readers.get_reference_series(device)
    grid = readers.build_grid(window, _POINTS, READING)
    is_empty = responses.read_table(READING, grid).known_s[:, 0] == 0
    empty_runs = backfill_rows.merge_spans(grid.edges[:-1][is_empty], grid.edges[1:][is_empty])
    return [
        *(Span(start, end, _State.UNKNOWN) for start, end in np.transpose(empty_runs).tolist()),
        *(
            Span(start, end, _State.DOWN if reason == GapReason.NO_RESPONSE else _State.UNKNOWN)
            for start, end, reason in responses.list_gaps("value", grid.start, grid.end)
        ),
    ]
