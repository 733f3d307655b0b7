"""The Celery app. Without PEAKHOLD_BROKER_URL, its broker is an SQLite file."""

import logging
import os
import sqlite3
import warnings
from contextlib import closing
from functools import partial
from pathlib import Path
from threading import BoundedSemaphore
from typing import Any

from celery import Celery, Task, signals
from django.conf import settings
from django.db import OperationalError
from setproctitle import setproctitle

from collectors.errors import get_first_line
from collectors.malloc import release_free_memory
from config.processes import WORKER_THREAD_COUNT
from monitoring.core import heartbeats, processes
from monitoring.core.jobs import TASK_SCHEDULES, schedule_task, start_periodic_thread

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "config.settings")
# The warning recommends --uid, which `peakhold serve` does not have.
warnings.filterwarnings("ignore", "You're running the worker with superuser privileges")

logger = logging.getLogger(__name__)

# Notifications must never queue behind tasks that wait for the network.
_network_slots = BoundedSemaphore(WORKER_THREAD_COUNT // 2)

_REDIS_OPTIONS = {"socket_timeout": 10, "socket_connect_timeout": 3, "max_retries": 0}
_SQLITE_OPTIONS = {"connect_args": {"timeout": 30}}


class DatabaseTask(Task):  # type: ignore[type-arg]
    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Log a database outage as one line without a traceback, since the next run retries."""
        needs_slot = self.name in TASK_SCHEDULES and TASK_SCHEDULES[self.name].uses_network
        if needs_slot and not _network_slots.acquire(blocking=False):
            return None
        try:
            return super().__call__(*args, **kwargs)
        except OperationalError as error:
            logger.error(
                "Tasks are skipped while the database is unavailable: %s", get_first_line(error)
            )
            return None
        finally:
            if needs_slot:
                _network_slots.release()


app = Celery("peakhold", task_cls=DatabaseTask)
app.conf.update(
    broker_url=settings.BROKER_URL or f"sqla+sqlite:///{settings.BROKER_FILE}",
    broker_transport_options=_REDIS_OPTIONS if settings.BROKER_URL else _SQLITE_OPTIONS,
    broker_connection_max_retries=None,
    task_publish_retry=False,  # a page must not wait for the broker
    task_ignore_result=True,
    worker_cancel_long_running_tasks_on_connection_loss=True,  # or Celery warns at each loss
    worker_hijack_root_logger=False,
    worker_enable_remote_control=False,
)
app.autodiscover_tasks()


def prepare_broker() -> None:
    """Run once before the processes start, which would otherwise race to create its tables."""
    if settings.BROKER_URL:
        return
    # Pending work is in rows, so nothing is lost, and a damaged queue cannot prevent a start.
    for suffix in ("", "-wal", "-shm"):
        Path(f"{settings.BROKER_FILE}{suffix}").unlink(missing_ok=True)
    with closing(sqlite3.connect(settings.BROKER_FILE, timeout=30)) as broker:
        broker.execute("PRAGMA journal_mode = WAL")
    with app.connection_for_write() as connection:
        app.amqp.queues[app.conf.task_default_queue].bind(connection.default_channel).declare()


@schedule_task(interval_s=600)
def prune_broker() -> None:
    """The transport marks a message as consumed, but never deletes it."""
    if settings.BROKER_URL:
        return
    with closing(sqlite3.connect(settings.BROKER_FILE, timeout=30)) as broker, broker:
        broker.execute("DELETE FROM kombu_message WHERE NOT visible")


@schedule_task(interval_s=10)
def report_worker_progress() -> None:
    """Sent through the broker, so it shows that the scheduler, consumer and pool all work."""
    heartbeats.report_progress("worker")


@signals.worker_ready.connect
def start_worker_jobs(**_: Any) -> None:
    from monitoring.alerts.notifications import delivery  # Django is set up by now
    from monitoring.inventory.discovery import jobs, scans

    setproctitle("peakhold worker")  # Celery has replaced it with its own
    heartbeats.start_heartbeat("worker")
    processes.acquire_process_lock("worker")
    scans.release_claims()
    delivery.release_leases()
    jobs.resume_interrupted_discoveries()
    start_periodic_thread("Releasing free memory", 30, release_free_memory)
    for name, schedule in TASK_SCHEDULES.items():
        interval_s = schedule.interval_s
        send_task = partial(_send_task, name, interval_s)
        start_periodic_thread("Queueing a task", interval_s, send_task, delay_s=min(interval_s, 60))


def _send_task(name: str, interval_s: float) -> None:
    try:
        app.send_task(name, expires=interval_s * 6, ignore_result=True)
    except Exception:
        heartbeats.report_progress("worker")  # a restart would not repair the broker
        raise
