"""Summarises the warnings and errors in the output of `peakhold serve`, for the Health page."""

import re
import time
from contextlib import suppress

from monitoring.core import processes
from monitoring.core.processes import LogEntry

_MAX_ENTRIES = 100
_MAX_TEXT_LENGTH = 300
_ERROR_LINE = re.compile(
    r"\S+ \S+ (?:WARN|WARNING|ERROR|CRIT|CRITICAL) (?:\w+\.[\w.]+: )?(.+)|peakhold: (.+)"
)
_SHUTDOWN_WARNING = re.compile(r" WARN (received SIG|stopped: )")
_UNEXPECTED_EXIT = re.compile(r"exited: (\S+) \((.+); not expected\)")


class LogSummary:
    def __init__(self) -> None:
        self._entries = processes.read_log_entries()
        self._saved_entries = self._entries

    def add_line(self, line: str) -> None:
        match = _ERROR_LINE.match(line)
        if not match or _SHUTDOWN_WARNING.search(line):
            return
        message = match[1] or match[2]
        text = _UNEXPECTED_EXIT.sub(r"The \1 process exited (\2), and was restarted.", message)
        text = text[:_MAX_TEXT_LENGTH]
        key = re.sub(r"\d+", "", text)
        now = time.time()
        entries = dict(self._entries)  # a copy, since `save_entries` runs on another thread
        previous = entries.pop(key, LogEntry(text, 0, now, now))
        entries[key] = LogEntry(text, previous.line_count + 1, previous.first_at, now)
        self._entries = dict(list(entries.items())[-_MAX_ENTRIES:])

    def save_entries(self) -> None:
        """Write the entries, if they have changed."""
        entries = self._entries
        if entries is not self._saved_entries:
            with suppress(OSError):  # on a full disk, the next call retries
                processes.write_log_entries(entries)
                self._saved_entries = entries
