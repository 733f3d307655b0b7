from argparse import ArgumentParser, Namespace

from django.conf import settings

from collectors.errors import InputError
from monitoring.accounts import users
from monitoring.core import runtime
from monitoring.core.commands import PeakholdCommand, declare_argument, declare_subcommand
from monitoring.core.times import parse_time
from monitoring.inventory.lookup import find_any_link
from monitoring.paths.saved_paths import find_path
from monitoring.sharing import shares
from monitoring.sharing.models import Share

_ID = declare_argument("id", metavar="ID")


def _add_content_flags(parser: ArgumentParser) -> None:
    group = parser.add_mutually_exclusive_group(required=True)
    group.add_argument(
        "--link",
        nargs="+",
        action="append",
        metavar="NAME",
        help="DEVICE INTERFACE, or a named link; repeatable",
    )
    group.add_argument("--path", metavar="NAME", help="a saved path")
    for flag in ("--label", "--in-name", "--out-name"):
        parser.add_argument(flag, action="append", default=[], help="one for each link, in order")


class Command(PeakholdCommand):
    summary = "publish links or a path; list, rotate or revoke shares"
    help = "Publishes links or a path, and lists, rotates and revokes shares."

    @declare_subcommand("list")
    def list_shares(self, options: Namespace) -> None:
        """List the shares."""
        records = [shares.serialize_share(share) for share in Share.objects.all()]
        self.print_records(options, records, shares.COLUMNS)

    @declare_subcommand(
        "create",
        _add_content_flags,
        declare_argument("--title", default=""),
        declare_argument(
            "--metric", action="append", choices=shares.METRICS, help="default: traffic"
        ),
        declare_argument("--days-back", type=int, default=shares.DEFAULT_DAYS_BACK, metavar="N"),
        declare_argument("--public", action="store_true", help="list it on the public index"),
        declare_argument(
            "--group", action="append", default=[], help="only for its signed-in members"
        ),
        declare_argument("--expires", metavar="T"),
        declare_argument("--owner", metavar="USER"),
        declare_argument("--feed", action="store_true", help="include hop addresses, for peers"),
    )
    def create_share(self, options: Namespace) -> None:
        """Publish links or a path, by default at a secret URL."""
        path = find_path(options.path) if options.path else None
        if path:
            entries = shares.list_path_entries(path)
        else:
            entries = [shares.ShareEntry(find_any_link(names)) for names in options.link]
        entries = _apply_labels(entries, options)
        share_settings = shares.ShareSettings(
            options.title,
            _get_audience(options),
            users.find_groups(options.group),
            options.metric or ["traffic"],
            options.days_back,
            options.expires
            and parse_time(options.expires, runtime.get_current_time(), settings.DISPLAY_ZONE),
            options.feed,
            options.owner and users.find_user(options.owner),
        )
        self._print_share(options, shares.create_share(entries, share_settings, path=path))

    @declare_subcommand("rotate", _ID)
    def rotate_share(self, options: Namespace) -> None:
        """Give a share a new URL. The old URL stops working immediately."""
        share = shares.find_share(options.id)
        shares.rotate_share(share)
        self._print_share(options, share)

    @declare_subcommand("revoke", _ID)
    def revoke_share(self, options: Namespace) -> None:
        """Revoke a share immediately."""
        share = shares.find_share(options.id)
        shares.revoke_share(share)
        self._print_share(options, share)

    @declare_subcommand("confirm", _ID)
    def confirm_share(self, options: Namespace) -> None:
        """Confirm that a share's ports still carry the same circuits, though they have changed."""
        share = shares.find_share(options.id)
        shares.confirm_ports(share)
        self._print_share(options, share)

    def _print_share(self, options: Namespace, share: Share) -> None:
        record = shares.serialize_share(share)
        if options.json:
            self.print_json(record)
        else:
            self.print_records(options, [record], shares.COLUMNS)


def _get_audience(options: Namespace) -> str:
    if options.public:
        return "public"
    return "groups" if options.group else "link"


def _apply_labels(entries: list[shares.ShareEntry], options: Namespace) -> list[shares.ShareEntry]:
    """Apply --label, --in-name and --out-name to the first entries, in order."""
    flags = {"--label": options.label, "--in-name": options.in_name, "--out-name": options.out_name}
    for flag, values in flags.items():
        if len(values) > len(entries):
            raise InputError(f"{flag} is given {len(values)} times, for {len(entries)} links.")
    labels, in_names, out_names = map(iter, flags.values())
    return [
        shares.ShareEntry(
            entry.link,
            next(labels, entry.label),
            next(in_names, entry.in_name),
            next(out_names, entry.out_name),
        )
        for entry in entries
    ]
