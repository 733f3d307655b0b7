from argparse import ArgumentParser, BooleanOptionalAction, Namespace
from pathlib import Path

from monitoring.core.commands import PeakholdCommand, add_json_flag
from monitoring.operations import backups


class Command(PeakholdCommand):
    summary = "back up all data into one file, while Peakhold runs"
    help = "Backs up all stored data into one file, while Peakhold runs. The file contains secrets."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("file", metavar="FILE", type=Path, help="such as peakhold.tar.zst")
        parser.add_argument(
            "--flows",
            action=BooleanOptionalAction,
            default=True,
            help="flows are included unless --no-flows is given",
        )
        add_json_flag(parser)

    def run(self, options: Namespace) -> None:
        path = options.file
        report_progress = self.build_progress_callback("files")
        file_count = backups.create_backup(path, report_progress, include_flows=options.flows)
        record = {"file": str(path), "files": file_count, "bytes": path.stat().st_size}
        self.print_record(options, record)
