import os
import threading
from argparse import Namespace

from collectors.malloc import raise_malloc_thresholds
from monitoring.core import heartbeats, processes
from monitoring.core.commands import PeakholdCommand
from monitoring.traffic.decoder_service import DecoderService

# A lower priority than the receiver and the poller, which have deadlines; higher than queries.
_NICENESS = 5


class Command(PeakholdCommand):
    help = "Decodes spooled datagrams into the flow store. `peakhold serve` runs it."

    def run(self, options: Namespace) -> None:
        heartbeats.start_heartbeat("flowdecoder")
        os.nice(_NICENESS)
        raise_malloc_thresholds()
        decoder = DecoderService()
        processes.acquire_process_lock("flowdecoder")
        decoder.run_loop(threading.Event())
