from functools import cached_property

from django.db import models
from django.urls import reverse

from collectors.traces.trace import Trace
from monitoring.inventory.models import Device, Port, TemporalModel


class ForwardingEntry(TemporalModel):
    """An entry is ended only when its host moves, since devices age out idle hosts in minutes."""

    mac = models.CharField(max_length=17)
    seen_at = models.FloatField()  # updated once a day

    class Meta:
        abstract = True


class ArpEntry(ForwardingEntry):
    """An entry of an ARP or IPv6 neighbour table."""

    port = models.ForeignKey(Port, models.CASCADE, related_name="+")
    ip = models.CharField(max_length=45, db_index=True)

    def __str__(self) -> str:
        return f"{self.ip} at {self.mac}"


class FdbEntry(ForwardingEntry):
    """A MAC table entry. On a port with an adjacency, only routers' addresses are stored."""

    port = models.ForeignKey(Port, models.CASCADE, related_name="+")
    vlan = models.BigIntegerField()

    class Meta:
        indexes = [models.Index(fields=["mac"])]

    def __str__(self) -> str:
        return f"{self.mac} on {self.port}"


class Gateway(TemporalModel):
    """A VRRP or HSRP virtual address, for the period in which `port` was active for it."""

    port = models.ForeignKey(Port, models.CASCADE, related_name="+")
    ip = models.CharField(max_length=45, db_index=True)

    def __str__(self) -> str:
        return self.ip


class Vrf(TemporalModel):
    port = models.ForeignKey(Port, models.CASCADE, related_name="+")
    name = models.CharField(max_length=255)

    def __str__(self) -> str:
        return self.name


class TableSchedule(models.Model):
    """When a device's forwarding tables and gateway states are next read."""

    device = models.OneToOneField(Device, models.CASCADE, related_name="table_schedule")
    tables_due_at = models.FloatField(default=0)
    gateways_due_at = models.FloatField(null=True)

    def __str__(self) -> str:
        return str(self.device)


class Path(models.Model):
    name = models.CharField(max_length=255)  # empty until it is saved
    source = models.CharField(max_length=45)  # addresses that the operator entered
    destination = models.CharField(max_length=45)
    created_at = models.FloatField()
    every_minutes = models.PositiveIntegerField(default=0)  # the tracing interval; 0 is never
    trace_due_at = models.FloatField(default=0)
    trace_problem = models.TextField()

    def __str__(self) -> str:
        return self.name or "Pasted trace"

    def get_absolute_url(self) -> str:
        return reverse("path", args=[self.pk])


class TraceRun(models.Model):
    """One trace of a path."""

    path = models.ForeignKey(Path, models.CASCADE, related_name="runs", db_index=False)
    is_return = models.BooleanField(default=False)
    at = models.FloatField()
    record = models.JSONField()
    is_change = models.BooleanField(default=False)  # the route differs from the previous runs'
    # The last hop's statistics, if the trace reached its destination.
    min_rtt_ms = models.FloatField(null=True)
    median_rtt_ms = models.FloatField(null=True)
    max_rtt_ms = models.FloatField(null=True)
    loss = models.FloatField(null=True)

    class Meta:
        ordering = ["at", "id"]
        indexes = [models.Index(fields=["path", "is_return", "at"])]

    def __str__(self) -> str:
        return f"{self.path} at {self.at}"

    @cached_property
    def trace(self) -> Trace:
        return Trace.from_dict(self.record)


class SegmentOverride(models.Model):
    """An operator's choice of link for a segment, in every trace with these two hops."""

    after = models.CharField(max_length=300)
    before = models.CharField(max_length=300)
    segment_index = models.PositiveSmallIntegerField()  # among the segments between the hops
    # Null if the segment has no monitored link.
    port = models.ForeignKey(Port, models.CASCADE, null=True, related_name="+")
    direction = models.CharField(max_length=3)

    class Meta:
        constraints = [
            models.UniqueConstraint(
                fields=["after", "before", "segment_index"], name="unique_segment_override"
            )
        ]

    def __str__(self) -> str:
        return f"{self.after} to {self.before}"


class Peer(models.Model):
    """Another Peakhold site, whose feed this one subscribes to."""

    name = models.CharField(max_length=100)
    encrypted_url = models.TextField(db_column="sealed_url")
    host = models.CharField(max_length=255)
    due_at = models.FloatField(default=0)
    fetched_at = models.FloatField(null=True)
    # The time range that has been fetched.
    fetched_from = models.BigIntegerField(null=True)
    fetched_until = models.BigIntegerField(null=True)
    problem = models.TextField()

    def __str__(self) -> str:
        return self.name


class PeerLink(models.Model):
    peer = models.ForeignKey(Peer, models.CASCADE, related_name="links")
    number = models.PositiveSmallIntegerField()
    label = models.CharField(max_length=100)
    interval_s = models.PositiveIntegerField()
    # By hop address, the direction of the traffic towards that address.
    directions = models.JSONField()

    def __str__(self) -> str:
        return f"{self.peer}: {self.label}"


class PeerHour(models.Model):
    link = models.ForeignKey(PeerLink, models.CASCADE, related_name="hours", db_index=False)
    start = models.BigIntegerField()
    capacities = models.JSONField(default=list)  # [start, end, b/s] for each span within the hour
    rates = models.BinaryField()  # float32: in and out for each 20 s, and NaN where unknown

    class Meta:
        constraints = [models.UniqueConstraint(fields=["link", "start"], name="unique_peer_hour")]

    def __str__(self) -> str:
        return f"{self.link} at {self.start}"
