"""Renders a chart as PNG or SVG with cairo."""

import io
import re
from dataclasses import dataclass
from datetime import datetime
from typing import Any
from zoneinfo import ZoneInfo

import cairocffi as cairo
import numpy as np
from numpy.typing import NDArray

from monitoring.core import units
from monitoring.graphs.charts.legends import build_legend, format_period
from monitoring.graphs.charts.spec import Chart, Line
from monitoring.graphs.rendering import axes, png
from monitoring.graphs.rendering.palettes import PALETTES

WIDTHS = range(240, 4001)
HEIGHTS = range(100, 2001)
_LEFT_MARGIN = 70
_RIGHT_MARGIN = 14
_AXIS_HEIGHT = 22
_TITLE_HEIGHT = 30
_ROW_HEIGHT = 17
# Control characters, surrogates and noncharacters: cairo rejects some, and no font draws any.
_UNDRAWABLE = re.compile(
    r"[\x00-\x1f\x7f-\x9f\ud800-\udfff\ufdd0-\ufdef"
    + "".join(rf"\U{plane:04x}fffe\U{plane:04x}ffff" for plane in range(17))
    + "]"
)

# One element of cairo_path_t's data: a header of two ints, and a point.
_PATH_SEGMENT = np.dtype(
    {
        "names": ["type", "length", "x", "y"],
        "formats": ["i4", "i4", "f8", "f8"],
        "offsets": [0, 4, 16, 24],
    }
)

Outline = tuple[NDArray[np.float64], NDArray[np.float64]]


@dataclass(frozen=True)
class ImageOptions:
    zone: ZoneInfo
    width: int = 900
    height: int = 240  # of the plot and its axis, excluding the title and legend
    theme: str = "light"
    bare: bool = False  # omit the title and legend

    @property
    def points(self) -> int:
        return self.width - _LEFT_MARGIN - _RIGHT_MARGIN


def render_png(chart: Chart, options: ImageOptions) -> bytes:
    renderer = _ChartRenderer(chart, options)
    surface = cairo.ImageSurface(cairo.FORMAT_RGB24, *renderer.size)
    renderer.draw_chart(surface)
    return png.encode_png(surface, _format_interval(chart, options.zone))


def render_svg(chart: Chart, options: ImageOptions) -> bytes:
    """Text is written as outlines, so strings from a device cannot become markup."""
    renderer = _ChartRenderer(chart, options)
    output = io.BytesIO()
    surface = cairo.SVGSurface(output, *renderer.size)
    surface.set_document_unit(cairo.SVG_UNIT_PX)
    renderer.draw_chart(surface)
    surface.finish()
    description = f"<desc>{_format_interval(chart, options.zone)}</desc>\n</svg>"
    return output.getvalue().replace(b"</svg>", description.encode())


def _format_interval(chart: Chart, zone: ZoneInfo) -> str:
    """Format the chart's range as an ISO 8601 interval."""
    bounds = chart.edges[[0, -1]].tolist()
    return "/".join(datetime.fromtimestamp(bound, zone).isoformat() for bound in bounds)


def _replace_undrawable(text: str) -> str:
    return _UNDRAWABLE.sub("\N{REPLACEMENT CHARACTER}", text)


