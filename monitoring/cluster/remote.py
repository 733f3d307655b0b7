"""A remote poller: runs polls, inventories and discoveries, and queues the polls in an outbox."""

import time
import uuid
from collections.abc import Callable

from django.conf import settings

from collectors.clock import Clock
from collectors.poller.service import Poller
from monitoring.cluster.membership import ShardedInventory, ZoneMember
from monitoring.cluster.outbox import Outbox
from monitoring.cluster.tasks import store_polls
from monitoring.core import data_format, heartbeats
from monitoring.core.jobs import start_periodic_thread
from monitoring.core.systemd import SystemdWatchdog
from monitoring.inventory.discovery import jobs, scans
from monitoring.inventory.models import RemotePoller
from monitoring.paths import forwarding_tables
from monitoring.polling.targets import run_poller

_HEARTBEAT_INTERVAL_S = 2
_TASK_INTERVAL_S = 5
_SEND_INTERVAL_S = 1
_MAX_STALL_S = 15
_RECEIPT_TIMEOUT_S = 15
_RECEIPT_POLL_INTERVAL_S = 0.2


def run_remote_poller(name: str, clock: Clock) -> None:
    """Run until SIGTERM or SIGINT."""
    member = ZoneMember(name, clock)
    outbox = Outbox(settings.STATE_DIR / "outbox.sqlite3")
    member.join_zone()
    member.send_heartbeat(len(outbox))
    heartbeats.start_heartbeat("remote")
    systemd_watchdog = SystemdWatchdog()
    start_periodic_thread(
        "The heartbeat",
        _HEARTBEAT_INTERVAL_S,
        lambda: _call_unless_stalled(lambda: member.send_heartbeat(len(outbox))),
    )
    start_periodic_thread(
        "The systemd watchdog",
        _HEARTBEAT_INTERVAL_S,
        lambda: _call_unless_stalled(systemd_watchdog.report_alive),
    )
    start_periodic_thread("Sending polls", _SEND_INTERVAL_S, lambda: _send_polls(name, outbox))
    start_periodic_thread("An inventory", _TASK_INTERVAL_S, scans.scan_due_devices)
    start_periodic_thread("A discovery", _TASK_INTERVAL_S, jobs.run_due_discoveries)
    start_periodic_thread("Reading MAC tables", _TASK_INTERVAL_S, forwarding_tables.read_due_tables)
    inventory = ShardedInventory(member, clock)
    commit = heartbeats.track_operation()(
        lambda polls: outbox.add_polls(polls, member.clock_offset)
    )
    run_poller(Poller(inventory, clock, commit))


def _call_unless_stalled(report_alive: Callable[[], None]) -> None:
    """A stalled poller stops reporting, so its devices are taken over and systemd restarts it."""
    if heartbeats.get_stall_duration() < _MAX_STALL_S:
        report_alive()


def _send_polls(name: str, outbox: Outbox) -> None:
    """One message at a time, so that polls arrive in order, and a lost one is sent again."""
    while batch := outbox.read_oldest_batch():
        receipt = uuid.uuid4().hex
        store_polls.apply_async(
            (name, receipt, data_format.VERSION, batch.rows), compression="zlib", retry=False
        )
        acknowledgement = RemotePoller.objects.filter(name=name, receipt=receipt)
        deadline = time.monotonic() + _RECEIPT_TIMEOUT_S
        while not acknowledgement.exists():
            if time.monotonic() > deadline:
                raise TimeoutError("the server has not acknowledged the polls")
            time.sleep(_RECEIPT_POLL_INTERVAL_S)
        outbox.delete_batch(batch)
