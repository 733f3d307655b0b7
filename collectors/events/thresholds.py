"""Tracks which owners have exceeded a threshold for its delay, and have not yet recovered."""

import cython
import numpy as np
from cython.cimports.array_types import (
    ConstFloat64Array,
    ConstFloat64Matrix,
    ConstInt64Array,
    Float64Array,
)
from cython.cimports.libc.math import isnan
from numpy.typing import NDArray

from collectors.events.anomalies import Floats, Owners, grow_array

_MIN_RECOVERY_S = 60
_MAX_RECOVERY_S = 300
UNKNOWN_TIMEOUT_S = 3600


@cython.final
@cython.cclass
class _Violation:
    started_at: cython.double
    recovering_since: cython.double
    recovering_s: cython.double
    unknown_s: cython.double

    def __init__(self, started_at: float) -> None:
        self.started_at = started_at


@cython.final
@cython.cclass
class Threshold:
    """An upper limit for each owner. An unknown sample neither violates nor recovers.

    An owner that stays unknown for UNKNOWN_TIMEOUT_S is dropped without a recovery time.
    """

    # By owner ID: the maximum level of each open violation, and when each closed one recovered.
    open_levels = cython.declare(dict, visibility="readonly")
    recovered_at = cython.declare(dict, visibility="readonly")
    # By owner ID: the limit (NaN for none), the recovery limit, and the delay in seconds.
    _settings: ConstFloat64Matrix
    _exceeded_s: Float64Array
    _violations: dict[int, _Violation]
    _decay_rate: cython.double

    def __init__(self, decay_rate: float = 1) -> None:
        """Each second below the recovery limit subtracts `decay_rate` s from the time exceeded."""
        self._decay_rate = decay_rate
        self._settings = np.zeros((0, 3))
        self._exceeded_s = np.zeros(0)
        self._violations = {}
        self.open_levels = {}
        self.recovered_at = {}

    def set_settings(self, settings: Floats) -> None:
        self._settings = np.ascontiguousarray(settings, float)
        self._exceeded_s = grow_array(np.asarray(self._exceeded_s), len(settings))
        for owner in list(self._violations):
            if owner >= len(settings) or np.isnan(settings[owner, 0]):
                self._reset_owner(owner)

    def reopen_violation(self, owner: int, level: float, started_at: float) -> None:
        self._exceeded_s = grow_array(np.asarray(self._exceeded_s), owner + 1)
        self.open_levels[owner] = level
        self._exceeded_s[owner] = 1
        self._violations[owner] = _Violation(started_at)

    def get_start_time(self, owner: int) -> float:
        """The start of the first sample over the limit, for an owner in `open_levels`."""
        violation: _Violation = self._violations[owner]
        return violation.started_at

    def restart_unknown_timeout(self, owner: int) -> None:
        violation: _Violation = self._violations[owner]
        violation.unknown_s = 0

    def evaluate_samples(self, end: float, owners: Owners, spans: Floats, levels: Floats) -> None:
        owner_ids: ConstInt64Array = np.ascontiguousarray(owners, np.int64)
        spans_s: ConstFloat64Array = np.ascontiguousarray(spans, float)
        values: ConstFloat64Array = np.ascontiguousarray(levels, float)
        for row in range(len(owner_ids)):
            self._evaluate_sample(owner_ids[row], end, spans_s[row], values[row])

    @cython.cfunc
    def _evaluate_sample(
        self, owner: cython.Py_ssize_t, end: float, span: float, level: float
    ) -> cython.void:
        limit: float = self._settings[owner, 0]
        if not (level >= limit or self._exceeded_s[owner] > 0):
            return
        recovery_limit: float = self._settings[owner, 1]
        delay_s: float = self._settings[owner, 2]
        violation: _Violation = self._violations.get(owner) or _Violation(end - span)
        self._violations[owner] = violation
        if isnan(level):
            violation.unknown_s += span
            if violation.unknown_s > UNKNOWN_TIMEOUT_S:
                self._reset_owner(owner)
            return
        violation.unknown_s = 0
        if level > recovery_limit:
            violation.recovering_s = 0
        if level >= limit:
            self._exceeded_s[owner] += span
            if self._exceeded_s[owner] >= delay_s or owner in self.open_levels:
                self.open_levels[owner] = max(self.open_levels.get(owner, level), level)
                self.recovered_at.pop(owner, None)
        elif level <= recovery_limit and owner in self.open_levels:
            self._count_recovery_sample(owner, end, span, delay_s)
        elif level <= recovery_limit:
            self._exceeded_s[owner] -= span * self._decay_rate
            if self._exceeded_s[owner] <= 0:
                self._reset_owner(owner)

    def _count_recovery_sample(self, owner: int, end: float, span: float, delay_s: float) -> None:
        violation: _Violation = self._violations[owner]
        if not violation.recovering_s:
            violation.recovering_since = end - span
        violation.recovering_s += span
        if violation.recovering_s >= min(max(delay_s, _MIN_RECOVERY_S), _MAX_RECOVERY_S):
            self.recovered_at[owner] = violation.recovering_since
            self._reset_owner(owner)

    def _reset_owner(self, owner: int) -> None:
        self._exceeded_s[owner] = 0
        self.open_levels.pop(owner, None)
        del self._violations[owner]

    def replay_samples(
        self, ends: NDArray[np.int64], span: float, levels: Floats
    ) -> list[tuple[float, float | None]]:
        """Return the start and end of each violation that `levels` would open for owner 0."""
        end_times: ConstInt64Array = np.ascontiguousarray(ends, np.int64)
        values: ConstFloat64Array = np.ascontiguousarray(levels, float)
        violations: list[tuple[float, float | None]] = []
        is_open: cython.bint = False
        for row in range(len(values)):
            self._evaluate_sample(0, end_times[row], span, values[row])
            if self.open_levels and not is_open:
                violations.append((self.get_start_time(0), None))
            elif is_open and not self.open_levels:
                violations[-1] = violations[-1][0], self.recovered_at.get(0, end_times[row])
            is_open = bool(self.open_levels)
        return violations
