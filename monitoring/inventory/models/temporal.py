"""Rows that are valid for a period. A null `since` or `until` is open-ended."""

from typing import Self

from django.db import models
from django.db.models import Q
from django.urls import reverse

from collectors.discovery.neighbours import NeighbourRole
from monitoring.inventory.models.choices import AdjacencyBasis
from monitoring.inventory.models.devices import Port


class TemporalQuerySet[M: models.Model](models.QuerySet[M]):
    def filter_current(self) -> Self:
        return self.filter(until=None)

    def filter_overlapping(self, start: float, end: float) -> Self:
        return self.filter(Q(since=None) | Q(since__lt=end), Q(until=None) | Q(until__gt=start))


class TemporalModel(models.Model):
    since = models.FloatField(null=True)
    until = models.FloatField(null=True)

    objects = TemporalQuerySet.as_manager()

    class Meta:
        abstract = True


class PortAttribute(TemporalModel):
    """The value of one of a port's attributes during a period."""

    class Kind(models.TextChoices):
        IFINDEX = "ifindex"
        ALIAS = "alias"
        STATUS = "status"
        ADMIN_STATUS = "admin_status"
        SPEED = "speed_bps"
        DUPLEX = "duplex"
        LAG_SPEED = "bundle_bps", "LAG speed"
        CAPACITY = "own_capacity_bps", "Capacity override"
        COUNTERS = "counters"

    port = models.ForeignKey(Port, models.CASCADE, related_name="attributes", db_index=False)
    kind = models.CharField(max_length=32, choices=Kind)
    value = models.JSONField(null=True)

    class Meta:
        db_table = "inventory_fact"  # named in docs/storage.md
        indexes = [models.Index(fields=["port", "kind", "until"])]

    def __str__(self) -> str:
        return f"{self.kind} = {self.value}"


class Address(TemporalModel):
    port = models.ForeignKey(Port, models.CASCADE, related_name="addresses")
    ip = models.CharField(max_length=45, db_index=True)
    prefix_length = models.PositiveSmallIntegerField(null=True)
    network = models.CharField(max_length=49, db_index=True)

    def __str__(self) -> str:
        return f"{self.ip}/{self.prefix_length}" if self.prefix_length else self.ip


class Link(models.Model):
    """The subject of a traffic graph: either one port's unnamed link, or a named link."""

    port = models.OneToOneField(Port, models.CASCADE, null=True, related_name="link")
    name = models.CharField(max_length=255)

    def __str__(self) -> str:
        return self.name or str(self.port)

    def get_absolute_url(self) -> str:
        return reverse("link", args=[self.pk])


class Binding(TemporalModel):
    """A port that carried a link's traffic, or part of it, during a period."""

    link = models.ForeignKey(Link, models.CASCADE, related_name="bindings")
    port = models.ForeignKey(Port, models.CASCADE, related_name="bindings")
    # The port is at the link's remote end, so that its "out" is the link's "in".
    reversed = models.BooleanField(default=False)

    def __str__(self) -> str:
        return f"{self.link}: {self.port}"


class Neighbour(TemporalModel):
    """An LLDP or CDP advertisement received on a port."""

    ADVERTISED_FIELDS = (
        "protocol",
        "name",
        "chassis_id",
        "remote_port_id",
        "remote_port_descr",
        "addresses",
        "role",
    )

    port = models.ForeignKey(Port, models.CASCADE, related_name="neighbours")
    protocol = models.CharField(max_length=8)
    name = models.CharField(max_length=255)
    chassis_id = models.CharField(max_length=255)
    remote_port_id = models.CharField(max_length=255)
    remote_port_descr = models.CharField(max_length=255)
    addresses = models.TextField()  # space-separated
    role = models.CharField(
        max_length=32, choices={role.value: role.label for role in NeighbourRole}
    )

    def __str__(self) -> str:
        return self.name or self.chassis_id or self.addresses


class InterfaceStack(TemporalModel):
    """One interface on top of another: a LAG on a member, or a VLAN on its port."""

    upper = models.ForeignKey(Port, models.CASCADE, related_name="stack_below")
    lower = models.ForeignKey(Port, models.CASCADE, related_name="stack_above")
    is_lag = models.BooleanField()

    def __str__(self) -> str:
        return f"{self.upper} on {self.lower}"


class Adjacency(TemporalModel):
    """Two monitored ports that are directly connected. `near` has the lower ID."""

    near = models.ForeignKey(Port, models.CASCADE, related_name="adjacencies_near")
    far = models.ForeignKey(Port, models.CASCADE, related_name="adjacencies_far")
    basis = models.CharField(max_length=8, choices=AdjacencyBasis)

    def __str__(self) -> str:
        return f"{self.near} to {self.far}"
