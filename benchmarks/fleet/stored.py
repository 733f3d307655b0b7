"""Adds the fleet to a site, and compares the stored rates with the true ones."""

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

from benchmarks.fleet.model import COMMUNITY, Fleet
from collectors.snmp.agent import Credentials, Endpoint
from collectors.store.layout import PORT, STEP_S, TRAFFIC, Retention, ceil_to_step, floor_to_step
from collectors.store.reader import DeviceReader
from collectors.store.table import Grid

if TYPE_CHECKING:
    from monitoring.inventory.models import Port

# Short, to save disk space.
RETENTION = Retention(1, 1, 12, 288)


class StoredRates(NamedTuple):
    device: int  # its number in the fleet
    port: Port
    bps: NDArray[np.float64]  # in and out, for each 20 s
    true_bps: NDArray[np.float64]

    @property
    def errors(self) -> NDArray[np.float64]:
        return np.abs(self.bps[~np.isnan(self.bps[:, 0])] / self.true_bps - 1)


def add_fleet(fleet: Fleet, credentials: Credentials | None = None) -> None:
    from monitoring.inventory import devices
    from monitoring.inventory.discovery import scans

    for device in range(fleet.devices):
        endpoint = Endpoint(fleet.get_host(device), fleet.udp_port)
        choices = devices.DeviceSettings(
            endpoint, credentials or Credentials(community=COMMUNITY), interval_s=STEP_S
        )
        devices.add_device(choices)
    scans.scan_due_devices()


def build_grid(start: float, end: float) -> Grid:
    return Grid(ceil_to_step(start, STEP_S), floor_to_step(end, STEP_S), STEP_S)


def read_stored_rates(
    fleet: Fleet, grid: Grid, excluded_devices: Iterable[int] = ()
) -> Iterator[StoredRates]:
    """Yield the rates of each port that is up, read in the same way as the pages read them."""
    from monitoring.core import runtime
    from monitoring.inventory.models import Device

    for number in sorted(set(range(fleet.devices)) - set(excluded_devices)):
        device = Device.objects.get(host=fleet.get_host(number))
        reader = DeviceReader(runtime.get_series_store(), device.pk)
        for port in device.ports.filter(ifindex__in=fleet.list_up_ports(number)):
            rates = fleet.get_rates(number, port.ifindex)
            truth = np.array([rates["in_octets"], rates["out_octets"]]) * 8
            yield StoredRates(
                number, port, reader.get_series(PORT, port.pk).read_table(TRAFFIC, grid).mean, truth
            )
