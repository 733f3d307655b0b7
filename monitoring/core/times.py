"""Parses and formats the timestamps and time windows of commands and URLs."""

import re
from dataclasses import dataclass
from datetime import datetime
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from collectors.errors import InputError

_SECONDS_BY_UNIT = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 7 * 86400}
_RELATIVE = re.compile(r"now(?: *- *([0-9]{1,9}) *([smhdw]))?")
_MIN_TIMESTAMP = 631_152_000  # 1990
_MAX_TIMESTAMP = 4_102_444_800  # 2100


def parse_zone(name: str) -> ZoneInfo:
    try:
        return ZoneInfo(name.strip())
    except ZoneInfoNotFoundError, ValueError, OSError:
        raise InputError(f"{name!r} is not a time zone; give one like Europe/Zurich.") from None


def parse_time(text: str, now: float, zone: ZoneInfo) -> float:
    """Parse ISO 8601 (in `zone` if it has no offset), epoch seconds, `now` or `now-15m`."""
    text = text.strip()
    if relative := _RELATIVE.fullmatch(text.lower()):
        timestamp = now - int(relative[1] or 0) * _SECONDS_BY_UNIT[relative[2] or "s"]
    elif re.fullmatch(r"[0-9]{9,}(\.[0-9]*)?", text):
        timestamp = float(text)
    else:
        timestamp = _parse_iso_time(text, zone)
    if not _MIN_TIMESTAMP <= timestamp <= _MAX_TIMESTAMP:
        raise InputError(f"{text!r} is not between 1990 and 2100; epoch times are in seconds.")
    return timestamp


def _parse_iso_time(text: str, zone: ZoneInfo) -> float:
    try:
        parsed = datetime.fromisoformat(text.upper())
        if parsed.tzinfo:
            return parsed.timestamp()
        first, second = (parsed.replace(tzinfo=zone, fold=fold).timestamp() for fold in (0, 1))
    except ValueError, OverflowError:
        raise InputError(
            f"{text!r} is not a time: use 2027-01-31T14:00, epoch seconds, now or now-15m."
        ) from None
    if first != second:
        problem = "is ambiguous" if first < second else "does not exist"
        raise InputError(f"{text} {problem} in {zone}, due to a clock change; add its UTC offset.")
    return first


def format_time(timestamp: float, zone: ZoneInfo) -> str:
    """Return the shortest text that `parse_time` parses to the same second."""
    local = datetime.fromtimestamp(round(timestamp), zone)
    if local.replace(fold=0).utcoffset() == local.replace(fold=1).utcoffset():
        local = local.replace(tzinfo=None)
    return local.isoformat(" ", "seconds" if local.second else "minutes")


@dataclass(frozen=True)
class Window:
    start: float
    end: float

    @classmethod
    def from_text(cls, start: str, end: str, now: float, zone: ZoneInfo) -> Window:
        window = cls(parse_time(start, now, zone), parse_time(end, now, zone))
        if window.start >= window.end:
            raise InputError(f"The range is empty: {start!r} is not before {end!r}.")
        return window

    @property
    def length_s(self) -> float:
        return self.end - self.start
