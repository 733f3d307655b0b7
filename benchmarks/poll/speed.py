"""Chooses how fast the clock runs, so that neither side falls behind on this machine."""

import socket
import time
from dataclasses import replace
from pathlib import Path

from benchmarks.fleet.model import Fleet
from benchmarks.fleet.responder import run_responder
from benchmarks.poll import collectd
from benchmarks.processes import find_free_port, sum_cpu_time
from collectors.store.layout import STEP_S

_SPEEDS = (20, 10, 5, 4, 2, 1)  # collectd's interval must be whole seconds
# collectd walks one device at a time, and waits for each response. The rest of the interval is for
# its flushes, and for Peakhold and its share of the responder.
_MAX_WALK_FRACTION = 0.4
_TRIAL_DEVICE_COUNT = 10
_WARM_UP_S = 2
_TRIAL_S = 5


def list_speeds(temp_directory: Path, fleet: Fleet, version: str) -> list[int]:
    """Return the speeds to try in order, from collectd's time on a few devices."""
    trial_fleet = replace(
        fleet, udp_port=find_free_port(socket.SOCK_DGRAM), speed=STEP_S, devices=_TRIAL_DEVICE_COUNT
    )
    with (
        run_responder(trial_fleet, temp_directory) as responder,
        collectd.run_collectd(temp_directory, trial_fleet, version) as peer,
    ):
        collectd.wait_for_files(temp_directory, trial_fleet)
        time.sleep(_WARM_UP_S)
        spent_s = sum_cpu_time(responder, peer)
        time.sleep(_TRIAL_S)
        device_s = (sum_cpu_time(responder, peer) - spent_s) / _TRIAL_S / _TRIAL_DEVICE_COUNT
    max_speed = _MAX_WALK_FRACTION * STEP_S / (device_s * fleet.devices)
    return [speed for speed in _SPEEDS if speed <= max(max_speed, 1)]
