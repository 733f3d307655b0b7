from argparse import Namespace

from monitoring.core.commands import PeakholdCommand, declare_subcommand
from monitoring.operations import database


class Command(PeakholdCommand):
    summary = "move the database from SQLite to PostgreSQL"
    help = "Moves the database from SQLite to PostgreSQL."

    @declare_subcommand("move")
    def move_database(self, options: Namespace) -> None:
        """Move the SQLite database into the empty database at PEAKHOLD_DATABASE_URL."""
        self.print_record(options, {"rows": database.move_to_postgresql()})
