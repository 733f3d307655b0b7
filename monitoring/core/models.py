from django.db import models


class AuditEntry(models.Model):
    """An entry of the audit log. It has no foreign key, so it outlives the changed object."""

    at = models.FloatField()
    actor = models.TextField()
    kind = models.CharField(max_length=16)
    subject = models.TextField()
    action = models.TextField()

    def __str__(self) -> str:
        return f"{self.actor} {self.action}: {self.subject}"
