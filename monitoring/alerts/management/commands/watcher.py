import threading
from argparse import Namespace

from monitoring.alerts.evaluator import run_evaluator
from monitoring.core import heartbeats, processes
from monitoring.core.commands import PeakholdCommand


class Command(PeakholdCommand):
    help = "Records anomalies and evaluates the alert rules. `peakhold serve` runs it."

    def run(self, options: Namespace) -> None:
        heartbeats.start_heartbeat("watcher")
        processes.acquire_process_lock("watcher")
        run_evaluator(threading.Event())
