"""`kill -9` of the real writer, in the middle of librrd's updates."""

import random
import subprocess
import time

import numpy as np
import pytest

from collectors.store.layout import PORT, TRAFFIC, Retention
from collectors.store.reader import DeviceReader
from collectors.store.samples import Batch, Samples
from collectors.store.table import Grid
from collectors.store.writer import flush_all_devices
from tests.support import store_processes
from tests.support.clock import MIDNIGHT
from tests.support.samples import build_samples, create_store

PORT_COUNT = 12
POLL_COUNT = 900
KILL_COUNT = 8
RETENTION = Retention(3, 3, 3, 3)


def compute_rate(port, polls):
    return port * 1e6 + polls


def test_writer_killed_during_update_loses_no_poll_and_shifts_no_history(tmp_path, clock):
    store = create_store(tmp_path, RETENTION, clock)
    rng = random.Random(5)
    interrupted_count = 0
    for iteration in range(KILL_COUNT):
        polls = np.arange(iteration * POLL_COUNT, (iteration + 1) * POLL_COUNT)
        port_samples = [
            build_samples(
                MIDNIGHT + polls[0] * 20, owner=port, in_bps=compute_rate(port, polls), in_pps=polls
            )
            for port in range(1, PORT_COUNT + 1)
        ]
        columns = zip(
            *(
                (part.owners, part.starts, part.ends, part.reasons, part.values)
                for part in port_samples
            ),
            strict=True,
        )
        all_samples = Samples(PORT, *map(np.concatenate, columns))
        end = MIDNIGHT + int(polls[-1] + 1) * 20
        clock.advance_to_time(end)
        offset = clock.get_wall_time() - clock.get_monotonic_time()
        store.recent.commit_polls(
            [Batch(1, PORT, *poll, offset) for poll in all_samples.to_polls()]
        )
        with store_processes.start_process(
            store_processes.flush_with_progress, tmp_path, end, stdout=subprocess.PIPE
        ) as writer:
            for _ in range(rng.randint(1, PORT_COUNT)):
                writer.stdout.readline()
            time.sleep(rng.uniform(0, 0.001))
            writer.kill()
        interrupted_count += (tmp_path / "file.lock").read_bytes() == b"1"
        # A reader recovers the half-written file in even iterations, and a writer in odd ones.
        if iteration % 2:
            flush_all_devices(store)
        expected = np.arange(polls[-1] + 1)
        for port in range(1, PORT_COUNT + 1):
            series = DeviceReader(store, 1).get_series(PORT, port)
            assert series.read_table(TRAFFIC, Grid(MIDNIGHT, end, 20)).mean[:, 0] == pytest.approx(
                compute_rate(port, expected), rel=1e-13
            )
            five_minute_table = series.read_table(TRAFFIC, Grid(MIDNIGHT, end, 300))
            assert five_minute_table.peak[:, 0] == pytest.approx(
                compute_rate(port, expected[14::15]), rel=1e-13
            )
        flush_all_devices(store)
    assert interrupted_count >= 2, "too few kills fell inside an update to prove anything"
