"""The colours of chart images."""

from typing import NamedTuple


class Palette(NamedTuple):
    background: str
    text: str
    muted: str
    grid: str
    lines: tuple[str, ...]

    @property
    def bands(self) -> tuple[str, ...]:
        return *self.lines, "#e0c030", "#8a6fd1", "#8c564b", "#98a2af"


# These must match peakhold.css.
PALETTES = {
    "light": Palette(
        "#ffffff", "#17202b", "#5a6675", "#e3e8ee", ("#0072b2", "#d55e00", "#009e73", "#b8538d")
    ),
    "dark": Palette(
        "#151b23", "#e6ebf1", "#97a3b3", "#29323e", ("#56b4e9", "#f0a030", "#34c79a", "#e092bf")
    ),
}
