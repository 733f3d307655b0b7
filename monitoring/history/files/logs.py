"""Reads the text log that MRTG writes when it does not use RRDtool."""

import numpy as np

from collectors.errors import InputError
from collectors.store import backfill_rows
from collectors.store.backfill_rows import BackfillRows

_MAX_TIMESTAMP = 1 << 32


def read_log(text: str, *, zero_is_unknown: bool = False) -> list[BackfillRows]:
    """Return the log's two series. A line covers the time from the line below it to its own."""
    lines = [
        (line_number, line.split())
        for line_number, line in enumerate(text.splitlines(), 1)
        if line.strip()
    ]
    if len(lines) < 3 or not lines[0][1][0].isdecimal():
        raise InputError("It is not an RRD file, the XML of one, or an MRTG log.")
    table = np.array([_parse_line(*line) for line in reversed(lines[1:])])
    ends = table[:, 0].astype(np.int64)
    if (backwards := np.flatnonzero(np.diff(ends) < 0)).size:
        raise InputError(f"Line {lines[-1 - backwards[0]][0]} is newer than the line above it.")
    starts = np.append(max(int(2 * ends[0] - ends[1]), 1), ends[:-1])
    has_traffic = np.nan_to_num(table[:, 1:]).any(axis=1)
    # A new log is filled with two years of zeros.
    is_known = has_traffic if zero_is_unknown else np.logical_or.accumulate(has_traffic)
    starts = starts[is_known]
    ends = ends[is_known]
    table = table[is_known]
    return [
        backfill_rows.build_rows(
            starts, ends, table[:, column], np.maximum(table[:, column + 2], table[:, column])
        )
        for column in (1, 2)
    ]


def _parse_line(line_number: int, tokens: list[str]) -> list[float]:
    try:
        numbers = [float(word) for word in tokens]
        if len(numbers) in (3, 5) and 0 < numbers[0] < _MAX_TIMESTAMP:
            values = [number if number >= 0 else np.nan for number in numbers]
            return values + [np.nan] * (5 - len(values))  # the oldest logs have no maxima
    except ValueError:
        pass
    raise InputError(f"Line {line_number} is not a time and four rates, as in an MRTG log.")
