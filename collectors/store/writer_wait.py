"""Publishes how long the writer has waited for a lock, so that a stalled holder is reported."""

import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import orjson

from collectors.files import write_atomically
from collectors.store.layout import HOUR_S
from collectors.store.locks import find_lock_holder

_FILE_NAME = "writer.wait"
_MAX_AGE_S = 120  # a waiting writer rewrites the file after every timeout
_MAX_EXPECTED_WAIT_S = HOUR_S


class WriterWait(NamedTuple):
    duration_s: float
    holder: str
    is_stalled: bool  # the holder is stopped, or has held the lock for over an hour


def record_wait(root: Path, lock_path: Path, started: float) -> None:
    """`started` is a monotonic time."""
    with suppress(OSError), write_atomically(root / _FILE_NAME, fsync=False) as temp_path:
        temp_path.write_bytes(orjson.dumps([lock_path.name, started, time.monotonic()]))


def clear_wait(root: Path) -> None:
    (root / _FILE_NAME).unlink(missing_ok=True)


def read_wait(root: Path) -> WriterWait | None:
    try:
        lock_name, started, recorded = orjson.loads((root / _FILE_NAME).read_bytes())
    except FileNotFoundError, ValueError:
        return None
    if not 0 <= time.monotonic() - recorded <= _MAX_AGE_S:
        return None
    duration_s = time.monotonic() - started
    holder = find_lock_holder(root / lock_name)
    is_stalled = duration_s > _MAX_EXPECTED_WAIT_S or bool(holder and holder.is_stopped)
    return WriterWait(duration_s, str(holder or "another process"), is_stalled)
