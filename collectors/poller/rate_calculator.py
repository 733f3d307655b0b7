# cython: wraparound=False
"""Turns readings of a device's counters into rates. Matrices have a row for each port."""

from typing import Any

import cython
import numpy as np
from cython.cimports.array_types import (
    ConstFloat64Array,
    ConstInt64Array,
    ConstUInt8Array,
    Float64Array,
    Float64Matrix,
    UInt8Array,
    UInt8Matrix,
    UInt64Matrix,
)
from cython.cimports.collectors.poller.counters import (
    BROADCAST,
    COUNTER_COUNT,
    FIRST_FAULT,
    MULTICAST,
    OCTETS,
    UNICAST,
    Delta,
)
from cython.cimports.libc.math import NAN, fmax, fmin, isnan
from cython.cimports.libc.stdint import uint8_t, uint32_t, uint64_t
from numpy.typing import NDArray

from collectors.poller import rates, wraps
from collectors.store.gaps import GapReason

if not rates.WEIGHTS.shape[1] <= rates.WEIGHTS.shape[0] == COUNTER_COUNT:
    raise ImportError("counters.pxd does not match mibs.COUNTERS and PORT.sources.")

_MIN_ELAPSED_S = cython.declare(cython.double, 5)
_MAX_MISSED_POLLS = 2
# Speeds are often understated, so no check assumes less.
_ASSUMED_SPEED_BPS = cython.declare(cython.double, 1e9)
_IMPOSSIBLE_RATE = cython.declare(cython.double, 2.5e12)  # 20 Tb/s in octets

# C copies of Python constants.
_WRAP = cython.declare(cython.double, wraps.WRAP)
_MIN_FRAME_BYTES = cython.declare(cython.double, wraps.MIN_FRAME_BYTES)
_MIN_FRAME_LINE_BITS = cython.declare(cython.double, wraps.MIN_FRAME_LINE_BITS)
_MAX_FRAME_BYTES = cython.declare(cython.double, wraps.MAX_FRAME_BYTES)
_UNKNOWN_LINE_BPS = cython.declare(cython.double, wraps.UNKNOWN_LINE_BPS)
_SPEED_TOLERANCE = cython.declare(cython.double, wraps.SPEED_TOLERANCE)
_MAX_COUNTER_AGE_S = cython.declare(cython.double, wraps.MAX_COUNTER_AGE_S)
_MEASURED = cython.declare(uint8_t, GapReason.MEASURED)
_MISSING = cython.declare(uint8_t, GapReason.MISSING)
_COUNTER_RESET = cython.declare(uint8_t, GapReason.COUNTER_RESET)
_COUNTER_WRAP = cython.declare(uint8_t, GapReason.COUNTER_WRAP)
_RESUMING = cython.declare(uint8_t, GapReason.RESUMING)
_LATE = cython.declare(uint8_t, GapReason.LATE)
_UNSUPPORTED = cython.declare(uint8_t, GapReason.UNSUPPORTED)
_COUNTER_FILES = cython.declare(ConstInt64Array, rates.COUNTER_FILES)
_SOURCE_FILES = cython.declare(ConstInt64Array, rates.SOURCE_FILES)
_TERM_SOURCES = cython.declare(ConstInt64Array, rates.WEIGHTS.nonzero()[1].copy())
_TERM_COUNTERS = cython.declare(ConstInt64Array, rates.WEIGHTS.nonzero()[0].copy())
_TERM_WEIGHTS = cython.declare(ConstFloat64Array, rates.WEIGHTS[rates.WEIGHTS.nonzero()])


