"""Lists the tags, rule overrides and maintenance windows that depend on a link."""

from collections.abc import Collection
from typing import Any

from django.db.models import Q, QuerySet
from django.dispatch import receiver
from django.urls import reverse

from monitoring.alerts.models import Rule, Scope, Silence
from monitoring.core import runtime
from monitoring.inventory.dependents import Dependent, dependents_requested


def filter_scopes_by_links(link_ids: Collection[int]) -> QuerySet[Scope]:
    """Return the scopes that list any of `link_ids`, directly or through a tag."""
    direct = Scope.objects.filter(links__in=link_ids)
    return Scope.objects.filter(Q(pk__in=direct) | Q(tags__in=direct)).distinct()


@receiver(dependents_requested)
def list_link_dependents(link_ids: Collection[int], **_: Any) -> list[Dependent]:
    scopes = filter_scopes_by_links(link_ids)
    rules = Rule.objects.filter(scope__in=scopes)
    windows = Silence.objects.filter(scope__in=scopes, end__gt=runtime.get_current_time())
    return [
        *(
            Dependent(f"tag {tag}", reverse("tag", args=[tag.pk]))
            for tag in scopes.exclude(name="")
        ),
        *(Dependent(f"rule override {rule}", reverse("rule", args=[rule.pk])) for rule in rules),
        *(Dependent(f"maintenance {window}", reverse("alerts")) for window in windows),
    ]
