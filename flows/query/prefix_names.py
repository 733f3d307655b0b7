"""The operator's names for prefixes, resolved by longest prefix match."""

from collections.abc import Iterable
from functools import cached_property
from ipaddress import IPv6Address, summarize_address_range
from itertools import pairwise

import numpy as np

from flows.addresses import Network, get_network_bounds
from flows.records import Column


class PrefixNames:
    def __init__(self, named_networks: Iterable[tuple[Network, str]] = ()) -> None:
        # Each entry gives the name, or None, from its address up to the next entry's.
        starts: dict[int, str | None] = {0: None}
        enclosing: list[tuple[int, str | None]] = [(1 << 129, None)]
        ranges = sorted(
            ((get_network_bounds(network), name) for network, name in named_networks),
            key=lambda item: (item[0][0], -item[0][1]),
        )
        for (first, last), name in [*ranges, ((1 << 128, 1 << 128), "")]:
            while enclosing[-1][0] < first:
                enclosing_end, _ = enclosing.pop()
                starts[enclosing_end + 1] = enclosing[-1][1]
            starts[first] = name
            enclosing.append((last, name))
        self.starts = sorted(starts.items())[:-1]
        self.names = sorted({name for _, name in self.starts if name is not None})

    def find_names(self, hi: Column, lo: Column) -> Column:
        """Return each address's index in `names`, or -1 if it has no name."""
        firsts, name_indexes = self._search_table
        addresses = np.stack([hi, lo], axis=1).astype(">u8").view("S16")[:, 0]
        indexes: Column = name_indexes.take(firsts.searchsorted(addresses, "right") - 1)
        return indexes

    @cached_property
    def _search_table(self) -> tuple[Column, Column]:
        """Big-endian strings sort like the 128-bit addresses, for which numpy has no type."""
        indexes: dict[str | None, int] = {name: index for index, name in enumerate(self.names)}
        return (
            np.array([first.to_bytes(16) for first, _ in self.starts], "S16"),
            np.array([indexes.get(name, -1) for _, name in self.starts]),
        )

    def find_prefixes(self, name: str) -> list[tuple[int, int]]:
        """Return the bounds of the prefixes where `name` applies. "" selects unnamed addresses."""
        return [
            get_network_bounds(network)
            for (first, range_name), (stop, _) in pairwise([*self.starts, (1 << 128, None)])
            if (range_name or "").casefold() == name.casefold()
            for network in summarize_address_range(IPv6Address(first), IPv6Address(stop - 1))
        ]
