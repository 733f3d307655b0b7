"""Starts and stops the supervisor process, and forwards its children's output."""

import gc
import mmap
import os
import signal
import sys
import threading
from multiprocessing import get_context
from pathlib import Path

from config.log_summary import LogSummary
from config.processes import exit_with_parent
from config.supervisor_process import Programs, run_supervisord


class Supervisor:
    """Forks this process, which must not yet have a thread or a database connection.

    The fork closes `lock_descriptor`, so that the lock is released when this process exits.
    """

    def __init__(self, programs: Programs, run_directory: Path, lock_descriptor: int) -> None:
        self._names = list(programs)
        # Shared memory, since a PID file could not be written while the disk is full.
        self._child_pids = memoryview(mmap.mmap(-1, 4 * len(programs))).cast("i")
        output_reader, output_writer = os.pipe()

        def run_fork() -> None:
            os.setsid()  # only `serve` gets Ctrl-C, and stops supervisor
            exit_with_parent(signal.SIGTERM)
            os.chdir(run_directory)  # gunicorn and Celery import from there, even with -P
            for descriptor in (1, 2):
                os.dup2(output_writer, descriptor)
            for descriptor in (lock_descriptor, output_reader, output_writer):
                os.close(descriptor)
            run_supervisord(programs, run_directory, self._record_start)

        gc.freeze()  # a collection would copy every shared page that holds an object
        self._process = get_context("fork").Process(target=run_fork, daemon=True)
        self._process.start()
        os.close(output_writer)
        self.pid = self._process.pid or 0
        self.is_stop_requested = False
        self.log_summary = LogSummary()
        for signum in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            signal.signal(signum, self._handle_stop_signal)
        self._output_thread = threading.Thread(
            target=self._forward_output, args=[output_reader], daemon=True
        )
        self._output_thread.start()

    def get_child_names(self) -> dict[int, str]:
        """Return the name of each program by the PID of its latest process."""
        return dict(zip(self._child_pids, self._names, strict=True))

    def wait_for_exit(self, timeout_s: float) -> bool:
        """Return whether supervisor exited within `timeout_s`."""
        self._process.join(timeout_s)
        if self._process.is_alive():
            return False
        self._output_thread.join(2)
        return True

    def _record_start(self, name: str) -> None:
        self._child_pids[self._names.index(name)] = os.getpid()

    def _handle_stop_signal(self, *_: object) -> None:
        self.is_stop_requested = True
        self._process.terminate()

    def _forward_output(self, descriptor: int) -> None:
        with os.fdopen(descriptor, "rb") as output:
            for line in output:
                self.log_summary.add_line(line.decode(errors="replace"))
                try:
                    sys.stderr.buffer.write(line)
                    sys.stderr.buffer.flush()
                except OSError:
                    continue  # stderr is closed, but a full pipe would stall every process
