from argparse import Namespace
from collections import Counter
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any

from django.conf import settings
from django.db.models import Q

from collectors.errors import InputError
from monitoring.core import runtime
from monitoring.core.commands import (
    PeakholdCommand,
    add_window_flags,
    declare_argument,
    declare_subcommand,
)
from monitoring.core.times import Window
from monitoring.history import import_job, importer, mapping
from monitoring.history.planner import ImportAction, MatchStatus
from monitoring.inventory.lookup import find_any_link, find_device, find_port
from monitoring.inventory.models import Link, Port

_PORT_FLAG: dict[str, Any] = {"nargs": 2, "metavar": ("DEVICE", "INTERFACE")}


class Command(PeakholdCommand):
    summary = "import from MRTG, Cricket, Cacti or LibreNMS; export as CSV or Parquet"
    help = "Imports history from MRTG, Cricket, Cacti or LibreNMS, and exports Peakhold's series."

    @declare_subcommand(
        "import",
        declare_argument(
            "path", metavar="PATH", type=Path, help="a file, mrtg.cfg, config tree or RRD directory"
        ),
        declare_argument("--link", help="the port to import a single file into", **_PORT_FLAG),
        declare_argument(
            "--reversed", action="store_true", help="swap that file's inbound and outbound"
        ),
        declare_argument(
            "--ports", metavar="CSV", type=Path, help="Cacti's or LibreNMS's port list"
        ),
        declare_argument(
            "--data", metavar="DIR", type=Path, help="MRTG's or Cricket's data directory"
        ),
        declare_argument("--dry-run", action="store_true", help="only write a mapping to edit"),
        declare_argument(
            "--mapping", metavar="CSV", type=Path, help="the mapping to apply, or to write"
        ),
    )
    def import_history(self, options: Namespace) -> None:
        """Import one file, or a whole installation. Run it again to resume."""
        input_mapping = options.mapping
        if options.link:
            result = import_job.import_file(
                options.path,
                _find_link_port(options),
                is_reversed=options.reversed,
                is_dry=options.dry_run,
            )
        elif options.reversed:
            raise InputError("--reversed goes with --link. In a mapping, it is a column.")
        else:
            entries = import_job.read_entries(options.path, options.ports, options.data)
            if options.dry_run and input_mapping and not input_mapping.exists():
                input_mapping = None  # --mapping names the file to write
            result = import_job.import_entries(
                options.path,
                entries,
                input_mapping,
                is_dry=options.dry_run,
                progress=self.build_progress_callback("links"),
            )
        output_mapping = None
        if options.dry_run and not (options.link or input_mapping):
            output_mapping = options.mapping or _build_mapping_path()
            mapping.write_mapping(output_mapping, result.steps)
        self._print_result(options, result, output_mapping)
        if not options.dry_run:
            self._report_unimported_steps(result)

    @declare_subcommand(
        "export",
        declare_argument(
            "-o", "--output", metavar="FILE", type=Path, required=True, help=".csv or .parquet"
        ),
        declare_argument(
            "--link",
            nargs="+",
            action="append",
            default=[],
            metavar="NAME",
            help="DEVICE INTERFACE, or a named link",
        ),
        declare_argument(
            "--device", action="append", default=[], help="all its ports; default: all links"
        ),
        declare_argument("--step", type=int, metavar="SECONDS", help="default: the finest stored"),
        partial(add_window_flags, default_start="1990-01-02"),
    )
    def export_history(self, options: Namespace) -> None:
        """Write the series of links to a CSV or Parquet file."""
        from monitoring.history import export  # pyarrow is slow to import

        links = _select_links(options)
        window = Window.from_text(
            options.start, options.end, runtime.get_current_time(), settings.DISPLAY_ZONE
        )
        report_progress = self.build_progress_callback("links")
        row_count = export.export_links(
            links, window, options.step, options.output, report_progress
        )
        record = {"file": str(options.output), "links": len(links), "rows": row_count}
        self.print_record(options, record)

    @declare_subcommand("forget", declare_argument("--link", required=True, **_PORT_FLAG))
    def delete_history(self, options: Namespace) -> None:
        """Delete a port's imported history. Polled samples are retained."""
        port = _find_link_port(options)
        importer.delete_imported_history(port)
        self.print_record(options, {"device": port.device.name, "interface": port.name})

    def _print_result(
        self, options: Namespace, result: import_job.ImportJobResult, output_mapping: Path | None
    ) -> None:
        devices = [
            {
                "name": new_device.device.name,
                "address": str(new_device.device.endpoint),
                "problem": new_device.error or None,
            }
            for new_device in result.new_devices
        ]
        if options.json:
            links = [mapping.serialize_step(step) for step in result.steps]
            mapping_name = output_mapping and str(output_mapping)
            self.print_json({"links": links, "devices": devices, "mapping": mapping_name})
            return
        result_column = "action" if options.dry_run else "outcome"
        columns = ("name", "status", result_column, "device", "interface", "from", "to", "note")
        steps = sorted(result.steps, key=lambda step: list(MatchStatus).index(step.status))
        self.print_records(options, [mapping.format_step(step) for step in steps], columns)
        verb = "Would add" if options.dry_run else "Added"
        for device in devices:
            self.print_lines(f"{verb} {device['name']}. {device['problem'] or ''}".strip())
        counts = Counter(step.status for step in steps)
        self.print_lines(", ".join(f"{count:,} {status}" for status, count in counts.items()) + ".")
        if output_mapping:
            self.print_lines(
                f"Nothing was changed. Edit {output_mapping}, and import with --mapping that file."
            )

    def _report_unimported_steps(self, result: import_job.ImportJobResult) -> None:
        if undecided_count := sum(step.action == ImportAction.UNDECIDED for step in result.steps):
            self.print_warning(
                f"{undecided_count:,} need a decision: --dry-run writes a mapping to edit."
            )
        if failed_count := sum(step.outcome == importer.FAILED for step in result.steps):
            raise InputError(f"{failed_count:,} could not be read. The others were imported.")


def _find_link_port(options: Namespace) -> Port:
    device_name, interface_name = options.link
    return find_port(find_device(device_name), interface_name)


def _build_mapping_path() -> Path:
    local_time = datetime.fromtimestamp(runtime.get_current_time(), settings.DISPLAY_ZONE)
    return Path(settings.STATE_DIR, "imports", f"mapping-{local_time:%Y%m%d-%H%M%S}.csv")


def _select_links(options: Namespace) -> list[Link]:
    """Return the links of --link and --device, or with neither, all named and used links."""
    links = [find_any_link(names) for names in options.link]
    if options.device or not links:
        condition = Q(port__first_up_at__gt=0, port__device__removed_at=None)
        if options.device:
            condition &= Q(port__device__in=[find_device(name) for name in options.device])
        else:
            condition |= Q(port=None)
        links += Link.objects.filter(condition).select_related("port__device").order_by("pk")
    return list(dict.fromkeys(links))
