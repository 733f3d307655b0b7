"""Detection of one device that responds on several addresses."""

from collections.abc import Iterable, Sequence
from ipaddress import ip_address
from typing import Any, NamedTuple

from collectors.discovery.scan import DeviceScan


class DeviceIdentity(NamedTuple):
    name: str
    chassis_ids: frozenset[str]
    macs: frozenset[str]
    addresses: frozenset[str]

    @classmethod
    def from_values(
        cls, name: str, chassis_id: str, macs: Iterable[str], addresses: Iterable[str]
    ) -> DeviceIdentity:
        """Build an identity without the values that unrelated devices share."""
        return cls(
            name=name,
            chassis_ids=frozenset({chassis_id} - {""}),
            macs=frozenset(mac for mac in macs if mac.strip("0:")),
            addresses=frozenset(filter(is_identifying_address, addresses)),
        )

    @classmethod
    def from_scan(cls, scan: DeviceScan) -> DeviceIdentity:
        macs = (interface.mac for interface in scan.interfaces)
        addresses = (address.ip for address in scan.addresses or ())
        return cls.from_values(scan.sys_name, scan.chassis_id, macs, addresses)

    def to_list(self) -> list[str | list[str]]:
        """Serialize for `ExcludedDevice.identity`. The order is part of the data format."""
        return [self.name, sorted(self.chassis_ids), sorted(self.macs), sorted(self.addresses)]

    @classmethod
    def from_list(cls, values: Sequence[Any]) -> DeviceIdentity:
        name, chassis_ids, macs, addresses = values
        return cls(
            name=name,
            chassis_ids=frozenset(chassis_ids),
            macs=frozenset(macs),
            addresses=frozenset(addresses),
        )

    def is_same_device(self, other: DeviceIdentity) -> bool:
        """Return whether the names are equal and each set that both have mostly overlaps.

        An equal name is not sufficient, because many devices have the default sysName.
        """
        pairs = (
            (self.chassis_ids, other.chassis_ids),
            (self.macs, other.macs),
            (self.addresses, other.addresses),
        )
        # Devices of one model share a few internal or virtual addresses, so require a majority.
        overlaps = [
            len(left & right) * 2 > min(len(left), len(right))
            for left, right in pairs
            if left and right
        ]
        return self.name == other.name and bool(overlaps) and all(overlaps)


def is_identifying_address(ip: str) -> bool:
    """Return whether `ip` can identify a device: not link-local, unspecified or localhost."""
    address = ip_address(ip)
    return not (address.is_link_local or address.is_unspecified or ip in ("127.0.0.1", "::1"))
