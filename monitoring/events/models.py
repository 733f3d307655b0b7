from django.db import models

from collectors.traps.trap_types import TrapType
from monitoring.inventory.models import Device, Port


class EventType(models.TextChoices):
    COLD_START = TrapType.COLD_START.value, TrapType.COLD_START.label
    WARM_START = TrapType.WARM_START.value, TrapType.WARM_START.label
    LINK_DOWN = TrapType.LINK_DOWN.value, TrapType.LINK_DOWN.label
    LINK_UP = TrapType.LINK_UP.value, TrapType.LINK_UP.label
    FAST_POLLING_STARTED = "fast_polling_started", "fast polling started"
    FAST_POLLING_ENDED = "fast_polling_ended", "fast polling ended"


class Event(models.Model):
    """A trap, an inform, or the start or end of fast polling."""

    device = models.ForeignKey(Device, models.CASCADE, related_name="events", db_index=False)
    port = models.ForeignKey(Port, models.CASCADE, null=True, related_name="events")
    kind = models.CharField(max_length=32, choices=EventType)
    at = models.FloatField()

    class Meta:
        indexes = [models.Index(fields=["device", "at"])]

    def __str__(self) -> str:
        return self.get_kind_display()


class Anomaly(models.Model):
    """A period of abnormal samples. Its values remain after the samples are consolidated."""

    # A longer anomaly is split, so that a window's anomalies lie in a bounded range of `end`.
    MAX_DURATION_S = 86_400

    kind = models.CharField(max_length=8)
    device = models.ForeignKey(Device, models.CASCADE, related_name="anomalies", db_index=False)
    port = models.ForeignKey(
        Port, models.CASCADE, null=True, related_name="anomalies", db_index=False
    )
    direction = models.CharField(max_length=3)
    start = models.FloatField()
    end = models.FloatField()
    peak = models.FloatField()  # b/s, faults/s, percent, the lowest dBm, or the new speed
    peak_at = models.FloatField()
    total = models.FloatField()  # bytes, or a count
    load = models.FloatField(null=True)  # the peak utilisation, as a fraction of capacity
    weight = models.FloatField()  # ranks the anomalies by severity

    class Meta:
        db_table = "inventory_episode"  # named in docs/storage.md
        indexes = [
            models.Index(fields=fields)
            for fields in (
                ["end", "start", "weight"],
                ["weight", "end"],
                ["port", "end"],
                ["device", "end"],
            )
        ]

    def __str__(self) -> str:
        return f"{self.kind} on {self.port or self.device}"
