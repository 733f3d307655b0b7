"""Discovery jobs, their credentials and their results."""

from django.db import models
from django.urls import reverse

from collectors.discovery.crawler import DiscoveryStatus
from collectors.snmp.agent import Credentials, Endpoint
from monitoring.core.encryption import decrypt_credentials


class Discovery(models.Model):
    seeds = models.TextField()  # space-separated
    prefixes = models.TextField()  # space-separated
    zone = models.CharField(max_length=64)
    sweeps = models.BooleanField(default=False)
    includes_endpoints = models.BooleanField(default=False)
    repeat_hours = models.PositiveIntegerField()  # 0 for never

    due_at = models.FloatField(null=True)  # 0 if a run was requested
    heartbeat_at = models.FloatField(null=True)  # the heartbeat of a run; null between runs
    started_at = models.FloatField(null=True)
    finished_at = models.FloatField(null=True)
    error = models.TextField()

    class Meta:
        ordering = ["id"]

    def __str__(self) -> str:
        return f"From {self.seeds.replace(' ', ', ')}"

    def get_absolute_url(self) -> str:
        return reverse("discovery", args=[self.pk])

    @property
    def is_busy(self) -> bool:
        return self.heartbeat_at is not None or self.due_at == 0


class CredentialSet(models.Model):
    """Credentials of one discovery, which are never sent outside that discovery's prefixes."""

    discovery = models.ForeignKey(Discovery, models.CASCADE, related_name="credential_sets")
    position = models.PositiveIntegerField()
    encrypted_credentials = models.TextField(db_column="sealed")
    label = models.CharField(max_length=64)  # contains no secret

    class Meta:
        ordering = ["position", "id"]

    def __str__(self) -> str:
        return self.label

    @property
    def credentials(self) -> Credentials:
        return decrypt_credentials(self.encrypted_credentials)


class DiscoveryResult(models.Model):
    """A candidate device of the last run, and its outcome."""

    discovery = models.ForeignKey(Discovery, models.CASCADE, related_name="results")
    name = models.CharField(max_length=255)
    addresses = models.TextField()
    via = models.TextField()
    outcome = models.CharField(
        max_length=64, choices={outcome.value: outcome.label for outcome in DiscoveryStatus}
    )
    detail = models.TextField()
    device = models.ForeignKey("Device", models.SET_NULL, null=True, related_name="+")

    class Meta:
        ordering = ["id"]

    def __str__(self) -> str:
        return self.name or self.addresses


class ExcludedDevice(models.Model):
    """A device that was removed and then purged. Discovery must not add it again."""

    name = models.CharField(max_length=255)
    host = models.CharField(max_length=255)
    udp_port = models.PositiveIntegerField()
    identity = models.JSONField()  # in the format of Identity.to_list

    def __str__(self) -> str:
        return self.name

    @property
    def endpoint(self) -> Endpoint:
        return Endpoint(self.host, self.udp_port)
