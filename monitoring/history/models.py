from django.db import models

from monitoring.inventory.models import Port


class ImportRecord(models.Model):
    """Records that files were imported to a port, so that a resumed import skips them."""

    port = models.ForeignKey(Port, models.CASCADE, related_name="imports")
    fingerprint = models.CharField(max_length=64, db_index=True)
    start = models.BigIntegerField()
    end = models.BigIntegerField()

    def __str__(self) -> str:
        return f"History of {self.port}"
