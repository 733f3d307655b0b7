import pathlib
from argparse import Namespace

from django.conf import settings
from django.db import transaction

from monitoring.core import runtime
from monitoring.core.commands import PeakholdCommand, declare_argument, declare_subcommand
from monitoring.core.times import format_time, parse_time
from monitoring.paths import cli_options, saved_paths
from monitoring.paths.analysis import route_changes
from monitoring.paths.chart_provider import PathChartProvider, parse_tcp_overrides
from monitoring.paths.models import Path
from monitoring.timeseries.base import ReaderCache

_NAME = declare_argument("name", metavar="NAME")


class Command(PeakholdCommand):
    summary = "save paths, add traces to them, and list their route changes"
    help = "Saves paths, adds traces to them, and shows their route history."

    @declare_subcommand("list")
    def list_paths(self, options: Namespace) -> None:
        """List the saved paths."""
        self._print_saved_paths(options)

    @declare_subcommand(
        "save",
        _NAME,
        declare_argument("files", type=pathlib.Path, nargs="*", metavar="FILE"),
        declare_argument("--source", metavar="ADDRESS"),
        declare_argument("--destination", metavar="ADDRESS"),
        declare_argument(
            "--every", type=int, metavar="MINUTES", help="trace from this server; 0 disables"
        ),
    )
    @transaction.atomic
    def save_path(self, options: Namespace) -> None:
        """Save a path from its traces, or change a saved path."""
        path = Path.objects.exclude(name="").filter(name__iexact=options.name).first()
        if not path:
            path = saved_paths.create_path([])
        saved_paths.add_traces(path, cli_options.read_trace_files(options.files))
        saved_paths.update_path(
            path,
            options.name,
            path.source if options.source is None else options.source,
            path.destination if options.destination is None else options.destination,
            path.every_minutes if options.every is None else options.every,
        )
        self._print_paths(options, path)

    @declare_subcommand(
        "add",
        _NAME,
        declare_argument(
            "files", type=pathlib.Path, nargs="+", metavar="FILE", help="or - for standard input"
        ),
        declare_argument("--back", action="store_true", help="the traces are of the return path"),
        declare_argument("--at", metavar="T", help="default: the time in the trace, or now"),
    )
    def add_traces(self, options: Namespace) -> None:
        """Add traces to a saved path."""
        traced_at = None
        if options.at:
            traced_at = parse_time(options.at, runtime.get_current_time(), settings.DISPLAY_ZONE)
        path = saved_paths.find_path(options.name)
        traces = cli_options.read_trace_files(options.files)
        saved_paths.add_traces(path, traces, is_return=options.back, traced_at=traced_at)
        self._print_paths(options, path)

    @declare_subcommand("show", _NAME, cli_options.add_report_flags)
    def show_path(self, options: Namespace) -> None:
        """Show a saved path's utilisation and bottleneck."""
        readers = ReaderCache()
        window = cli_options.parse_window_options(options, readers.now)
        provider = PathChartProvider(saved_paths.find_path(options.name), window, readers)
        if provider.forward_report:
            provider.forward_report.tcp_overrides = parse_tcp_overrides(vars(options))
        cli_options.print_report(self, options, provider.serialize_reports(settings.DISPLAY_ZONE))

    @declare_subcommand("changes", _NAME)
    def list_route_changes(self, options: Namespace) -> None:
        """List a saved path's latest route changes."""
        path = saved_paths.find_path(options.name)
        records = [
            {
                "at": run.at if options.json else format_time(run.at, settings.DISPLAY_ZONE),
                "is_return": run.is_return,
                "change": route_diff.text,
            }
            for run, _, route_diff in route_changes.list_route_changes(path)
        ]
        self.print_records(options, records, ("at", "is_return", "change"))

    @declare_subcommand("delete", _NAME)
    def delete_path(self, options: Namespace) -> None:
        """Delete a saved path and its traces."""
        saved_paths.find_path(options.name).delete()
        self._print_saved_paths(options)

    def _print_saved_paths(self, options: Namespace) -> None:
        self._print_paths(options, *Path.objects.exclude(name="").order_by("name"))

    def _print_paths(self, options: Namespace, *paths: Path) -> None:
        records = [saved_paths.serialize_path(path) for path in paths]
        self.print_records(options, records, saved_paths.COLUMNS)
