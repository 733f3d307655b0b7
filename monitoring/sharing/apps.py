from django.apps import AppConfig
from django.db.models.signals import pre_delete


class SharingConfig(AppConfig):
    name = "monitoring.sharing"

    def ready(self) -> None:
        from monitoring.inventory.dependents import dependents_requested
        from monitoring.sharing import receivers

        dependents_requested.connect(receivers.list_dependent_shares)
        pre_delete.connect(receivers.remove_link_from_shares, sender="inventory.Link")
