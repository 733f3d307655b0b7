"""Runs nfdump, whose exit status is 0 even when it could not read a file."""

import os
import shutil
import subprocess
from pathlib import Path

from flows.errors import FlowError

_TIMEOUT_S = 120


def build_command(program: str, *arguments: str | Path) -> list[str]:
    """Return the argument list that runs `program`, and kills it when this process exits."""
    if not (path := shutil.which(program)):
        raise FlowError(f"{program} is not installed; install the nfdump package.")
    return ["setpriv", "--pdeathsig", "KILL", path, *map(str, arguments)]


def build_environment() -> dict[str, str]:
    return {"TZ": "UTC", "PATH": os.environ.get("PATH", os.defpath)}


def run_nfdump(*arguments: str | Path) -> str:
    completed = subprocess.run(
        build_command("nfdump", *arguments),
        capture_output=True,
        env=build_environment(),
        stdin=subprocess.DEVNULL,
        timeout=_TIMEOUT_S,
    )
    return completed.stdout.decode(errors="replace")


def read_summary(path: Path) -> dict[str, str]:
    """Return the file's totals, such as "Flows", or {} if nfdump cannot read it."""
    lines = (line.partition(": ") for line in run_nfdump("-r", path.absolute(), "-I").splitlines())
    summary = {name: text.strip() for name, _, text in lines}
    return summary if summary.get("Flows", "").isdecimal() else {}
