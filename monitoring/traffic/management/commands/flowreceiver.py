import time
from argparse import Namespace
from contextlib import suppress
from threading import Thread

from django.conf import settings

from flows.receiver import DEFAULT_PORTS, Receiver
from flows.spool import SpoolWriter
from monitoring.core import heartbeats, processes, runtime
from monitoring.core.commands import PeakholdCommand
from monitoring.core.sockets import bind_udp, choose_udp_endpoints

_STATUS_INTERVAL_S = 2


class Command(PeakholdCommand):
    help = "Spools the datagrams that reach PEAKHOLD_FLOW_LISTEN. `peakhold serve` runs it."

    def run(self, options: Namespace) -> None:
        heartbeats.start_heartbeat("flowreceiver")
        endpoints = choose_udp_endpoints(
            settings.FLOW_LISTEN, DEFAULT_PORTS, on_loopback=settings.DEMO
        )
        spool = SpoolWriter(runtime.get_flow_store().spool_dir)
        clock = runtime.get_series_store().clock
        receiver = Receiver(
            [bind_udp(endpoint) for endpoint in endpoints],
            spool,
            clock.get_wall_time,
            heartbeats.track_operation,
        )
        processes.acquire_process_lock("flowreceiver")
        # On a thread, since a file write can block for long enough to overflow the socket buffer.
        Thread(target=_run_status_loop, args=[receiver], daemon=True).start()
        while True:
            receiver.receive_datagrams(_STATUS_INTERVAL_S)
            heartbeats.report_progress("flowreceiver")


def _run_status_loop(receiver: Receiver) -> None:
    while True:
        with suppress(OSError):  # a full disk must not end this thread
            processes.write_status("flowreceiver", receiver.get_status())
        time.sleep(_STATUS_INTERVAL_S)
