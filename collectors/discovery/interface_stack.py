"""The interface stack (ifStackTable) and LAG membership."""

import re
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from collectors import mibs
from collectors.discovery.interfaces import Interface
from collectors.discovery.tables import TableCache
from collectors.snmp.values import decode_number

_COLUMNS = (mibs.IF_STACK_STATUS, mibs.LAG_ATTACHED_TO, mibs.LAG_SELECTED_FOR)
# Cisco and HPE give a LAG the same ifType as a VLAN.
_LAG_NAME = re.compile(r"(po|port-channel|bundle-ether|trk|bond|eth-trunk) ?\d+", re.IGNORECASE)


class StackEntry(NamedTuple):
    upper: int
    lower: int
    is_lag: bool


async def find_stack_entries(
    tables: TableCache, interfaces: Sequence[Interface]
) -> list[StackEntry] | None:
    """Return the (upper, lower) ifIndex pairs, or None if a walk was incomplete."""
    await tables.load_columns(_COLUMNS)
    if not tables.are_complete(_COLUMNS):
        return None
    by_ifindex = {interface.ifindex: interface for interface in interfaces}
    stacked = {(index[0], index[1]) for index in tables[mibs.IF_STACK_STATUS] if len(index) == 2}
    # A member that is down has no attached aggregator, but may still have a selected one.
    aggregators = {
        index[0]: lag
        for column in (mibs.LAG_SELECTED_FOR, mibs.LAG_ATTACHED_TO)
        for index, value in tables[column].items()
        if (lag := decode_number(value))
    }
    aggregated = {(lag, member) for member, lag in aggregators.items()}
    pairs = {
        (upper, lower)
        for upper, lower in stacked | aggregated
        if upper != lower and upper in by_ifindex and lower in by_ifindex
    }
    lower_layers = defaultdict(list)
    for upper, lower in pairs:
        lower_layers[upper].append(lower)

    def is_lag(ifindex: int) -> bool:
        return by_ifindex[ifindex].if_type == mibs.LAG_TYPE or bool(
            _LAG_NAME.fullmatch(by_ifindex[ifindex].name)
        )

    def is_physical(ifindex: int) -> bool:
        return by_ifindex[ifindex].if_type in mibs.ETHERNET_TYPES and not is_lag(ifindex)

    members = set()
    for upper, lower in pairs:
        # Junos stacks logical units: ae0.0 is above ae0 and xe-0/0/0.0, which is above xe-0/0/0.
        lag = upper
        if "." in by_ifindex[upper].name:
            lag = next(filter(is_lag, lower_layers.get(upper, ())), upper)
        physical_ports = (
            [lower]
            if is_physical(lower)
            else list(filter(is_physical, lower_layers.get(lower, ())))
        )
        is_aggregate = is_lag(lag) or (upper, lower) in aggregated
        if is_aggregate and not is_lag(lower) and len(physical_ports) == 1:
            members.add((lag, physical_ports[0]))
    return [StackEntry(*pair, pair in members) for pair in sorted(pairs | members)]
