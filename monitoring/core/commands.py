"""The base of Peakhold's commands: subcommands, one-line errors, and output as a table or JSON."""

import time
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

import orjson
from django.core.management import call_command
from django.core.management.base import BaseCommand, CommandError, CommandParser

from collectors.errors import InputError

_PROGRESS_INTERVAL_S = 2

type ArgumentAdder = Callable[[ArgumentParser], object]
type Handler = Callable[[Any, Namespace], None]


class UsageError(CommandError, InputError):
    """The command line cannot be parsed."""


class _Parser(CommandParser):
    def __init__(self, **kwargs: Any) -> None:
        super().__init__(allow_abbrev=False, suggest_on_error=False, **kwargs)

    def error(self, message: str) -> NoReturn:
        # argparse lists the unrecognised values, which include the secret after a mistyped flag.
        if message.startswith("unrecognized arguments"):
            flags = [word.partition("=")[0] for word in message.split() if word.startswith("--")]
            message = f"unknown option {flags[0]}" if flags else "too many arguments"
        raise UsageError(f"{message}; see {self.prog} --help.")


@dataclass(frozen=True)
class Subcommand:
    name: str
    handler: Handler
    arguments: Sequence[ArgumentAdder]


def declare_subcommand(name: str, *arguments: ArgumentAdder) -> Callable[[Handler], Subcommand]:
    """Declare a command's method as the subcommand `name`. Its docstring is the help text.

    Each of `arguments` is a `declare_argument(...)`, or a function that adds arguments to a parser.
    Every subcommand also accepts --json.
    """
    return lambda handler: Subcommand(name, handler, arguments)


def declare_argument(*names: str, **kwargs: Any) -> ArgumentAdder:
    """Declare an argument for `declare_subcommand`, with the parameters of `add_argument`."""
    return lambda parser: parser.add_argument(*names, **kwargs)


class PeakholdCommand(BaseCommand):
    """A subclass either uses `@declare_subcommand`, or overrides `add_arguments` and `run`."""

    # Its line in `peakhold --help`, which reads it without an import: use a string literal.
    # The processes of `peakhold serve` have none, and are not listed.
    summary = ""
    requires_system_checks = ()

    def create_parser(self, prog_name: str, subcommand: str, **kwargs: Any) -> CommandParser:
        """Build the parser without Django's own flags, such as --settings and --verbosity."""
        parser = _Parser(prog=f"peakhold {subcommand}", description=self.help, **kwargs)
        parser.set_defaults(force_color=False, no_color=True)  # `execute` requires both
        self.add_arguments(parser)
        return parser

    def add_arguments(self, parser: CommandParser) -> None:
        members = vars(type(self)).values()
        declarations = [member for member in members if isinstance(member, Subcommand)]
        if not declarations:
            return
        subparsers = parser.add_subparsers(required=True, metavar="ACTION")
        for declaration in declarations:
            help_text = declaration.handler.__doc__
            subparser = subparsers.add_parser(
                declaration.name, help=help_text, description=help_text
            )
            subparser.set_defaults(handler=declaration.handler)
            add_json_flag(subparser)
            for add_argument in declaration.arguments:
                add_argument(subparser)

    def run_from_argv(self, argv: list[str]) -> None:
        """Let errors propagate to `config.cli`, which prints them all in one format."""
        call_command(self, *argv[2:])

    def handle(self, *args: Any, **options: Any) -> None:
        self.run(Namespace(**options))

    def run(self, options: Namespace) -> None:
        options.handler(self, options)

    def print_lines(self, *lines: str) -> None:
        for line in lines:
            self.stdout.write(_format_cell(line))
        self.stdout.flush()

    def print_warning(self, text: str) -> None:
        self.stderr.write(f"peakhold: {_format_cell(text)}")

    def build_progress_callback(self, unit: str) -> Callable[[int, int], None]:
        """Return a callback that takes (done_count, total_count), and prints at most every 2 s.

        A `total_count` of 0 is unknown.
        """
        printed_at = time.monotonic()

        def print_progress(done_count: int, total_count: int) -> None:
            nonlocal printed_at
            if time.monotonic() - printed_at < _PROGRESS_INTERVAL_S:
                return
            printed_at = time.monotonic()
            counts = f"{done_count:,} of {total_count:,}" if total_count else f"{done_count:,}"
            self.print_warning(f"{counts} {unit}")

        return print_progress

    def print_json(self, document: object) -> None:
        self.stdout.write(orjson.dumps(document, option=orjson.OPT_SERIALIZE_NUMPY).decode())
        self.stdout.flush()

    def print_table(self, headings: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
        lines = [headings, *([_format_cell(value) for value in row] for row in rows)]
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        for line in lines:
            self.stdout.write("  ".join(map(str.ljust, line, widths, strict=False)).rstrip())

    def print_record(self, options: Namespace, record: Mapping[str, object]) -> None:
        """Print a JSON object with --json, or else a table of one row."""
        if options.json:
            self.print_json(record)
        else:
            self.print_records(options, [record], list(record))

    def print_records(
        self, options: Namespace, records: Sequence[Mapping[str, object]], columns: Sequence[str]
    ) -> None:
        """Print a JSON array with --json, or else a table of the keys in `columns`."""
        if options.json:
            self.print_json(records)
        else:
            rows = [[record[column] for column in columns] for record in records]
            self.print_table([column.upper() for column in columns], rows)


def add_json_flag(parser: ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON instead of a table")


def add_window_flags(parser: ArgumentParser, default_start: str = "now-1h") -> None:
    parser.add_argument(
        "--from", dest="start", metavar="T", default=default_start, help="default: %(default)s"
    )
    parser.add_argument("--to", dest="end", metavar="T", default="now", help="default: now")


def _format_cell(value: object) -> str:
    if value is None:
        return "-"
    if isinstance(value, float):
        return f"{value:.6g}"
    text = " ".join(value) if isinstance(value, tuple) else str(value)
    # Text from a device can contain terminal escape sequences.
    return "".join(char if char.isprintable() else " " for char in text)
