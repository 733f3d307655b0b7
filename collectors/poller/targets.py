"""The poller's input, the device targets, and its output, the detected changes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from collectors import mibs
from collectors.profiles.conversion import ValueConversion
from collectors.snmp.agent import Agent, RequestLimits
from collectors.snmp.values import format_oid
from collectors.store.layout import SENSOR, SeriesType

MIN_INTERVAL_S = 20
MAX_INTERVAL_S = 3600
INTERVAL_MULTIPLE_S = 10
DEFAULT_INTERVAL_S = 60
_SERVICE_STATE_PREFIX = f"{format_oid(mibs.VRTR_IF_OPER_STATE)}."


@dataclass(frozen=True, slots=True)
class PortTarget:
    id: int
    interval_s: int
    # The OID of each counter, and of status, last_change, discontinuity, the speeds and duplex.
    objects: Mapping[str, str]
    # OIDs with the values, in hex, that show that the ifIndex still identifies this port.
    identity: Mapping[str, str] = field(default_factory=dict)
    status: int | None = None
    speed_bps: int | None = None
    # The line rate as far as it is known apart from `speed_bps`, such as a LAG's from its members.
    min_line_bps: int | None = None
    duplex: int | None = None
    ever_up: bool = True
    admin_status: int | None = None
    # Shutting down a port that has already failed changes neither its status nor ifLastChange.
    polls_admin_status_while_down: bool = False
    if_type: int | None = None

    @property
    def has_service_state(self) -> bool:
        """Whether the status is Nokia's vRtrIfOperState, whose values differ from IF-MIB's."""
        return self.objects.get("status", "").startswith(_SERVICE_STATE_PREFIX)


@dataclass(frozen=True)
class SensorTarget:
    """`kind` is "uptime" or "response" for what the poller measures itself, with no OID."""

    id: int
    kind: str
    oids: Sequence[str] = ()
    rule: ValueConversion = field(default_factory=ValueConversion)
    stored_as: SeriesType = SENSOR
    port_id: int | None = None


@dataclass(frozen=True)
class DeviceTarget:
    id: int
    agent: Agent
    interval_s: int = DEFAULT_INTERVAL_S
    ports: Sequence[PortTarget] = ()
    sensors: Sequence[SensorTarget] = ()
    limits: RequestLimits = field(default_factory=RequestLimits)
    paused: bool = False
    is_slow: bool = False
    table_marks: Sequence[int | None] = (None, None)
    booted_at: float | None = None
    # The agent's counter refresh interval: 0 if it does not cache, and None until that is known.
    refresh_s: float | None = 0


class PortState(NamedTuple):
    port_id: int
    status: int | None
    speed_bps: int | None
    duplex: int | None
    ever_up: bool
    admin_status: int | None


@dataclass(slots=True)
class DeviceChanges:
    """The changes that a poll detected. A field that is None is unchanged."""

    device_id: int
    timestamp: float
    problem: str | None = None  # empty once the device responds again
    booted_at: float | None = None
    limits: RequestLimits | None = None
    refresh_s: float | None = None
    slow_poll_s: float | None = None  # 0 once polls are fast again
    was_late: bool = False
    ports: list[PortState] = field(default_factory=list)
    needs_rescan: bool = False

    def __bool__(self) -> bool:
        values = (self.problem, self.booted_at, self.limits, self.refresh_s, self.slow_poll_s)
        return values != (None,) * 5 or bool(self.ports) or self.needs_rescan or self.was_late
