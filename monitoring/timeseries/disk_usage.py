"""The current and projected disk usage of the time series."""

import os
import shutil
import time
from collections import Counter
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from django.conf import settings
from django.db.models import Count, Q

from collectors.store.layout import PORT, SERIES_TYPES, SeriesType
from monitoring.core import runtime
from monitoring.inventory.models import Port, Sensor

_CACHE_TTL_S = 60
_SERIES_CACHE_TTL_S = 3600
_MAX_CACHED_DIRECTORIES = 1024
_RESERVED_FRACTION = 0.05
_MIN_FREE_BYTES = 1 << 29
_MAX_RESERVED_BYTES = 20 << 30


class DiskUsage(NamedTuple):
    """Sizes in bytes. Files never grow, so only new ports and first faults increase usage."""

    used: int
    free: int
    with_every_port_up: int
    with_every_fault: int
    # The files that the next flush will create for sensors and for ports that have been up.
    pending: int

    @property
    def is_insufficient(self) -> bool:
        return self.with_every_port_up - self.used > self.free - self.used * _RESERVED_FRACTION


def is_disk_nearly_full() -> bool:
    disk = shutil.disk_usage(settings.STATE_DIR)
    return disk.free < max(
        min(disk.total * _RESERVED_FRACTION, _MAX_RESERVED_BYTES), _MIN_FREE_BYTES
    )


def measure_disk_usage() -> DiskUsage:
    cache_period = int(time.monotonic() // _CACHE_TTL_S)
    used_bytes, file_counts = _measure_directory(settings.STATE_DIR, cache_period)
    owner_counts, active_counts = _count_owners()
    return DiskUsage(
        used_bytes,
        shutil.disk_usage(settings.STATE_DIR).free,
        used_bytes + _compute_missing_bytes(owner_counts, file_counts),
        used_bytes + _compute_missing_bytes(owner_counts, file_counts, with_faults=True),
        _compute_missing_bytes(active_counts, file_counts),
    )


def _count_owners() -> tuple[Counter[SeriesType], Counter[SeriesType]]:
    """Count ports and sensors by series type: all, and without ports that were never up."""
    ports = Port.objects.filter(
        removed_at=None, device__removed_at=None, counters__has_key="in_octets"
    ).aggregate(total=Count("pk"), active=Count("first_up_at"))
    owner_counts = Counter({PORT: ports["total"]})
    active_counts = Counter({PORT: ports["active"]})
    is_active = Q(port=None) | Q(port__first_up_at__isnull=False)
    for kind, description, total, active in (
        Sensor.objects.filter(removed_at=None, device__removed_at=None)
        .order_by()
        .values_list("kind", "description")
        .annotate(total=Count("pk"), active=Count("pk", filter=is_active))
    ):
        series_type = Sensor(kind=kind, description=description).sensor_type.series_type
        owner_counts[series_type] += total
        active_counts[series_type] += active
    return owner_counts, active_counts


def _compute_missing_bytes(
    owner_counts: Counter[SeriesType],
    file_counts: Counter[tuple[str, str]],
    *,
    with_faults: bool = False,
) -> int:
    get_size_bytes = runtime.get_series_store().retention.estimate_size_bytes
    return sum(
        max(count - file_counts[series_type.name, file.name], 0) * get_size_bytes(file)
        for series_type, count in owner_counts.items()
        for file in series_type.files
        if with_faults or not file.is_created_on_first_fault
    )


@lru_cache(maxsize=1)
def _measure_directory(state_dir: Path, _cache_period: int) -> tuple[int, Counter[tuple[str, str]]]:
    """Return the bytes used, and the number of RRD files by series type and file layout."""
    used_bytes = 0
    file_counts = Counter[tuple[str, str]]()
    directories = [str(state_dir)]
    while directories:
        path = directories.pop()
        with suppress(OSError):  # it has just been deleted, or is unreadable
            size_bytes, counts, subdirectories = _list_directory(path, _get_version(path))
            used_bytes += size_bytes
            file_counts += counts
            if path == str(state_dir):  # flows have a separate budget
                subdirectories = subdirectories - {"demo", "flows"}
            directories += [f"{path}/{name}" for name in subdirectories]
    return used_bytes, file_counts


def _get_version(directory: str) -> tuple[float, ...]:
    """Return a value that changes when the usage of `directory` must be measured again.

    Among series files only the archived means grow, and slowly. The offset from the path spreads
    the directories' expiry over the hour.
    """
    path = Path(directory)
    if path.parent.name not in SERIES_TYPES:
        return (time.monotonic(),)
    return path.stat().st_mtime_ns, (
        time.monotonic() + hash(directory) % _SERIES_CACHE_TTL_S
    ) // _SERIES_CACHE_TTL_S


@lru_cache(_MAX_CACHED_DIRECTORIES)
def _list_directory(
    directory: str, _version: object
) -> tuple[int, Counter[tuple[str, str]], set[str]]:
    """Return the bytes of its files, the counts of its RRD files, and its subdirectories."""
    used_bytes = 0
    file_counts = Counter[tuple[str, str]]()
    series_type = Path(directory).parent.name
    sizes: dict[str, int] = {}
    _, subdirectories, file_names = next(Path(directory).walk(), (None, [], []))
    for file_name in file_names:
        # RRD files of one layout have one size. A stat of every file would take 0.5 s.
        is_rrd = file_name.endswith(".rrd")
        size_key = file_name.partition("-")[2].removesuffix(".rrd") if is_rrd else file_name
        if size_key not in sizes:
            with suppress(FileNotFoundError):
                sizes[size_key] = os.lstat(f"{directory}/{file_name}").st_size
        used_bytes += sizes.get(size_key, 0)
        if is_rrd:
            file_counts[series_type, size_key] += 1
    return used_bytes, file_counts, set(subdirectories)
