from django.db import models
from django.urls import reverse

from monitoring.core.times import Window


class Incident(models.Model):
    title = models.CharField(max_length=200)
    start = models.FloatField()
    end = models.FloatField()
    author = models.CharField(max_length=200)
    created_at = models.FloatField()
    hosts = models.TextField()
    onset = models.TextField()
    expected = models.TextField()
    observed = models.TextField()
    notes = models.TextField()

    class Meta:
        ordering = ["-start"]

    def __str__(self) -> str:
        return self.title

    def get_absolute_url(self) -> str:
        return reverse("incident", args=[self.pk])

    @property
    def window(self) -> Window:
        return Window(self.start, self.end)


class Evidence(models.Model):
    """A snapshot, which outlives the samples, flows and links that it was copied from."""

    class Kind(models.TextChoices):
        DEVICE = "device"
        PATH = "path"
        LINK = "link"
        FLOWS = "flows"
        ATTACHMENT = "attachment"

    incident = models.ForeignKey(Incident, models.CASCADE, related_name="evidence")
    kind = models.CharField(max_length=16, choices=Kind)
    title = models.TextField()
    content = models.BinaryField()  # see serializers.py
    # The ID of its device, link or path. Not a foreign key, since the snapshot outlives those.
    source = models.CharField(max_length=32, default="")
    missing_reason = models.TextField(default="")  # empty once it has been copied
    attempt_count = models.PositiveIntegerField(default=0)

    class Meta:
        ordering = ["id"]

    def __str__(self) -> str:
        return self.title
