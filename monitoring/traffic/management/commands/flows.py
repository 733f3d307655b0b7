import math
import shutil
import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import Any

from django.conf import settings

from collectors.errors import InputError
from flows.query import fields
from flows.query.measures import ORDERS
from flows.query.results import deserialize_totals
from flows.store.retention import load_retention, serialize_retention
from monitoring.core import runtime, units
from monitoring.core.commands import (
    PeakholdCommand,
    add_window_flags,
    declare_argument,
    declare_subcommand,
)
from monitoring.core.text_files import read_text
from monitoring.core.times import Window, format_time
from monitoring.inventory.lookup import find_any_link, find_device
from monitoring.timeseries.base import ReaderCache
from monitoring.timeseries.links import LinkSeries
from monitoring.traffic import nfcapd_import, prefixes
from monitoring.traffic.exporters import allowlist, sampling_rates, status
from monitoring.traffic.models import NamedPrefix
from monitoring.traffic.query import warnings
from monitoring.traffic.query.labels import UNKNOWN_LABELS
from monitoring.traffic.query.observation_points import DIRECTIONS
from monitoring.traffic.query.records import TABLE_COLUMNS, list_optional_fields, list_records
from monitoring.traffic.query.request import FlowRequest
from monitoring.traffic.retention import change_flow_retention, format_retention

_DEFAULT_TABLE_LIMIT = 20
_DEFAULT_JSON_LIMIT = 10_000
_EXPORTER_COLUMNS = (
    "address",
    "accepted",
    "device",
    "protocols",
    "flows_per_s",
    "rates",
    "datagrams",
    "lost_datagrams",
)
_ADDRESS = declare_argument("address", metavar="ADDRESS")


def _add_filter_arguments(parser: ArgumentParser) -> None:
    parser.set_defaults(by=[], order="bytes", limit=None, rollups=False)
    parser.add_argument("filter", nargs="*", metavar="FILTER", help="in nfdump's syntax")
    add_window_flags(parser)
    parser.add_argument(
        "--link", nargs="+", metavar="NAME", help="only flows on DEVICE INTERFACE, or a named link"
    )
    parser.add_argument("--direction", choices=DIRECTIONS, default="in", help="on that link")
    parser.add_argument("--unscaled", action="store_true", help="do not apply sampling rates")
    parser.add_argument(
        "--duplicates", action="store_true", help="count traffic at every exporter that sampled it"
    )


def _add_ranking_flags(parser: ArgumentParser) -> None:
    parser.add_argument("--order", choices=ORDERS, default="bytes")
    parser.add_argument(
        "--limit",
        type=int,
        metavar="N",
        help=f"default: {_DEFAULT_TABLE_LIMIT}; {_DEFAULT_JSON_LIMIT:,} in JSON",
    )


def _add_follow_flags(parser: ArgumentParser) -> None:
    group = parser.add_mutually_exclusive_group()
    group.add_argument("--follow", action="store_true", help="also have serve import new files")
    group.add_argument("--unfollow", action="store_true", help="stop importing new files")


