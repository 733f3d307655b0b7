"""How a port's counters map to the sources that are stored."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from collectors.mibs import COUNTERS
from collectors.store.layout import PORT

OCTETS = slice(0, 2)
_UNICAST = slice(2, 4)
_MULTICAST = slice(4, 6)
_BROADCAST = slice(6, 8)
_FAULTS = slice(8, 13)

# A source is supported where the port has any of these counters.
SOURCE_COUNTERS = {
    f"{direction}_{source}": tuple(f"{direction}_{counter}" for counter in counters)
    for direction in ("in", "out")
    for source, counters in {
        "bps": ["octets"],
        "pps": ["unicast"],
        "nonunicast_pps": ["multicast", "broadcast"],
        "discards": ["discards"],
        "errors": ["errors"],
    }.items()
} | {"crc_errors": ("crc_errors",)}


class PortReading(NamedTuple):
    """A poll's values, with a row for each port. Its first columns are COUNTERS."""

    values: NDArray[np.uint64]
    bits: NDArray[np.uint8]  # 32, 64, or 0 for no value
    read_at: NDArray[np.float64]


def _build_weights() -> NDArray[np.float64]:
    rates = np.eye(len(COUNTERS))
    nonunicast = rates[:, _MULTICAST] + rates[:, _BROADCAST]
    return np.hstack(
        (rates[:, OCTETS] * 8, rates[:, _UNICAST] + nonunicast, nonunicast, rates[:, _FAULTS])
    )


# Both have a row for each of COUNTERS, and a column for each of PORT's sources.
WEIGHTS = _build_weights()
IS_SOURCE_COUNTER = np.array(
    [[counter in SOURCE_COUNTERS[source] for source in PORT.sources] for counter in COUNTERS]
)
# The index in PORT.files of each source, and of the sources that each counter feeds.
SOURCE_FILES = np.array([PORT.files.index(PORT.get_file_layout(name)) for name in PORT.sources])
COUNTER_FILES = SOURCE_FILES[WEIGHTS.argmax(axis=1)]


def compute_source_rates(rates: NDArray[np.float64]) -> NDArray[np.float64]:
    """PORT's sources, from the rate of each of COUNTERS."""
    sources: NDArray[np.float64] = rates @ WEIGHTS
    return sources
