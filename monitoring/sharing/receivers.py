"""Signal receivers for the deletion of shared links.

Every process loads this module, so `shares`, which imports the chart code, is imported on use.
"""

from collections.abc import Collection
from typing import Any

from django.urls import reverse

from monitoring.inventory.dependents import Dependent
from monitoring.inventory.models import Link
from monitoring.sharing.models import Share


def list_dependent_shares(link_ids: Collection[int], **_: Any) -> list[Dependent]:
    from monitoring.sharing import shares

    return [
        Dependent(f"share {share} ({share.pk})", reverse("share", args=[share.pk]))
        for share in Share.objects.filter(links__link__in=link_ids).distinct()
        if shares.get_state(share) == "live"
    ]


def remove_link_from_shares(instance: Link, **_: Any) -> None:
    from monitoring.sharing import shares

    for share in Share.objects.filter(links__link=instance).distinct():
        shares.remove_link(share, instance)
