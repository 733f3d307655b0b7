"""Runs nfcapd and sfcapd for comparison."""

import shutil
import socket
import subprocess
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from benchmarks.processes import find_free_port, run_process, wait_until
from flows.nfdump.export import read_queued_bytes
from flows.nfdump.process import read_summary

_BUFFER_BYTES = 16 << 20  # the size that Peakhold requests; net.core.rmem_max caps both


@contextmanager
def run_collector(
    directory: Path, program: str = "nfcapd"
) -> Iterator[tuple[int, subprocess.Popen[bytes]]]:
    """Run `program`, writing LZ4 files to the emptied `directory`. Yield its port and process."""
    shutil.rmtree(directory, ignore_errors=True)
    directory.mkdir(parents=True)
    port = find_free_port(socket.SOCK_DGRAM)
    options = f"-b 127.0.0.1 -p {port} -t 86400 -y -B {_BUFFER_BYTES}".split()
    with run_process([program, "-w", directory, *options], quiet=True) as process:
        wait_until(lambda: read_queued_bytes(port) is not None, f"the start of {program}")
        yield port, process
        wait_until(lambda: read_queued_bytes(port) == 0, f"{program}'s last datagram")
        time.sleep(0.1)


def count_stored_flows(directory: Path) -> int:
    return sum(int(read_summary(path)["Flows"]) for path in directory.iterdir())


def send_without_loss(datagrams: Iterable[tuple[str, bytes]], port: int) -> None:
    senders: dict[str, socket.socket] = {}
    for number, (address, payload) in enumerate(datagrams):
        if address not in senders:
            senders[address] = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
            senders[address].bind((address, 0))
        while number % 32 == 0 and (read_queued_bytes(port) or 0) > 100_000:
            time.sleep(0.0005)
        senders[address].sendto(payload, ("127.0.0.1", port))
    for sender in senders.values():
        sender.close()
