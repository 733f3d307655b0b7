import random
from zoneinfo import ZoneInfo

import pytest

from collectors.errors import InputError
from monitoring.core import units
from monitoring.core.times import format_time, parse_time

ZURICH = ZoneInfo("Europe/Zurich")
NOW = 1_800_000_000


@pytest.mark.parametrize(
    ("text", "timestamp"),
    [
        ("now", NOW),
        (" NOW - 15m ", NOW - 900),
        ("now-2d", NOW - 172_800),
        ("1799999999.5", NOW - 0.5),
        ("2027-01-15T08:00:00Z", NOW),
        ("2027-01-15t08:00z", NOW),
        ("2027-01-15 09:00", NOW),
        ("2027-01-15T03:00-05:00", NOW),
        ("20270115", NOW - 9 * 3600),
    ],
)
def test_parse_time_supported_formats_return_timestamp(text, timestamp):
    assert parse_time(text, NOW, ZURICH) == timestamp


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("01/02/2027", "not a time"),
        ("now-5y", "not a time"),
        ("1800000000000", "in seconds"),
        ("0001-01-01", "1990|not a time"),
        ("2026-10-25 02:30", "is ambiguous"),
        ("2026-03-29 02:30", "does not exist"),
    ],
)
def test_parse_time_invalid_or_ambiguous_text_raises_with_reason(text, message):
    with pytest.raises(InputError, match=message):
        parse_time(text, NOW, ZURICH)


def test_format_time_across_dst_change_round_trips():
    rng = random.Random(9)
    for _ in range(1000):
        timestamp = rng.choice([1_792_890_000, 1_774_746_000]) + rng.randint(-7200, 7200)
        assert parse_time(format_time(timestamp, ZURICH), NOW, ZURICH) == timestamp


@pytest.mark.parametrize(
    ("value", "unit", "text"),
    [
        (999_700, "b/s", "1 Mb/s"),
        (12_345_678_900, "b/s", "12.3 Gb/s"),
        (100, "b/s", "100 b/s"),
        (0, "b/s", "0 b/s"),
        (None, "b/s", "–"),
        (0.216, "/min", "0.216/min"),
        (99.97, "%", "100%"),
    ],
)
def test_format_quantity_rounds_to_three_significant_digits(value, unit, text):
    assert units.format_quantity(value, unit) == text


def test_format_count_positive_fraction_never_rounds_to_zero():
    assert [units.format_count(value) for value in (0, 0.2, 411.9999, 1_234_567)] == [
        "0",
        "1",
        "412",
        "1,234,567",
    ]


def test_parse_bits_per_second_formatted_rate_round_trips():
    rng = random.Random(10)
    for _ in range(1000):
        bps = 10 ** rng.uniform(3, 14)
        assert units.parse_bits_per_second(units.format_quantity(bps, "b/s")) == pytest.approx(
            bps, rel=0.005
        )
