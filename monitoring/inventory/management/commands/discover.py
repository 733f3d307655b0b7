import time
from argparse import ArgumentParser, Namespace

from django.db import transaction

from collectors.discovery.crawler import DiscoveryStatus
from collectors.errors import InputError
from monitoring.core import processes
from monitoring.core.commands import PeakholdCommand, add_json_flag
from monitoring.core.zones import parse_zone_name
from monitoring.inventory.cli_options import add_agent_arguments, build_credential_sets
from monitoring.inventory.discovery import jobs
from monitoring.inventory.models import Device, Discovery, RemotePoller
from monitoring.inventory.serializers import DEVICE_COLUMNS, serialize_device

_POLL_INTERVAL_S = 0.5


class Command(PeakholdCommand):
    summary = "discover a network's devices, starting from a seed device"
    help = (
        "Discovers devices by following neighbours and routes from the seeds, and repeats daily. "
        "--community is repeatable; a v3 user is tried first."
    )

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("seeds", metavar="SEED[:PORT]", nargs="+")
        parser.add_argument(
            "--within",
            metavar="CIDR",
            action="append",
            required=True,
            help="an allowed prefix; no packet is sent outside these",
        )
        parser.add_argument("--sweep", action="store_true", help="also probe every address in them")
        parser.add_argument(
            "--include-endpoints", action="store_true", help="also add phones and access points"
        )
        parser.add_argument(
            "--repeat-hours",
            type=int,
            metavar="N",
            default=jobs.DEFAULT_REPEAT_HOURS,
            help="0 for never",
        )
        parser.add_argument("--zone", default="", help="run it on this zone's remote pollers")
        add_json_flag(parser)
        add_agent_arguments(parser, multiple=True)

    def run(self, options: Namespace) -> None:
        credentials = build_credential_sets(options)
        zone = parse_zone_name(options.zone)
        if zone and not RemotePoller.objects.filter_alive().filter(zone=zone).exists():
            raise InputError(f"Zone {zone} has no poller; see peakhold remote list.")
        with transaction.atomic():
            self._discovery = jobs.save_discovery(
                None,
                " ".join(options.seeds),
                " ".join(options.within),
                sweeps=options.sweep,
                includes_endpoints=options.include_endpoints,
                repeat_hours=options.repeat_hours,
                zone=options.zone,
            )
            jobs.replace_credentials(self._discovery, credentials)
        self._last_printed_id = 0
        while True:
            self._run_if_unclaimed()
            discovery = Discovery.objects.filter(pk=self._discovery.pk).first()
            if discovery is None:
                raise InputError("The discovery was deleted while it ran.")
            if discovery.due_at != 0:  # until then, the results are the previous run's
                self._print_new_results()
            if not discovery.is_busy:
                break
            time.sleep(_POLL_INTERVAL_S)
        self._print_outcome(options, discovery)

    def _run_if_unclaimed(self) -> None:
        """The worker would start seconds later. It takes over a run that Ctrl-C interrupts."""
        try:
            jobs.run_due_discoveries(self._print_new_results, self._discovery.pk)
        except KeyboardInterrupt:
            if processes.is_running("worker"):
                jobs.request_run(self._discovery)
            raise

    def _print_new_results(self) -> None:
        for result in self._discovery.results.filter(pk__gt=self._last_printed_id):
            self._last_printed_id = result.pk
            if result.outcome != DiscoveryStatus.KNOWN:
                label = " ".join(filter(None, (result.name, result.addresses)))
                outcome = result.get_outcome_display()
                self.print_warning(f"{label} ({result.via}): {outcome}. {result.detail}".rstrip())

    def _print_outcome(self, options: Namespace, discovery: Discovery) -> None:
        if discovery.error:
            raise InputError(discovery.error)
        if not discovery.results.filter(
            outcome__in=[DiscoveryStatus.ADDED, DiscoveryStatus.KNOWN, DiscoveryStatus.DUPLICATE]
        ).exists():
            raise InputError(
                "No device was found. Check the seed's address and the credentials with peakhold "
                "probe."
            )
        self.print_records(
            options,
            [serialize_device(device) for device in Device.objects.exclude_removed()],
            DEVICE_COLUMNS,
        )
