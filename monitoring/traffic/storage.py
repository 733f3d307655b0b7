"""Lists the flow store's problems, for health checks, `doctor`, alerts and the exporters page."""

from collections import Counter, deque
from collections.abc import Iterator
from typing import NamedTuple

from django.conf import settings

from flows import spool
from flows.store import budget, quarantine
from flows.store.budget import Limit
from flows.store.clock import get_checkpoint_time
from flows.store.losses import list_losses_since
from flows.store.retention import DAY_S, load_retention
from monitoring.core import runtime, units
from monitoring.core.times import format_time
from monitoring.core.units import Unit

_DISPLAY_PERIOD_S = 7 * DAY_S
_LIMIT_RECOMMENDATIONS = {
    Limit.BUDGET: "Raise the budget or shorten the retention with peakhold flows retention.",
    Limit.DISK: "Free disk space, or shorten the retention with peakhold flows retention.",
}
DAMAGE_RECOMMENDATION = (
    "Check the disk. Queries over the affected time report that data is missing. Delete a "
    ".damaged file to remove it from this list."
)
STRAY_FILE_RECOMMENDATION = (
    "Peakhold neither reads nor deletes them. Move them out of the data directory."
)


class StorageProblem(NamedTuple):
    subject: str  # a path in the data directory, or a limit
    detail: str
    recommendation: str


def list_limit_warnings() -> Iterator[StorageProblem]:
    """Yield each limit that deletes, or will soon delete, flows before their retention ends."""
    store = runtime.get_flow_store()
    for limit, warning in budget.load_warnings(store.catalog).items():
        used = units.format_quantity(sum(store.get_used_bytes()), Unit.BYTES)
        if limit == Limit.BUDGET:
            budget_size = units.format_quantity(load_retention(store).budget_bytes, Unit.BYTES)
            reason = f"flows use {used} of a budget of {budget_size}"
        else:
            reason = f"flows use {used}, and the disk is running out of space"
        action = "are being" if warning.is_deleting else "will be"
        detail = f"the oldest flows {action} deleted before their retention: {reason}"
        yield StorageProblem(f"flow {limit}", detail, _LIMIT_RECOMMENDATIONS[Limit(limit)])


def list_early_deletions() -> Iterator[StorageProblem]:
    """Yield the limit warnings, and the last deletion if it was in the past week."""
    yield from list_limit_warnings()
    catalog = runtime.get_flow_store().catalog
    deletion = budget.load_last_deletion(catalog)
    if deletion and get_checkpoint_time(catalog) - deletion.deleted_at < _DISPLAY_PERIOD_S:
        end = format_time(deletion.end_ms / 1000, settings.DISPLAY_ZONE)
        detail = f"flow records up to {end} were deleted before their retention"
        yield StorageProblem(
            f"flow {deletion.limit}", detail, _LIMIT_RECOMMENDATIONS[Limit(deletion.limit)]
        )


def list_damage() -> Iterator[StorageProblem]:
    """Yield the quarantined files, and the past week's other losses."""
    store = runtime.get_flow_store()
    since = get_checkpoint_time(store.catalog) - _DISPLAY_PERIOD_S
    frame_counts = Counter[str]()
    for loss in list_losses_since(store.catalog, since):
        if loss.frame_count:
            frame_counts[loss.file] += loss.frame_count
            continue
        start, end = (
            format_time(ms / 1000, settings.DISPLAY_ZONE) for ms in (loss.start_ms, loss.end_ms)
        )
        result = "remain only as rollups" if loss.has_rollups else "are lost"
        detail = (
            f"was damaged or missing: {loss.record_count:,} flows from {start} to {end} {result}"
        )
        yield StorageProblem(f"flows/{loss.file}", detail, DAMAGE_RECOMMENDATION)
    for file, frame_count in frame_counts.items():
        datagrams = "1 datagram was" if frame_count == 1 else f"{frame_count:,} datagrams were"
        yield StorageProblem(
            f"flows/{file}", f"was damaged: at least {datagrams} skipped", DAMAGE_RECOMMENDATION
        )
    for path in sorted(store.directory.glob(f"*{quarantine.DAMAGED_SUFFIX}")):
        yield StorageProblem(
            f"flows/{path.name}", "was quarantined as damaged", DAMAGE_RECOMMENDATION
        )


def list_stray_files() -> Iterator[StorageProblem]:
    store = runtime.get_flow_store()
    for path in (*spool.list_stray_paths(store.spool_dir), *store.list_stray_paths()):
        # A name need not be valid UTF-8.
        name = str(path.relative_to(store.directory.parent)).encode(errors="replace").decode()
        yield StorageProblem(
            name, "is not one of the flow store's files", STRAY_FILE_RECOMMENDATION
        )


def list_storage_problems() -> list[StorageProblem]:
    """For `doctor`, which verifies the segments' checksums separately."""
    return [*list_early_deletions(), *list_damage(), *scan_spool(), *list_stray_files()]


def scan_spool() -> Iterator[StorageProblem]:
    """Read the whole pending spool, and yield the damage that the decoder has not reached."""
    store = runtime.get_flow_store()
    reader = spool.SpoolReader(store.spool_dir, tuple(store.catalog.get_note("spool", (0, 0))))
    deque(reader.read_datagrams(), maxlen=0)
    for file in dict.fromkeys(loss.file for loss in reader.pop_losses()):
        yield StorageProblem(
            f"flows/{file}", "has damaged datagrams, which will be skipped", DAMAGE_RECOMMENDATION
        )
