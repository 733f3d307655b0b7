"""The `doctor` checks of the host."""

import ctypes
import os
import resource
import shutil
from collections.abc import Iterator
from pathlib import Path

from django.conf import settings

from collectors.poller.targets import MAX_INTERVAL_S
from monitoring.core import processes, runtime, units
from monitoring.core.sockets import BUFFER_BYTES
from monitoring.core.units import Unit
from monitoring.graphs.rendering import highcharts
from monitoring.inventory.models import Device
from monitoring.operations.diagnostics.results import DiagnosticResult, Severity
from monitoring.timeseries.disk_usage import is_disk_nearly_full, measure_disk_usage

# The program, its Debian package, and the severity and consequence of its absence.
_PROGRAMS: tuple[tuple[str, str, Severity, str], ...] = (
    ("setpriv", "util-linux", "problem", "traceroute and nfdump cannot be run"),
    ("nfdump", "nfdump", "warning", "nfcapd files cannot be imported or exported"),
    ("traceroute", "traceroute", "warning", "paths cannot be traced on a schedule"),
)
_TIME_ERROR = 5  # adjtimex(2): the clock is not synchronised
_TIMEX_BYTES = 512
_RESERVED_DESCRIPTORS = 200


def check_packages() -> Iterator[DiagnosticResult]:
    for program, package, severity, consequence in _PROGRAMS:
        if shutil.which(program):
            yield DiagnosticResult("packages", "ok", f"{program} is installed.")
        else:
            text = f"{program} is missing, so {consequence}."
            yield DiagnosticResult("packages", severity, text, f"sudo apt install {package}")
    if not any(Path("/usr/share/fonts").rglob("DejaVuSans.ttf")):
        text = "The font for chart images is missing."
        yield DiagnosticResult("packages", "warning", text, "sudo apt install fonts-dejavu-core")
    if settings.CHARTS == "highcharts" and not highcharts.get_active_version():
        text = "Highcharts has not been fetched, so charts are images."
        yield DiagnosticResult("packages", "warning", text, "Install npm, and run peakhold charts.")


def check_clock() -> Iterator[DiagnosticResult]:
    recent_polls = runtime.get_series_store().recent
    recommendation = "Run an NTP client: sudo timedatectl set-ntp true."
    ahead_s = recent_polls.get_newest_end() - runtime.get_current_time()
    if ahead_s > MAX_INTERVAL_S:
        text = f"The newest sample is {units.format_duration(ahead_s)} ahead of the clock."
        yield DiagnosticResult("clock", "problem", text, f"Correct the clock. {recommendation}")
    elif recent_polls.is_holding():
        text = "The clock has stepped, so new samples are flushed to the RRD files an hour later."
        yield DiagnosticResult("clock", "warning", text, recommendation)
    elif _is_clock_synchronised():
        yield DiagnosticResult("clock", "ok", "The clock is synchronised.")
    else:
        text = "The kernel's clock is not synchronised."
        yield DiagnosticResult("clock", "warning", text, recommendation)


def _is_clock_synchronised() -> bool:
    timex = ctypes.create_string_buffer(_TIMEX_BYTES)  # with no mode bit set, adjtimex only reads
    return bool(ctypes.CDLL(None).adjtimex(timex) != _TIME_ERROR)


def check_disk() -> Iterator[DiagnosticResult]:
    usage = measure_disk_usage()
    free_size = units.format_quantity(usage.free, Unit.BYTES)
    required_size = units.format_quantity(usage.with_every_port_up - usage.used, Unit.BYTES)
    text = f"{free_size} is free, and the ports that have no files yet will need {required_size}."
    recommendation = "Add disk space for the data directory, or see peakhold retention --help."
    if is_disk_nearly_full():
        yield DiagnosticResult("disk", "problem", text, recommendation)
    elif usage.is_insufficient:
        yield DiagnosticResult("disk", "warning", text, recommendation)
    else:
        yield DiagnosticResult("disk", "ok", text)
    if path := _find_unwritable_path(settings.STATE_DIR):
        command = f"sudo chown -R {os.geteuid()} {settings.STATE_DIR}"
        recommendation = f"{command}, and run commands as that user."
        yield DiagnosticResult("disk", "problem", f"{path} cannot be written.", recommendation)


def _find_unwritable_path(directory: Path) -> Path | None:
    if os.geteuid() == 0:
        return None
    paths = (path for pattern in ("*", "*/*", "*/*/*") for path in directory.glob(pattern))
    return next((path for path in paths if not os.access(path, os.W_OK)), None)


def check_sockets() -> Iterator[DiagnosticResult]:
    max_buffer_bytes = int(Path("/proc/sys/net/core/rmem_max").read_text())
    if processes.is_running("flowreceiver"):
        # A privileged receiver can exceed rmem_max. The kernel reports double the requested size.
        status = processes.read_status("flowreceiver")
        max_buffer_bytes = status.get("buffer_bytes", max_buffer_bytes * 2) // 2
    buffer_size = units.format_quantity(max_buffer_bytes, Unit.BYTES)
    text = f"The maximum socket receive buffer is {buffer_size}."
    if max_buffer_bytes < BUFFER_BYTES:
        yield DiagnosticResult(
            "sockets",
            "warning",
            f"{text} A burst of flows can overflow it.",
            f"Set net.core.rmem_max={BUFFER_BYTES} in /etc/sysctl.d, and restart Peakhold.",
        )
    else:
        yield DiagnosticResult("sockets", "ok", text)
    _, max_descriptors = resource.getrlimit(resource.RLIMIT_NOFILE)
    if Device.objects.exclude_removed().count() + _RESERVED_DESCRIPTORS > max_descriptors:
        text = f"Each device needs a socket, and the open file limit is {max_descriptors:,}."
        yield DiagnosticResult("sockets", "problem", text, "Raise LimitNOFILE, or ulimit -Hn.")
