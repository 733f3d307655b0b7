"""Stores traps and informs as events, and requests an inventory scan for each."""

import logging

from collectors.store.layout import DAY_S
from collectors.traps.trap_types import LINK_TRAP_TYPES, TrapType
from monitoring.core import runtime
from monitoring.events.models import Event
from monitoring.inventory import devices
from monitoring.inventory.models import Port

logger = logging.getLogger(__name__)

RETENTION_DAYS = 400
MAX_EVENTS_PER_MINUTE = 600  # per device: enough for a stack that boots, but not a trap storm
_FLAPPING_EVENT_COUNT = 10
_FLAPPING_WINDOW_S = 600


def record_trap(device_id: int, trap_type: TrapType, ifindex: int | None) -> None:
    """A link trap for an unknown `ifindex` is not stored, but still requests a scan."""
    now = runtime.get_current_time()
    is_link_trap = trap_type in LINK_TRAP_TYPES
    port = None
    if is_link_trap:
        port = Port.objects.filter(device=device_id, ifindex=ifindex or 0, removed_at=None).first()
    recent = Event.objects.filter(device=device_id, at__gt=now - _FLAPPING_WINDOW_S, at__lte=now)
    minute_count = recent.filter(at__gt=now - 60).count()
    if (port or not is_link_trap) and minute_count < MAX_EVENTS_PER_MINUTE:
        event = Event.objects.create(device_id=device_id, port=port, kind=trap_type, at=now)
        if minute_count + 1 == MAX_EVENTS_PER_MINUTE:
            logger.warning(
                "Traps from %s over %d a minute are dropped", event.device, MAX_EVENTS_PER_MINUTE
            )
    # A flapping port must not cause a scan of the whole device twice a minute.
    is_flapping = port and recent.count() > _FLAPPING_EVENT_COUNT
    min_interval_s = _FLAPPING_WINDOW_S if is_flapping else devices.MIN_SCAN_INTERVAL_S
    devices.request_scan(device_id, now, min_interval_s)


def purge_expired_events() -> None:
    Event.objects.filter(
        at__lt=runtime.get_series_store().get_expiry_time() - RETENTION_DAYS * DAY_S
    ).delete()
