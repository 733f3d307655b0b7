"""The chart specification, which is the input of Highcharts, images, CSV and JSON."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from collectors.store.gaps import Gap, GapReason
from collectors.store.table import Grid, SeriesTable
from monitoring.timeseries.summary import Summary

DEFAULT_POINTS = 750
MAX_POINTS = 50_000
BAND_COLOUR_COUNT = 7  # plus grey for the remainder
_MAX_GAPS = 200


class Style(NamedTuple):
    """Values are in `unit`. They are displayed multiplied by `scale`, in `display_unit`."""

    title: str
    unit: str
    display_unit: str
    scale: float = 1
    # The integral of the rate over time: "bytes", "count", or "" if it has no meaning.
    total_type: str = ""
    ceiling: float | None = None
    low_is_bad: bool = False  # if so, the band extends to `min`, and the peak is the minimum


@dataclass
class Line:
    key: str
    label: str
    mean: NDArray[np.float64]
    max: NDArray[np.float64]
    known_s: NDArray[np.float64]
    summary: Summary
    unsupported: bool = False
    min: NDArray[np.float64] | None = None


@dataclass
class Band:
    """One layer of a stacked chart, drawn behind the means of the lines."""

    label: str
    mean: NDArray[np.float64]
    colour: int  # an index into the band palette


@dataclass
class Chart:
    """Point i covers `edges[i]` to `edges[i + 1]`. See `Style` for the fields that it shares."""

    name: str
    title: str
    subject: str
    unit: str
    display_unit: str
    scale: float
    total_type: str
    ceiling: float | None
    low_is_bad: bool
    step: int
    edges: NDArray[np.int64]
    lines: list[Line] = field(default_factory=list)
    stack: list[Band] = field(default_factory=list)
    gaps: list[dict[str, int | str]] = field(default_factory=list)
    capacity: list[dict[str, float]] = field(default_factory=list)
    marks: list[dict[str, float | str]] = field(default_factory=list)
    # Exceeds `step` where only coarser rows are retained, so that several points repeat one row.
    resolution_s: int = 0
    max_is_upper_bound: bool = False
    lacks_peaks: bool = False
    imported_ends: list[int] = field(default_factory=list)
    # The end of the newest sample included, if later samples may yet fall in the range.
    samples_until: int | None = None

    @classmethod
    def create_empty(cls, name: str, style: Style, subject: str, grid: Grid) -> Chart:
        return cls(
            name=name,
            title=style.title,
            subject=subject,
            unit=style.unit,
            display_unit=style.display_unit,
            scale=style.scale,
            total_type=style.total_type,
            ceiling=style.ceiling,
            low_is_bad=style.low_is_bad,
            step=grid.step_s,
            edges=grid.edges,
        )

    @property
    def max_peak(self) -> float:
        return max((line.summary.peak or 0 for line in self.lines), default=0)

    @property
    def has_zero_count(self) -> bool:
        return self.total_type == "count" and {line.summary.total for line in self.lines} == {0}

    @property
    def stacked_tops(self) -> list[NDArray[np.float64]]:
        """An unknown band adds no height. The stack has a gap only where every band is unknown."""
        means = np.array([band.mean for band in self.stack])
        is_unknown = np.isnan(means).all(axis=0)
        return [np.where(is_unknown, np.nan, top) for top in accumulate(np.nan_to_num(means))]

    @property
    def extent(self) -> tuple[float, float]:
        """The range that the value axis must cover. It includes zero, except for levels."""
        tops = self.stacked_tops or [
            edge for line in self.lines for edge in self.get_band_bounds(line)
        ]
        values = np.concatenate([[np.nan], *tops, *(line.mean for line in self.lines)])
        low = float(np.nan_to_num(np.fmin.reduce(values)))
        high = float(np.nan_to_num(np.fmax.reduce(values)))
        if self.low_is_bad and not self.ceiling:
            return low - 0.5, high + 0.5
        return min(low, 0), max(high, self.ceiling or 0)

    def get_band_bounds(self, line: Line) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """Return the shaded range: from the mean to the worst value, or from `min` to `max`."""
        return (
            line.mean if line.min is None else line.min,
            line.mean if self.low_is_bad else np.fmax(line.max, line.mean),
        )

    def add_line(
        self, key: str, label: str, table: SeriesTable, column: int, summary: Summary
    ) -> None:
        mean = np.ascontiguousarray(table.mean[:, column])
        peak = np.ascontiguousarray(table.peak[:, column])
        known_s = np.ascontiguousarray(table.known_s[:, column])
        self.lines.append(Line(key, label, mean, peak, known_s, summary))
        self.resolution_s = max(self.resolution_s, self.step, table.coarsest_s)
        self.max_is_upper_bound |= table.peak_is_bound
        self.lacks_peaks |= table.lacks_peaks


def serialize_gaps(gaps: Sequence[Gap]) -> list[dict[str, int | str]]:
    return [{"from": start, "to": end, "reason": reason.text} for start, end, reason in gaps]


def serialize_visible_gaps(gaps: Sequence[Gap]) -> list[dict[str, int | str]]:
    """Serialize the `_MAX_GAPS` longest gaps in time order, omitting unsupported counters."""
    visible_gaps = [gap for gap in gaps if gap.reason != GapReason.UNSUPPORTED]
    visible_gaps.sort(key=lambda gap: gap.end - gap.start, reverse=True)
    return serialize_gaps(sorted(visible_gaps[:_MAX_GAPS]))
