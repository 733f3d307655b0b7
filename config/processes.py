"""How the processes of `peakhold serve` are started."""

import ctypes
import sys

# -P keeps a stray config.py in the working directory from shadowing ours.
PYTHON = [sys.executable, "-P", "-m"]
FORKED_PROGRAM = "peakhold"

WORKER_THREAD_COUNT = 16

_PR_SET_PDEATHSIG = 1


def exit_with_parent(signum: int) -> None:
    """Have the kernel send `signum` to this process when its parent exits, even by SIGKILL."""
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signum)


def build_forked_command(name: str, *arguments: str) -> list[str]:
    """Return the command line of `peakhold NAME`, which supervisor runs without an exec."""
    return [FORKED_PROGRAM, name, *arguments]


def build_share_server_command(bind: str, allowed_hosts: list[str]) -> list[str]:
    """It is executed, since it has other settings and routes, and runs at a lower priority."""
    prefix = ["env", "PEAKHOLD_ONLY_SHARES=1", "nice", "-n", "10"]
    return [*prefix, *PYTHON, "config.cli", "web", bind, *allowed_hosts]
