"""Formats and parses quantities."""

import math
import re
from enum import StrEnum
from typing import NamedTuple

from collectors.errors import InputError

UNKNOWN = "–"
_SI_PREFIXES = ("", "k", "M", "G", "T", "P", "E")
_DURATION_UNITS = (("d", 86400), ("h", 3600), ("min", 60), ("s", 1))


class Unit(StrEnum):
    """The codes of the units that affect behaviour. Saved charts and chart JSON hold the values."""

    BITS_PER_SECOND = "b/s"
    PACKETS_PER_SECOND = "p/s"
    BYTES = "B"
    PERCENT = "%"
    PER_MINUTE = "/min"


class _UnitFormat(NamedTuple):
    label: str
    has_si_prefix: bool = False
    separator: str = " "


_UNIT_FORMATS: dict[str, _UnitFormat] = {
    Unit.BITS_PER_SECOND: _UnitFormat("b/s", has_si_prefix=True),
    Unit.PACKETS_PER_SECOND: _UnitFormat("p/s", has_si_prefix=True),
    Unit.BYTES: _UnitFormat("B", has_si_prefix=True),
    Unit.PERCENT: _UnitFormat("%", separator=""),
    Unit.PER_MINUTE: _UnitFormat("/min", separator=""),
}


def format_significant(value: float) -> str:
    """Round to three significant digits, but keep all integer digits."""
    if value == 0 or abs(value) >= 100:
        return f"{value:,.0f}"
    decimals = min(2 - math.floor(math.log10(abs(value))), 6)
    return f"{value:.{decimals}f}".rstrip("0").rstrip(".")


def format_si(value: float, unit: str) -> str:
    power = 0
    while abs(value) >= 999.5 and power < len(_SI_PREFIXES) - 1:
        value /= 1000
        power += 1
    return f"{format_significant(value)} {_SI_PREFIXES[power]}{unit}".rstrip()


def format_count(value: float) -> str:
    """Format an integer without a prefix. A positive `value` is never rounded down to 0."""
    return f"{max(round(value), 1 if value > 0 else 0):,}"


def format_duration(seconds: float, unit_count: int = 2) -> str:
    """Format in at most `unit_count` consecutive units, from the largest that fits: 2 h 5 min."""
    remainder_s = round(seconds)
    fitting_units = [(label, size_s) for label, size_s in _DURATION_UNITS if size_s <= remainder_s]
    tokens: list[str] = []
    for label, size_s in (fitting_units or _DURATION_UNITS[-1:])[:unit_count]:
        amount, remainder_s = divmod(remainder_s, size_s)
        if amount or not tokens:
            tokens.append(f"{amount} {label}")
    return " ".join(tokens)


def format_quantity(value: float | None, unit: str) -> str:
    """Format `value` in a Unit. Any other `unit`, such as a sensor's, is used as its own label."""
    if value is None or math.isnan(value):
        return UNKNOWN
    unit_format = _UNIT_FORMATS.get(unit)
    if unit_format is None:
        return f"{format_significant(value)} {unit}".replace(" /", "/").rstrip()
    if unit_format.has_si_prefix:
        return format_si(value, unit_format.label)
    if unit == Unit.PERCENT:
        value = round(value, 1)
    return f"{format_significant(value)}{unit_format.separator}{unit_format.label}"


def format_axis_label(value: float, unit: str) -> str:
    """Like `format_quantity`, but abbreviates large counts to fit a chart's axis."""
    if unit == Unit.PER_MINUTE and value >= 10_000:
        return format_si(value, "").replace(" ", "") + _UNIT_FORMATS[unit].label
    return format_quantity(value, unit)


def format_sampling_error(fraction: float | None) -> str:
    if fraction is None:
        return UNKNOWN
    if fraction == 0:
        return "exact"
    percent = fraction * 100
    if percent < 0.1:
        return "under ±0.1%"
    decimals = 1 if percent < 9.95 else 0
    return f"±{percent:.{decimals}f}%"


def parse_bits_per_second(text: str) -> int:
    """Parse 2.5G, 100 Mb/s or 1000000. A capital B is rejected, since it can mean bytes."""
    pattern = r"([0-9]{1,15}(?:\.[0-9]+)?) *([kmgtKMGT]?)(?:bps|b/s|bit/s|bit|b)?"
    if match := re.fullmatch(pattern, text.strip()):
        number, prefix = match.groups()
        power = ("", "k", "m", "g", "t").index(prefix.lower())
        bps: int = round(float(number) * 1000**power)
        if 0 < bps < 10**15:
            return bps
    raise InputError(f"{text!r} is not a capacity in bits per second, like 10G or 2.5 Mb/s.")


def parse_bytes(text: str) -> int:
    """Parse 8948, 85.3 KiB or 4MB."""
    pattern = r"([0-9]{1,12}(?:\.[0-9]+)?) *(?:([kmg])(i?))?b?"
    if match := re.fullmatch(pattern, text.strip().lower()):
        number, prefix, binary_marker = match.groups("")
        base = 1024 if binary_marker else 1000
        if size := round(float(number) * base ** ("", "k", "m", "g").index(prefix)):
            return int(size)
    raise InputError(f"{text!r} is not a size in bytes, like 8948, 85.3 KiB or 4 MB.")
