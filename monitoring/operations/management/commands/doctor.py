import sys
from argparse import ArgumentParser, Namespace

from monitoring.core.commands import PeakholdCommand, add_json_flag
from monitoring.inventory.lookup import find_device
from monitoring.operations.diagnostics.results import DiagnosticResult
from monitoring.operations.diagnostics.runner import run_diagnostics


class Command(PeakholdCommand):
    summary = "check the installation, and recommend fixes"
    help = "Checks the installation along the data path, and recommends a fix for each problem."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("--device", help="the device to query; default: any")
        parser.add_argument("--exporter", metavar="ADDRESS", help="default: all")
        add_json_flag(parser)

    def run(self, options: Namespace) -> None:
        device = find_device(options.device) if options.device else None
        results = []
        for result in run_diagnostics(device, options.exporter):
            results.append(result)
            if not options.json:
                self._print_result(result)
        if options.json:
            self.print_json([_serialize_result(result) for result in results])
        sys.exit(any(result.state == "problem" for result in results))

    def _print_result(self, result: DiagnosticResult) -> None:
        self.print_lines(f"{result.state:<8} {result.stage:<10} {result.text}")
        if result.recommendation:
            self.print_lines(f"{'':<19} → {result.recommendation}")


def _serialize_result(result: DiagnosticResult) -> dict[str, str]:
    return {
        "stage": result.stage,
        "state": result.state,
        "text": result.text,
        "remedy": result.recommendation,
    }
