"""Stored addresses: 128-bit integers in two 64-bit columns, with IPv4 mapped into IPv6."""

from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address

Address = IPv4Address | IPv6Address
Network = IPv4Network | IPv6Network

IPV4_MAPPED = 0xFFFF << 32
LOW_64_BITS = (1 << 64) - 1


def pack_address(address: Address | str) -> int:
    parsed = ip_address(address)
    return int(parsed) | (IPV4_MAPPED if parsed.version == 4 else 0)


def unpack_address(number: int) -> Address:
    address = IPv6Address(number)
    return address.ipv4_mapped or address


def get_network_bounds(network: Network) -> tuple[int, int]:
    """Return the packed first and last address of `network`."""
    return pack_address(network.network_address), pack_address(network.broadcast_address)
