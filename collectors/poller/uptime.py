"""Distinguishes a restart from a wrap of sysUpTime, a 32-bit count of centiseconds."""

WRAP_S = 2**32 / 100
_TOLERANCE_S = 10.0
_MAX_DRIFT = 0.01


class UptimeTracker:
    def __init__(self, booted_at: float | None) -> None:
        self.booted_at = booted_at
        self.seconds = 0.0
        self._last_reading: tuple[float, float] | None = None

    def record_reading(self, ticks: int, monotonic_time: float, wall_time: float) -> bool:
        """Record a sysUpTime of `ticks`, and return whether the agent has restarted."""
        reported_s = ticks / 100
        if self._last_reading is None:
            return self._record_first_reading(reported_s, monotonic_time, wall_time)
        last_reported_s, last_monotonic_time = self._last_reading
        self._last_reading = reported_s, monotonic_time
        elapsed_s = monotonic_time - last_monotonic_time
        advanced_s = (reported_s - last_reported_s) % WRAP_S
        tolerance_s = _TOLERANCE_S + elapsed_s * _MAX_DRIFT
        # Read times are imprecise, so at a low uptime only a decrease shows a restart.
        if reported_s >= last_reported_s:
            restarted = advanced_s > 0 and reported_s < elapsed_s and last_reported_s > tolerance_s
        else:
            restarted = abs(advanced_s - elapsed_s) > tolerance_s
        self.seconds = reported_s if restarted else self.seconds + advanced_s
        if restarted:
            self.booted_at = wall_time - reported_s
        return restarted

    def _record_first_reading(
        self, reported_s: float, monotonic_time: float, wall_time: float
    ) -> bool:
        self._last_reading = (reported_s, monotonic_time)
        self.seconds = reported_s
        if self.booted_at is not None:
            expected_s = wall_time - self.booted_at
            unwrapped_s = reported_s + max(0, round((expected_s - reported_s) / WRAP_S)) * WRAP_S
            if abs(unwrapped_s - expected_s) <= _TOLERANCE_S * 6 + expected_s * _MAX_DRIFT / 10:
                self.seconds = unwrapped_s
                return False
        restarted = self.booted_at is not None
        self.booted_at = wall_time - reported_s
        return restarted
