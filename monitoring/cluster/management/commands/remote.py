import socket
from argparse import Namespace

from django.conf import settings

from collectors.clock import Clock
from collectors.errors import InputError
from monitoring.core import processes
from monitoring.core.commands import PeakholdCommand, declare_argument, declare_subcommand
from monitoring.inventory.models import RemotePoller


class Command(PeakholdCommand):
    summary = "run, list or forget remote pollers"
    help = "Manages remote pollers, which divide the devices of their PEAKHOLD_ZONE among them."

    @declare_subcommand(
        "poll",
        declare_argument("--name", default=socket.gethostname(), help="default: %(default)s"),
    )
    def run_poller(self, options: Namespace) -> None:
        """Run a remote poller until it is stopped."""
        from monitoring.cluster.remote import (
            run_remote_poller,  # the other subcommands need no poller
        )

        if not (settings.ZONE and settings.DATABASE_URL and settings.BROKER_URL):
            raise InputError("Set PEAKHOLD_ZONE, PEAKHOLD_DATABASE_URL and PEAKHOLD_BROKER_URL.")
        processes.acquire_process_lock("remote")
        self.print_lines(f"Polling zone {settings.ZONE} as {options.name}. Ctrl-C stops it.")
        run_remote_poller(options.name[:255], Clock())

    @declare_subcommand("list")
    def list_pollers(self, options: Namespace) -> None:
        """List the remote pollers."""
        self._print_pollers(options)

    @declare_subcommand("forget", declare_argument("name", metavar="NAME"))
    def forget_poller(self, options: Namespace) -> None:
        """Delete the record of a decommissioned remote poller."""
        deleted_count, _ = RemotePoller.objects.filter(name=options.name).delete()
        if not deleted_count:
            raise InputError(f"There is no remote poller {options.name!r}.")
        self._print_pollers(options)

    def _print_pollers(self, options: Namespace) -> None:
        live_pollers = set(RemotePoller.objects.filter_alive())
        records = [
            {
                "name": poller.name,
                "zone": poller.zone,
                "devices": poller.devices,
                "waiting": poller.waiting,
                "state": "polling" if poller in live_pollers else "silent",
            }
            for poller in RemotePoller.objects.all()
        ]
        self.print_records(options, records, ("name", "zone", "devices", "waiting", "state"))
