from argparse import Namespace

from monitoring.core.commands import PeakholdCommand
from monitoring.graphs.rendering import highcharts


class Command(PeakholdCommand):
    summary = "fetch Highcharts for the interactive charts"
    help = "Fetches Highcharts with npm, unless it is installed. Without it, charts are images."

    def run(self, options: Namespace) -> None:
        if message := highcharts.fetch_missing_files():
            self.print_lines(message)
