"""The remote pollers. Their times come from the database's clock, since theirs may differ."""

from datetime import timedelta
from typing import Self

from django.db import models
from django.db.models.functions import Now

_HEARTBEAT_TIMEOUT = timedelta(seconds=9)


class RemotePollerQuerySet(models.QuerySet["RemotePoller"]):
    def filter_alive(self) -> Self:
        return self.filter(seen_at__range=(Now() - _HEARTBEAT_TIMEOUT, Now() + _HEARTBEAT_TIMEOUT))


class RemotePoller(models.Model):
    name = models.CharField(max_length=255, unique=True)
    zone = models.CharField(max_length=64)
    seen_at = models.DateTimeField()
    devices = models.PositiveIntegerField(default=0)
    waiting = models.PositiveIntegerField(default=0)  # polls in its outbox
    receipt = models.CharField(max_length=32)  # identifies its last stored message

    objects = RemotePollerQuerySet.as_manager()

    class Meta:
        ordering = ["zone", "name"]

    def __str__(self) -> str:
        return self.name
