"""Writes the history for the time in which the demo was not running, from its traffic model."""

from collections import defaultdict

import numpy as np
from numpy.typing import NDArray

from collectors.mibs import COUNTERS
from collectors.poller.rates import compute_source_rates
from collectors.snmp.values import parse_oid
from collectors.store.gaps import GapReason
from collectors.store.layout import (
    DAY_S,
    PORT,
    SENSOR,
    STEP_S,
    SeriesType,
    ceil_to_step,
    floor_to_step,
)
from collectors.store.reader import DeviceReader
from collectors.store.recent_activity import WINDOW_S
from collectors.store.samples import Batch, Samples
from collectors.store.store import SeriesStore
from collectors.store.writer import append_history, flush_all_devices
from monitoring.demo import device_mibs, topology
from monitoring.demo.traffic_model import Floats, TrafficModel, generate_noise
from monitoring.inventory.models import Device, Sensor

HISTORY_S = 22 * DAY_S
# Older samples use longer intervals, to speed up the first start.
_DETAILED_S = 2 * DAY_S
_OLD_INTERVALS_S = {20: 120, 40: 300, 60: 300}
_OUTAGE_OFFSETS_S = (-3 * DAY_S, -3 * DAY_S + 2700)  # relative to the first start


def backfill_history(
    store: SeriesStore, model: TrafficModel, devices: dict[topology.DeviceSpec, Device]
) -> None:
    """Write each device's series from its newest sample, or from HISTORY_S ago, until now."""
    flush_all_devices(store)
    end = floor_to_step(store.clock.get_wall_time(), STEP_S)
    starts = {spec: _get_backfill_start(store, device, end) for spec, device in devices.items()}
    times = np.arange(min(starts.values(), default=end), end, STEP_S, dtype=float)
    if not len(times):
        return
    rates = model.compute_counter_rates(times)
    clock_offset = store.clock.get_wall_time() - store.clock.get_monotonic_time()
    for spec, device in devices.items():
        is_missing = times >= starts[spec]
        if device.paused or not is_missing.any():
            continue
        ports = [
            (port.pk, port.interval_s, compute_source_rates(rates[key][is_missing]))
            for port in device.ports.order_by("pk")
            if (key := topology.CableEnd(spec.name, port.name)) in rates
        ]
        owners_by_kind = defaultdict(list, {PORT: ports})
        for sensor in device.sensors.all():
            if (values := _compute_sensor_values(spec, sensor, model, times, rates)) is not None:
                owners_by_kind[sensor.sensor_type.series_type].append(
                    (sensor.pk, 60, values[is_missing, None])
                )
        outage = (
            tuple(model.first_start + offset_s for offset_s in _OUTAGE_OFFSETS_S)
            if spec.name == topology.POWER_OUTAGE_DEVICE
            else (0, 0)
        )
        for kind, owners in owners_by_kind.items():
            samples = _build_samples(kind, owners, starts[spec], end, outage)
            is_recent = samples.ends > end - WINDOW_S  # the home page reads these as polls
            if not is_recent.all():
                append_history(store, samples[~is_recent])
            polls = samples[is_recent].to_polls()
            store.recent.commit_polls(
                [Batch(device.pk, kind, *poll, clock_offset) for poll in polls]
            )


def _get_backfill_start(store: SeriesStore, device: Device, end: int) -> int:
    sensor = device.sensors.get(kind="uptime")
    newest_end = DeviceReader(store, device.pk).get_series(SENSOR, sensor.pk).get_newest_end()
    return ceil_to_step(max(newest_end or 0, end - HISTORY_S), STEP_S)


def _compute_sensor_values(
    spec: topology.DeviceSpec,
    sensor: Sensor,
    model: TrafficModel,
    times: Floats,
    rates: dict[topology.CableEnd, Floats],
) -> Floats | None:
    """Return the sensor's value at each of `times`, or None if the demo does not simulate it."""
    if sensor.kind == "uptime":
        return times - device_mibs.get_boot_time(spec, model)
    if sensor.kind == "response":
        return 0.012 * np.exp(generate_noise(spec.name, times, 60) * 0.4)
    if gauge := device_mibs.build_gauges(spec, model).get(parse_oid(sensor.oids[0])):
        return gauge[0](times)
    if counter := device_mibs.build_vendor_counters(spec).get(parse_oid(sensor.oids[0])):
        cable_end, name, fraction = counter
        return rates[cable_end][:, COUNTERS.index(name)] * fraction
    return None  # from a profile that the user added


def _build_samples(
    kind: SeriesType,
    owners: list[tuple[int, int, Floats]],
    start: int,
    end: int,
    outage: tuple[int, ...],
) -> Samples:
    """Average the 20 s values of each (ID, interval, values) owner into samples."""
    pieces = []
    for owner, interval_s, step_values in owners:
        edges = _compute_sample_edges(start, end, ceil_to_step(interval_s, STEP_S))
        steps = (edges - start) // STEP_S
        values = np.add.reduceat(step_values, steps[:-1]) / np.diff(steps)[:, None]
        is_down = (edges[1:] > outage[0]) & (edges[:-1] < outage[1])
        values[is_down] = np.nan
        reasons = (np.isnan(values) * GapReason.NO_RESPONSE).astype(np.uint8)
        pieces.append((np.full(len(values), owner), edges[:-1], edges[1:], reasons, values))
    return Samples(kind, *map(np.concatenate, zip(*pieces, strict=True)))


def _compute_sample_edges(start: int, end: int, interval_s: int) -> NDArray[np.int64]:
    detailed = np.arange(end, max(start, end - _DETAILED_S), -interval_s)
    older = np.arange(detailed[-1], start, -_OLD_INTERVALS_S.get(interval_s, interval_s))
    return np.unique(np.concatenate((detailed, older, [start])))
