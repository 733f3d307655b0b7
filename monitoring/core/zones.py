"""Normalises the names of polling zones, for both the settings and devices."""

import re

from collectors.errors import InputError


def parse_zone_name(text: str) -> str:
    zone = text.strip().lower()
    if not re.fullmatch(r"[\w.-]{0,64}", zone, re.ASCII):
        raise InputError("A zone name must have at most 64 letters, digits, dots and dashes.")
    return zone
