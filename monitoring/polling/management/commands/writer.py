import signal
import threading
from argparse import Namespace
from contextlib import suppress

from collectors.store.locks import StoreBusyError
from collectors.store.writer import flush_all_devices, run_writer
from monitoring.core import heartbeats, processes, runtime
from monitoring.core.commands import PeakholdCommand

_FINAL_FLUSH_TIMEOUT_S = 4


class Command(PeakholdCommand):
    help = "Flushes recent samples to the RRD files. `peakhold serve` runs it."

    def run(self, options: Namespace) -> None:
        stop_event = threading.Event()
        for signum in (signal.SIGTERM, signal.SIGINT):
            signal.signal(signum, lambda *_: stop_event.set())
        heartbeats.start_heartbeat("writer")
        processes.acquire_process_lock("writer")
        run_writer(
            runtime.get_series_store(), stop_event, lambda: heartbeats.report_progress("writer")
        )
        with suppress(StoreBusyError):  # the samples stay committed for the next start
            flush_all_devices(runtime.get_series_store(), timeout_s=_FINAL_FLUSH_TIMEOUT_S)
