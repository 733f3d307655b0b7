import logging

from celery import shared_task

from collectors.store.samples import Batch
from monitoring.cluster.outbox import OutboxRow, deserialize_entry
from monitoring.core import data_format, runtime
from monitoring.inventory.models import Device, RemotePoller

logger = logging.getLogger(__name__)

_MAX_CLOCK_SKEW_S = 120


@shared_task
def store_polls(poller: str, receipt: str, version: int, rows: list[OutboxRow]) -> None:
    """Store a remote poller's `rows`, and acknowledge them with `receipt`, or it resends them.

    Remote pollers send this task by name, so its name and arguments are an interface.
    """
    if version != data_format.VERSION:
        logger.error("The remote poller %s has another version of Peakhold. Upgrade it.", poller)
        return
    devices = Device.objects.filter(pk__in={row[0] for row in rows})
    known_ids = set(devices.values_list("pk", flat=True))
    entries = [deserialize_entry(row) for row in rows if row[0] in known_ids]
    max_end = runtime.get_current_time() + _MAX_CLOCK_SKEW_S
    valid_entries = [
        entry for entry in entries if not (isinstance(entry, Batch) and entry.end > max_end)
    ]
    if len(valid_entries) < len(entries):
        logger.error(
            "Polls from %s are dropped: the database's clock is ahead of this one.", poller
        )
    runtime.get_series_store().recent.commit_remote_polls(valid_entries)
    RemotePoller.objects.filter(name=poller).update(receipt=receipt)
