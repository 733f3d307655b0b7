"""Polls one device's ports: their records, and the follow-up requests after a change."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from collectors.mibs import OperStatus
from collectors.poller.port_settings import read_port_settings
from collectors.poller.port_table import PortTable
from collectors.poller.rate_calculator import RateCalculator
from collectors.poller.rates import OCTETS
from collectors.poller.request import DISCONTINUITY, PollRequest
from collectors.poller.schedule import PollSlot
from collectors.poller.targets import PortState, PortTarget
from collectors.snmp.session import Session
from collectors.snmp.values import OidBlock, parse_oid
from collectors.store.gaps import GapReason


class PortPoller:
    def __init__(
        self, targets: Sequence[PortTarget], request: PollRequest, previous: PortPoller | None
    ):
        self._targets = targets
        self._request = request
        self._calculator = RateCalculator(
            request.port_reading,
            request.supported[:, :DISCONTINUITY],
            [port.interval_s for port in targets],
        )
        self.table = PortTable(targets, request, self._calculator)
        self._is_idle = np.asarray(self.table.is_idle)
        self._ever_up = np.asarray(self.table.ever_up)
        self._needs_check = np.asarray(self.table.needs_check)
        self._is_renumbered = np.asarray(self.table.is_renumbered)
        self._speed_bps = np.array([port.speed_bps for port in targets], np.float64)
        self._min_line_bps = np.array([port.min_line_bps for port in targets], np.float64)
        self._duplex = np.array([port.duplex or 0 for port in targets], np.int64)
        self._admin_status = np.array([port.admin_status or 0 for port in targets], np.int64)
        self._monitored_down_rows: list[int] = []
        self._reported = [
            PortState(
                port.id, port.status, port.speed_bps, port.duplex, port.ever_up, port.admin_status
            )
            for port in targets
        ]
        self._unreported_rows: set[int] = set()
        self._slot_oids: dict[tuple[bytes, bool], OidBlock] = {}  # by what is due
        if previous:
            self._copy_state(previous)
        self._line_bps = np.fmax(self._speed_bps, self._min_line_bps)

    def _copy_state(self, previous: PortPoller) -> None:
        previous_ports = {
            port.id: (row, port.objects) for row, port in enumerate(previous._targets)
        }
        rows = []
        old_rows = []
        for row, port in enumerate(self._targets):
            if port.id in previous_ports:
                old_row, objects = previous_ports[port.id]
                self._ever_up[row] |= previous._ever_up[old_row]
                if objects == port.objects:
                    rows.append(row)
                    old_rows.append(old_row)
        for array, previous_array in zip(self._list_state(), previous._list_state(), strict=True):
            array[rows] = previous_array[old_rows]

    def _list_state(self) -> list[NDArray[Any]]:
        """Return the per-port arrays that survive a change of target."""
        buffers = *self.table.list_state(), *self._calculator.list_state()
        return [*map(np.asarray, buffers), self._speed_bps, self._duplex, self._admin_status]

    def request_recheck(self) -> None:
        """Make the next poll check every port's identity and speed."""
        self._needs_check[:] = True

    def reset_counters(self, reason: GapReason = GapReason.RESTARTED) -> None:
        self._calculator.discard_readings(slice(None), reason)
        self.table.discard_marks()
        self.request_recheck()

    def get_octet_counts(self) -> NDArray[np.uint64]:
        return np.asarray(self._calculator.last_values)[:, OCTETS]

    def get_renumbered_ids(self) -> set[int]:
        return {self._targets[row].id for row in self._is_renumbered.nonzero()[0].tolist()}

    def get_request_oids(self, slot: PollSlot) -> OidBlock:
        if self.table.has_idle_change:
            self.table.has_idle_change = False
            self._slot_oids.clear()
        key = slot.due.tobytes(), slot.device_is_due
        if key not in self._slot_oids:
            self._slot_oids[key] = self._request.select_slot_oids(slot, self._is_idle)
        return self._slot_oids[key]

    async def process_response(self, session: Session, slot: PollSlot) -> NDArray[np.void]:
        """Return the due ports' records, from the values in the request's buffer.

        All follow-up requests precede the changes to the last readings, since they can fail.
        """
        table = self.table
        request = self._request
        request.convert_service_states()
        if self._monitored_down_rows and slot.device_is_due:
            await self._read_settings(session, self._monitored_down_rows)
        if table.detect_changes():
            reactivated = np.asarray(table.is_reactivated)
            await request.fetch_values(session, request.select_counter_oids(reactivated))
        if table.check_readings(slot.due):
            await self._recheck_ports(session, np.asarray(table.has_responded))
            request.port_reading.bits[self._is_renumbered] = 0
        if table.has_any_discontinuity:
            table.has_any_discontinuity = False
            self._calculator.discard_readings(
                np.asarray(table.has_discontinuity), GapReason.COUNTER_RESET
            )
        self._calculator.compute_rates(slot.due, slot.span_s, self._line_bps)
        self._unreported_rows.update(table.update_states(slot.due))
        self._monitored_down_rows = table.list_monitored_down_rows()
        return table.build_records(slot.due, slot.span_s)

    def build_gap_records(self, slot: PollSlot, reason: GapReason) -> NDArray[np.void]:
        self._calculator.set_gap(reason)
        return self.table.build_records(slot.due, slot.span_s)

    def pop_changes(self) -> list[PortState]:
        changes = []
        for row in self._unreported_rows:
            status = self.table.get_status(row)
            speed_bps = None if np.isnan(self._speed_bps[row]) else int(self._speed_bps[row])
            state = PortState(
                self._targets[row].id,
                None if status is None else int(OperStatus(status)),
                speed_bps,
                int(self._duplex[row]) or None,
                bool(self._ever_up[row]),
                int(self._admin_status[row]) or None,
            )
            if state != self._reported[row]:
                changes.append(state)
                self._reported[row] = state
        self._unreported_rows.clear()
        return changes

    async def _recheck_ports(self, session: Session, responded: NDArray[np.bool_]) -> None:
        """Check that each flagged ifIndex still identifies the same port, and read the speeds."""
        to_check = self._needs_check & responded
        if await self._check_identities(session, to_check):
            self.table.needs_rescan = True
            await self._check_identities(session, responded & ~to_check)
            self._needs_check |= ~responded
        # A LAG's speed follows its members, so a change to one port can alter another's.
        active = responded & ~self._is_renumbered & (to_check | ~self._is_idle)
        if (to_check & ~self._is_renumbered).any():
            await self._read_settings(session, np.flatnonzero(active).tolist())
        self._needs_check[to_check] = False
        self._needs_check |= self._is_renumbered
        self._calculator.discard_readings(self._is_renumbered, GapReason.RENUMBERED)

    async def _check_identities(self, session: Session, ports: NDArray[np.bool_]) -> bool:
        """Return whether any of `ports` is newly found to be renumbered."""
        checks = [
            (row, parse_oid(name), expected)
            for row in np.flatnonzero(ports).tolist()
            for name, expected in self._targets[row].identity.items()
        ]
        values = await session.get_values([name for _, name, _ in checks])
        was_renumbered = self._is_renumbered.copy()
        self._is_renumbered[ports] = False
        for (row, _, expected), value in zip(checks, values, strict=True):
            if isinstance(value, bytes) and value.hex() != expected:
                self._is_renumbered[row] = True
        return bool((self._is_renumbered & ~was_renumbered).any())

    async def _read_settings(self, session: Session, rows: list[int]) -> None:
        settings = await read_port_settings(session, [self._targets[row] for row in rows])
        self._unreported_rows.update(rows)
        for row, (speed_bps, duplex, admin_status) in zip(rows, settings, strict=True):
            if speed_bps is not None:
                self._speed_bps[row] = speed_bps
            if duplex is not None:
                self._duplex[row] = duplex
            if admin_status is not None:
                self._admin_status[row] = admin_status
        self._line_bps = np.fmax(self._speed_bps, self._min_line_bps)
