from argparse import ArgumentParser, Namespace
from pathlib import Path

from collectors.errors import InputError
from collectors.snmp.agent import Credentials, Endpoint
from monitoring.core import processes
from monitoring.core.commands import PeakholdCommand, declare_argument, declare_subcommand
from monitoring.core.text_files import MAX_BYTES
from monitoring.inventory import device_import, devices
from monitoring.inventory.cli_options import (
    add_agent_arguments,
    build_credentials,
    merge_credentials,
    read_credential_fields,
)
from monitoring.inventory.discovery import scans
from monitoring.inventory.lookup import find_device
from monitoring.inventory.models import Device
from monitoring.inventory.serializers import DEVICE_COLUMNS, serialize_device

_DEVICE = declare_argument("device", metavar="DEVICE", help="a name, an address or an ID")


def _add_settings_flags(parser: ArgumentParser) -> None:
    parser.add_argument("--name", help="default, or if empty: its sysName")
    parser.add_argument(
        "--interval", type=int, metavar="SECONDS", help="20 to 3600; 0 for the defaults"
    )
    parser.add_argument("--zone", help="the remote pollers' zone; if empty, this server polls it")
    parser.add_argument("--parallel-requests", type=int, metavar="N", help="default: 1")
    add_agent_arguments(parser)


class Command(PeakholdCommand):
    summary = "add, import, list, edit, pause, resume, refresh or remove devices"
    help = "Manages the polled devices. A running poller applies a change within 10 seconds."

    @declare_subcommand("list")
    def list_devices(self, options: Namespace) -> None:
        """List the devices."""
        self._print_devices(options, *Device.objects.exclude_removed())

    @declare_subcommand(
        "add", declare_argument("address", metavar="HOST[:PORT]"), _add_settings_flags
    )
    def add_device(self, options: Namespace) -> None:
        """Add a device and discover its interfaces. If it is down, discovery is retried."""
        device = devices.add_device(_parse_settings(options, build_credentials(options)))
        self._scan_device(options, device)

    @declare_subcommand(
        "import", declare_argument("file", metavar="FILE", type=Path), add_agent_arguments
    )
    def import_devices(self, options: Namespace) -> None:
        """Add the devices in a CSV file. The SNMP flags are the defaults for its rows."""
        try:
            with options.file.open("rb") as file:
                content = file.read(MAX_BYTES + 1)
        except OSError as error:
            raise InputError(f"{options.file} cannot be read: {error.strerror}.") from None
        added_devices, existing_count, warnings = device_import.import_device_list(
            content, read_credential_fields(options), options.timeout
        )
        for warning in warnings:
            self.print_warning(warning)
        if not processes.is_running("worker"):
            scans.scan_due_devices()
        added_ids = [device.pk for device in added_devices]
        self._print_devices(options, *Device.objects.filter(pk__in=added_ids))
        if existing_count:
            self.print_warning(f"{existing_count} already monitored, and not changed.")

    @declare_subcommand(
        "edit", _DEVICE, declare_argument("--address", metavar="HOST[:PORT]"), _add_settings_flags
    )
    def edit_device(self, options: Namespace) -> None:
        """Change a device. Settings without a flag keep their values."""
        device = find_device(options.device)
        credentials = merge_credentials(options, lambda: device.agent.credentials)
        device = devices.edit_device(device, _parse_settings(options, credentials))
        if (credentials or options.address) and not device.paused:
            self._scan_device(options, device)
        else:
            self._print_devices(options, device)

    @declare_subcommand("pause", _DEVICE)
    def pause_device(self, options: Namespace) -> None:
        """Stop polling a device."""
        device = find_device(options.device)
        devices.set_paused(device, True)
        self._print_devices(options, device)

    @declare_subcommand("resume", _DEVICE)
    def resume_device(self, options: Namespace) -> None:
        """Resume polling a paused device."""
        device = find_device(options.device)
        devices.set_paused(device, False)
        self._print_devices(options, device)

    @declare_subcommand("refresh", _DEVICE)
    def refresh_device(self, options: Namespace) -> None:
        """Rediscover a device's interfaces, and detect again whether its agent caches counters."""
        device = find_device(options.device)
        devices.request_rediscovery(device)
        self._scan_device(options, device)

    @declare_subcommand(
        "remove",
        _DEVICE,
        declare_argument(
            "--force", action="store_true", help="even if a named link, a share or a rule uses it"
        ),
    )
    def remove_device(self, options: Namespace) -> None:
        """Remove a device. Adding it again within 30 days restores its history."""
        device = find_device(options.device)
        devices.remove_device(device, force=options.force)
        if options.json:
            self._print_devices(options, device)
        else:
            retention_days = devices.REMOVED_DEVICE_RETENTION_DAYS
            self.print_lines(
                f"Removed {device}. Its history is retained for {retention_days} days."
            )

    def _scan_device(self, options: Namespace, device: Device) -> None:
        scans.scan_device_now(device)
        self._print_devices(options, device)
        if device.inventory_error:
            self.print_warning(
                f"{device.inventory_error} The device is saved, and will be retried."
            )

    def _print_devices(self, options: Namespace, *rows: Device) -> None:
        self.print_records(options, [serialize_device(device) for device in rows], DEVICE_COLUMNS)


def _parse_settings(options: Namespace, credentials: Credentials | None) -> devices.DeviceSettings:
    return devices.DeviceSettings(
        endpoint=None if options.address is None else Endpoint.from_text(options.address),
        credentials=credentials,
        name=options.name,
        interval_s=options.interval,
        timeout_s=options.timeout,
        parallel_requests=options.parallel_requests,
        zone=options.zone,
    )
