"""A day's replay of the weathermap, checked against the samples in the RRD files."""

import json
import random
import shutil
import statistics
import time
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import campus_site, temp_site
from benchmarks.processes import fetch_page, run_server
from benchmarks.results import BenchmarkResult, build_limit_result, check_result, print_progress
from collectors.clock import Clock
from collectors.store import librrd
from collectors.store.layout import (
    DAY_S,
    DISCARDS,
    ERRORS,
    PORT,
    STEP_S,
    TRAFFIC,
    FileLayout,
    Retention,
    floor_to_step,
)
from collectors.store.recent import FLUSH_INTERVAL_S
from collectors.store.writer import append_history

_DEVICE_COUNT = 475
_RETENTION = Retention(2, 2, 12, 288)  # to spare the disk
_DISTINCT_HISTORY_COUNT = 7
_LIMIT_MS = 1000
_WARM_UP = 2
_ROUNDS = 10


def measure_replay(temp_directory: Path) -> BenchmarkResult:
    temp_site.create_site(temp_directory / "site", Clock(), _RETENTION)
    print_progress(f"replay: storing {_DEVICE_COUNT} devices, and their adjacencies' history")
    campus_site.add_devices(_DEVICE_COUNT, time.time() - 3 * DAY_S)
    flushed_until = store_adjacency_history()
    cookie = temp_site.create_session_cookie()
    times = []
    with run_server() as port:
        for _ in range(_WARM_UP + _ROUNDS):
            end = int(time.time()) - random.randrange(600)
            time_s, body = fetch_page(port, f"/map/frames.json?from={end - DAY_S}&to={end}", cookie)
            times.append(time_s)
    _check_frames(json.loads(body), flushed_until)
    return build_limit_result("replay", "ms", statistics.median(times[_WARM_UP:]) * 1000, _LIMIT_MS)


def store_adjacency_history() -> int:
    """Store two days for both ends of each adjacency, and unflushed polls for every port.

    Return the end of the RRD files' rows. Most files are copies, since updates would take minutes.
    """
    from monitoring.core import runtime
    from monitoring.inventory.models import Adjacency, Device

    store = runtime.get_series_store()
    rng = np.random.default_rng()
    flushed_until = floor_to_step(time.time(), STEP_S) - FLUSH_INTERVAL_S // 2
    port_ids = sorted(pk for ends in Adjacency.objects.values_list("near", "far") for pk in ends)
    originals = port_ids[:_DISTINCT_HISTORY_COUNT]
    start = flushed_until - 2 * DAY_S
    samples = campus_site.generate_samples(PORT, originals, start, flushed_until, rng)
    samples.values[::100, PORT.get_columns(ERRORS)] = 1  # so that every fault file exists
    append_history(store, samples)
    for port_id in port_ids[_DISTINCT_HISTORY_COUNT:]:
        original_id = random.choice(originals)
        for file in PORT.files:
            source = Path(PORT.get_rrd_path(store.root, original_id, file))
            target = Path(PORT.get_rrd_path(store.root, port_id, file))
            target.parent.mkdir(exist_ok=True)
            shutil.copyfile(source, target)
    for device in Device.objects.all():
        polled_ids = list(device.ports.values_list("pk", flat=True))
        campus_site.store_polls(device.pk, PORT, polled_ids, flushed_until, rng)
    return flushed_until


def _check_frames(document: dict[str, Any], flushed_until: int) -> None:
    from monitoring.core import runtime
    from monitoring.inventory.models import Adjacency

    edges = np.array([edge for edge in document["edges"] if edge <= flushed_until])
    frame_count = len(edges) - 1
    first_rows = (edges[:-1] - edges[0]) // STEP_S

    def read_samples(port_id: int, file: FileLayout) -> Any:
        path = PORT.get_rrd_path(runtime.get_series_store().root, port_id, file)
        return librrd.fetch_rows(path, "AVERAGE", STEP_S, edges[0], edges[-1] - 1)[:, :-1]

    adjacencies = Adjacency.objects.order_by("pk").values_list("near", "far")
    check_result(len(document["links"]) == _DEVICE_COUNT - 1, "an adjacency is missing")
    for link, ends in zip(document["links"], adjacencies, strict=True):
        peaks_bps = np.maximum.reduceat(read_samples(ends[0], TRAFFIC), first_rows)
        rates = np.array([link["in_bps"], link["out_bps"]], float).T
        check_result(np.allclose(rates[:frame_count], peaks_bps), "a frame's peak is wrong")
        check_result(not np.isnan(rates[frame_count]).any(), "the unflushed polls are missing")
        discards = sum(read_samples(port_id, DISCARDS).sum(axis=1) for port_id in ends) * STEP_S
        check_result(
            np.allclose(link["drops"][:frame_count], np.add.reduceat(discards, first_rows), atol=1),
            "a frame's discards are wrong",
        )
