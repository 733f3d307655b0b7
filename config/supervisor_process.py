"""supervisord, run in a fork of `peakhold serve`, so that its children share the loaded modules.

Django, numpy and the views take up to 90 MB and 2 s of CPU in each process that imports them.
"""

import os
import signal
import sys
import traceback
from collections.abc import Callable, Mapping
from configparser import RawConfigParser
from contextvars import Context
from pathlib import Path
from typing import NoReturn

from setproctitle import setproctitle
from supervisor import supervisord
from supervisor.options import ServerOptions

from config import cli
from config.processes import FORKED_PROGRAM, exit_with_parent

type Programs = Mapping[str, list[str]]  # command lines, by process name

_PROGRAM_OPTIONS = {
    "command": "true",  # supervisor requires one that exists; `execve` ignores it
    "autorestart": "true",
    "startretries": "1000000",
    "stopwaitsecs": "8",
    "killasgroup": "true",
    "redirect_stderr": "true",
    # Supervisor's own output is a pipe: under journald it could not reopen a socket.
    "stdout_logfile": "/dev/stdout",
    "stdout_logfile_maxbytes": "0",
}


class _ForkingOptions(ServerOptions):  # type: ignore[misc]
    def __init__(self, programs: Programs, record_start: Callable[[str], None]) -> None:
        super().__init__()
        self._programs = programs
        self._record_start = record_start

    def execve(self, filename: str, argv: list[str], env: dict[str, str]) -> NoReturn:
        """Start a program in the child that supervisor has just forked."""
        name = env["SUPERVISOR_PROCESS_NAME"]
        self._record_start(name)
        for signum in signal.valid_signals():
            if signal.getsignal(signum) == self.signal_receiver.receive:
                signal.signal(signum, signal.SIG_DFL)
        exit_with_parent(signal.SIGTERM)
        program, *arguments = self._programs[name]
        if program != FORKED_PROGRAM:
            os.execvp(program, [program, *arguments])
        setproctitle(f"peakhold {name}")
        # The empty context drops the audit actor of `serve`.
        os._exit(Context().run(_run_command, arguments))


def run_supervisord(
    programs: Programs, run_directory: Path, record_start: Callable[[str], None]
) -> None:
    """Run `programs` until SIGTERM. Each new child calls `record_start` with its name."""
    setproctitle("peakhold supervisor")
    path = run_directory / "supervisord.conf"
    _write_configuration(path, programs)
    options = _ForkingOptions(programs, record_start)
    options.realize(["--configuration", str(path)])
    options.first, options.test = True, False  # as supervisord.main sets them
    supervisord.go(options)


def _run_command(arguments: list[str]) -> int:
    """Return the exit status, since the stack above this call is supervisor's."""
    try:
        cli.run_command_line(arguments)
    except SystemExit as request:
        if isinstance(request.code, int | None):
            return request.code or 0
        print(request.code, file=sys.stderr)
        return 1
    except Exception:
        traceback.print_exc()
        return 1
    return 0


def _write_configuration(path: Path, programs: Programs) -> None:
    configuration = RawConfigParser()
    configuration["supervisord"] = {
        "nodaemon": "true",
        "loglevel": "warn",
        "user": str(os.getuid()),
        "umask": "077",
        "logfile": os.devnull,
        "logfile_maxbytes": "0",
        "pidfile": "%(here)s/supervisord.pid",
        "nocleanup": "true",
    }
    for name in programs:
        configuration[f"program:{name}"] = _PROGRAM_OPTIONS
    # As one group they are stopped together, not one after another.
    configuration["group:peakhold"] = {"programs": ",".join(programs)}
    with path.open("w") as file:
        configuration.write(file)
