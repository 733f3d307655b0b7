"""Temporarily polls selected devices or ports every 20 s."""

from collections.abc import Collection

from django.db import transaction
from django.db.models import Q

from collectors.errors import InputError
from monitoring.core import audit, runtime
from monitoring.events.models import Event, EventType
from monitoring.inventory.models import Device, Port

DEFAULT_MINUTES = 60
MAX_MINUTES = 1440


@transaction.atomic
def set_fast_polling(devices: Collection[Device], ports: Collection[Port], minutes: int) -> None:
    """Poll every 20 s for `minutes`; 0 restores the configured interval."""
    if not 0 <= minutes <= MAX_MINUTES:
        raise InputError(f"minutes must be between 0 and {MAX_MINUTES}, got {minutes}.")
    if minutes:
        end_time = runtime.get_current_time() + minutes * 60
        action = f"every 20 s for {minutes} minutes"
    else:
        end_time = None
        action = "restored to the configured interval"
    targets: list[Device | Port] = [*devices, *ports]
    for target in targets:
        _set_end_time(target, end_time)
        audit.record_change("polling", target, action)


@transaction.atomic
def end_expired_fast_polling() -> None:
    now = runtime.get_current_time()
    # An end time beyond the maximum duration was stored before the clock stepped back.
    is_expired = Q(fast_polling_until__lte=now) | Q(
        fast_polling_until__gt=now + 2 * MAX_MINUTES * 60
    )
    for model in (Device, Port):
        for target in model.objects.filter(is_expired):
            _set_end_time(target, None)


def _set_end_time(target: Device | Port, end_time: float | None) -> None:
    """Also record an event, if the target's polling interval changes."""
    device = target.device if isinstance(target, Port) else target
    port = target if isinstance(target, Port) else None
    old_interval_s = target.interval_s
    target.fast_polling_until = end_time
    target.save(update_fields=["fast_polling_until"])
    Device.objects.filter(pk=device.pk).bump_revision()
    if target.interval_s != old_interval_s:
        kind = EventType.FAST_POLLING_STARTED if end_time else EventType.FAST_POLLING_ENDED
        Event.objects.create(device=device, port=port, kind=kind, at=runtime.get_current_time())
