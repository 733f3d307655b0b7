from argparse import ArgumentParser, Namespace
from pathlib import Path

from collectors.traces.parser import parse_trace
from monitoring.core import runtime
from monitoring.core.commands import PeakholdCommand, add_json_flag
from monitoring.paths import cli_options
from monitoring.paths.chart_provider import parse_tcp_overrides
from monitoring.paths.serializers import analyse_traces


class Command(PeakholdCommand):
    summary = "show the links on a traceroute's path, and its bottleneck"
    help = "Shows a traceroute's links, their utilisation and the bottleneck. Saves nothing."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("file", type=Path, metavar="FILE", help="or - for standard input")
        parser.add_argument(
            "--source", default="", metavar="ADDRESS", help="the host that ran the trace"
        )
        parser.add_argument(
            "--back", type=Path, metavar="FILE", help="the trace of the return path"
        )
        cli_options.add_report_flags(parser)
        add_json_flag(parser)

    def run(self, options: Namespace) -> None:
        document = analyse_traces(
            parse_trace(cli_options.read_input_text(options.file)),
            options.back and parse_trace(cli_options.read_input_text(options.back)),
            options.source,
            cli_options.parse_window_options(options, runtime.get_current_time()),
            tcp_overrides=parse_tcp_overrides(vars(options)),
        )
        cli_options.print_report(self, options, document)
