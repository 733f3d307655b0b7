"""A link's discards, errors, Rx power and CPU.

Congestion shows at the upstream end, and physical errors at the downstream end.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from collectors.store.table import Grid, SeriesTable
from monitoring.inventory.models import Port, Sensor
from monitoring.paths.analysis.load import LoadSource, PortLoad
from monitoring.paths.resolver.topology import Topology
from monitoring.timeseries.base import ReaderCache
from monitoring.timeseries.sensors import MaxSeries, SensorSeries


class Faults(NamedTuple):
    """A field is None if the devices do not provide it."""

    discards: SeriesTable | None = None
    crc_errors: SeriesTable | None = None
    input_error_count: float | None = None  # only where there is no CRC counter
    negated_rx_power: SeriesTable | None = None  # negated, so that the table's peaks are its minima
    cpu: SeriesTable | None = None
    packet_count: float | None = None  # only where there were discards
    receiving_port: Port | None = None

    @property
    def discard_count(self) -> float | None:
        return _sum_counts(self.discards)

    @property
    def crc_error_count(self) -> float | None:
        return _sum_counts(self.crc_errors)


def read_faults(
    loads: Sequence[PortLoad], grid: Grid, topology: Topology
) -> dict[LoadSource, Faults]:
    devices = {port.device_id: port.device for load in loads for port, _ in load.link.ends}
    receiving_ports = {load: _expand_lag(load.link.downstream, topology) for load in loads}
    sensors = Sensor.objects.filter(device__in=devices).exclude(removed_at__lt=grid.start)
    rx_power_sensors = sensors.filter(
        kind="rx_power", port__in=[port for ports in receiving_ports.values() for port in ports]
    )
    sensors_by_port = defaultdict(list)
    sensors_by_device = defaultdict(list)
    for sensor in sensors.filter(kind="cpu") | rx_power_sensors:
        sensor.device = devices[sensor.device_id]
        if sensor.port_id:
            sensors_by_port[sensor.port_id].append(sensor)
        else:
            sensors_by_device[sensor.device_id].append(sensor)

    faults: dict[LoadSource, Faults] = {}
    for load, ports in receiving_ports.items():
        upstream = load.link.upstream
        downstream = load.link.downstream
        discards = _sum_tables(
            [
                load.read_counter(upstream, "out_discards", grid),
                load.read_counter(downstream, "in_discards", grid),
            ]
        )
        crc_errors = _sum_tables(load.read_counter(port, "crc_errors", grid) for port in ports)
        input_errors = None if crc_errors else load.read_counter(downstream, "in_errors", grid)
        packets = None
        if _sum_counts(discards):
            packets = load.read_counter(load.port, f"{load.direction}_pps", grid)
        optics = [sensor for port in ports for sensor in sensors_by_port[port.pk]]
        cpus = sensors_by_device[(upstream or load.port).device_id]
        faults[load] = Faults(
            discards=discards,
            crc_errors=crc_errors,
            input_error_count=_sum_counts(input_errors),
            negated_rx_power=_read_sensor_maximum(optics, load.readers, grid, negated=True),
            cpu=_read_sensor_maximum(cpus, load.readers, grid),
            packet_count=_sum_counts(packets),
            receiving_port=downstream,
        )
    return faults


def _sum_counts(table: SeriesTable | None) -> float | None:
    return float(table.total.sum()) if table and table.known_s.any() else None


def _read_sensor_maximum(
    sensors: list[Sensor], readers: ReaderCache, grid: Grid, *, negated: bool = False
) -> SeriesTable | None:
    series = [SensorSeries(sensor, readers, negated=negated) for sensor in sensors]
    return MaxSeries(series).read_table(series[0].file, grid) if series else None


def _expand_lag(port: Port | None, topology: Topology) -> list[Port]:
    return (topology.list_members(port) or [port]) if port else []


def _sum_tables(optional_tables: Iterable[SeriesTable | None]) -> SeriesTable | None:
    """The sum is known wherever any table is, since a fault that one counter saw did occur."""
    tables = [table for table in optional_tables if table]
    if not tables:
        return None
    total = np.asarray(sum(table.total for table in tables))
    known_s = np.maximum.reduce([table.known_s for table in tables])
    peak = np.fmax.reduce([table.peak for table in tables])
    return SeriesTable(tables[0].grid, total, known_s, peak)
