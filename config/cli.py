"""The entry point of the `peakhold` command."""

import gc
import os
import signal
import sqlite3
import sys
from pathlib import Path

_SOURCE_DIR = Path(__file__).resolve().parent.parent
_USAGE = """\
usage: peakhold COMMAND [--demo] [--help] ...

{commands}

  changepassword USER    set a user's password

Start with peakhold serve. With --demo, a command uses the demo's data."""


def main() -> None:
    sys.stdout.reconfigure(encoding="utf-8")  # type: ignore[union-attr]
    run_command_line(sys.argv[1:])


def run_command_line(arguments: list[str]) -> None:
    if "--demo" in arguments:
        arguments.remove("--demo")
        os.environ["PEAKHOLD_DEMO"] = "1"
    if arguments in ([], ["help"], ["--help"], ["-h"]):
        print(_format_usage())
        return
    os.environ.setdefault("DJANGO_SETTINGS_MODULE", "config.settings")
    # The matrices are small, and OpenBLAS's idle threads busy-wait.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Arrow then reuses the memory that numpy frees.
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
    gc.disable()  # until the modules are loaded
    try:
        _run_command(arguments)
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _format_usage() -> str:
    paths = [
        *_SOURCE_DIR.glob("config/management/commands/*.py"),
        *_SOURCE_DIR.glob("monitoring/*/management/commands/*.py"),
    ]
    lines = [f"  {path.stem:<10} {summary}" for path in paths if (summary := _read_summary(path))]
    return _USAGE.format(commands="\n".join(sorted(lines)))


def _read_summary(path: Path) -> str:
    """Parse `Command.summary` from the source, since an import needs Django and its settings."""
    import ast

    classes = [node for node in ast.parse(path.read_bytes()).body if isinstance(node, ast.ClassDef)]
    for class_node in classes:
        for statement in class_node.body:
            match statement:
                case ast.Assign([ast.Name("summary")], ast.Constant(str(summary))):
                    return summary
    return ""


def _run_command(arguments: list[str]) -> None:
    import django
    from django.conf import settings
    from django.core import management
    from django.db import DatabaseError

    from collectors.errors import InputError, get_first_line
    from collectors.snmp.errors import SnmpError
    from collectors.store.locks import StoreBusyError
    from config import data_directory
    from config.environment import read_environment_settings
    from flows.errors import FlowError

    command_name = arguments[0]
    try:
        # Checked first, since loading the settings creates the data directory.
        state_dir = read_environment_settings().state_dir
        is_new_site = not data_directory.has_site(state_dir)
        if is_new_site and command_name == "backup" and not {"-h", "--help"} & set(arguments):
            raise InputError(
                f"There is no Peakhold data in {state_dir}. Set PEAKHOLD_DATA_DIR to the "
                "directory that peakhold serve uses."
            )
        django.setup()
        gc.freeze()  # modules live as long as the process, so collections can skip them
        gc.enable()
        if command_name == "--version":
            from importlib.metadata import version

            print(version("peakhold"))
            return
        if command_name not in {*management.get_commands(), "help"}:
            raise InputError(f"There is no command {command_name!r}; see peakhold --help.")
        # A restore replaces an SQLite database with its tables.
        if not (command_name == "restore" and is_new_site and not settings.DATABASE_URL):
            data_directory.migrate_database(
                settings.STATE_DIR, allow_empty=command_name in ("database", "restore")
            )
        if settings.BROKER_URL:
            import config.celery  # noqa: F401  (configures the app that sends tasks)
        from monitoring.core import audit

        with audit.use_actor(f"the command line (user {os.getuid()})"):
            management.execute_from_command_line(["peakhold", *arguments])
        if is_new_site and command_name not in ("serve", "restore", "remote"):
            print(f"peakhold: Created a new data directory, {state_dir}.", file=sys.stderr)
    except (management.CommandError, InputError, FlowError, SnmpError, StoreBusyError) as error:
        sys.exit(f"peakhold: {error}")
    except (DatabaseError, sqlite3.DatabaseError) as error:
        sys.exit(f"peakhold: The database cannot be used: {get_first_line(error)}")


if __name__ == "__main__":
    main()
