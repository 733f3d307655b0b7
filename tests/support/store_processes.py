"""Child processes that the store's tests stop or kill while they hold a lock."""

import fcntl
import os
import signal
import subprocess
import sys
from pathlib import Path
from unittest.mock import patch

from collectors.store import journal, librrd, writer
from collectors.store.store import SeriesStore
from tests.support.clock import FakeClock


def start_process(function, *arguments, **popen_options):
    """Run `function`, one of this module's, in a new process. It receives `arguments` as text."""
    command = [sys.executable, "-m", __name__, function.__name__, *map(str, arguments)]
    return subprocess.Popen(command, **popen_options)


def flush_with_progress(root, wall_time):
    """Print a line just before each RRD file is updated."""
    update_file = journal._update_file

    def print_and_update(entry):
        print(flush=True)
        return update_file(entry)

    journal._update_file = print_and_update
    writer.flush_all_devices(SeriesStore(Path(root), FakeClock(int(wall_time))))


def stop_during_update(root):
    with patch.object(librrd, "update_file", _stop_process):
        writer.flush_all_devices(_open_store(root))


def stop_with_write_lock(root):
    with _open_store(root).journal.lock_for_writing():
        _stop_process()


def stop_with_read_lock(root):
    with _open_store(root).journal.lock_for_reading():
        _stop_process()


def stop_in_transaction(root):
    with _open_store(root).recent.open_transaction():
        _stop_process()


def acquire_shared_lock(path):
    """Lock `path` as `rrdtool fetch` does, print a line, and wait for a line of input."""
    with Path(path).open() as file:
        fcntl.lockf(file, fcntl.LOCK_SH)
        print(flush=True)
        input()


def _open_store(root) -> SeriesStore:
    return SeriesStore(Path(root), FakeClock())


def _stop_process(*_):
    os.kill(os.getpid(), signal.SIGSTOP)


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
