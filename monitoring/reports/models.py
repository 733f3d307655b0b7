from django.db import models

from monitoring.alerts.models import Channel, Scope


class ReportSchedule(models.Model):
    """A report that is sent after each period."""

    name = models.CharField(max_length=100)
    scope = models.OneToOneField(Scope, models.CASCADE, related_name="+")
    period = models.CharField(max_length=8)
    channel = models.ForeignKey(Channel, models.CASCADE, related_name="report_schedules")
    sent_until = models.FloatField()

    def __str__(self) -> str:
        return self.name
