"""Atomic replacement of files."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

TEMP_SUFFIX = ".new"


@contextmanager
def write_atomically(path: Path, *, fsync: bool) -> Iterator[Path]:
    """Yield a temporary path to write, which replaces `path` if the block succeeds.

    Readers see the old content or the new. With `fsync`, that also holds after a power cut, and
    the file is dropped from the page cache, where each small update would rewrite a large block.
    The caller must be the only writer of `path`.
    """
    temp_path = path.with_name(path.name + TEMP_SUFFIX)
    try:
        yield temp_path
        temp_path.chmod(0o600)
        if fsync:
            with temp_path.open("rb") as file:
                os.fdatasync(file)
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        temp_path.replace(path)
    except BaseException:
        temp_path.unlink(missing_ok=True)
        raise
