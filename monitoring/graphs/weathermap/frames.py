"""The weathermap's data: devices, adjacencies, and each adjacency's load in each frame."""

from bisect import bisect_left
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np
from django.db.models import Q
from django.db.models.functions import Coalesce
from django.urls import reverse
from numpy.typing import NDArray

from collectors.mibs import OperStatus
from collectors.store.layout import TRAFFIC
from collectors.store.recent_activity import WINDOW_S
from collectors.store.table import Floats
from monitoring.core.times import Window
from monitoring.graphs.weathermap import layout, loads
from monitoring.graphs.weathermap.loads import FrameLoads, MapAdjacency, MapPort
from monitoring.inventory import port_attributes
from monitoring.inventory.models import (
    CAPACITY_FIELDS,
    RETIRED,
    Adjacency,
    Device,
    InterfaceStack,
    PortAttribute,
)
from monitoring.inventory.port_attributes import Span
from monitoring.timeseries.base import ReaderCache

_MAX_FRAMES = 100


def build_live_map() -> dict[str, Any]:
    """Return the map with one frame, which covers the last `WINDOW_S`."""
    readers = ReaderCache()
    adjacencies = _list_adjacencies(
        Adjacency.objects.filter_current(), InterfaceStack.objects.filter_current()
    )
    ports = _list_ports(adjacencies)
    return _build_document(
        np.array([readers.now - WINDOW_S, readers.now]),
        adjacencies,
        loads.read_recent_loads(adjacencies, readers),
        np.array([port.capacity_bps for port in ports], float),
        np.array([port.status for port in ports], float),
        is_live=True,
    )


def build_replay_map(window: Window) -> dict[str, Any]:
    """Return the map with `window` divided into at most `_MAX_FRAMES` frames."""
    readers = ReaderCache()
    grid = readers.build_grid(window, _MAX_FRAMES, TRAFFIC)
    bounds = grid.start, grid.end
    adjacencies = _list_adjacencies(
        Adjacency.objects.filter_overlapping(*bounds),
        InterfaceStack.objects.filter_overlapping(*bounds),
    )
    port_ids = [port.pk for port in _list_ports(adjacencies)]
    capacities = port_attributes.load_capacities(port_ids, *bounds)
    statuses = port_attributes.load_timelines(port_ids, [PortAttribute.Kind.STATUS], *bounds)
    timestamps = ((grid.edges[:-1] + grid.edges[1:]) / 2).tolist()
    return _build_document(
        grid.edges,
        adjacencies,
        loads.read_loads(adjacencies, grid, readers),
        _sample_spans([capacities[port_id] for port_id in port_ids], timestamps),
        _sample_spans([statuses[port_id] for port_id in port_ids], timestamps),
        is_live=False,
    )


def _list_adjacencies(adjacencies: Any, stack_entries: Any) -> list[MapAdjacency]:
    """Return the adjacencies to draw. That of a LAG replaces those of its members."""
    candidates = adjacencies.filter(near__device__removed_at=None, far__device__removed_at=None)
    lag_adjacencies = candidates.filter(basis="bundle")
    members = stack_entries.filter(
        Q(upper__in=lag_adjacencies.values("near")) | Q(upper__in=lag_adjacencies.values("far")),
        is_lag=True,
    )

    def list_port_columns(end: str) -> list[Any]:
        names = [f"{end}__{field}" for field in ("id", "device", "name", "lag_speed_bps")]
        capacity = Coalesce(*(f"{end}__{field}" for field in CAPACITY_FIELDS))
        return [*names, capacity, f"{end}__status"]

    columns = [*list_port_columns("near"), *list_port_columns("far")]
    rows = (
        candidates.exclude(near__in=members.values("lower"))
        .order_by("pk")
        .values_list(*columns, "near__link", "basis", "since", "until")
    )
    count = len(MapPort._fields)
    return [
        MapAdjacency(MapPort(*row[:count]), MapPort(*row[count : 2 * count]), *row[2 * count :])
        for row in rows
    ]


