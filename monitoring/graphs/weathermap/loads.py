"""The traffic and the faults of the weathermap's adjacencies, in each frame."""

from collections.abc import Sequence
from itertools import chain, groupby
from operator import itemgetter
from typing import NamedTuple

import numpy as np

from collectors.store.layout import CRC, DISCARDS, ERRORS, PORT, STEP_S, TRAFFIC, floor_to_step
from collectors.store.recent_activity import WINDOW_S
from collectors.store.table import Floats, Grid
from monitoring.core import runtime
from monitoring.graphs.dashboard import get_recent_activity
from monitoring.inventory.models import Port
from monitoring.timeseries.base import ReaderCache
from monitoring.timeseries.links import LinkSeries

_FAULT_FILES = (DISCARDS, ERRORS, CRC)


class MapPort(NamedTuple):
    pk: int
    device_id: int
    name: str
    lag_speed_bps: int | None
    capacity_bps: int | None
    status: int | None


class MapAdjacency(NamedTuple):
    near: MapPort
    far: MapPort
    near_link_id: int
    basis: str
    since: float | None
    until: float | None


class FrameLoads(NamedTuple):
    """By adjacency and frame. The last axis of `peak_bps` is in and out at the near end."""

    peak_bps: Floats
    discards: Floats
    errors: Floats


def read_recent_loads(adjacencies: Sequence[MapAdjacency], readers: ReaderCache) -> FrameLoads:
    """Return one frame, which covers the last `WINDOW_S`."""
    near_ids = np.array([adjacency.near.pk for adjacency in adjacencies], np.intp)
    far_ids = np.array([adjacency.far.pk for adjacency in adjacencies], np.intp)
    recent_activity = get_recent_activity(runtime.get_series_store())
    activity = recent_activity.get_port_activity(int(far_ids.max(initial=0)) + 1)
    peak_bps = np.fmax(activity.peak_bps[near_ids], activity.peak_bps[far_ids, ::-1])
    faults = np.nan_to_num(activity.faults[near_ids]) + np.nan_to_num(activity.faults[far_ids])
    loads = FrameLoads(
        peak_bps[:, None],
        faults[:, :2].sum(axis=1, keepdims=True),
        np.maximum(faults[:, 2:4].sum(axis=1, keepdims=True), faults[:, 4:]),
    )
    # A LAG without counters has no polls of its own.
    lag_indexes = [
        index
        for index in np.flatnonzero(np.isnan(peak_bps).all(axis=1)).tolist()
        if adjacencies[index].basis == "bundle"
    ]
    end = floor_to_step(readers.now, STEP_S)
    single_cell = Grid(end - WINDOW_S, end, 2**31)
    lag_loads = read_loads([adjacencies[index] for index in lag_indexes], single_cell, readers)
    for values, lag_values in zip(loads, lag_loads, strict=True):
        values[lag_indexes] = lag_values
    return loads


def read_loads(adjacencies: Sequence[MapAdjacency], grid: Grid, readers: ReaderCache) -> FrameLoads:
    """Read one device at a time, so that only its polls are in memory."""
    shape = len(adjacencies), len(grid)
    near_bps, far_bps = np.full((2, *shape, 2), np.nan)
    faults = np.zeros((len(_FAULT_FILES), *shape, 2))
    ends = [(adjacency.near, adjacency.far) for adjacency in adjacencies]
    lag_ids = [port.pk for port in chain.from_iterable(ends) if port.lag_speed_bps]
    lags = Port.objects.select_related("link").in_bulk(lag_ids)

    def read_peaks(port: MapPort) -> Floats:
        if port.pk in lags:
            return LinkSeries.from_port(lags[port.pk], readers).read_table(TRAFFIC, grid).peak
        return readers.get_series(port.device_id, PORT, port.pk).read_table(TRAFFIC, grid).peak

    visits = sorted(
        (port.device_id, index, is_far, port)
        for index, ports in enumerate(ends)
        for is_far, port in enumerate(ports)
    )
    for _, device_visits in groupby(visits, itemgetter(0)):
        for device_id, index, is_far, port in device_visits:
            series = readers.get_series(device_id, PORT, port.pk)
            tables = series.read_stored_tables(_FAULT_FILES, grid)
            for counts, table in zip(faults, tables, strict=True):
                counts[index, :, : table.total.shape[1]] += table.total
            if not is_far:
                near_bps[index] = read_peaks(port)
            elif np.isnan(near_bps[index]).any():  # the remote device may have responded
                far_bps[index] = read_peaks(port)[:, ::-1]
        readers.release_devices()

    peak_bps = np.where(np.isnan(near_bps), far_bps, near_bps)
    discards, errors, crc_errors = faults[..., 0] + faults[..., 1]
    # CRC errors are usually counted among the errors too.
    return FrameLoads(peak_bps, discards, np.maximum(errors, crc_errors))
