import sys
from argparse import Namespace

from collectors.errors import InputError
from monitoring.core.commands import PeakholdCommand, declare_argument, declare_subcommand
from monitoring.paths.models import Peer
from monitoring.paths.peers import client

_COLUMNS = ("name", "host", "links", "fetched_at", "problem")


class Command(PeakholdCommand):
    summary = "subscribe to another Peakhold's feed"
    help = "Subscribes to the feeds of other Peakhold sites, so that paths show their links."

    @declare_subcommand("list")
    def list_peers(self, options: Namespace) -> None:
        """List the peers."""
        self._print_peers(options)

    @declare_subcommand(
        "add",
        declare_argument("name", metavar="NAME"),
        declare_argument("url", nargs="?", metavar="URL", help="a secret; default: standard input"),
    )
    def add_peer(self, options: Namespace) -> None:
        """Subscribe to a feed, and fetch its latest samples."""
        peer = client.add_peer(options.name, options.url or sys.stdin.readline())
        client.fetch_feed(peer)
        self._print_peers(options)

    @declare_subcommand("remove", declare_argument("name", metavar="NAME"))
    def remove_peer(self, options: Namespace) -> None:
        """Unsubscribe from a feed, and delete its fetched samples."""
        peer = Peer.objects.filter(name=options.name).first()
        if not peer:
            raise InputError(f"There is no peer {options.name!r}; see peakhold peer list.")
        client.remove_peer(peer)
        self._print_peers(options)

    def _print_peers(self, options: Namespace) -> None:
        records = [_serialize_peer(peer) for peer in Peer.objects.order_by("name")]
        self.print_records(options, records, _COLUMNS)


def _serialize_peer(peer: Peer) -> dict[str, object]:
    return {
        "name": peer.name or None,
        "host": peer.host or None,
        "links": peer.links.count(),
        "fetched_at": peer.fetched_at or None,
        "problem": peer.problem or None,
    }
