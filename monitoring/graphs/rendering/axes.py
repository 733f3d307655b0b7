"""Tick positions and labels for the axes of chart images."""

import math
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

_MINUTE = 60
_HOUR = 3600
_DAY = 86400
_MONTH = 30 * _DAY
_TIME_STEPS_S = (
    *(20, _MINUTE, 2 * _MINUTE, 5 * _MINUTE, 10 * _MINUTE, 15 * _MINUTE, 30 * _MINUTE),
    *(_HOUR, 2 * _HOUR, 3 * _HOUR, 6 * _HOUR, 12 * _HOUR, _DAY, 2 * _DAY, 7 * _DAY, 14 * _DAY),
    *(months * _MONTH for months in (1, 2, 3, 6, 12, 24, 60, 120, 600)),
)


def compute_value_ticks(lowest: float, highest: float, max_count: int) -> list[float]:
    """Return about `max_count` round numbers, from one at or below `lowest` to one at or above
    `highest`."""
    highest = highest if highest > lowest else lowest + 1
    min_step = (highest - lowest) / max_count
    magnitude = 10 ** math.floor(math.log10(min_step))
    step = next(
        factor * magnitude
        for factor in (1, 2, 2.5, 5, 10)
        if factor * magnitude >= min_step * 0.999999
    )
    return [
        tick * step
        for tick in range(math.floor(lowest / step + 1e-6), math.ceil(highest / step - 1e-6) + 1)
    ]


def compute_time_ticks(
    start: int, end: int, zone: ZoneInfo, max_count: int
) -> list[tuple[float, str]]:
    """Return the timestamp and label of about `max_count` round local times."""
    step_s = next(
        (step for step in _TIME_STEPS_S if step * max_count >= end - start), _TIME_STEPS_S[-1]
    )
    first_midnight = datetime.fromtimestamp(start, zone).replace(hour=0, minute=0, second=0, fold=0)
    if step_s >= _MONTH:
        last_year = datetime.fromtimestamp(end, zone).year
        step_months = step_s // _MONTH
        months = range(
            first_midnight.year * 12 // step_months * step_months, last_year * 12 + 12, step_months
        )
        tick_times = [first_midnight.replace(month // 12, month % 12 + 1, 1) for month in months]
    else:
        if step_s >= 7 * _DAY:
            first_midnight -= timedelta(days=first_midnight.weekday())
        tick_count = (end - int(first_midnight.timestamp()) + _HOUR) // step_s + 1
        tick_times = [
            first_midnight + timedelta(seconds=step_s * tick) for tick in range(tick_count)
        ]
    ticks = {tick_time.timestamp(): _format_tick(tick_time, step_s) for tick_time in tick_times}
    return [(timestamp, label) for timestamp, label in ticks.items() if start <= timestamp <= end]


def _format_tick(tick_time: datetime, step_s: int) -> str:
    if step_s >= _MONTH:
        return f"{tick_time:%Y}" if tick_time.month == 1 else f"{tick_time:%b}"
    if (tick_time.hour, tick_time.minute, tick_time.second) == (0, 0, 0):
        return f"{tick_time:%-d %b}"
    return f"{tick_time:%H:%M:%S}" if step_s < _MINUTE else f"{tick_time:%H:%M}"
