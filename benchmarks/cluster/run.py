import shutil
import socket
import subprocess
import time
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack
from pathlib import Path

import numpy as np

from benchmarks import temp_site
from benchmarks.cluster.relay import TcpRelay
from benchmarks.fleet import stored
from benchmarks.fleet.model import COMMUNITY, Fleet
from benchmarks.fleet.responder import run_responder
from benchmarks.processes import PYTHON, find_free_port, run_process, run_server, wait_until
from benchmarks.results import BenchmarkResult, build_limit_result, check_result, print_progress
from benchmarks.servers import Servers, run_servers
from collectors.clock import Clock
from collectors.store.layout import PORT, STEP_S

CASES = ("cluster",)
_DEVICES = 90
_POLLER_NAMES = ("first", "second", "third")
_ZONE = "far"
_PARTITION_S = 70
_RECOVERY_S = 50
_TAKEOVER_S = 60


def run_cases(temp_directory: Path, _cases: Sequence[str]) -> Iterator[BenchmarkResult]:
    fleet = Fleet(find_free_port(socket.SOCK_DGRAM), time.time(), 1, _DEVICES, 50, 0.4, 79, 0)
    with run_servers() as test_servers, run_responder(fleet, temp_directory), ExitStack() as stack:
        temp_site.create_site(
            temp_directory / "site", Clock(), stored.RETENTION, **test_servers.get_settings()
        )
        stack.enter_context(run_server())
        relays = {name: TcpRelay() for name in _POLLER_NAMES}
        pollers = [
            stack.enter_context(_run_remote_poller(temp_directory, name, relay, test_servers))
            for name, relay in relays.items()
        ]
        _discover_zone(fleet)
        phases = {"steady": time.time()}
        time.sleep(4 * STEP_S)

        phases["killed"] = time.time()
        takeover_s, orphans = _kill_poller(pollers[0])
        time.sleep(_RECOVERY_S)
        for phase, names in (
            ("one-cut-off", _POLLER_NAMES[1:2]),
            ("zone-cut-off", _POLLER_NAMES[1:]),
        ):
            print_progress(f"{phase}, for {_PARTITION_S} s")
            phases[phase] = time.time()
            for name in names:
                relays[name].is_up.clear()
            time.sleep(_PARTITION_S)
            for name in names:
                relays[name].is_up.set()
            time.sleep(_RECOVERY_S)
        end = time.time() - 2 * STEP_S
        _resend_scaled_polls()
        yield build_limit_result("takeover", "s", takeover_s, _TAKEOVER_S)
        yield from _measure_losses(fleet, phases, end, orphans)


def _run_remote_poller(
    temp_directory: Path, name: str, relay: TcpRelay, test_servers: Servers
) -> AbstractContextManager[subprocess.Popen[bytes]]:
    """Run a remote poller with its own data directory, which has only the server's key."""
    keys = temp_directory / name / "keys"
    keys.mkdir(parents=True)
    shutil.copy(temp_directory / "site" / "keys" / "credentials", keys)
    settings = {"data_dir": str(keys.parent), "zone": _ZONE}
    for (setting, url), server in zip(
        test_servers.get_settings().items(),
        (test_servers.postgresql, test_servers.redis),
        strict=True,
    ):
        settings[setting] = url.replace(f":{server.port}/", f":{relay.relay_port(server.port)}/")
    environment = {f"PEAKHOLD_{setting.upper()}": value for setting, value in settings.items()}
    return run_process([*PYTHON, "config.cli", "remote", "poll", "--name", name], environment)


