"""The IPv4 and IPv6 addresses of a device's interfaces."""

from ipaddress import IPv4Address, IPv6Address, ip_address
from typing import NamedTuple

from collectors import mibs
from collectors.discovery.tables import TableCache
from collectors.snmp.values import Oid, Value, decode_number

IpAddress = IPv4Address | IPv6Address

_ADDRESS_BYTES = {1: 4, 2: 16, 3: 4, 4: 16}  # by InetAddressType; 3 and 4 are followed by a zone
_BROADCAST = 3
_COLUMNS = (
    mibs.IP_AD_ENT_IF_INDEX,
    mibs.IP_AD_ENT_NET_MASK,
    mibs.IP_ADDRESS_IF_INDEX,
    mibs.IP_ADDRESS_TYPE,
    mibs.IP_ADDRESS_PREFIX,
    mibs.IPV6_ADDR_PREFIX_LENGTH,
)


class InterfaceAddress(NamedTuple):
    ip: str
    ifindex: int
    prefix_length: int | None


async def find_addresses(tables: TableCache) -> list[InterfaceAddress] | None:
    """Return the addresses, or None if a walk failed and none was read."""
    await tables.load_columns(_COLUMNS)
    prefix_lengths: dict[tuple[str, int], int | None] = {}  # by address and ifIndex
    # ipAddressTable, for both families.
    for index, value in tables[mibs.IP_ADDRESS_IF_INDEX].items():
        ip = parse_inet_address(index)
        ifindex = decode_number(value)
        if ip and ifindex and tables[mibs.IP_ADDRESS_TYPE].get(index) != _BROADCAST:
            pointer = tables[mibs.IP_ADDRESS_PREFIX].get(index)
            prefix_lengths[str(ip), ifindex] = _parse_prefix_length(pointer, ip)
    # The deprecated ipAddrTable, for IPv4.
    for index, value in tables[mibs.IP_AD_ENT_IF_INDEX].items():
        ip = parse_packed_address(index[:4])
        ifindex = decode_number(value)
        if ip and ifindex:
            key = (str(ip), ifindex)
            length = _count_mask_bits(tables[mibs.IP_AD_ENT_NET_MASK].get(index))
            prefix_lengths[key] = length or prefix_lengths.get(key)
    # The obsolete IPV6-MIB.
    for index, value in tables[mibs.IPV6_ADDR_PREFIX_LENGTH].items():
        if len(index) > 16 and (ip := parse_packed_address(index[-16:])):
            key = (str(ip), index[0])
            length = decode_number(value) or 0
            prefix_lengths[key] = length if 0 < length <= 128 else prefix_lengths.get(key)
    invalid_count = sum(
        parse_inet_address(index) is None for index in tables[mibs.IP_ADDRESS_IF_INDEX]
    )
    if invalid_count:
        tables.report_problem(
            f"{invalid_count} of its IP addresses have an index that cannot be read."
        )
    if not prefix_lengths and not tables.are_complete(_COLUMNS):
        return None
    return [
        InterfaceAddress(ip, ifindex, length) for (ip, ifindex), length in prefix_lengths.items()
    ]


def parse_packed_address(octets: Oid | Value) -> IpAddress | None:
    """Return the address in 4 or 16 `octets` of an index or a value, or else None."""
    if isinstance(octets, bytes | tuple) and len(octets) in (4, 16) and max(octets) < 256:
        return ip_address(bytes(octets))
    return None


def parse_inet_address(index: Oid) -> IpAddress | None:
    """Parse an index that starts with an InetAddressType, an optional length and the octets."""
    size = _ADDRESS_BYTES.get(index[0]) if index else None
    if size is None:
        return None
    has_length = len(index) - 1 not in (size, size + 4) and index[1:2] in ((size,), (size + 4,))
    octets = index[1 + has_length :][:size]
    return parse_packed_address(octets) if len(octets) == size else None


def _parse_prefix_length(pointer: Value, ip: IpAddress) -> int | None:
    """`pointer` is the OID of a row whose last subidentifier is the length, or is 0.0."""
    if isinstance(pointer, tuple) and 0 < pointer[-1] <= ip.max_prefixlen:
        return pointer[-1]
    return None


def _count_mask_bits(mask: Value) -> int | None:
    return int.from_bytes(mask).bit_count() if isinstance(mask, bytes) and len(mask) == 4 else None
