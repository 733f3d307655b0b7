from collectors.clock import Clock

# A Monday, at midnight UTC.
MIDNIGHT = 1_799_020_800


class FakeClock(Clock):
    def __init__(self, wall_time=MIDNIGHT + 3600):
        self._monotonic_time = 1000.0
        self._offset = wall_time - 1000.0
        self.current_boot_id = "first boot"

    def get_wall_time(self):
        return self._monotonic_time + self._offset

    def get_monotonic_time(self):
        return self._monotonic_time

    def read_boot_id(self):
        return self.current_boot_id

    def advance_time(self, seconds):
        self._monotonic_time += seconds

    async def sleep(self, seconds):
        self.advance_time(max(seconds, 0))

    def advance_to_time(self, wall_time):
        self.advance_time(wall_time - self.get_wall_time())

    def step_wall_time(self, seconds):
        """Change only the wall time, as an operator or NTP does."""
        self._offset += seconds

    def simulate_reboot(self, downtime_s):
        """Restart monotonic time and change the boot ID. A SeriesStore must then be reopened."""
        wall_time = self.get_wall_time() + downtime_s
        self._monotonic_time = 30.0
        self._offset = wall_time - 30.0
        self.current_boot_id = f"boot at {wall_time}"
