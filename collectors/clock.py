"""A clock that tests and benchmarks can replace."""

import asyncio
import time
from pathlib import Path


class Clock:
    """Wall time is for timestamps, and monotonic time for intervals."""

    def get_wall_time(self) -> float:
        return time.time()

    def get_monotonic_time(self) -> float:
        # Unlike CLOCK_MONOTONIC, this includes time in suspend, as device counters do.
        return time.clock_gettime(time.CLOCK_BOOTTIME)

    def read_boot_id(self) -> str:
        """Return the kernel's boot ID. Monotonic times are comparable only within one boot."""
        return Path("/proc/sys/kernel/random/boot_id").read_text().strip()

    def to_real_seconds(self, seconds: float) -> float:
        """Return the real time that it takes for `seconds` to pass on this clock."""
        return seconds

    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(self.to_real_seconds(max(seconds, 0)))
