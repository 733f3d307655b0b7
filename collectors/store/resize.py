"""Changes the retention of the RRD files.

librrd resizes only one archive at a time, and cannot mark the rows that it adds, so this module
copies the rows itself.
"""

import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from itertools import batched
from pathlib import Path

from collectors.files import write_atomically
from collectors.store import damage, header, mean_archive, rrd
from collectors.store.header import DamagedFileError, Header
from collectors.store.image import RrdImage
from collectors.store.layout import SERIES_TYPES, TRAFFIC, FileLayout, Retention
from collectors.store.store import SeriesStore

_FILES_PER_LOCK = 32
_THREAD_COUNT = 4  # most of a file's time is spent waiting for the disk


def list_rrd_files(store: SeriesStore) -> list[tuple[Path, FileLayout]]:
    return [
        (path, file)
        for kind in SERIES_TYPES.values()
        for file in kind.files
        for path in store.root.glob(f"{kind.name}/*/*-{file.name}.rrd")
    ]


def has_retention(file_header: Header, file: FileLayout, retention: Retention) -> bool:
    archives = [archive[:3] for archive in file_header.structure.archives]
    return archives == rrd.list_archives(file, retention)


def change_retention(store: SeriesStore, retention: Retention) -> Iterator[tuple[int, int]]:
    """Resize all files, yielding (done count, total count). It can be rerun if interrupted."""
    # The lock ensures that no file is being created with the old retention.
    with store.journal.lock_for_writing():
        store.set_retention(retention)
    files = list_rrd_files(store)
    done_count = 0
    for batch in batched(files, _FILES_PER_LOCK, strict=False):
        with store.journal.lock_for_writing(), ThreadPoolExecutor(_THREAD_COUNT) as pool:
            futures = {
                path: pool.submit(_resize_file, store, path, file, retention)
                for path, file in batch
            }
            for path, future in futures.items():
                try:
                    future.result()
                except DamagedFileError as error:
                    damage.record_damage(store.root, path, str(error))
        done_count += len(batch)
        yield done_count, len(files)


def _resize_file(store: SeriesStore, path: Path, file: FileLayout, retention: Retention) -> None:
    if (file_header := header.read_header(str(path))) is None:
        return
    if not has_retention(file_header, file, retention):
        if file is TRAFFIC:  # before a shorter 5-minute tier drops rows that percentiles need
            mean_archive.update_archive(str(path))
        _rewrite_file(store, path, file, retention)
    if file is TRAFFIC:
        mean_archive.expire_archive(str(path))


def _rewrite_file(store: SeriesStore, path: Path, file: FileLayout, retention: Retention) -> None:
    image = RrdImage.from_bytes(path.read_bytes(), file)
    image.resize_archives([row_count for _, _, row_count in rrd.list_archives(file, retention)])
    # `locks` exits last, so the lock is still held during the rename.
    with ExitStack() as locks, write_atomically(path, fsync=True) as temp_path:
        with temp_path.open("wb") as temp_file:
            temp_file.write(image.to_bytes())
            temp_file.flush()
            os.fdatasync(temp_file)  # before the lock, so that readers do not wait for the disk
        locks.enter_context(store.journal.lock_files())
