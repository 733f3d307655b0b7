"""The responder process, with one loopback socket per switch."""

import gc
import json
import random
import resource
import sched
import selectors
import socket
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import astuple
from pathlib import Path
from subprocess import Popen
from typing import NamedTuple

from benchmarks.fleet import ber
from benchmarks.fleet.model import COMMUNITY, Fleet
from benchmarks.fleet.responses import PduResponder
from benchmarks.fleet.usm import UsmEngine
from benchmarks.processes import PYTHON, run_process, wait_until
from collectors.files import write_atomically
from collectors.jitter import compute_jitter

_SLOW_S = 0.5  # for each reply


class Switch:
    def __init__(self, fleet: Fleet, device: int) -> None:
        self._clock = fleet.clock
        self._responder = PduResponder(fleet.build_objects(device))
        self._engine = UsmEngine(b"\x80\x00\x7e\xd9\x04" + fleet.get_name(device).encode())
        self.socket = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
        self.socket.bind((fleet.get_host(device), fleet.udp_port))

    def handle_request(self, request: bytes) -> bytes | None:
        items = ber.decode_tlvs(ber.decode_contents(request)[0])
        reply = None
        parts = [content for _, content in items]
        if parts[0] == b"\3":
            engine_time = int(self._clock.to_real_seconds(self._clock.get_monotonic_time()))
            reply = self._engine.handle_message(request, parts, engine_time, self._handle_pdu)
        elif parts[1] == COMMUNITY.encode():
            reply = ber.encode_tlv(
                ber.SEQUENCE,
                *(ber.encode_tlv(*item) for item in items[:2]),
                self._handle_pdu(*items[2]),
            )
        return reply

    def _handle_pdu(self, pdu_type: int, pdu: bytes) -> bytes:
        return self._responder.build_response(pdu_type, pdu, self._clock.get_monotonic_time())


class Conditions(NamedTuple):
    has_down_devices: bool = True  # whether the fleet's down devices ignore requests
    slow_fraction: float = 0
    loss_fraction: float = 0  # packet loss in each direction


def set_conditions(temp_directory: Path, **conditions: float) -> None:
    """Set fields of `Conditions`. The responder applies them within a second."""
    with write_atomically(temp_directory / "fleet-conditions", fsync=False) as temp_path:
        temp_path.write_text(json.dumps(conditions))


@contextmanager
def run_responder(
    fleet: Fleet, temp_directory: Path, **conditions: float
) -> Iterator[Popen[bytes]]:
    ready_path = temp_directory / "fleet-is-ready"
    ready_path.unlink(missing_ok=True)
    set_conditions(temp_directory, **conditions)
    with run_process([*PYTHON, __name__, json.dumps(astuple(fleet)), ready_path]) as process:
        wait_until(ready_path.exists, "the fleet's start")
        yield process


def _serve_fleet(fleet: Fleet, ready_path: Path) -> None:
    resource.setrlimit(resource.RLIMIT_NOFILE, resource.getrlimit(resource.RLIMIT_NOFILE)[1:] * 2)
    selector = selectors.DefaultSelector()
    down_devices = set(fleet.list_down_devices())
    scheduler = sched.scheduler()
    for device in range(fleet.devices):  # down devices too, to avoid ICMP port unreachable
        switch = Switch(fleet, device)
        selector.register(switch.socket, selectors.EVENT_READ, (device, switch))
    gc.freeze()  # a garbage collection would stall every agent for a second
    ready_path.touch()
    read_at = 0.0
    while True:
        events = selector.select(scheduler.run(blocking=False))
        if time.monotonic() - read_at > 1:
            read_at = time.monotonic()
            conditions = Conditions(
                **json.loads(ready_path.with_name("fleet-conditions").read_text())
            )
        for key, _ in events:
            device, switch = key.data
            request, sender = switch.socket.recvfrom(65535)
            is_received = request and random.random() >= conditions.loss_fraction
            if not is_received or (conditions.has_down_devices and device in down_devices):
                continue
            if (
                reply := switch.handle_request(request)
            ) and random.random() >= conditions.loss_fraction:
                if compute_jitter(device + 1) < conditions.slow_fraction:
                    scheduler.enter(_SLOW_S, 0, switch.socket.sendto, (reply, sender))
                else:
                    switch.socket.sendto(reply, sender)


if __name__ == "__main__":
    _serve_fleet(Fleet(*json.loads(sys.argv[1])), Path(sys.argv[2]))