@cython.final
@cython.cclass
class RateCalculator:
    """Computes rates from consecutive readings, and stores the last reading of each counter."""

    last_values = cython.declare(UInt64Matrix, visibility="readonly")
    last_bits = cython.declare(UInt8Matrix, visibility="readonly")
    # The results: the value of each of PORT's sources, and why any is unknown.
    sources = cython.declare(Float64Matrix, visibility="readonly")
    reasons = cython.declare(UInt8Matrix, visibility="readonly")
    _last_read_at: Float64Matrix
    _last_line_bps: Float64Array
    _values_before_decrease: UInt64Matrix
    _next_gap_reasons: UInt8Array
    _max_missed_s: Float64Array
    _is_supported: UInt8Matrix
    _is_source_supported: UInt8Matrix
    _values: UInt64Matrix
    _bits: UInt8Matrix
    _read_at: Float64Matrix

    def __init__(
        self, reading: rates.PortReading, is_supported: NDArray[np.bool_], intervals_s: list[int]
    ) -> None:
        """`reading` is overwritten by each poll. `is_supported` has a column for each counter."""
        self._values, self._bits, self._read_at = reading
        self._is_supported = np.ascontiguousarray(is_supported)
        self._is_source_supported = is_supported @ rates.IS_SOURCE_COUNTER
        self._max_missed_s = np.array(intervals_s) * (_MAX_MISSED_POLLS + 0.5)
        shape = is_supported.shape
        self.last_values = np.zeros(shape, np.uint64)
        self.last_bits = np.full(shape, 32, np.uint8)
        self._last_read_at = np.full(shape, np.nan)
        self._last_line_bps = np.full(shape[0], np.nan)
        self._values_before_decrease = np.zeros(shape, np.uint64)
        self._next_gap_reasons = np.full(shape[0], _RESUMING, np.uint8)
        self.sources = np.zeros((shape[0], len(_SOURCE_FILES)))
        self.reasons = np.zeros((shape[0], len(_SOURCE_FILES)), np.uint8)

    def list_state(self) -> list[Any]:
        """Return the buffers that survive a change of target."""
        return [
            self.last_values,
            self.last_bits,
            self._last_read_at,
            self._last_line_bps,
            self._values_before_decrease,
            self._next_gap_reasons,
        ]

    def discard_readings(self, ports: NDArray[np.bool_] | slice, reason: GapReason) -> None:
        """Discard the last reading of `ports`, so that the next gives a gap with `reason`."""
        np.asarray(self._last_read_at)[ports] = np.nan
        np.asarray(self._next_gap_reasons)[ports] = reason

    def set_gap(self, reason: uint8_t) -> None:
        """Make the result of every port a gap with `reason`."""
        for row in range(len(self.sources)):
            for source in range(len(_SOURCE_FILES)):
                self._set_source(row, source, NAN, reason)

    def compute_rates(
        self, due: ConstUInt8Array, span_s: ConstInt64Array, line_bps: ConstFloat64Array
    ) -> None:
        """Set the `due` ports' results from the current reading, which becomes their last."""
        deltas = cython.declare(Delta[COUNTER_COUNT])
        for row in range(len(due)):
            if due[row]:
                is_cleared: cython.bint = self._compare_readings(row, line_bps[row], deltas)
                # The speed may have changed at any time since the last reading.
                max_line_bps: cython.double = fmax(line_bps[row], self._last_line_bps[row])
                if self._store_reading(row, span_s[row], is_cleared, deltas):
                    self._last_line_bps[row] = line_bps[row]
                    self._next_gap_reasons[row] = _RESUMING
                _mark_hidden_wraps(deltas, max_line_bps)
                self._sum_sources(row, deltas)

    @cython.cfunc
    @cython.cdivision(True)
    def _compare_readings(
        self, row: cython.Py_ssize_t, line_bps: cython.double, deltas: cython.pointer[Delta]
    ) -> cython.bint:
        """Fill `deltas`, and return whether all of the port's counters were cleared."""
        line_bps = fmax(line_bps, _ASSUMED_SPEED_BPS)
        max_octet_rate: cython.double = line_bps / 8 * _SPEED_TOLERANCE
        max_packet_rate: cython.double = line_bps / _MIN_FRAME_LINE_BITS
        column: cython.Py_ssize_t
        for column in range(COUNTER_COUNT):
            delta: cython.pointer[Delta] = deltas + column
            bits: uint8_t = self._bits[row, column]
            value: uint64_t = self._values[row, column]
            last: uint64_t = self.last_values[row, column]
            delta.is_64_bit = bits == 64
            delta.has_decreased = delta.is_reset = False
            if not bits:
                delta.increase = delta.elapsed_s = delta.rate = NAN
                continue
            # The cast corrects one wrap.
            delta.increase = value - last if bits == 64 else cython.cast(uint32_t, value - last)
            delta.elapsed_s = self._read_at[row, column] - self._last_read_at[row, column]
            delta.rate = delta.increase / delta.elapsed_s
            if isnan(delta.elapsed_s):
                continue
            is_octets: cython.bint = column < UNICAST
            is_too_fast: cython.bint = delta.rate > (
                max_octet_rate if is_octets else max_packet_rate
            )
            # Half the range in one poll is more likely a small decrease than so many packets.
            is_implausible: cython.bint = is_too_fast or (
                not is_octets and delta.increase > _WRAP / 2
            )
            # Some agents return a low value once, and then resume from the old one.
            before: uint64_t = self._values_before_decrease[row, column]
            is_rebound: cython.bint = 0 < before <= value and (
                is_too_fast or (last == 0 and value - before < value // 2)
            )
            delta.has_decreased = value < last
            delta.is_reset = (
                (delta.has_decreased and (delta.is_64_bit or is_implausible))
                or delta.rate >= _IMPOSSIBLE_RATE
                or bits != self.last_bits[row, column]
                or is_rebound
            )
        # In 32-bit octet counters a reset looks like a wrap, but the packet counters reveal it.
        has_32_bit_octets: cython.bint = 32 in (
            self._bits[row, OCTETS],
            self._bits[row, OCTETS + 1],
        )
        if has_32_bit_octets and (deltas[UNICAST].is_reset or deltas[UNICAST + 1].is_reset):
            return True
        return bool(deltas[OCTETS].is_reset or deltas[OCTETS + 1].is_reset)

    @cython.cfunc
    def _store_reading(
        self,
        row: cython.Py_ssize_t,
        span_s: cython.double,
        is_cleared: cython.bint,
        deltas: cython.pointer[Delta],
    ) -> cython.bint:
        """Set each delta's reason, and return whether the reading has any counter."""
        max_elapsed_s: cython.double = fmax(span_s * 1.5, span_s + self._max_missed_s[row])
        has_counter: cython.bint = False
        column: cython.Py_ssize_t
        for column in range(COUNTER_COUNT):
            delta: cython.pointer[Delta] = deltas + column
            delta.is_measured = False
            if not self._bits[row, column]:
                delta.reason = _MISSING if self._is_supported[row, column] else _MEASURED
                continue
            has_counter = True
            is_reset: cython.bint = delta.is_reset or is_cleared
            if isnan(delta.elapsed_s):
                delta.reason = self._next_gap_reasons[row]
            elif is_reset:
                delta.reason = _COUNTER_RESET
            elif delta.elapsed_s > max_elapsed_s:
                delta.reason = _RESUMING
            elif delta.elapsed_s < _MIN_ELAPSED_S:
                delta.reason = _LATE
            else:
                delta.reason = _MEASURED
                delta.is_measured = True
            self._values_before_decrease[row, column] = (
                self.last_values[row, column] if delta.has_decreased and is_reset else 0
            )
            self.last_values[row, column] = self._values[row, column]
            self.last_bits[row, column] = self._bits[row, column]
            self._last_read_at[row, column] = self._read_at[row, column]
        return has_counter

    @cython.cfunc
    def _sum_sources(self, row: cython.Py_ssize_t, deltas: cython.pointer[Delta]) -> cython.void:
        """A gap in one counter is a gap in all sources of its file."""
        # There are fewer files, and fewer sources, than counters.
        file_reasons = cython.declare(uint8_t[COUNTER_COUNT])
        sums = cython.declare(cython.double[COUNTER_COUNT])
        index: cython.Py_ssize_t
        for index in range(COUNTER_COUNT):
            file_reasons[index] = _MEASURED
            sums[index] = 0
        for index in range(COUNTER_COUNT):
            file = _COUNTER_FILES[index]
            file_reasons[file] = max(file_reasons[file], deltas[index].reason)
        for index in range(len(_TERM_WEIGHTS)):
            delta: cython.pointer[Delta] = deltas + _TERM_COUNTERS[index]
            if delta.is_measured:
                sums[_TERM_SOURCES[index]] += delta.rate * _TERM_WEIGHTS[index]
        for index in range(len(_SOURCE_FILES)):
            self._set_source(row, index, sums[index], file_reasons[_SOURCE_FILES[index]])

    @cython.cfunc
    @cython.inline
    def _set_source(
        self,
        row: cython.Py_ssize_t,
        source: cython.Py_ssize_t,
        value: cython.double,
        reason: uint8_t,
    ) -> cython.void:
        if not self._is_source_supported[row, source]:
            reason = _UNSUPPORTED
        self.reasons[row, source] = reason
        self.sources[row, source] = value if reason == _MEASURED else NAN


@cython.cfunc
def _mark_hidden_wraps(deltas: cython.pointer[Delta], line_bps: cython.double) -> cython.void:
    """Give COUNTER_WRAP to each 32-bit counter that can have wrapped more often than it shows.

    Two readings give the increase modulo 2**32. It is exact only if that increase plus 2**32
    exceeds an upper bound, which comes from the line rate or from the port's other counters.
    """
    increases = cython.declare(cython.double[COUNTER_COUNT])  # NaN if unknown
    upper_bounds = cython.declare(cython.double[COUNTER_COUNT])
    elapsed_s: cython.double = 0
    can_wrap: cython.bint = False
    column: cython.Py_ssize_t
    for column in range(COUNTER_COUNT):
        increases[column] = deltas[column].increase if deltas[column].is_measured else NAN
        if deltas[column].is_measured:
            elapsed_s = max(elapsed_s, deltas[column].elapsed_s)
            can_wrap |= not deltas[column].is_64_bit and increases[column] > 0
    if not can_wrap:
        return
    for direction in range(2):
        _set_upper_bounds(deltas, increases, direction, elapsed_s, line_bps, upper_bounds)
    for column in range(COUNTER_COUNT):
        # An increase of exactly 0 is an idle counter, not a whole number of wraps.
        is_counting: cython.bint = increases[column] > 0 and not deltas[column].is_64_bit
        if is_counting and increases[column] + _WRAP <= upper_bounds[column]:
            deltas[column].reason = _COUNTER_WRAP
    if _COUNTER_WRAP in (deltas[OCTETS].reason, deltas[OCTETS + 1].reason):
        _extend_traffic_gap(deltas)


@cython.cfunc
def _extend_traffic_gap(deltas: cython.pointer[Delta]) -> cython.void:
    """In the store, a gap in the traffic is a gap in every series. Counted faults are kept."""
    faulty_files: uint32_t = 0  # a bit for each file
    column: cython.Py_ssize_t
    for column in range(FIRST_FAULT, COUNTER_COUNT):
        if deltas[column].increase > 0:
            faulty_files |= 1 << _COUNTER_FILES[column]
    for column in range(COUNTER_COUNT):
        if deltas[column].is_measured and not faulty_files >> _COUNTER_FILES[column] & 1:
            deltas[column].reason = _COUNTER_WRAP


@cython.cfunc
@cython.cdivision(True)
def _set_upper_bounds(
    deltas: cython.pointer[Delta],
    increases: cython.p_double,
    direction: cython.int,
    elapsed_s: cython.double,
    line_bps: cython.double,
    upper_bounds: cython.p_double,
) -> cython.void:
    """Set the `upper_bounds` of the inbound (0) or outbound (1) counters. NaN is unknown."""
    counted_s: cython.double = elapsed_s + _MAX_COUNTER_AGE_S
    octets: cython.double = increases[OCTETS + direction]
    if not line_bps > 0 or octets * 8 > line_bps * counted_s * _SPEED_TOLERANCE:
        line_bps = fmax(line_bps, _UNKNOWN_LINE_BPS)
    max_frames: cython.double = line_bps * counted_s / _MIN_FRAME_LINE_BITS
    has_64_bit_packets: cython.bint = deltas[UNICAST + direction].is_64_bit

    # Unicast and multicast counts are both needed; broadcasts may be part of the second.
    packets: cython.double = increases[UNICAST + direction] + increases[MULTICAST + direction]
    frames: cython.double = packets
    for column in range(BROADCAST + direction, COUNTER_COUNT, 2):
        frames += fmax(increases[column], 0)
    max_octets: cython.double = line_bps * counted_s / 8
    # Packet counters that cannot account for the octets are not being filled.
    if (has_64_bit_packets or max_frames < _WRAP) and frames * _MAX_FRAME_BYTES >= octets:
        max_octets = fmin(max_octets, frames * _MAX_FRAME_BYTES)
    upper_bounds[OCTETS + direction] = max_octets

    max_packets: cython.double = max_frames
    if deltas[OCTETS + direction].is_64_bit or octets + _WRAP > max_octets:
        max_packets = fmin(max_frames, octets / _MIN_FRAME_BYTES)
    for column in range(UNICAST + direction, FIRST_FAULT, 2):
        upper_bounds[column] = max_packets

    # By line rate alone, no error on a 400 Gb/s port could ever be counted. A port is assumed to
    # lose fewer than 2**32 packets in an interval in which it forwards fewer.
    forwarded: cython.double = fmin(max_packets, packets) if has_64_bit_packets else max_packets
    for column in range(FIRST_FAULT + direction, COUNTER_COUNT, 2):
        upper_bounds[column] = 0 if forwarded < _WRAP else max_frames