class _ChartRenderer:
    def __init__(self, chart: Chart, options: ImageOptions) -> None:
        self._chart = chart
        self._options = options
        self._palette = PALETTES[options.theme]
        self._legend = None if options.bare else build_legend(chart, options.zone)
        self._colours = (self._palette.text,) if chart.stack else self._palette.lines
        self._top = 10 if options.bare else _TITLE_HEIGHT + 6
        self._bottom = self._top + options.height - _AXIS_HEIGHT - 10
        # Used only to measure text, until `draw_chart` receives the surface.
        self._context: Any = cairo.Context(cairo.ImageSurface(cairo.FORMAT_A8, 1, 1))
        self._title = f"{chart.title}: {chart.subject}"
        self._range_text = ""
        if self._legend:
            self._position_range_text(self._legend.notes)
        series_count = len(chart.lines) + len(chart.stack)
        row_count = 1.4 + series_count + len(self._legend.notes) if self._legend else 0
        self.size = options.width, int(self._bottom + _AXIS_HEIGHT + row_count * _ROW_HEIGHT)
        lowest, highest = (bound * chart.scale for bound in chart.extent)
        self._ticks = axes.compute_value_ticks(
            lowest, highest, max(2, min(options.height // 45, 6))
        )

    def _position_range_text(self, notes: list[str]) -> None:
        """Put the time range beside the title if both fit, or else prepend it to `notes`."""
        edges = self._chart.edges
        zone = self._options.zone
        text = f"{format_period(edges[0], edges[-1], zone, with_year=True)} {zone}"
        self._set_font(13, bold=True)
        title_width = self._measure_text(self._title)
        self._set_font(11)
        if title_width + self._measure_text(text) < self._options.width - _RIGHT_MARGIN - 30:
            self._range_text = text
        else:
            notes.insert(0, text)

    def draw_chart(self, surface: Any) -> None:
        context = cairo.Context(surface)
        self._context = context
        self._set_colour(self._palette.background)
        context.paint()
        self._set_font(11)
        self._draw_gaps()
        self._draw_axes()
        context.save()
        context.rectangle(
            _LEFT_MARGIN, self._top - 1, self._options.points, self._bottom - self._top + 2
        )
        context.clip()
        self._draw_stack()
        for colour, line in reversed(list(zip(self._colours, self._chart.lines, strict=False))):
            self._draw_line(line, colour)
        self._draw_marks()
        self._draw_capacity()
        context.restore()
        self._draw_legend()

    def _compute_x(self, timestamps: Any) -> Any:
        start = int(self._chart.edges[0])
        end = int(self._chart.edges[-1])
        return _LEFT_MARGIN + (timestamps - start) / (end - start) * self._options.points

    def _compute_y(self, values: Any) -> Any:
        fraction = (values * self._chart.scale - self._ticks[0]) / (
            self._ticks[-1] - self._ticks[0]
        )
        return self._bottom - fraction * (self._bottom - self._top)

    def _set_colour(self, name: str, opacity: float = 1) -> None:
        self._context.set_source_rgba(
            *(channel / 255 for channel in bytes.fromhex(name[1:])), opacity
        )

    def _set_font(self, size: int, *, bold: bool = False) -> None:
        self._context.select_font_face("DejaVu Sans", weight=int(bold))
        self._context.set_font_size(size)

    def _measure_text(self, text: str) -> float:
        return float(self._context.text_extents(_replace_undrawable(text))[4])

    def _draw_text(self, text: str, x: float, y: float, colour: str, align: float = 0) -> None:
        self._set_colour(colour)
        if align:  # 0 is left, 0.5 centred and 1 right
            x -= self._measure_text(text) * align
        self._context.move_to(round(x), round(y))
        self._context.show_text(_replace_undrawable(text))
        self._context.new_path()

    def _add_polyline(self, xs: NDArray[np.float64], ys: NDArray[np.float64]) -> None:
        """Append all points in one call, since a call for each costs more than the drawing."""
        segments = np.zeros(len(xs), _PATH_SEGMENT)
        segments["type"] = cairo.PATH_LINE_TO
        segments["type"][0] = cairo.PATH_MOVE_TO
        segments["length"] = 2
        segments["x"] = xs
        segments["y"] = ys
        data = cairo.ffi.from_buffer("cairo_path_data_t[]", segments.view(np.uint8))
        path = cairo.ffi.new("cairo_path_t *", {"data": data, "num_data": len(data)})
        cairo.cairo.cairo_append_path(self._context._pointer, path)

    def _draw_gaps(self) -> None:
        for gap in self._chart.gaps:
            left = self._compute_x(gap["from"])
            right = self._compute_x(gap["to"])
            reason = str(gap["reason"])
            self._set_colour(self._palette.muted, 0.14)
            self._context.rectangle(left, self._top, max(right - left, 1), self._bottom - self._top)
            self._context.fill()
            if right - left > self._measure_text(reason) + 8:
                self._draw_text(
                    reason, (left + right) / 2, self._top + 14, self._palette.muted, 0.5
                )

    def _draw_axes(self) -> None:
        chart = self._chart
        context = self._context
        label_colour = self._palette.muted
        self._set_colour(self._palette.grid)
        grid_ys = [round(self._compute_y(tick / chart.scale)) for tick in self._ticks]
        time_ticks = axes.compute_time_ticks(
            int(chart.edges[0]),
            int(chart.edges[-1]),
            self._options.zone,
            self._options.points // 70,
        )
        for y in grid_ys:
            context.rectangle(_LEFT_MARGIN, y, self._options.points, 1)
        for timestamp, _ in time_ticks:
            context.rectangle(round(self._compute_x(timestamp)), self._bottom, 1, 5)
        context.fill()
        for tick, y in zip(self._ticks, grid_ys, strict=True):
            self._draw_text(
                units.format_axis_label(tick, chart.display_unit),
                _LEFT_MARGIN - 6,
                y + 4,
                label_colour,
                1,
            )
        for timestamp, label in time_ticks:
            x = min(
                self._compute_x(timestamp), self._options.width - self._measure_text(label) / 2 - 1
            )
            self._draw_text(label, x, self._bottom + 17, label_colour, 0.5)

    def _build_outlines(
        self, values: NDArray[np.float64], mask: NDArray[np.float64]
    ) -> list[Outline]:
        """Return one outline of `values` for each run in which `mask` is not NaN."""
        xs = self._compute_x(self._chart.edges)
        is_known = np.concatenate(([False], ~np.isnan(mask), [False]))
        runs = np.flatnonzero(is_known[1:] != is_known[:-1]).reshape(-1, 2).tolist()
        return [
            _build_step_outline(xs[start : end + 1], self._compute_y(values[start:end]))
            for start, end in runs
        ]

    def _fill_between(
        self, lower: list[Outline], upper: list[Outline], colour: str, opacity: float
    ) -> None:
        for low, high in zip(lower, upper, strict=True):
            self._add_polyline(np.append(high[0], low[0][::-1]), np.append(high[1], low[1][::-1]))
        self._set_colour(colour, opacity)
        self._context.fill()

    def _draw_stack(self) -> None:
        for band, top in zip(self._chart.stack, self._chart.stacked_tops, strict=True):
            lower = self._build_outlines(top - np.nan_to_num(band.mean), top)
            upper = self._build_outlines(top, top)
            self._fill_between(lower, upper, self._palette.bands[band.colour], 0.85)

    def _draw_line(self, line: Line, colour: str) -> None:
        context = self._context
        means = self._build_outlines(line.mean, line.mean)
        if not self._chart.stack:
            low, high = (
                self._build_outlines(bound, line.mean)
                for bound in self._chart.get_band_bounds(line)
            )
            self._fill_between(low, high, colour, 0.38)
        for mean in means:
            self._add_polyline(*mean)
        self._set_colour(colour)
        context.set_line_width(1.3)
        context.set_line_join(cairo.LINE_JOIN_BEVEL)
        context.stroke()

    def _draw_marks(self) -> None:
        for mark in self._chart.marks:
            x = self._compute_x(mark["at"])
            self._set_colour(self._palette.text, 0.35)
            self._context.rectangle(round(x), self._top, 1, self._bottom - self._top)
            self._context.fill()
            self._draw_text("▼", x + 0.5, self._top + 8, self._palette.text, 0.5)
        for index, end in enumerate(self._chart.imported_ends):
            self._set_colour(self._palette.text, 0.7)
            self._context.rectangle(
                round(self._compute_x(end)), self._top, 1, self._bottom - self._top
            )
            self._context.fill()
            if index == 0:
                self._draw_text(
                    "◂ imported", self._compute_x(end) - 4, self._top + 30, self._palette.text, 1
                )

    def _draw_capacity(self) -> None:
        for span in self._chart.capacity:
            y = round(self._compute_y(span["bps"])) + 0.5
            self._add_polyline(
                self._compute_x(np.array([span["from"], span["to"]])), np.array([y, y])
            )
        self._set_colour(self._palette.text, 0.7)
        self._context.set_line_width(1)
        self._context.set_dash([5, 4])
        self._context.stroke()

    def _draw_legend(self) -> None:
        if not self._legend:
            return
        chart = self._chart
        palette = self._palette
        headings, rows, notes = self._legend
        self._set_font(13, bold=True)
        self._draw_text(self._title, 12, 20, palette.text)
        self._set_font(11)
        self._draw_text(self._range_text, self._options.width - _RIGHT_MARGIN, 20, palette.muted, 1)
        table = [["", *headings]]
        table += [
            [line.label, *(["unsupported"] if line.unsupported else cells)] for line, cells in rows
        ]
        table += [[band.label[:90]] for band in chart.stack]
        x = 28.0
        y = self._bottom + _AXIS_HEIGHT + _ROW_HEIGHT - 3
        for column in range(len(headings) + 1):
            texts = [row[column] if column < len(row) else "" for row in table]
            column_width = max(map(self._measure_text, texts))
            if x + column_width <= self._options.width:
                for row, text in enumerate(texts):
                    self._draw_text(
                        text, x, y + row * _ROW_HEIGHT, palette.text if row else palette.muted
                    )
                x += column_width + 22
        swatches = [
            *self._colours[: len(rows)],
            *(palette.bands[band.colour] for band in chart.stack),
        ]
        for row, colour in enumerate(swatches, 1):
            self._set_colour(colour)
            self._context.rectangle(12, y + row * _ROW_HEIGHT - 9, 10, 10)
            self._context.fill()
        for row, note in enumerate(notes, len(table)):
            self._draw_text(note, 12, y + row * _ROW_HEIGHT, palette.muted)


def _build_step_outline(edges: NDArray[np.float64], ys: NDArray[np.float64]) -> Outline:
    """Return a step outline, since each value applies to its entire interval."""
    return np.repeat(edges, 2)[1:-1], np.repeat(ys, 2)
