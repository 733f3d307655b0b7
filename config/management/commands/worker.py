import os
from argparse import Namespace

from collectors.malloc import limit_malloc_arenas
from config.celery import app
from config.processes import WORKER_THREAD_COUNT
from monitoring.core.commands import PeakholdCommand


class Command(PeakholdCommand):
    help = "Runs the Celery tasks. `peakhold serve` runs it."

    def run(self, options: Namespace) -> None:
        os.nice(5)  # below the poller and the flow receiver
        limit_malloc_arenas()
        os.environ["CELERY_SKIP_CHECKS"] = "1"  # Django's system checks are slow
        app.start(
            [
                # Threads, since tasks mostly wait for devices, and a killed pool leaves orphans.
                *("--quiet", "worker", "--pool", "threads"),
                *("--concurrency", str(WORKER_THREAD_COUNT)),
                *("--without-gossip", "--without-mingle", "--without-heartbeat"),
            ]
        )
