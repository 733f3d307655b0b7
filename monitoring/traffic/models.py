"""The operator's flow settings. The flows themselves are in the flow store."""

from django.db import models

from monitoring.inventory.models import Device


class AcceptedExporter(models.Model):
    address = models.CharField(max_length=45, unique=True)
    # Set if the exporter sends through NAT, or from an address that several devices have.
    device = models.ForeignKey(Device, models.SET_NULL, null=True, related_name="+")

    def __str__(self) -> str:
        return self.address


class RateRule(models.Model):
    exporter = models.CharField(max_length=45)
    sampler = models.CharField(max_length=32)  # a stream's sampler key, or empty for all
    is_override = models.BooleanField()
    rate = models.PositiveIntegerField()

    class Meta:
        ordering = ["exporter", "sampler", "is_override"]
        constraints = [
            models.UniqueConstraint(fields=["exporter", "sampler", "is_override"], name="one_rule")
        ]

    def __str__(self) -> str:
        return f"{self.exporter}: 1 in {self.rate}"


class NamedPrefix(models.Model):
    prefix = models.CharField(max_length=49, unique=True)
    name = models.CharField(max_length=100)

    class Meta:
        ordering = ["id"]

    def __str__(self) -> str:
        return f"{self.prefix} {self.name}"


class WatchedDirectory(models.Model):
    """A directory that a site's own nfcapd writes, whose new files are imported."""

    path = models.TextField(unique=True)
    checked_at = models.FloatField(null=True)
    problem = models.TextField()

    def __str__(self) -> str:
        return self.path