def _discover_zone(fleet: Fleet) -> None:
    from monitoring.core import runtime
    from monitoring.inventory.models import Device, RemotePoller

    wait_until(
        lambda: RemotePoller.objects.filter_alive().count() == len(_POLLER_NAMES),
        "the pollers' start",
    )
    seed = f"{fleet.get_host(0)}:{fleet.udp_port}"
    prefix = f"127.{fleet.site}.0.0/16"
    command = ["discover", seed, "--within", prefix, "--zone", _ZONE, "--community", COMMUNITY]
    subprocess.run([*PYTHON, "config.cli", *command], check=True, capture_output=True)
    check_result(
        Device.objects.filter(zone=_ZONE).count() == fleet.devices, "the zone was not discovered"
    )
    Device.objects.bump_revision(interval_override_s=STEP_S)
    print_progress("The zone's pollers discovered it, and are detecting agent caches")
    wait_until(lambda: not Device.objects.filter(refresh_s=None).exists(), "cache detection", 600)
    recent = runtime.get_series_store().recent
    since = time.time() + STEP_S
    pks = list(Device.objects.values_list("pk", flat=True))
    wait_until(lambda: min(map(recent.get_newest_end, pks)) > since, "a poll of each device")
    device_counts = list(RemotePoller.objects.values_list("devices", flat=True))
    check_result(
        sum(device_counts) == fleet.devices and min(device_counts),
        f"invalid device counts: {device_counts}",
    )
    print_progress(f"Devices per poller: {device_counts}")


def _kill_poller(poller: subprocess.Popen[bytes]) -> tuple[float, int]:
    """Return the seconds until all the poller's devices have a new sample, and their count."""
    from monitoring.cluster.membership import choose_poller
    from monitoring.core import runtime
    from monitoring.inventory.models import Device

    orphans = [
        pk
        for pk in Device.objects.values_list("pk", flat=True)
        if choose_poller(pk, _POLLER_NAMES) == _POLLER_NAMES[0]
    ]
    poller.kill()
    killed_at = time.time()
    recent = runtime.get_series_store().recent
    time.sleep(3)  # for messages that are in flight
    last = {pk: recent.get_newest_end(pk) for pk in orphans}
    wait_until(
        lambda: all(recent.get_newest_end(pk) > end for pk, end in last.items()), "the takeover"
    )
    return time.time() - killed_at, len(orphans)


def _resend_scaled_polls() -> None:
    """Resend stored polls with values multiplied by 10. The server must ignore them."""
    import config.celery  # noqa: F401
    from monitoring.cluster.tasks import store_polls
    from monitoring.core import data_format, runtime
    from monitoring.inventory.models import Device, RemotePoller

    recent = runtime.get_series_store().recent
    rows = []
    for pk in Device.objects.values_list("pk", flat=True):
        for end, blob in recent.read_pending_polls(pk, with_held=True).polls.get(PORT, [])[-5:]:
            records = np.frombuffer(blob, PORT.record_dtype).copy()
            records["values"] *= 10
            records["span_s"] += 1  # or the server would detect them as exact duplicates
            rows.append((pk, PORT.name, end, False, records.tobytes()))
    check_result(rows, "there are no unflushed polls to resend")
    store_polls.delay(_POLLER_NAMES[0], "again", data_format.VERSION, rows)
    wait_until(RemotePoller.objects.filter(receipt="again").exists, "storing the copies")
    wait_until(lambda: not recent.list_late_polls(1), "processing the late polls")


def _measure_losses(
    fleet: Fleet, phases: dict[str, float], end: float, orphan_count: int
) -> Iterator[BenchmarkResult]:
    grid = stored.build_grid(phases["steady"], end)
    port_rates = list(stored.read_stored_rates(fleet, grid))
    lost = np.sum([np.isnan(rates.bps[:, 0]) for rates in port_rates], axis=0)
    # A timestamp can be 10 s before its poll, which takes a few more seconds to reach the server.
    phase_starts = grid.edges[1:].searchsorted(
        [timestamp - 15 for timestamp in phases.values()][1:]
    )
    for phase, cells in zip(phases, np.split(lost, phase_starts), strict=True):
        check_result(len(cells), f"no sample fell due when {phase}")
        count = int(cells.sum())
        if phase == "killed":
            lost_per_port = count / (len(port_rates) * orphan_count / fleet.devices)
            yield build_limit_result(
                "lost-when-killed",
                "samples for each of its ports",
                lost_per_port,
                _TAKEOVER_S / STEP_S,
            )
        else:
            yield build_limit_result(f"lost-when-{phase}", "samples", count, 0)
    worst = max(rates.errors.max(initial=0) for rates in port_rates)
    yield build_limit_result("worst-sample", "% from the truth", worst * 100, 2)
    print_progress(f"{len(port_rates) * len(grid):,} samples were due")