class Command(PeakholdCommand):
    summary = "query flows, manage exporters, inspect a capture, import or export nfdump files"
    help = "Queries flows, manages exporters, inspects a capture, and exchanges files with nfdump."

    @declare_subcommand(
        "query",
        _add_filter_arguments,
        _add_ranking_flags,
        declare_argument(
            "--by", action="append", default=[], metavar="FIELD,…", help=" ".join(fields.FIELDS)
        ),
        declare_argument(
            "--rollups", action="store_true", help="faster, but omits the smallest talkers"
        ),
    )
    def query_flows(self, options: Namespace) -> None:
        """Sum the flows that match a filter, scaled and prorated."""
        request = _build_request(options)
        document = request.query_document()
        total = document["total"]
        totals = deserialize_totals(total)
        for warning in warnings.list_warnings(request, totals, settings.DISPLAY_ZONE):
            self.print_warning(warning)
        if total["is_unscaled"]:
            self.print_warning(
                "Some flows have no known sampling rate, and are unscaled; see flows rate."
            )
        if document["is_rolled_up"]:
            self.print_warning(warnings.ROLLED_UP_WARNING)
        if options.json:
            self.print_json(document)
            return
        columns = (*request.by, "flows", "bytes", "packets")
        total_row = dict.fromkeys(request.by, "") | dict.fromkeys(request.by[:1], "total") | total
        rows = [
            [
                *(UNKNOWN_LABELS.get(name) if row[name] is None else row[name] for name in columns),
                _format_sampling_error(row),
            ]
            for row in (*document["rows"], total_row)
        ]
        self.print_table([column.upper() for column in (*columns, "error")], rows)

    @declare_subcommand("records", _add_filter_arguments, _add_ranking_flags)
    def list_records(self, options: Namespace) -> None:
        """List flow records: the largest, or with --order flows the latest."""
        request = _build_request(options)
        records = list_records(request)
        for warning in warnings.list_record_warnings(request, settings.DISPLAY_ZONE):
            self.print_warning(warning)
        if not options.json:
            for record in records:
                record["start"] = format_time(record["start"], settings.DISPLAY_ZONE)
                record["rate"] = record["rate"] or "unscaled"
        optional_columns = (field.keyword for field in list_optional_fields(records))
        self.print_records(options, records, (*TABLE_COLUMNS, "is_duplicate", *optional_columns))

    @declare_subcommand(
        "export",
        _add_filter_arguments,
        declare_argument("--output", "-o", type=Path, required=True, metavar="FILE"),
    )
    def export_flows(self, options: Namespace) -> None:
        """Write the flows that match a filter to a file for nfdump -r."""
        # It imports the chart renderer, which is slow.
        from monitoring.traffic.views.downloads import export_nfcapd_file

        request = _build_request(options)
        with export_nfcapd_file(request) as (path, record_count):
            try:
                shutil.copyfile(path, options.output)
            except OSError as error:
                raise InputError(f"{options.output} cannot be written: {error.strerror}.") from None
        for warning in warnings.list_record_warnings(request, settings.DISPLAY_ZONE):
            self.print_warning(warning)
        self._print_fields(options, {"file": str(options.output), "records": record_count})

    @declare_subcommand("inspect", declare_argument("file", type=Path, metavar="FILE"))
    def inspect_flows(self, options: Namespace) -> None:
        """Sum the flows in a pcap or pcapng capture, without storing them."""
        from flows.inspection import inspect_capture

        report = inspect_capture(options.file)
        self._print_fields(options, report)
        if count := report["invalid_rates"]:
            self.print_warning(
                f"Records with an invalid sampling rate, which was not applied: {count:,}."
            )
        if report["is_unscaled"]:
            self.print_warning("Some flows have no valid sampling rate, so they count as 1 in 1.")

    @declare_subcommand("exporters")
    def list_exporters(self, options: Namespace) -> None:
        """List the exporters, including the refused ones."""
        exporters = status.list_exporters(with_templates=True)
        for exporter in exporters:
            if exporter.has_invalid_rate:
                self.print_warning(f"{exporter.address} announces an invalid sampling rate.")
        records = [exporter.serialize_status() for exporter in exporters]
        records += [
            {"address": address, "accepted": False, "datagrams": count, "last_seen": last_seen}
            for address, count, last_seen in status.list_refused_senders()
        ]
        defaults = dict.fromkeys(_EXPORTER_COLUMNS)
        self.print_records(options, [defaults | record for record in records], _EXPORTER_COLUMNS)

    @declare_subcommand(
        "accept",
        _ADDRESS,
        declare_argument(
            "--device", metavar="DEVICE", help="if the address does not identify the device"
        ),
    )
    def accept_exporter(self, options: Namespace) -> None:
        """Accept flows from an address."""
        allowlist.accept_exporter(
            options.address, find_device(options.device) if options.device else None
        )
        self._print_fields(options, {"address": options.address, "accepted": True})

    @declare_subcommand(
        "forget", _ADDRESS, declare_argument("--yes", action="store_true", help="confirm it")
    )
    def forget_exporter(self, options: Namespace) -> None:
        """Forget an exporter that no longer sends, and resolve its alert. Flows are retained."""
        address = allowlist.parse_address(options.address)
        if not options.yes:
            status.validate_exporter(address)
            raise InputError(f"{status.describe_forgetting(address)} Add --yes to do it.")
        status.forget_exporter(address)
        self._print_fields(options, {"address": address, "forgotten": True})

    @declare_subcommand(
        "retention",
        declare_argument("--records-days", type=int, metavar="N"),
        declare_argument("--rollup-days", type=int, metavar="N"),
        declare_argument("--disk-gb", type=float, metavar="N", help="the disk budget"),
        declare_argument("--shorten", action="store_true", help="allow old flows to be deleted"),
    )
    def change_retention(self, options: Namespace) -> None:
        """Show or change the retention of flows."""
        values = {"records_days": options.records_days, "rollup_days": options.rollup_days}
        if options.disk_gb is not None:
            budget_bytes = options.disk_gb * 10**9
            if not math.isfinite(budget_bytes):
                raise InputError(f"--disk-gb needs a number of GB, not {options.disk_gb}.")
            values["budget_bytes"] = round(budget_bytes)
        store = runtime.get_flow_store()
        if changes := {name: value for name, value in values.items() if value is not None}:
            change_flow_retention(changes, allow_shorter=options.shorten)
        retention = load_retention(store)
        used_bytes = sum(store.get_used_bytes())
        if options.json:
            self.print_json(serialize_retention(retention) | {"used_bytes": used_bytes})
        else:
            used_size = units.format_quantity(used_bytes, units.Unit.BYTES)
            self.print_lines(f"Keeping {format_retention(retention)}. In use: {used_size}.")

    @declare_subcommand(
        "rate",
        _ADDRESS,
        declare_argument("rate", metavar="N", help="for 1 in N, or none"),
        declare_argument("--override", action="store_true", help="ignore the announced rate"),
        declare_argument("--sampler", default="", metavar="DOMAIN[/SAMPLER]"),
    )
    def set_sampling_rate(self, options: Namespace) -> None:
        """Set or override an exporter's sampling rate. It also applies to stored flows."""
        address = allowlist.parse_address(options.address)
        rate = sampling_rates.parse_rate(options.rate)
        sampling_rates.set_rate(address, options.sampler, rate, is_override=options.override)
        rate_key = "override" if options.override else "default"
        self._print_fields(options, {"address": address, rate_key: rate})

    @declare_subcommand("names", declare_argument("file", type=Path, nargs="?", metavar="FILE"))
    def list_prefixes(self, options: Namespace) -> None:
        """List the named prefixes, or replace them with those in FILE."""
        if options.file:
            self.print_warning(prefixes.replace_prefix_names(read_text(options.file)))
        records = [{"prefix": row.prefix, "name": row.name} for row in NamedPrefix.objects.all()]
        self.print_records(options, records, ("prefix", "name"))

    @declare_subcommand(
        "import", declare_argument("paths", type=Path, nargs="+", metavar="PATH"), _add_follow_flags
    )
    def import_flows(self, options: Namespace) -> None:
        """Import nfcapd files, or directories of them. Files already imported are skipped."""
        from flows.nfdump.archive import serialize_import_result  # pyarrow is slow to import

        if options.unfollow:
            for path in options.paths:
                nfcapd_import.unwatch_directory(path)
            return
        if options.follow:
            for path in options.paths:
                nfcapd_import.watch_directory(path)
        for done_count, total_count, result in nfcapd_import.import_archives(options.paths):
            self._print_import_progress(done_count, total_count, result.records)
        for problem in result.problems:
            self.print_warning(problem)
        if not (result.files or result.files_already_imported or options.follow):
            raise InputError("No nfcapd file was imported.")
        self._print_fields(options, serialize_import_result(result))
        if result.problems:
            sys.exit(1)

    def _print_import_progress(self, done_count: int, total_count: int, flow_count: int) -> None:
        """Update one line on a terminal, or else print a line for every tenth file."""
        is_terminal = self.stderr.isatty()
        if done_count and (is_terminal or done_count == total_count or done_count % 10 == 0):
            self.stderr.write(
                f"{done_count:,} of {total_count:,} files, {flow_count:,} flows",
                ending="\r" if is_terminal and done_count < total_count else "\n",
            )

    def _print_fields(self, options: Namespace, record: dict[str, Any]) -> None:
        """Print a JSON object with --json, or else a line for each key."""
        if options.json:
            self.print_json(record)
            return
        first_row, *other_rows = (
            [key, tuple(map(str, value)) if isinstance(value, list) else value]
            for key, value in record.items()
        )
        self.print_table([str(cell) for cell in first_row], other_rows)


def _format_sampling_error(row: dict[str, Any]) -> str:
    return "unscaled" if row["is_unscaled"] else units.format_sampling_error(row["error"])


def _build_request(options: Namespace) -> FlowRequest:
    readers = ReaderCache()
    series = LinkSeries.from_link(find_any_link(options.link), readers) if options.link else None
    default_limit = _DEFAULT_JSON_LIMIT if options.json else _DEFAULT_TABLE_LIMIT
    return FlowRequest(
        Window.from_text(options.start, options.end, readers.now, settings.DISPLAY_ZONE),
        readers,
        " ".join(options.filter),
        fields.parse_fields(options.by),
        options.order,
        default_limit if options.limit is None else options.limit,
        series,
        options.direction,
        options.rollups,
        options.unscaled,
        options.duplicates,
    )
