"""An operator's settings for one port, for pages, commands and the API."""

from django.db import transaction

from monitoring.core import audit
from monitoring.inventory.models import Device, Port, PortRole


@transaction.atomic
def set_role(port: Port, role: PortRole | None) -> None:
    """Override the inferred role. A `role` of None restores it."""
    port.refresh_from_db(fields=["role", "role_override", "inferred_role"])
    if (role or "") == port.role_override:
        return
    port.role_override = role or ""
    port.role = role or port.inferred_role
    port.save(update_fields=["role", "role_override"])
    Device.objects.filter(pk=port.device_id).bump_revision()
    audit.record_change("port", port, f"role set to {role or 'the default'}")
