# cython: wraparound=False
"""The state of one device's ports that each poll updates, with a row for each port.

An idle port is down and counts nothing, so only its status and ifLastChange are polled.
"""

from collections.abc import Sequence
from typing import Any

import cython
import numpy as np
from cython.cimports.array_types import (
    ConstInt64Array,
    ConstUInt8Array,
    Float64Matrix,
    Int64Array,
    UInt8Array,
    UInt8Matrix,
    UInt32Array,
    UInt64Matrix,
)
from cython.cimports.libc.math import NAN
from cython.cimports.libc.stdint import uint8_t, uint16_t
from cython.cimports.libc.string import memcpy
from numpy.typing import NDArray

from collectors import mibs
from collectors.poller import request
from collectors.poller.rate_calculator import RateCalculator
from collectors.poller.targets import PortTarget
from collectors.store.gaps import GapReason
from collectors.store.layout import PORT

_MISS_COUNT_FOR_RESCAN = cython.declare(cython.int, 2)

# C copies of Python constants. In a reading, the counters precede the discontinuity time.
_DISCONTINUITY = cython.declare(cython.Py_ssize_t, request.DISCONTINUITY)
_STATUS = cython.declare(cython.Py_ssize_t, request.STATUS)
_LAST_CHANGE = cython.declare(cython.Py_ssize_t, request.LAST_CHANGE)
_UP = cython.declare(uint8_t, mibs.OperStatus.UP)
_IS_DOWN_STATUS = cython.declare(ConstUInt8Array, np.isin(np.arange(256), mibs.DOWN_STATUSES))
_MEASURED = cython.declare(uint8_t, GapReason.MEASURED)
_MISSING = cython.declare(uint8_t, GapReason.MISSING)
_RESUMING = cython.declare(uint8_t, GapReason.RESUMING)
_RENUMBERED = cython.declare(uint8_t, GapReason.RENUMBERED)
_SOURCE_COUNT = cython.declare(cython.Py_ssize_t, len(PORT.sources))
_IN_DISCARDS = cython.declare(cython.Py_ssize_t, PORT.sources.index("in_discards"))
_FIELDS: Any = PORT.record_dtype.fields
_OWNER_OFFSET = cython.declare(cython.Py_ssize_t, _FIELDS["owner"][1])
_SPAN_OFFSET = cython.declare(cython.Py_ssize_t, _FIELDS["span_s"][1])
_REASONS_OFFSET = cython.declare(cython.Py_ssize_t, _FIELDS["reasons"][1])
_VALUES_OFFSET = cython.declare(cython.Py_ssize_t, _FIELDS["values"][1])
_RECORD_BYTES = cython.declare(cython.Py_ssize_t, PORT.record_dtype.itemsize)


