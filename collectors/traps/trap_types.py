"""The traps that Peakhold records. Importing this module does not load pysnmp."""

from enum import StrEnum


class TrapType(StrEnum):
    """A generic trap of SNMPv2-MIB or IF-MIB. The value is stored in `Event.kind`."""

    COLD_START = "cold_start"
    WARM_START = "warm_start"
    LINK_DOWN = "link_down"
    LINK_UP = "link_up"

    @property
    def label(self) -> str:
        return _LABELS[self]


# The traps that identify a port by its ifIndex.
LINK_TRAP_TYPES = (TrapType.LINK_DOWN, TrapType.LINK_UP)

_LABELS = {
    TrapType.COLD_START: "cold start",
    TrapType.WARM_START: "warm start",
    TrapType.LINK_DOWN: "link down",
    TrapType.LINK_UP: "link up",
}
