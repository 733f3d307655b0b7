"""A page's time range and time zone, which are stored in its URL."""

import math
from dataclasses import dataclass
from urllib.parse import urlencode
from zoneinfo import ZoneInfo

from django.conf import settings
from django.http import QueryDict

from collectors.errors import InputError
from collectors.store.layout import DAY_S, HOUR_S
from monitoring.core.times import Window, format_time, parse_zone

PRESETS = {
    "15 min": "now-15m",
    "Hour": "now-1h",
    "6 h": "now-6h",
    "Day": "now-1d",
    "Week": "now-7d",
    "Month": "now-31d",
    "Year": "now-365d",
}
THUMBNAIL_PRESETS = ("Day", "Week", "Month", "Year")
_MIN_SHIFT_S = 60
_MAX_SHIFT_S = 3650 * DAY_S
_RANGE_PARAMETERS = ("from", "to", "tz", "page", "as_of", "samples_until")


@dataclass(frozen=True)
class PageRange:
    start_text: str
    end_text: str
    window: Window
    zone: ZoneInfo
    now: float
    # The other query parameters, which are preserved when the range changes.
    other_params: tuple[tuple[str, str], ...] = ()

    @classmethod
    def from_query(cls, query: QueryDict, now: float, *, data_since: float = 0) -> PageRange:
        """Parse `from`, `to` and `tz`. The default is the last day, or less for a newer series."""
        zone_name = query.get("tz")
        zone = parse_zone(zone_name) if zone_name else settings.DISPLAY_ZONE
        start = query.get("from") or _choose_default_start(now - data_since)
        end = query.get("to") or "now"
        other_params = tuple(
            (name, text)
            for name in query
            for text in query.getlist(name)
            if text and name not in _RANGE_PARAMETERS
        )
        # Relative times resolve to whole seconds, which `fixed_query` reproduces exactly.
        window = Window.from_text(start, end, math.ceil(now), zone)
        return cls(start, end, window, zone, now, other_params)

    @property
    def other_params_query(self) -> str:
        return f"&{urlencode(self.other_params)}" if self.other_params else ""

    @property
    def is_live(self) -> bool:
        return self.window.end >= self.now

    def build_query(self, start: object = None, end: object = None) -> str:
        """Return the range's query string, with `start` or `end` replaced if given."""
        params = {"from": start or self.start_text, "to": end or self.end_text}
        if self.zone != settings.DISPLAY_ZONE:
            params["tz"] = self.zone
        return urlencode(params)

    @property
    def fixed_query(self) -> str:
        """`from` and `to` as epoch seconds. Every export URL uses this instead of `build_query`."""
        bounds = (self.window.start, self.window.end)
        return self.build_query(*(repr(float(bound)).removesuffix(".0") for bound in bounds))

    def build_export_query(self, samples_until: int | None) -> str:
        """`fixed_query`, plus the parameters with which `ReaderCache.from_query` excludes the
        samples that are committed after the page was rendered."""
        if samples_until is None:
            return self.fixed_query
        return f"{self.fixed_query}&as_of={int(self.now)}&samples_until={samples_until}"

    def pin_query(self, query: QueryDict) -> QueryDict:
        """A mutable copy of `query` with the range of `fixed_query`."""
        pinned_query = query.copy()
        for name, values in QueryDict(self.fixed_query).lists():
            pinned_query.setlist(name, values)
        return pinned_query

    @property
    def presets(self) -> list[tuple[str, str, bool]]:
        """(label, query string, is_selected) for each preset."""
        selected = (self.start_text, self.end_text)
        return [
            (name, self.build_query(start, "now"), selected == (start, "now"))
            for name, start in PRESETS.items()
        ]

    @property
    def thumbnail_presets(self) -> list[tuple[str, str]]:
        return [(name, self.build_query(PRESETS[name], "now")) for name in THUMBNAIL_PRESETS]

    @property
    def navigation_queries(self) -> dict[str, str]:
        """The query strings that pan or zoom out by half the range."""
        start = int(self.window.start)
        end = int(self.window.end)
        shift_s = min(max((end - start) // 2, _MIN_SHIFT_S), _MAX_SHIFT_S)
        later_end = min(end + shift_s, int(self.now))
        queries = {
            "earlier": self.build_query(start - shift_s, end - shift_s),
            "wider": self.build_query(start - shift_s, max(later_end, end)),
        }
        if not self.is_live:
            queries["later"] = self.build_query(start + later_end - end, later_end)
        return queries

    @property
    def input_values(self) -> list[str]:
        """The values of the form's two inputs. Epoch seconds are shown as a date and time."""
        bounds = ((self.start_text, self.window.start), (self.end_text, self.window.end))
        return [
            format_time(timestamp, self.zone) if text.replace(".", "").isdecimal() else text
            for text, timestamp in bounds
        ]


def _choose_default_start(data_age_s: float) -> str:
    for length_s, start in ((900, "now-15m"), (HOUR_S, "now-1h"), (6 * HOUR_S, "now-6h")):
        if data_age_s < length_s:
            return start
    return "now-1d"


def parse_int_param(query: QueryDict, name: str, allowed: range, default: int) -> int:
    text = query.get(name) or str(default)
    if not (text.isascii() and text.isdecimal() and len(text) < 10 and int(text) in allowed):
        raise InputError(f"{name} must be an integer from {allowed[0]} to {allowed[-1]}.")
    return int(text)