@cython.final
@cython.cclass
class PortTable:
    """A poll calls `detect_changes`, `check_readings`, `update_states` and `build_records`."""

    is_idle = cython.declare(UInt8Array, visibility="readonly")
    ever_up = cython.declare(UInt8Array, visibility="readonly")
    needs_check = cython.declare(UInt8Array, visibility="readonly")  # of its identity and speed
    is_renumbered = cython.declare(UInt8Array, visibility="readonly")
    # These three describe the current poll.
    is_reactivated = cython.declare(UInt8Array, visibility="readonly")
    has_responded = cython.declare(UInt8Array, visibility="readonly")
    has_discontinuity = cython.declare(UInt8Array, visibility="readonly")
    # Each of these is set here, and cleared by the caller.
    has_idle_change = cython.declare(cython.bint, visibility="public")
    has_any_discontinuity = cython.declare(cython.bint, visibility="public")
    needs_rescan = cython.declare(cython.bint, visibility="public")
    _ids: UInt32Array
    _polls_admin_status: UInt8Array
    _has_changed: UInt8Array
    _miss_counts: Int64Array
    # The last ifCounterDiscontinuityTime, ifOperStatus and ifLastChange, and which are known.
    _marks: UInt64Matrix
    _has_marks: UInt8Matrix
    _is_supported: UInt8Matrix
    _values: UInt64Matrix
    _bits: UInt8Matrix
    _read_at: Float64Matrix
    _last_values: UInt64Matrix
    _last_bits: UInt8Matrix
    _sources: Float64Matrix
    _reasons: UInt8Matrix

    def __init__(
        self,
        targets: Sequence[PortTarget],
        poll_request: request.PollRequest,
        calculator: RateCalculator,
    ) -> None:
        port_count = len(targets)
        self.is_idle, self.is_renumbered, self.is_reactivated = np.zeros((3, port_count), bool)
        self.has_responded, self.has_discontinuity = np.zeros((2, port_count), bool)
        self._has_changed = np.zeros(port_count, bool)
        self.needs_check = np.ones(port_count, bool)
        self.ever_up = np.array([port.ever_up for port in targets], bool)
        self._ids = np.array([port.id for port in targets], np.uint32)
        self._polls_admin_status = np.array(
            [port.polls_admin_status_while_down for port in targets], bool
        )
        self._miss_counts = np.zeros(port_count, np.int64)
        self._marks = np.zeros((port_count, 3), np.uint64)
        self._has_marks = np.zeros((port_count, 3), bool)
        self._is_supported = poll_request.supported
        self._values, self._bits, self._read_at = poll_request.port_reading
        self._last_values = calculator.last_values
        self._last_bits = calculator.last_bits
        self._sources = calculator.sources
        self._reasons = calculator.reasons

    def list_state(self) -> list[Any]:
        """Return the buffers that survive a change of target."""
        return [self._marks, self._has_marks, self.is_idle, self._miss_counts]

    def discard_marks(self) -> None:
        self._has_marks[:, :] = False

    def get_status(self, row: cython.Py_ssize_t) -> int | None:
        return self._marks[row, 1] if self._has_marks[row, 1] else None

    def get_in_use_mask(self) -> NDArray[np.bool_]:
        return np.array([not self._is_down(row) for row in range(len(self._ids))], bool)

    def list_monitored_down_rows(self) -> list[int]:
        """Return the ports that are down, and whose admin status must be polled."""
        return [
            row
            for row in range(len(self._ids))
            if self._polls_admin_status[row] and self._is_down(row) and not self.is_renumbered[row]
        ]

    def detect_changes(self) -> bool:
        """Compare each status and ifLastChange. Return whether any idle port is reactivated."""
        has_reactivated_port: cython.bint = False
        row: cython.Py_ssize_t
        for row in range(len(self._ids)):
            self._has_changed[row] = self._is_new(row, _STATUS) or self._is_new(row, _LAST_CHANGE)
            self.is_reactivated[row] = self._has_changed[row] and self.is_idle[row]
            has_reactivated_port |= self.is_reactivated[row]
        return has_reactivated_port

    def check_readings(self, due: ConstUInt8Array) -> bool:
        """Complete the idle ports' readings. Return whether a port that responded needs a check."""
        needs_any_check: cython.bint = False
        row: cython.Py_ssize_t
        column: cython.Py_ssize_t
        for row in range(len(due)):
            self.has_responded[row] = self.has_discontinuity[row] = False
            if not due[row]:
                continue
            if self.is_idle[row] and not self._has_changed[row] and self._bits[row, _STATUS]:
                self._repeat_last_reading(row)
            has_responded: cython.bint = False
            has_decreased: cython.bint = False
            for column in range(_DISCONTINUITY):
                has_responded |= self._bits[row, column] != 0
                if self._bits[row, column] == 64:
                    has_decreased |= self._values[row, column] < self._last_values[row, column]
            self.has_responded[row] = has_responded
            if self._has_marks[row, 0] and self._is_new(row, _DISCONTINUITY):
                self.has_discontinuity[row] = self.has_any_discontinuity = True
                self.needs_check[row] = True
            if self._has_changed[row] or has_decreased or not has_responded:
                self.needs_check[row] = True
            needs_any_check |= has_responded and self.needs_check[row]
        return needs_any_check

    def update_states(self, due: ConstUInt8Array) -> list[int]:
        """Take in the calculator's results. Return the ports that are up for the first time."""
        first_up_rows = []
        row: cython.Py_ssize_t
        column: cython.Py_ssize_t
        for row in range(len(due)):
            if not due[row]:
                continue
            self._correct_reasons(row)
            for column in range(_DISCONTINUITY, _LAST_CHANGE + 1):
                if self._bits[row, column]:
                    self._marks[row, column - _DISCONTINUITY] = self._values[row, column]
                    self._has_marks[row, column - _DISCONTINUITY] = True
            has_traffic: cython.bint = False
            has_missing_value: cython.bint = False
            for column in range(_SOURCE_COUNT):
                has_traffic |= self._sources[row, column] > 0
                has_missing_value |= self._reasons[row, column] == _MISSING
            status: uint8_t = self._values[row, _STATUS] if self._bits[row, _STATUS] else 0
            if not self.ever_up[row] and (
                status == _UP or self._sources[row, 0] > 0 or self._sources[row, 1] > 0
            ):
                first_up_rows.append(row)
                self.ever_up[row] = True
                self.needs_rescan = True  # for its neighbour, optics and queues
            # A port becomes idle after a whole interval down with no counter change, and only if
            # ifLastChange would reveal a flap between two polls.
            is_idle: cython.bint = (
                self._reasons[row, 0] == _MEASURED
                and not (has_traffic or self._has_changed[row])
                and _IS_DOWN_STATUS[status] != 0
                and self._bits[row, _LAST_CHANGE] != 0
            )
            self.has_idle_change |= is_idle != self.is_idle[row]
            self.is_idle[row] = is_idle
            self._miss_counts[row] = self._miss_counts[row] + 1 if has_missing_value else 0
            self.needs_rescan |= self._miss_counts[row] == _MISS_COUNT_FOR_RESCAN
        return first_up_rows

    def build_records(self, due: ConstUInt8Array, span_s: ConstInt64Array) -> NDArray[np.void]:
        """Pack the calculator's results for the `due` ports."""
        content: bytearray = bytearray(len(due) * _RECORD_BYTES)
        record: cython.p_char = content
        record_count: cython.Py_ssize_t = 0
        row: cython.Py_ssize_t
        for row in range(len(due)):
            span = cython.declare(uint16_t, span_s[row])
            if due[row] and self.ever_up[row] and span_s[row] > 0:
                memcpy(record + _OWNER_OFFSET, cython.address(self._ids[row]), 4)
                memcpy(record + _SPAN_OFFSET, cython.address(span), 2)
                memcpy(
                    record + _REASONS_OFFSET, cython.address(self._reasons[row, 0]), _SOURCE_COUNT
                )
                memcpy(
                    record + _VALUES_OFFSET,
                    cython.address(self._sources[row, 0]),
                    _SOURCE_COUNT * 8,
                )
                record += _RECORD_BYTES
                record_count += 1
        return np.frombuffer(content, PORT.record_dtype, record_count)

    @cython.cfunc
    def _is_down(self, row: cython.Py_ssize_t) -> cython.bint:
        return bool(_IS_DOWN_STATUS[cython.cast(uint8_t, self._marks[row, 1])])

    @cython.cfunc
    def _is_new(self, row: cython.Py_ssize_t, column: cython.Py_ssize_t) -> cython.bint:
        """Whether the reading has the mark in `column`, and it is not the last known value."""
        mark: cython.Py_ssize_t = column - _DISCONTINUITY
        return bool(self._bits[row, column]) and not (
            self._has_marks[row, mark] and self._values[row, column] == self._marks[row, mark]
        )

    @cython.cfunc
    def _repeat_last_reading(self, row: cython.Py_ssize_t) -> cython.void:
        column: cython.Py_ssize_t
        for column in range(_DISCONTINUITY):
            if self._is_supported[row, column]:
                self._values[row, column] = self._last_values[row, column]
                self._bits[row, column] = self._last_bits[row, column]
                self._read_at[row, column] = self._read_at[row, _STATUS]

    @cython.cfunc
    def _correct_reasons(self, row: cython.Py_ssize_t) -> cython.void:
        column: cython.Py_ssize_t
        # Some agents count discards on a port that is down: the increase may span days.
        if self.is_reactivated[row] and (
            self._sources[row, _IN_DISCARDS] > 0 or self._sources[row, _IN_DISCARDS + 1] > 0
        ):
            for column in range(_IN_DISCARDS, _IN_DISCARDS + 2):
                self._sources[row, column] = NAN
                self._reasons[row, column] = max(self._reasons[row, column], _RESUMING)
        if self.is_renumbered[row]:
            for column in range(_SOURCE_COUNT):
                self._reasons[row, column] = _RENUMBERED
