"""The data of the dashboard: top utilisation, discards and errors, and devices down."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from django.db.models import Case, IntegerField, When
from numpy.typing import NDArray

from collectors.mibs import OperStatus
from collectors.store.layout import HOUR_S, TRAFFIC
from collectors.store.recent_activity import PortActivity, RecentActivity
from collectors.store.store import SeriesStore
from monitoring.core import runtime
from monitoring.core.integer_columns import NULL, fetch_integer_columns
from monitoring.core.times import Window
from monitoring.graphs.rendering import sparklines
from monitoring.graphs.tables import PortRow
from monitoring.inventory import topology
from monitoring.inventory.models import CAPACITY_BPS, RETIRED, Adjacency, Device, Port
from monitoring.timeseries.base import ReaderCache
from monitoring.timeseries.links import LinkSeries
from monitoring.timeseries.summary import read_latest_values

_MAX_ROWS = 10
SPARKLINE_HOURS = 6
_LOOPBACK_IF_TYPE = 24  # its ifSpeed is not a capacity
# A port's stored status is stale while its device is down or paused.
_CURRENT_STATUS = Case(
    When(device__problem="", device__paused=False, then="status"),
    default=OperStatus.DOWN.value,
    output_field=IntegerField(),
)
_DOWN_STATUSES = [
    status for status in OperStatus if status not in (OperStatus.UP, OperStatus.UNKNOWN)
]


@dataclass
class Dashboard:
    device_count: int
    down_devices: list[Device]
    ports_up: int
    measured_count: int
    utilisation_rows: list[PortRow]
    fault_rows: list[PortRow]
    faulty_count: int
    mismatches: list[topology.Mismatch]


@lru_cache(maxsize=1)
def get_recent_activity(store: SeriesStore) -> RecentActivity:
    """Return this process's cache of recent activity, which reads only new polls."""
    return RecentActivity(store)


def build_dashboard() -> Dashboard:
    readers = ReaderCache()
    devices = Device.objects.exclude_removed().exclude(RETIRED)
    all_ports = Port.objects.filter(device__removed_at=None, removed_at=None)
    port_ids, capacity_bps, status, if_type = fetch_integer_columns(
        all_ports.exclude(first_up_at=None), "pk", CAPACITY_BPS, _CURRENT_STATUS, "if_type"
    )
    activity = get_recent_activity(runtime.get_series_store()).get_port_activity(
        int(port_ids.max(initial=0)) + 1
    )

    peak_bps = np.fmax(*activity.peak_bps.T)[port_ids]
    is_excluded = (if_type == _LOOPBACK_IF_TYPE) | np.isin(status, _DOWN_STATUSES)
    utilisation = peak_bps / np.where(is_excluded | (capacity_bps == NULL), np.nan, capacity_bps)
    busiest_ids = _remove_remote_ports(_rank_ports(port_ids, utilisation, 2 * _MAX_ROWS))
    busiest_ids = busiest_ids[:_MAX_ROWS]

    faults = np.fmax(activity.faults.take(port_ids, axis=0), 0)
    discards = faults[:, 0] + faults[:, 1]
    errors = faults[:, 2] + faults[:, 3] + faults[:, 4]
    # Errors indicate a physical fault and discards only congestion, so any error ranks higher.
    fault_scores = np.where(errors > 0, errors + discards.max(initial=0), discards)
    faulty_ids = _rank_ports(port_ids, fault_scores, _MAX_ROWS)

    ports = Port.objects.select_related("device", "link").in_bulk([*busiest_ids, *faulty_ids])
    rows = {port_id: _build_row(port, activity, readers) for port_id, port in ports.items()}
    down_devices = devices.filter(paused=False).exclude(problem="").order_by("-down_since")
    return Dashboard(
        device_count=devices.count(),
        down_devices=list(down_devices),
        ports_up=int((status == OperStatus.UP).sum()),
        measured_count=int((~np.isnan(peak_bps)).sum()),
        utilisation_rows=[rows[port_id] for port_id in busiest_ids],
        fault_rows=[rows[port_id] for port_id in faulty_ids],
        faulty_count=int((fault_scores > 0).sum()),
        mismatches=topology.find_mismatches(),
    )


def _rank_ports(port_ids: NDArray[np.int64], scores: NDArray[np.float64], limit: int) -> list[int]:
    """Return up to `limit` of the `port_ids` with a positive score, the highest first."""
    indexes = np.flatnonzero(scores > 0)
    ranked_indexes = indexes[np.argsort(-scores[indexes], kind="stable")[:limit]]
    return [int(port_id) for port_id in port_ids[ranked_indexes]]


def _remove_remote_ports(port_ids: list[int]) -> list[int]:
    """Both ends of an adjacency carry the same traffic, so keep only the first in `port_ids`."""
    adjacencies = Adjacency.objects.filter_current().filter(near__in=port_ids, far__in=port_ids)
    duplicates = {max(ends, key=port_ids.index) for ends in adjacencies.values_list("near", "far")}
    return [port_id for port_id in port_ids if port_id not in duplicates]


def _build_row(port: Port, activity: PortActivity, readers: ReaderCache) -> PortRow:
    series = LinkSeries.from_port(port, readers)
    window = Window(
        max(readers.now - SPARKLINE_HOURS * HOUR_S, port.discovered_at - 900), readers.now
    )
    table = series.read_table(TRAFFIC, readers.build_grid(window, sparklines.POINTS, TRAFFIC))
    faults = activity.faults[port.pk]
    peak_bps = np.fmax.reduce(activity.peak_bps[port.pk])
    return PortRow(
        port=port,
        sparklines=sparklines.build_paths(table),
        now_bps=read_latest_values(series, TRAFFIC, readers.now),
        peak_bps=None if np.isnan(peak_bps) else float(peak_bps),
        discards=_sum_counts(faults[:2]),
        errors=_sum_counts(faults[2:4]),
        crc_errors=_sum_counts(faults[4:]),
    )


def _sum_counts(counts: NDArray[np.float64]) -> float | None:
    return None if np.isnan(counts).all() else float(np.nansum(counts))
