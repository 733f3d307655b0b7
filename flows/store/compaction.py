"""Segment compaction.

It merges the small segments of each ingest step, finalises them once they are large or old, and
folds the rollups that have outlived their records.
"""

from filelock import FileLock, Timeout

from flows.store import quarantine, writer
from flows.store.store import FINAL_TIER, FOLDED_TIER, FlowStore, Segment

MERGE_BATCH_SIZE = 10
FINALISE_AFTER_S = 3 * 3600
# Enough for a final segment, which may then have up to SEGMENT_RECORDS.
FINALISE_MIN_RECORDS = writer.SEGMENT_RECORDS * 4 // 5
_MAX_FOLDED_BYTES = 4 << 20
_MAX_FOLDED_SPAN_S = 7 * 86_400


def run_compaction_step(store: FlowStore, now: float, *, finalise: bool = False) -> bool:
    """Do one merge or fold, and return whether there was one to do.

    With `finalise`, segments are finalised whatever their size and age.
    """
    try:
        with FileLock(store.directory / "compaction.lock", blocking=False):
            return _compact_segments(store, now, finalise)
    except Timeout:
        return False  # another process, such as an import, is compacting


def _compact_segments(store: FlowStore, now: float, finalise: bool) -> bool:
    unfinalised = sorted(
        store.list_segments("tier < ?", FINAL_TIER), key=lambda segment: segment.stored_at
    )
    if not unfinalised:
        return _fold_rollups(store, now)
    is_due = sum(segment.record_count for segment in unfinalised) >= FINALISE_MIN_RECORDS
    if finalise or is_due or abs(now - unfinalised[0].stored_at) >= FINALISE_AFTER_S:
        _merge_segments(store, _select_fitting_segments(unfinalised), FINAL_TIER, now)
        return True
    for tier in range(FINAL_TIER - 1):
        if (
            len(same_tier := [segment for segment in unfinalised if segment.tier == tier])
            >= MERGE_BATCH_SIZE
        ):
            _merge_segments(store, same_tier, tier + 1, now)
            return True
    return _fold_rollups(store, now)


def _fold_rollups(store: FlowStore, now: float) -> bool:
    """Shrink the rollups of a segment without records, and append them to the last folded one."""
    parts = store.list_segments(
        "tier = ? AND records_bytes = 0 ORDER BY end_ms LIMIT 1", FINAL_TIER
    )
    if not parts:
        return False
    parts += store.list_segments(
        "tier = ? AND rollup_bytes < ? AND start_ms > ? AND end_ms <= ? AND abs(stored_at - ?) < ? "
        "AND transit_count = ? ORDER BY end_ms DESC LIMIT 1",
        FOLDED_TIER,
        _MAX_FOLDED_BYTES,
        parts[0].end_ms - _MAX_FOLDED_SPAN_S * 1000,
        parts[0].end_ms,
        parts[0].stored_at,
        _MAX_FOLDED_SPAN_S,
        parts[0].transit_count,
    )
    if not _quarantine_damaged_parts(store, parts):
        _replace_segments(store, parts, writer.write_folded_segment(store, parts), now)
    return True


def _select_fitting_segments(unfinalised: list[Segment]) -> list[Segment]:
    while (
        len(unfinalised) > 1
        and sum(segment.record_count for segment in unfinalised) > writer.SEGMENT_RECORDS
    ):
        unfinalised = unfinalised[:-1]
    return unfinalised


def _merge_segments(store: FlowStore, parts: list[Segment], tier: int, now: float) -> None:
    if _quarantine_damaged_parts(store, parts):
        return
    # The records are in no variable here, so that the writer can free them.
    if tier == FINAL_TIER:
        merged = writer.write_final_segment(
            store, writer.read_records(store, *parts), parts[-1].stored_at
        )
    else:
        merged = writer.write_unfinalised_segment(
            store, writer.read_records(store, *parts), tier, parts[0].stored_at
        )
    _replace_segments(store, parts, merged, now)


def _quarantine_damaged_parts(store: FlowStore, parts: list[Segment]) -> bool:
    """Verify every byte, since damage that is copied would get a valid checksum."""
    files = (file for part in parts for file in part.files)
    return quarantine.quarantine_damaged_files(store, files, force=True)


def _replace_segments(store: FlowStore, parts: list[Segment], merged: Segment, now: float) -> None:
    with store.catalog.open_transaction():
        # Another process may have quarantined or expired a part, and recorded the loss.
        if any(store.list_segments("name = ?", part.name) != [part] for part in parts):
            store.discard_files(merged.files, now)
            return
        store.add_segment(merged)
        for part in parts:
            store.remove_segment(part, now)
