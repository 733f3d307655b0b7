"""Imports nfcapd archives, once or as new files appear."""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from threading import Lock
from typing import TYPE_CHECKING

from collectors.errors import InputError
from flows.errors import FlowError
from flows.store.clock import advance_store_time
from monitoring.core import runtime
from monitoring.traffic.decoder_service import open_as_file
from monitoring.traffic.deduplication.transit import register_transit_interfaces
from monitoring.traffic.models import WatchedDirectory
from monitoring.traffic.query.store import list_exporter_addresses

if TYPE_CHECKING:
    from flows.nfdump.archive import ImportResult

_import_lock = Lock()


def import_archives(paths: Sequence[Path]) -> Iterator[tuple[int, int, ImportResult]]:
    """Import the files under `paths`. Yield the files done, the total and the result so far."""
    from flows.nfdump.archive import import_files  # pyarrow is slow to import

    store = runtime.get_flow_store()
    as_database = open_as_file()
    enrich = partial(as_database.fill_as_numbers, catalog=store.catalog) if as_database else None
    get_store_time = partial(advance_store_time, store.catalog, runtime.get_series_store().clock)
    exporters = list_exporter_addresses()
    for progress in import_files(store, paths, get_store_time, enrich):
        # The decoder does this too, but need not be running.
        previous_exporters = exporters
        exporters = list_exporter_addresses()
        if exporters != previous_exporters:
            register_transit_interfaces()
        yield progress


def watch_directory(directory: Path) -> None:
    if not directory.is_dir():
        raise InputError(f"{directory} is not a directory, so it cannot be followed.")
    WatchedDirectory.objects.get_or_create(path=str(directory.resolve()))


def unwatch_directory(directory: Path) -> None:
    if not WatchedDirectory.objects.filter(path=str(directory.resolve())).delete()[0]:
        raise InputError(f"{directory} is not being followed.")


def import_watched_directories() -> None:
    """Import the new files of each watched directory, unless another thread is doing so."""
    if not _import_lock.acquire(blocking=False):
        return
    try:
        for directory in WatchedDirectory.objects.all():
            try:
                *_, (_, _, result) = import_archives([Path(directory.path)])
                problem = "; ".join(result.problems[:3])
            except FlowError as error:
                problem = str(error)
            WatchedDirectory.objects.filter(pk=directory.pk).update(
                checked_at=runtime.get_current_time(), problem=problem
            )
    finally:
        _import_lock.release()
