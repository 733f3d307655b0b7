from argparse import ArgumentParser, Namespace
from pathlib import Path

from django.conf import settings

from monitoring.core.commands import PeakholdCommand, add_json_flag
from monitoring.operations import backups
from monitoring.operations.saved_settings import list_differing_settings


class Command(PeakholdCommand):
    summary = "restore a backup"
    help = "Restores a backup into an empty data directory."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("file", metavar="FILE", type=Path)
        add_json_flag(parser)

    def run(self, options: Namespace) -> None:
        file_count = backups.restore_backup(options.file, self.build_progress_callback("files"))
        self.print_record(options, {"data_dir": str(settings.STATE_DIR), "files": file_count})
        if differing_settings := list_differing_settings():
            self.print_warning(
                f"The site ran with settings that differ here: {', '.join(differing_settings)}"
            )
