"""Peakhold's poller, writer and watcher, run as by `serve` but on the fast clock."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from subprocess import Popen

import numpy as np

from benchmarks import temp_site
from benchmarks.fleet import stored
from benchmarks.fleet.model import AUTH_PASSWORD, COMMUNITY, PRIV_PASSWORD, USER, Fleet
from benchmarks.processes import PYTHON, run_process, wait_until
from benchmarks.results import check_result
from collectors.mibs import COUNTERS
from collectors.poller.rates import compute_source_rates
from collectors.snmp.agent import Credentials
from collectors.store import rrd
from collectors.store.layout import PORT, STEP_S, ceil_to_step, floor_to_step


def add_fleet(temp_directory: Path, fleet: Fleet, version: str) -> None:
    temp_site.create_site(temp_directory / "peakhold", fleet.clock, stored.RETENTION)
    from monitoring.inventory.models import Port

    credentials = Credentials(
        version, COMMUNITY, USER, "SHA-1", AUTH_PASSWORD, "AES-128", PRIV_PASSWORD
    )
    stored.add_fleet(fleet, credentials)
    check_result(
        Port.objects.count() == fleet.devices * fleet.ports, "Peakhold did not find every port"
    )


@contextmanager
def run_poller(fleet: Fleet) -> Iterator[list[Popen[bytes]]]:
    command = [*PYTHON, "benchmarks.poll.fast_forward", str(fleet.speed), str(fleet.since)]
    environment = {"OPENBLAS_NUM_THREADS": "1"}
    with (
        run_process([*command, "writer"], environment) as writer,
        run_process([*command, "poller"], environment) as poller,
        run_process([*command, "watcher"], environment) as watcher,
    ):
        yield [poller, writer, watcher]


def check_rates(fleet: Fleet, start: float, end: float) -> float:
    """Check the RRD files against the true rates. Return the fraction of polls stored."""
    from collectors.store.writer import flush_all_devices
    from monitoring.core import runtime
    from monitoring.inventory.models import Port

    store = runtime.get_series_store()
    flush_all_devices(store)
    window = (ceil_to_step(start, STEP_S), floor_to_step(end, STEP_S) - STEP_S)
    coverage = []
    ids = {
        (name, ifindex): pk
        for name, ifindex, pk in Port.objects.values_list("device__name", "ifindex", "pk")
    }
    for device in range(fleet.devices):
        for ifindex in fleet.list_up_ports(device):
            rates = fleet.get_rates(device, ifindex)
            (true_rates,) = compute_source_rates(np.array([[rates[name] for name in COUNTERS]]))
            for file in PORT.files:
                expected = true_rates[PORT.get_columns(file)]
                if expected.any():
                    path = PORT.get_rrd_path(store.root, ids[fleet.get_name(device), ifindex], file)
                    coverage.append(
                        compare_rates(path, rrd.fetch_rows(path, STEP_S, *window).mean, expected)
                    )
    return float(np.mean(coverage))


def compare_rates(
    path: str,
    stored: np.typing.NDArray[np.float64],
    expected: np.typing.NDArray[np.float64],
    tolerance: float = 0.02,
) -> float:
    """Check the mean of `stored` against `expected`. Return the fraction of non-NaN rows."""
    is_known = ~np.isnan(stored).any(axis=1)
    check_result(is_known.any(), f"{path} has no data")
    mean = stored[is_known].mean(axis=0)
    check_result(
        np.allclose(mean, expected, rtol=tolerance), f"{path} has mean {mean}, expected {expected}"
    )
    return float(is_known.mean())


def wait_for_files(temp_directory: Path, fleet: Fleet) -> None:
    up_count = sum(len(fleet.list_up_ports(device)) for device in range(fleet.devices))
    wait_until(
        lambda: len(list(temp_directory.glob("peakhold/series/port/*/*-traffic.rrd"))) == up_count,
        "creating Peakhold's files",
    )
