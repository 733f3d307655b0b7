"""Checks that every scheduled poll produced a sample."""

import numpy as np

from benchmarks.fleet.model import Fleet
from benchmarks.results import check_result, print_progress
from collectors.store.gaps import GapReason
from collectors.store.layout import PORT, STEP_S, ceil_to_step


def check_polls(polled: Fleet, start: float, end: float) -> None:
    from monitoring.core import runtime
    from monitoring.inventory.models import Port

    ports = Port.objects.filter(device__host__startswith=f"127.{polled.site}.").exclude(
        first_up_at=None
    )
    owners = ports.values_list("pk", flat=True)
    slots = range(ceil_to_step(start, STEP_S), int(end), STEP_S)
    due = {(owner, slot) for owner in owners for slot in slots}
    count = len(due)
    octets = PORT.sources.index("in_bps")
    for _, slot, blob in runtime.get_series_store().recent.list_polls_after(0, PORT, start - 1):
        records = np.frombuffer(blob, PORT.record_dtype)
        measured = records["owner"][records["reasons"][:, octets] == GapReason.MEASURED]
        due -= {(owner, slot) for owner in measured.tolist()}
    check_result(count and not due, f"{len(due)} of {count} samples were missed")
    print_progress(f"all {count:,} samples that were due were stored")