def _list_ports(adjacencies: list[MapAdjacency]) -> list[MapPort]:
    return [port for adjacency in adjacencies for port in (adjacency.near, adjacency.far)]


def _build_document(
    edges: NDArray[Any],
    adjacencies: list[MapAdjacency],
    frame_loads: FrameLoads,
    capacities_bps: Floats,
    statuses: Floats,
    *,
    is_live: bool,
) -> dict[str, Any]:
    """`capacities_bps` and `statuses` are by port, in the order of `_list_ports`, and by frame."""
    shape = len(adjacencies), 2, len(edges) - 1
    statuses = statuses.reshape(shape)
    since = np.array([adjacency.since or 0 for adjacency in adjacencies])[:, None]
    until = np.array([adjacency.until or np.inf for adjacency in adjacencies])[:, None]
    series = {
        "exists": (edges[1:] > since) & (edges[:-1] < until),
        "down": (~np.isnan(statuses) & (statuses != OperStatus.UP)).any(axis=1),
        "capacity_bps": np.fmin.reduce(capacities_bps.reshape(shape), axis=1),
        "in_bps": frame_loads.peak_bps[..., 0].round(),
        "out_bps": frame_loads.peak_bps[..., 1].round(),
        # The tolerance absorbs rounding errors, and "+ 0" turns -0.0 into 0.0.
        "drops": np.ceil(frame_loads.discards - 1e-6) + 0,
        "errors": np.ceil(frame_loads.errors - 1e-6) + 0,
    }
    series = {key: np.ascontiguousarray(values) for key, values in series.items()}  # for orjson
    format_link_url = _build_url_formatter("link")
    links = [
        {
            "near": adjacency.near.device_id,
            "far": adjacency.far.device_id,
            "ports": [adjacency.near.name, adjacency.far.name],
            "url": format_link_url(adjacency.near_link_id),
            **{key: values[index] for key, values in series.items()},
        }
        for index, adjacency in enumerate(adjacencies)
    ]
    return {
        "edges": edges,
        "is_live": is_live,
        "devices": _serialize_devices(adjacencies, is_live),
        "links": links,
    }


def _build_url_formatter(url_name: str) -> Callable[[int], str]:
    """For a URL with one ID. Calling `reverse` for each would take most of the live map's time."""
    prefix, _, suffix = reverse(url_name, args=[0]).rpartition("0")
    return lambda pk: f"{prefix}{pk}{suffix}"


def _sample_spans(timelines: list[list[Span]], timestamps: list[float]) -> Floats:
    values = np.full((len(timelines), len(timestamps)), np.nan)
    for index, spans in enumerate(timelines):
        for start, end, value in spans:
            values[index, bisect_left(timestamps, start) : bisect_left(timestamps, end)] = value
    return values


@lru_cache(maxsize=2)
def _compute_cached_layout(
    nodes: tuple[int, ...],
    edges: tuple[tuple[int, int], ...],
    pinned_positions: tuple[tuple[int, complex], ...],
) -> dict[int, complex]:
    return layout.compute_layout(nodes, edges, dict(pinned_positions))


def _serialize_devices(adjacencies: list[MapAdjacency], is_live: bool) -> list[dict[str, Any]]:
    devices = list(Device.objects.exclude_removed().exclude(RETIRED).order_by("pk"))
    format_device_url = _build_url_formatter("device")
    pinned_positions = {
        device.pk: complex(device.map_x, device.map_y)
        for device in devices
        if device.map_x is not None and device.map_y is not None
    }
    pairs = [(adjacency.near.device_id, adjacency.far.device_id) for adjacency in adjacencies]
    positions = _compute_cached_layout(
        tuple(device.pk for device in devices), tuple(pairs), tuple(pinned_positions.items())
    )
    return [
        {
            "id": device.pk,
            "name": device.name,
            "url": format_device_url(device.pk),
            "state": device.state if is_live else "ok",
            "x": round(positions[device.pk].real),
            "y": round(positions[device.pk].imag),
        }
        for device in devices
    ]
