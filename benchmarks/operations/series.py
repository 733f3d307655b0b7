"""Backup, restore and a change of retention, compared with tar, zstd and rrdtool."""

import os
import shutil
import sqlite3
import zlib
from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from benchmarks import campus_site
from benchmarks.operations.measurement import measure_command, measure_peer
from benchmarks.results import BenchmarkResult, check_result, print_progress
from collectors.store import rrd
from collectors.store.layout import DAY_S, HOUR_S, PACKETS, PORT, STEP_S, TRAFFIC

if TYPE_CHECKING:
    from monitoring.inventory.models import Device

_PORTS_WITH_FILES = 8  # of each device; to spare the disk
_RESIZED_SAMPLE_SIZE = 100


def store_files(site_dir: Path, devices: Sequence[Device]) -> None:
    """Store a day for the first device, and copy its ports' files to some ports of the others."""
    from monitoring.inventory.models import Port

    ifindexes = range(campus_site.PORTS_PER_DEVICE + 1)
    campus_site.store_history(devices[0], ifindexes, 1, np.random.default_rng())
    source_ids = [port.pk for port in devices[0].ports.all()]
    ports = Port.objects.filter(ifindex__lte=_PORTS_WITH_FILES).exclude(device=devices[0])
    for index, port_id in enumerate(ports.order_by("pk").values_list("pk", flat=True)):
        for file in (TRAFFIC, PACKETS):
            source, target = (
                Path(PORT.get_rrd_path(site_dir / "series", owner, file))
                for owner in (source_ids[index % len(source_ids)], port_id)
            )
            target.parent.mkdir(exist_ok=True)
            shutil.copyfile(source, target)
    paths = _list_rrd_files(site_dir)
    print_progress(f"{len(paths):,} files of {sum(p.stat().st_size for p in paths) / 1e6:,.0f} MB")


def measure_backup(site_dir: Path) -> Iterator[BenchmarkResult]:
    """Also restore the backup, and compare the result with the site."""
    archive = site_dir.with_name("backup.tar.zst")
    restored_dir = site_dir.with_name("restored")
    _evict_files(site_dir)
    peer_s = measure_peer(
        f"tar -c series/port peakhold.sqlite3 | zstd -q -1 -o ../{archive.name}; sync", site_dir
    )
    archive.unlink()
    _evict_files(site_dir)
    backup = measure_command("backup", archive)
    yield BenchmarkResult("backup", "s", backup.elapsed_s, peer_s, "tar | zstd -1", 0.8, True)
    yield from backup.list_results("backup", blocks_writer=True)

    restored_dir.mkdir()
    peer_s = measure_peer(f"zstd -dc ../{archive.name} | tar -x; sync", restored_dir)
    shutil.rmtree(restored_dir)
    _evict_files(site_dir.parent)
    restore = measure_command(
        "restore", archive, prefix=["env", f"PEAKHOLD_DATA_DIR={restored_dir}"]
    )
    check_result(_describe_site(restored_dir) == _describe_site(site_dir), "the restore differs")
    yield BenchmarkResult("restore", "s", restore.elapsed_s, peer_s, "zstd -d | tar", 0.5, True)
    yield next(restore.list_results("restore"))
    shutil.rmtree(restored_dir)
    archive.unlink()


def measure_retention(site_dir: Path) -> Iterator[BenchmarkResult]:
    """Add a day to two tiers. The peer resizes one, syncs nothing, and is timed on a sample."""
    paths = _list_rrd_files(site_dir)
    sample = paths[:: len(paths) // _RESIZED_SAMPLE_SIZE + 1]
    expected = list(map(_fetch_samples, sample))
    _evict_files(site_dir)
    commands = [f"rrdtool resize {path} 0 GROW 4320" for path in sample]
    peer_s = measure_peer("\n".join(commands), site_dir.parent)
    _evict_files(site_dir)
    change = measure_command("retention", "--samples-days", "2", "--five-minute-days", "2")
    for path in paths:
        check_result(
            rrd.read_tiers(str(path))[0].retention_s >= 2 * DAY_S, f"{path} is not resized"
        )
    for path, samples in zip(sample, expected, strict=True):
        check_result(np.array_equal(_fetch_samples(path), samples), f"{path} has other samples")
    peer_s *= len(paths) / len(sample)
    yield BenchmarkResult("retention", "s", change.elapsed_s, peer_s, "rrdtool resize", 1, True)
    yield from change.list_results("retention")


def _list_rrd_files(site_dir: Path) -> list[Path]:
    return sorted(site_dir.glob("series/*/*/*.rrd"))


def _fetch_samples(path: Path) -> NDArray[np.float64]:
    end = rrd.read_last_update(str(path))
    return rrd.fetch_archive(str(path), "AVERAGE", STEP_S, end - 23 * HOUR_S, end)


def _evict_files(directory: Path) -> None:
    """Drop the files from the page cache, which a real site's files would not fit in."""
    os.sync()
    for path in (*directory.glob("series/*/*/*"), *directory.glob("*.zst")):
        with path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def _describe_site(site_dir: Path) -> list[object]:
    """Return the checksum of each RRD file, and the rows of the largest tables."""
    with closing(sqlite3.connect(site_dir / "peakhold.sqlite3")) as database:
        tables = [
            database.execute(f"SELECT {columns} FROM {table} ORDER BY id").fetchall()
            for table, columns in (
                ("inventory_device", "id, name, sealed_credentials"),
                ("inventory_port", "id, device_id, name"),
                ("inventory_fact", "id, port_id, kind, since"),
            )
        ]
    checksums = {path.name: zlib.crc32(path.read_bytes()) for path in _list_rrd_files(site_dir)}
    return [checksums, *tables]
