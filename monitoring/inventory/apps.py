from collections.abc import Sequence
from typing import Any

from django.apps import AppConfig
from django.db.migrations import Migration
from django.db.models.signals import post_migrate

_ROLES_MIGRATION = ("inventory", "0002_port_roles")


class InventoryConfig(AppConfig):
    name = "monitoring.inventory"

    def ready(self) -> None:
        post_migrate.connect(_infer_roles_after_upgrade, sender=self)


def _infer_roles_after_upgrade(
    using: str, plan: Sequence[tuple[Migration, bool]] = (), **_: Any
) -> None:
    """Runs after the migrations, since one would need a frozen copy of the inference code."""
    from monitoring.inventory.roles.assignment import refresh_roles  # the models are loaded by now

    applied = [
        (migration.app_label, migration.name)
        for migration, is_backwards in plan
        if not is_backwards
    ]
    if _ROLES_MIGRATION in applied:
        refresh_roles(using=using)
