"""Runs traceroute on this host, to an IP address and without DNS lookups."""

import shutil
import subprocess
from ipaddress import ip_address

from collectors.errors import InputError
from collectors.traces.parser import parse_trace
from collectors.traces.trace import Trace

_TIMEOUT_S = 90
_PROBES_PER_HOP = 3
_PROBE_TIMEOUT_S = 2
_MAX_TTL = 30


def run_trace(destination: str) -> Trace:
    if not (program := shutil.which("traceroute")):
        raise InputError("traceroute is not installed; install the traceroute package.")
    options = ["-n", "-q", str(_PROBES_PER_HOP), "-w", str(_PROBE_TIMEOUT_S), "-m", str(_MAX_TTL)]
    command = [program, *options, str(ip_address(destination))]
    try:
        result = subprocess.run(
            ["setpriv", "--pdeathsig", "KILL", *command],
            capture_output=True,
            text=True,
            stdin=subprocess.DEVNULL,
            timeout=_TIMEOUT_S,
        )
    except subprocess.TimeoutExpired:
        raise InputError(f"traceroute took over {_TIMEOUT_S} s.") from None
    if result.returncode:
        raise InputError(f"traceroute failed: {result.stderr.strip()[-200:]}")
    return parse_trace(result.stdout)
