"""The OIDs of one poll, and the buffer index of each value."""

from array import array
from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from collectors import mibs
from collectors.poller.rates import PortReading
from collectors.poller.schedule import PollSlot
from collectors.poller.targets import PortTarget
from collectors.snmp.session import Session
from collectors.snmp.values import Oid, OidBlock, pack_oid, parse_oid
from collectors.snmp.varbinds import ValueBuffer

COLUMNS = (*mibs.COUNTERS, "discontinuity", "status", "last_change")
DISCONTINUITY, STATUS, LAST_CHANGE = range(len(mibs.COUNTERS), len(COLUMNS))
# Uptime is read last, so that it also reveals a restart during the poll.
_DEVICE_NAMES = [pack_oid(name) for name in (*mibs.TABLE_CHANGE_OIDS, mibs.SYS_UPTIME)]


@lru_cache(maxsize=1 << 16)
def _pack_oid_text(text: str) -> bytes:
    """Cached, so that devices of one model share their OIDs' memory."""
    return pack_oid(parse_oid(text))


class PollRequest:
    """The buffer has a row of COLUMNS for each port, then the sensors, table marks and uptime."""

    def __init__(self, ports: Sequence[PortTarget], sensors: Sequence[Oid]) -> None:
        self._ports = ports
        port_oids = [port.objects.get(column) for port in ports for column in COLUMNS]
        shape = len(ports), len(COLUMNS)
        self.supported = np.array([*map(bool, port_oids)], np.bool_).reshape(shape)
        self._service_state_rows = [row for row, port in enumerate(ports) if port.has_service_state]
        self._sensor_indexes = slice(len(port_oids), len(port_oids) + len(sensors))
        size = self._sensor_indexes.stop + len(_DEVICE_NAMES)
        self.buffer = ValueBuffer(size)
        self.port_reading = PortReading(
            *(
                np.asarray(column)[: len(port_oids)].reshape(shape)
                for column in (self.buffer.values, self.buffer.bits, self.buffer.read_at)
            )
        )
        self._read_at = np.asarray(self.buffer.read_at)
        # The refresh time, if the agent caches its counters.
        self.counted_at: float | None = None
        self._block = OidBlock(
            [
                *map(_pack_oid_text, filter(None, port_oids)),
                *map(pack_oid, sensors),
                *_DEVICE_NAMES,
            ],
            array("i", [*np.flatnonzero(self.supported).tolist(), *range(len(port_oids), size)]),
        )

    def select_slot_oids(self, slot: PollSlot, is_idle: NDArray[np.bool_]) -> OidBlock:
        """Return the OIDs that are due in `slot`. An idle port's counters are omitted."""
        is_requested = self.supported & slot.due[:, None]
        is_requested[is_idle, :STATUS] = False
        sensor_count = self._sensor_indexes.stop - self._sensor_indexes.start
        is_selected = is_requested[self.supported].tolist()
        is_selected += [slot.device_is_due] * sensor_count + [True] * len(_DEVICE_NAMES)
        return self._block if all(is_selected) else self._block.select_rows(is_selected)

    def select_counter_oids(self, ports: NDArray[np.bool_]) -> OidBlock:
        is_requested = np.zeros_like(self.supported)
        is_requested[ports, :STATUS] = True
        return self._block.select_rows(is_requested[self.supported].tolist())

    def convert_service_states(self) -> None:
        """Replace each vRtrIfOperState with an ifOperStatus. Call it once for each response."""
        values = self.port_reading.values
        for row in self._service_state_rows:
            values[row, STATUS] = mibs.parse_service_state(values.item(row, STATUS))

    def get_device_values(self) -> tuple[list[int | None], list[int | None], int | None]:
        """Return the sensor values, the table marks and sysUpTime."""
        *numbers, ticks = self.buffer.list_numbers(self._sensor_indexes.start)
        # Some agents give sysUpTime as a signed INTEGER.
        uptime = ticks % 2**32 if ticks is not None and -(2**31) <= ticks < 2**32 else None
        return (
            numbers[: -len(mibs.TABLE_CHANGE_OIDS)],
            numbers[-len(mibs.TABLE_CHANGE_OIDS) :],
            uptime,
        )

    def get_sensor_times(self) -> list[float]:
        return list(self._read_at[self._sensor_indexes].tolist())

    def get_uptime_read_time(self) -> float:
        return float(self._read_at.item(-1))

    async def fetch_values(self, session: Session, oids: OidBlock) -> None:
        await session.read_numbers(oids, self.buffer)
        if self.counted_at is not None:
            self._read_at[: self._sensor_indexes.stop] = self.counted_at

    def select_octet_counters(
        self, scores: NDArray[np.floating | np.integer], max_count: int
    ) -> list[Oid]:
        """Return the counters with the highest positive `scores`, an (in, out) row per port."""
        flat_scores = np.where(self.supported[:, :2], scores, 0).ravel()
        return [
            parse_oid(self._ports[index // 2].objects[COLUMNS[index % 2]])
            for index in np.argsort(flat_scores)[::-1][:max_count].tolist()
            if flat_scores[index] > 0
        ]
