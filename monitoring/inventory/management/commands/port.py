from argparse import Namespace

from django.conf import settings
from django.db import transaction

from collectors.errors import InputError
from monitoring.core import runtime
from monitoring.core.commands import PeakholdCommand, declare_argument, declare_subcommand
from monitoring.core.times import parse_time
from monitoring.core.units import parse_bits_per_second
from monitoring.inventory import devices, ports
from monitoring.inventory.lookup import find_device, find_port
from monitoring.inventory.models import Port, PortRole
from monitoring.inventory.serializers import serialize_port

_DEFAULT = "default"
_COLUMNS = ("id", "ifindex", "name", "status", "role", "capacity_bps", "interval_s", "description")


class Command(PeakholdCommand):
    summary = "list a device's ports, or set a port's role, interval and capacity"
    help = "Lists a device's ports, and overrides the settings of a port."

    @declare_subcommand("list", declare_argument("device", metavar="DEVICE"))
    def list_ports(self, options: Namespace) -> None:
        """List a device's ports."""
        self._print_ports(options, *find_device(options.device).ports.all())

    @declare_subcommand(
        "edit",
        declare_argument("device", metavar="DEVICE"),
        declare_argument("interface", metavar="INTERFACE"),
        declare_argument(
            "--role",
            choices=[*PortRole.values, _DEFAULT],
            type=str.lower,
            help="'default' restores the inferred role",
        ),
        declare_argument(
            "--interval", metavar="SECONDS", help="or 'default', for the device's interval"
        ),
        declare_argument(
            "--capacity", metavar="RATE", help="such as 2.5G, or 'default', for its speed"
        ),
        declare_argument(
            "--since", metavar="T", help="the start of that capacity (default: all time)"
        ),
    )
    @transaction.atomic
    def edit_port(self, options: Namespace) -> None:
        """Set a port's role, polling interval or capacity."""
        port = find_port(find_device(options.device), options.interface)
        if options.role:
            ports.set_role(port, None if options.role == _DEFAULT else PortRole(options.role))
        if options.interval is not None:
            devices.set_port_interval(port, _parse_interval(options.interval))
        if options.capacity is not None:
            capacity_bps = None
            if options.capacity != _DEFAULT:
                capacity_bps = parse_bits_per_second(options.capacity)
            since = None
            if options.since:
                since = parse_time(options.since, runtime.get_current_time(), settings.DISPLAY_ZONE)
            devices.set_capacity(port, capacity_bps, since)
        elif options.since:
            raise InputError("--since needs --capacity.")
        self._print_ports(options, port)

    def _print_ports(self, options: Namespace, *rows: Port) -> None:
        self.print_records(options, [serialize_port(port) for port in rows], _COLUMNS)


def _parse_interval(text: str) -> int | None:
    if text == _DEFAULT:
        return None
    if not text.isdecimal():
        raise InputError(f"--interval must be a number of seconds or {_DEFAULT!r}, got {text!r}.")
    return int(text)
