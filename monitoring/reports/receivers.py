"""Signal receivers for the deletion of links and channels that scheduled reports use."""

from collections.abc import Collection
from typing import Any

from django.db.models.signals import pre_delete
from django.dispatch import receiver
from django.urls import reverse

from monitoring.alerts.models import Channel
from monitoring.alerts.receivers import filter_scopes_by_links
from monitoring.inventory.dependents import Dependent, dependents_requested
from monitoring.reports.models import ReportSchedule


@receiver(dependents_requested)
def list_link_dependents(link_ids: Collection[int], **_: Any) -> list[Dependent]:
    reports = ReportSchedule.objects.filter(scope__in=filter_scopes_by_links(link_ids))
    return [Dependent(f"scheduled report {report}", reverse("report")) for report in reports]


@receiver(pre_delete, sender=Channel)
def delete_channel_schedules(instance: Channel, **_: Any) -> None:
    """The cascade alone would write no audit entries, and leave the scopes behind."""
    from monitoring.reports import schedules  # imported late: it would slow every command's start

    for schedule in instance.report_schedules.all():
        schedules.delete_schedule(schedule)
