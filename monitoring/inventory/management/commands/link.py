from argparse import Namespace
from typing import Any

from django.conf import settings

from monitoring.core import runtime
from monitoring.core.commands import PeakholdCommand, declare_argument, declare_subcommand
from monitoring.core.times import parse_time
from monitoring.inventory import dependents, links
from monitoring.inventory.lookup import find_device, find_link, find_port
from monitoring.inventory.models import Link, Port
from monitoring.inventory.serializers import serialize_link

_COLUMNS = ("id", "name", "ports")
_NAME = declare_argument("name", metavar="NAME")
_PORT_FLAG: dict[str, Any] = {"nargs": 2, "metavar": ("DEVICE", "INTERFACE")}


class Command(PeakholdCommand):
    summary = "create a named link from ports, or move a link to another port"
    help = "Manages named links: sums of ports, and circuits that have moved between ports."

    @declare_subcommand("list")
    def list_links(self, options: Namespace) -> None:
        """List the named links."""
        self._print_links(options, *Link.objects.filter(port=None).order_by("name"))

    @declare_subcommand(
        "create",
        _NAME,
        declare_argument("--port", action="append", default=[], help="repeatable", **_PORT_FLAG),
        declare_argument(
            "--reversed-port",
            action="append",
            default=[],
            help="a port whose outbound traffic is the link's inbound",
            **_PORT_FLAG,
        ),
    )
    def create_link(self, options: Namespace) -> None:
        """Create a named link that sums ports."""
        members = [(_find_named_port(*names), False) for names in options.port]
        members += [(_find_named_port(*names), True) for names in options.reversed_port]
        self._print_links(options, links.create_link(options.name, members))

    @declare_subcommand(
        "move",
        declare_argument("--from", dest="old", required=True, **_PORT_FLAG),
        declare_argument("--to", dest="new", required=True, **_PORT_FLAG),
        declare_argument(
            "--at", metavar="T", default="now", help="the time of the move (default: now)"
        ),
        declare_argument(
            "--remote-end",
            action="store_true",
            help="the new port is at the other end of the circuit, and no adjacency shows that",
        ),
        declare_argument(
            "--link", metavar="NAME", help="a named link; default: the port's own link"
        ),
        declare_argument(
            "--name", default="", help="for a port's own link; default: its description"
        ),
    )
    def move_link(self, options: Namespace) -> None:
        """Move a link to another port, with its history."""
        device_name, interface_name = options.old
        old_port = find_port(find_device(device_name, includes_removed=True), interface_name)
        new_port = _find_named_port(*options.new)
        moved_at = parse_time(options.at, runtime.get_current_time(), settings.DISPLAY_ZONE)
        link = find_link(options.link) if options.link else old_port.link
        links.move_link(
            link, old_port, new_port, moved_at, options.name, is_remote_end=options.remote_end
        )
        self._print_links(options, link)

    @declare_subcommand("rename", _NAME, declare_argument("new_name", metavar="NEW_NAME"))
    def rename_link(self, options: Namespace) -> None:
        """Rename a named link."""
        link = find_link(options.name)
        links.rename_link(link, options.new_name)
        self._print_links(options, link)
        if link_dependents := dependents.list_link_dependents([link.pk]):
            self.print_warning(
                f"{link} is used by {dependents.format_dependents(link_dependents)}."
            )

    @declare_subcommand(
        "delete",
        _NAME,
        declare_argument(
            "--force", action="store_true", help="even if a share, a rule or a report uses it"
        ),
    )
    def delete_link(self, options: Namespace) -> None:
        """Delete a named link. Its ports keep their own history."""
        link = find_link(options.name)
        record = serialize_link(link)
        links.delete_link(link, force=options.force)
        self.print_records(options, [record], _COLUMNS)

    def _print_links(self, options: Namespace, *rows: Link) -> None:
        self.print_records(options, [serialize_link(link) for link in rows], _COLUMNS)


def _find_named_port(device_name: str, interface_name: str) -> Port:
    return find_port(find_device(device_name), interface_name)
