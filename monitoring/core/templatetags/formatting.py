"""Template filters for quantities and times. An unknown value is a dash, never a zero."""

from datetime import datetime
from zoneinfo import ZoneInfo

from django import template
from django.conf import settings

from monitoring.core import runtime, units
from monitoring.core.times import format_time
from monitoring.core.units import Unit

register = template.Library()

_BUSY_PERCENT = 60
_FULL_PERCENT = 85


@register.filter
def format_bps(value: float | None) -> str:
    return units.format_quantity(value, Unit.BITS_PER_SECOND)


@register.filter
def format_bytes(value: float | None) -> str:
    return units.format_quantity(value, Unit.BYTES)


@register.filter
def format_percent(value: float | None) -> str:
    return units.format_quantity(value, Unit.PERCENT)


@register.filter
def format_fraction(fraction: float) -> str:
    """Format a `fraction` of 1 as a percentage."""
    return format_percent(fraction * 100)


@register.filter
def format_si(value: float | None) -> str:
    return units.UNKNOWN if value is None else units.format_si(value, "")


@register.filter
def format_count(value: float | None) -> str:
    return units.UNKNOWN if value is None else units.format_count(value)


@register.filter
def format_sampling_error(fraction: float | None) -> str:
    return units.format_sampling_error(fraction)


@register.filter
def get_min(values: list[float]) -> float:
    return min(values)


@register.filter
def format_duration(seconds: float) -> str:
    return units.format_duration(seconds)


@register.filter
def format_age(timestamp: float | None) -> str:
    if timestamp is None:
        return units.UNKNOWN
    return units.format_duration(max(runtime.get_current_time() - timestamp, 0))


@register.filter
def format_timestamp(timestamp: float) -> str:
    """Format the date and time to the minute, in the site's time zone."""
    return format_time(timestamp // 60 * 60, settings.DISPLAY_ZONE)


@register.filter
def format_time_of_day(timestamp: float, zone: ZoneInfo) -> str:
    return f"{datetime.fromtimestamp(timestamp, zone):%H:%M:%S %Z}"


@register.filter
def format_precise_time(timestamp: float, zone: ZoneInfo) -> str:
    """Format the date and time to the millisecond."""
    return f"{datetime.fromtimestamp(timestamp, zone):%-d %b %H:%M:%S.%f}"[:-3]


@register.filter
def get_utilisation_class(utilisation_percent: float) -> str:
    """Return the CSS class for a utilisation."""
    if utilisation_percent >= _FULL_PERCENT:
        return "full"
    return "busy" if utilisation_percent >= _BUSY_PERCENT else "easy"
