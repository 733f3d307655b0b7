"""The heatmap of anomalies, by port or device and time."""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from django.db.models import Q

from collectors.events.anomalies import AnomalyType
from monitoring.core.times import Window
from monitoring.events.anomalies import filter_anomalies
from monitoring.incidents.anomalies import WindowAnomaly
from monitoring.inventory.models import Device, Port

COLUMN_COUNT = 120
_MAX_ROW_COUNT = 25
_OPAQUE_WEIGHT = 80
_MIN_OPACITY = 0.3


class HeatmapCategory(NamedTuple):
    code: str  # in a CSS class
    label: str
    kinds: tuple[AnomalyType, ...]


CATEGORIES = (
    HeatmapCategory("bursts", "Bursts", (AnomalyType.BURST, AnomalyType.CPU)),
    HeatmapCategory("discards", "Discards", (AnomalyType.DISCARDS,)),
    HeatmapCategory(
        "outages",
        "Outages",
        (AnomalyType.DEVICE_DOWN, AnomalyType.REBOOT, AnomalyType.FLAP, AnomalyType.SPEED),
    ),
    HeatmapCategory("errors", "Physical errors", (AnomalyType.CRC, AnomalyType.RX_POWER)),
)
_CATEGORY_INDEXES = {
    kind: index for index, category in enumerate(CATEGORIES) for kind in category.kinds
}


class HeatmapCell(NamedTuple):
    """Consecutive columns of one weight. `start` and `end` have a margin of one column."""

    first_column: int
    column_count: int
    category: HeatmapCategory
    opacity: str
    start: int
    end: int


class HeatmapRow(NamedTuple):
    location: Device | Port
    cells: list[HeatmapCell]


def build_rows(anomalies: list[WindowAnomaly], window: Window) -> list[HeatmapRow]:
    """A row for each of the first locations in `anomalies`."""
    locations = list(dict.fromkeys(anomaly.location for anomaly in anomalies))[:_MAX_ROW_COUNT]
    return [
        HeatmapRow(location, _build_cells(location, anomalies, window)) for location in locations
    ]


def _build_cells(
    location: Device | Port, anomalies: list[WindowAnomaly], window: Window
) -> list[HeatmapCell]:
    """Each column shows its anomaly with the highest weight."""
    step_s = window.length_s / COLUMN_COUNT
    condition = Q(port=location) if isinstance(location, Port) else Q(device=location, port=None)
    records = (
        filter_anomalies(window).filter(condition).values_list("weight", "kind", "start", "end")
    )
    weights = np.zeros(COLUMN_COUNT)
    category_indexes = np.zeros(COLUMN_COUNT, int)
    for weight, kind, start, end in sorted([*records, *_list_outages(anomalies, location)]):
        first = max(int((start - window.start) / step_s), 0)
        stop = max(int(np.ceil((end - window.start) / step_s)), first + 1)
        weights[first:stop] = weight
        category_indexes[first:stop] = _CATEGORY_INDEXES[AnomalyType(kind)]
    boundaries = [*np.flatnonzero(np.diff(weights, prepend=-1)).tolist(), COLUMN_COUNT]
    return [
        HeatmapCell(
            first_column=first,
            column_count=stop - first,
            category=CATEGORIES[category_indexes[first]],
            opacity=_format_opacity(weights[first]),
            start=int(window.start + (first - 1) * step_s),
            end=int(window.start + (stop + 1) * step_s),
        )
        for first, stop in pairwise(boundaries)
        if weights[first]
    ]


def _format_opacity(weight: float) -> str:
    return f"{min(_MIN_OPACITY + weight / _OPAQUE_WEIGHT * (1 - _MIN_OPACITY), 1):.2f}"


def _list_outages(
    anomalies: list[WindowAnomaly], location: Device | Port
) -> Iterator[tuple[float, str, float, float]]:
    """The weight, kind, start and end of each outage, which stored anomalies do not span."""
    for anomaly in anomalies:
        if anomaly.location == location:
            for span in anomaly.down_spans:
                yield anomaly.weight, anomaly.kind, span.start, span.end
            if anomaly.kind == AnomalyType.DEVICE_DOWN:
                yield anomaly.weight, anomaly.kind, anomaly.start, anomaly.end
