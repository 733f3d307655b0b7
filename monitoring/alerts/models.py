from typing import TYPE_CHECKING, Self

from django.db import models

from monitoring.inventory.models import Device, Link, Port

if TYPE_CHECKING:
    from monitoring.alerts.kinds import AlertKind


class Scope(models.Model):
    """A set of devices, links and tags. A scope that has a name is a tag."""

    name = models.CharField(max_length=50)
    devices = models.ManyToManyField(Device, related_name="+")
    links = models.ManyToManyField(Link, related_name="+")
    tags = models.ManyToManyField("self", symmetrical=False, related_name="+")

    def __str__(self) -> str:
        return self.name


class Rule(models.Model):
    """The narrowest rule of a kind that covers a device or port applies to it."""

    kind = models.CharField(max_length=16)
    # Null for a kind's default rule, which covers everything. Otherwise this is an override.
    scope = models.OneToOneField(Scope, models.CASCADE, null=True, related_name="+")
    is_on = models.BooleanField(default=True)
    limit = models.FloatField(null=True)  # the threshold
    clears_at = models.FloatField(null=True)  # the recovery threshold
    hold_s = models.PositiveIntegerField()  # the delay
    revision = models.PositiveIntegerField(default=0)
    # For a link_down override: an access port alerts only if it is listed itself.
    skips_access_ports = models.BooleanField(default=False)

    def __str__(self) -> str:
        return self.alert_kind.title

    @property
    def alert_kind(self) -> AlertKind:
        from monitoring.alerts.kinds import KINDS  # it imports the models

        return KINDS[self.kind]


class Alert(models.Model):
    kind = models.CharField(max_length=16)
    subject = models.CharField(max_length=100)  # identifies the fault within its kind
    device = models.ForeignKey(Device, models.CASCADE, null=True, related_name="+")
    port = models.ForeignKey(Port, models.CASCADE, null=True, related_name="+")
    text = models.TextField()
    page = models.TextField()
    # The fault's times. ended_at stays null if monitoring stopped before a recovery was seen.
    started_at = models.FloatField()
    ended_at = models.FloatField(null=True)
    # The alert's times, which are later by the rule's delay.
    opened_at = models.FloatField()
    resolved_at = models.FloatField(null=True, db_index=True)
    unmonitored_reason = models.TextField(default="")
    is_flapping = models.BooleanField(default=False)
    held_for = models.TextField()  # why its notification is suppressed
    notified_at = models.FloatField(null=True)
    needs_reminder = models.BooleanField(default=False)  # silenced: notify when that ends
    acknowledged_by = models.CharField(max_length=200)

    class Meta:
        ordering = ["-id"]

    def __str__(self) -> str:
        return self.text

    @property
    def state(self) -> str:
        return "resolved" if self.resolved_at else "open"

    @property
    def resolution(self) -> str | None:
        if not self.resolved_at:
            return None
        return "unmonitored" if self.unmonitored_reason else "recovered"

    @property
    def duration_s(self) -> float | None:
        return None if self.ended_at is None else self.ended_at - self.started_at


class Silence(models.Model):
    """Defers the notifications of one alert's subject or, as maintenance, of a scope."""

    start = models.FloatField()
    end = models.FloatField()
    reason = models.CharField(max_length=200)
    kind = models.CharField(max_length=16)
    subject = models.CharField(max_length=100)
    scope = models.OneToOneField(Scope, models.CASCADE, null=True, related_name="+")

    def __str__(self) -> str:
        return self.reason


class Channel(models.Model):
    name = models.CharField(max_length=100, unique=True)
    encrypted_url = models.TextField(db_column="sealed_url")
    service = models.CharField(max_length=100)
    takes_alerts = models.BooleanField(default=True)
    due_at = models.FloatField(default=0)
    failures = models.PositiveIntegerField(default=0)
    sent_at = models.FloatField(null=True)
    last_error = models.TextField(default="")

    def __str__(self) -> str:
        return self.name


class NotificationQuerySet(models.QuerySet["Notification"]):
    def filter_pending(self) -> Self:
        return self.filter(failed_at=None)

    def filter_failed(self) -> Self:
        return self.exclude(failed_at=None)


class Notification(models.Model):
    """A message that is still to be delivered, or that its channel rejected."""

    class Event(models.TextChoices):
        OPENED = "opened"
        REPEATED = "repeated"  # still open after a silence or maintenance
        CLOSED = "closed"

    channel = models.ForeignKey(Channel, models.CASCADE, related_name="notifications")
    severity = models.CharField(max_length=8)  # apprise's notification type
    title = models.TextField()
    body = models.TextField()
    csv = models.BinaryField(null=True)
    alert = models.ForeignKey(Alert, models.SET_NULL, null=True, related_name="notifications")
    event = models.CharField(max_length=8, choices=Event, default="")
    is_deferred = models.BooleanField(default=False)  # by a silence or maintenance
    attempt_count = models.PositiveIntegerField(default=0)
    failed_at = models.FloatField(null=True)
    error = models.TextField(default="")

    objects = NotificationQuerySet.as_manager()

    def __str__(self) -> str:
        return self.title
