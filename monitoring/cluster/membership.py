"""Assigns a zone's devices to its pollers. Each poller computes its shard from the live ones."""

from collections.abc import Collection, Sequence
from hashlib import blake2b

from django.conf import settings
from django.db.models.functions import Now

from collectors.clock import Clock
from collectors.store.clock_guard import STEP_TOLERANCE_S
from monitoring.inventory.models import RemotePoller
from monitoring.polling.targets import DatabaseInventory

# A reassigned device is polled by both pollers until the new one has its first rates.
_HANDOVER_S = 90
# A slower query gives too imprecise a reading of the database's clock.
_MAX_CLOCK_QUERY_S = 1


def choose_poller(device_id: int, poller_names: Sequence[str]) -> str:
    """Rendezvous hashing: when a poller joins or leaves, only its devices are reassigned."""
    return max(poller_names, key=lambda name: blake2b(f"{name}/{device_id}".encode()).digest())


class ZoneMember:
    def __init__(self, name: str, clock: Clock) -> None:
        self.name = name
        self.live_poller_names = [name]
        self.device_count = 0
        # The database's time minus monotonic time, so that a wrong local clock shifts no sample.
        self.clock_offset = clock.get_wall_time() - clock.get_monotonic_time()
        self._clock = clock

    def join_zone(self) -> None:
        RemotePoller.objects.update_or_create(
            name=self.name, defaults={"zone": settings.ZONE, "seen_at": Now()}
        )

    def send_heartbeat(self, backlog_count: int) -> None:
        """Report this poller as alive, and refresh `live_poller_names` and `clock_offset`."""
        updated_count = RemotePoller.objects.filter(name=self.name).update(
            seen_at=Now(), devices=self.device_count, waiting=backlog_count
        )
        if not updated_count:
            self.join_zone()
        started_at = self._clock.get_monotonic_time()
        live_pollers = RemotePoller.objects.filter_alive().filter(zone=settings.ZONE)
        rows = list(live_pollers.values_list("name", Now()))
        self.live_poller_names = sorted({self.name, *(name for name, _ in rows)})
        if rows and self._clock.get_monotonic_time() - started_at < _MAX_CLOCK_QUERY_S:
            _, database_time = rows[0]
            offset = database_time.timestamp() - started_at
            if abs(offset - self.clock_offset) > STEP_TOLERANCE_S:
                self.clock_offset = offset


class ShardedInventory(DatabaseInventory):
    def __init__(self, member: ZoneMember, clock: Clock) -> None:
        super().__init__()
        self._member = member
        self._clock = clock
        self._last_owned_at: dict[int, float] = {}

    def select_device_ids(self, device_ids: Collection[int]) -> Collection[int]:
        """Return the devices that this poller owns, or owned within the handover period."""
        now = self._clock.get_monotonic_time()
        poller_names = self._member.live_poller_names
        owned_ids = [
            pk for pk in device_ids if choose_poller(pk, poller_names) == self._member.name
        ]
        self._member.device_count = len(owned_ids)
        recently_owned = {
            pk: owned_at
            for pk, owned_at in self._last_owned_at.items()
            if now - owned_at < _HANDOVER_S
        }
        self._last_owned_at = recently_owned | dict.fromkeys(owned_ids, now)
        return self._last_owned_at.keys() & device_ids
