"""A site whose first link has data in every tier, and unflushed polls."""

import socket
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks import temp_site
from benchmarks.campus_site import generate_samples, store_polls
from benchmarks.fleet.model import COMMUNITY, Fleet
from benchmarks.fleet.responder import run_responder
from benchmarks.processes import find_free_port
from collectors.clock import Clock
from collectors.snmp.agent import Credentials, Endpoint
from collectors.store.layout import DAY_S, PORT, STEP_S, TRAFFIC, floor_to_step
from collectors.store.mean_archive import update_archive
from collectors.store.recent import FLUSH_INTERVAL_S
from collectors.store.writer import append_history

_HISTORY_S = 400 * DAY_S
_CHUNK_S = 20 * DAY_S


class FullLink(NamedTuple):
    page: str
    traffic_file: str
    cookie: str


def prepare_link(temp_directory: Path) -> FullLink:
    temp_site.create_site(temp_directory / "peakhold", Clock())
    from monitoring.core import runtime
    from monitoring.inventory import devices
    from monitoring.inventory.discovery import scans

    fleet = Fleet(find_free_port(socket.SOCK_DGRAM), time.time(), devices=1)
    store = runtime.get_series_store()
    with run_responder(fleet, temp_directory):
        endpoint = Endpoint(fleet.get_host(0), fleet.udp_port)
        device = devices.add_device(
            devices.DeviceSettings(endpoint, Credentials(community=COMMUNITY), interval_s=STEP_S)
        )
        scans.scan_device_now(device)
    ports = list(device.ports.all())
    now = floor_to_step(time.time(), STEP_S)
    flushed_until = now - FLUSH_INTERVAL_S // 2
    rng = np.random.default_rng(0)
    since = flushed_until - _HISTORY_S
    device.ports.update(discovered_at=since, first_up_at=since)
    ports[0].attributes.update(since=since)
    for start in range(since, flushed_until, _CHUNK_S):
        append_history(store, generate_samples(PORT, [ports[0].pk], start, start + _CHUNK_S, rng))
        with (
            store.journal.lock_for_writing()
        ):  # as the periodic task does, so that a year has a percentile
            update_archive(PORT.get_rrd_path(store.root, ports[0].pk, TRAFFIC))
    # Leave half a flush period of polls unflushed, which is the average in production.
    store_polls(device.pk, PORT, [port.pk for port in ports], flushed_until, rng)
    devices.set_paused(device, True)
    return FullLink(
        ports[0].get_absolute_url(),
        PORT.get_rrd_path(store.root, ports[0].pk, TRAFFIC),
        temp_site.create_session_cookie(),
    )
