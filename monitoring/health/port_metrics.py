"""Each port's metrics, formatted directly, since prometheus_client takes over a second."""

import threading
from functools import lru_cache
from typing import Any

import numpy as np
import orjson
from numpy.typing import NDArray

from collectors.store.store import SeriesStore
from monitoring.core.integer_columns import fetch_integer_columns
from monitoring.graphs import dashboard
from monitoring.inventory.models import CAPACITY_BPS, Device, Port

_ESCAPES = str.maketrans({"\\": "\\\\", '"': '\\"', "\n": "\\n"})
_RATE_METRIC = b"peakhold_port_bits_per_second"
_CAPACITY_METRIC = b"peakhold_port_capacity_bits_per_second"


class _PortLabels:
    """Caches the label text of each port, and reloads only the devices whose revision changed."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._revisions: dict[int, int] = {}
        # By port ID. A port without a label has device ID 0.
        self._device_ids = np.zeros(0, np.int64)
        self._labels = np.zeros(0, object)

    def get_labels(self, port_ids: NDArray[np.intp]) -> NDArray[np.object_]:
        """Return the label of each of `port_ids`, or b"" if the port or its device is removed."""
        with self._lock:
            self._reload_changed_devices()
            self._grow_arrays(int(port_ids.max(initial=0)))
            return np.where(self._device_ids[port_ids] > 0, self._labels[port_ids], b"")

    def _reload_changed_devices(self) -> None:
        revisions = dict(Device.objects.exclude_removed().order_by().values_list("pk", "revision"))
        changed_ids = {pk for pk, _ in revisions.items() ^ self._revisions.items()}
        if not changed_ids:
            return
        self._device_ids[np.isin(self._device_ids, list(changed_ids))] = 0
        ports = Port.objects.filter(device__in=changed_ids & revisions.keys(), removed_at=None)
        rows = ports.order_by().values_list("pk", "device", "device__name", "name")
        for pk, device_id, device_name, name in rows.iterator():
            self._grow_arrays(pk)
            self._device_ids[pk] = device_id
            self._labels[pk] = (
                f'device="{device_name.translate(_ESCAPES)}",id="{pk}",'
                f'interface="{name.translate(_ESCAPES)}"'
            ).encode()
        self._revisions = revisions

    def _grow_arrays(self, port_id: int) -> None:
        if port_id >= len(self._labels):
            padding = 0, port_id + port_id // 4 + 1 - len(self._labels)
            self._device_ids = np.pad(self._device_ids, padding)
            self._labels = np.pad(self._labels, padding)


@lru_cache(maxsize=1)
def _get_port_labels(_store: SeriesStore) -> _PortLabels:
    return _PortLabels()


def format_port_metrics(store: SeriesStore) -> list[bytes]:
    """Return the metrics' text in parts."""
    port_ids, bps = dashboard.get_recent_activity(store).get_current_bps()
    labels = _get_port_labels(store).get_labels(port_ids)
    has_label = labels.astype(bool)
    parts = [_format_heading(_RATE_METRIC, b"A port's latest sample.")]
    for suffix, rates in zip((b',direction="in"} ', b',direction="out"} '), bps.T, strict=True):
        is_listed = has_label & np.isfinite(rates)
        parts += _format_samples(_RATE_METRIC, labels[is_listed], suffix, rates[is_listed])

    all_ids, all_capacities = fetch_integer_columns(Port.objects.all(), "pk", CAPACITY_BPS)
    capacities_by_id = np.zeros(max(all_ids.max(initial=0), port_ids.max(initial=0)) + 1, np.int64)
    capacities_by_id[all_ids] = all_capacities
    capacities = capacities_by_id[port_ids]
    is_listed = has_label & (capacities > 0)
    parts.append(_format_heading(_CAPACITY_METRIC, b"A polled port's capacity."))
    return parts + _format_samples(
        _CAPACITY_METRIC, labels[is_listed], b"} ", capacities[is_listed]
    )


def _format_heading(metric: bytes, help_text: bytes) -> bytes:
    return b"# HELP %b %b\n# TYPE %b gauge\n" % (metric, help_text, metric)


def _format_samples(
    metric: bytes, labels: NDArray[np.object_], label_suffix: bytes, values: NDArray[Any]
) -> list[bytes]:
    if not len(values):
        return []
    # Each value's text begins with the end of its labels, and ends with the start of the next line.
    line_start = metric + b"{"
    values_text = orjson.dumps(values, option=orjson.OPT_SERIALIZE_NUMPY)[1:-1]
    values_text = values_text.replace(b",", b"\n%b\0%b" % (line_start, label_suffix))
    parts = [b""] * (2 * len(values))
    parts[0::2] = labels.tolist()
    parts[1::2] = (label_suffix + values_text).split(b"\0")
    return [line_start, b"".join(parts), b"\n"]
