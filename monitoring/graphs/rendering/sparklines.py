"""Sparklines: a table's peaks as SVG path data, for a viewBox of 120 by 28."""

import math

import numpy as np

from collectors.store.table import SeriesTable

POINTS = 60
_WIDTH = 120
_BASELINE_Y = 27
_PLOT_HEIGHT = 26


def build_paths(table: SeriesTable, ceiling: float | None = None) -> list[str]:
    """Return one path per source, broken at gaps, and scaled to the greater of `ceiling` and the
    highest peak."""
    minimum = np.fmin.reduce(table.peak, axis=None, initial=0)
    maximum = max(np.fmax.reduce(table.peak, axis=None, initial=0), ceiling or 0)
    value_range = (maximum - minimum) or 1
    xs = np.linspace(0, _WIDTH, len(table.peak) + 1).round(1).tolist()
    ys = (_BASELINE_Y - (table.peak - minimum) / value_range * _PLOT_HEIGHT).round(1)
    return [_format_path(xs, column) for column in ys.T.tolist()]


def _format_path(xs: list[float], ys: list[float]) -> str:
    commands = []
    is_continuation = False
    for left, right, y in zip(xs, xs[1:], ys, strict=False):
        is_known = not math.isnan(y)
        if is_known:
            commands.append(f"L{right} {y}" if is_continuation else f"M{left} {y}H{right}")
        is_continuation = is_known
    return "".join(commands)
