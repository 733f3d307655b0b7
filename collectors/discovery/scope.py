"""The addresses that discovery may send a packet to."""

import ipaddress
import re
from collections.abc import Iterator
from dataclasses import dataclass

from collectors.errors import InputError

Network = ipaddress.IPv4Network | ipaddress.IPv6Network

MAX_SWEEP_ADDRESSES = 65_536
_MAX_PREFIXES = 1000


@dataclass(frozen=True)
class Scope:
    networks: tuple[Network, ...]

    @classmethod
    def from_text(cls, text: str) -> Scope:
        """Parse prefixes or addresses that are separated by whitespace, commas or semicolons."""
        networks = []
        for token in split_list(text):
            try:
                networks.append(ipaddress.ip_network(token))
            except ValueError:
                raise InputError(_describe_invalid_prefix(token)) from None
        if not 0 < len(networks) <= _MAX_PREFIXES:
            raise InputError(
                f"Give 1 to {_MAX_PREFIXES} prefixes that may be contacted, like 192.0.2.0/24."
            )
        return cls(tuple(dict.fromkeys(networks)))

    def __str__(self) -> str:
        return " ".join(map(str, self.networks))

    def allows_host(self, host: str) -> bool:
        """Return whether `host` is in a prefix and is unicast, not link-local or IPv4-mapped."""
        try:
            address = ipaddress.ip_address(host)
        except ValueError:
            return False
        if isinstance(address, ipaddress.IPv6Address) and (
            address.ipv4_mapped or address.is_link_local
        ):
            return False
        if address.is_multicast or address.is_unspecified or host == "255.255.255.255":
            return False
        return any(address in network for network in self.networks)

    def check_sweep_size(self) -> None:
        if sum(network.num_addresses for network in self._sweep_networks) > MAX_SWEEP_ADDRESSES:
            raise InputError(
                f"A sweep covers at most {MAX_SWEEP_ADDRESSES:,} IPv4 addresses; "
                "narrow the prefixes."
            )

    def iter_sweep_hosts(self) -> Iterator[str]:
        return (str(host) for network in self._sweep_networks for host in network.hosts())

    @property
    def _sweep_networks(self) -> list[Network]:
        """The networks to sweep. An IPv6 subnet is too large, but can still be crawled."""
        return [
            network
            for network in self.networks
            if network.version == 4 or network.num_addresses <= 256
        ]


def split_list(text: str) -> list[str]:
    return [token for token in re.split(r"[\s,;]+", text) if token]


def _describe_invalid_prefix(token: str) -> str:
    try:
        return (
            f"{token} has host bits set: did you mean {ipaddress.ip_network(token, strict=False)}?"
        )
    except ValueError:
        return f"{token!r} is not a prefix, like 192.0.2.0/24."
