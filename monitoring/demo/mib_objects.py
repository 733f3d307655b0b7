"""The standard MIB objects of a simulated device."""

from collections.abc import Callable
from functools import partial
from ipaddress import IPv4Interface, ip_address
from typing import Any

from pysnmp.proto.rfc1902 import (
    Counter32,
    Counter64,
    Gauge32,
    Integer,
    IpAddress,
    ObjectIdentifier,
    OctetString,
    TimeTicks,
)

from collectors import mibs
from collectors.discovery import forwarding
from collectors.snmp.values import Oid

ETHERNET = 6
_VIRTUAL = 53


def build_system_objects(
    name: str, descr: str, location: str, object_id: Oid, uptime_s: Callable[[], float]
) -> dict[Oid, Any]:
    return {
        mibs.SYS_DESCR: OctetString(descr.encode()),
        mibs.SYS_OBJECT_ID: ObjectIdentifier(object_id),
        mibs.SYS_UPTIME: lambda: TimeTicks(int(uptime_s() * 100) % 2**32),
        mibs.SYS_NAME: OctetString(name.encode()),
        mibs.SYS_LOCATION: OctetString(location.encode()),
    }


def build_interface_objects(
    ifindex: int,
    *,
    name: str,
    alias: str,
    mac: bytes,
    speed_bps: int,
    is_up: bool,
    count: Callable[[str], int],
    if_type: int = ETHERNET,
) -> dict[Oid, Any]:
    """`count` returns the current value of the named counter."""
    columns: dict[Oid, Any] = {
        mibs.IF_INDEX: Integer(ifindex),
        mibs.IF_DESCR: OctetString(name.encode()),
        mibs.IF_TYPE: Integer(if_type),
        mibs.IF_MTU: Integer(9000),
        mibs.IF_SPEED: Gauge32(min(speed_bps, 2**32 - 1)),
        mibs.IF_PHYS_ADDRESS: OctetString(mac),
        mibs.IF_OPER_STATUS: Integer(int(mibs.OperStatus.UP if is_up else mibs.OperStatus.DOWN)),
        mibs.IF_LAST_CHANGE: TimeTicks(0),
        mibs.IF_NAME: OctetString(name.encode()),
        mibs.IF_HIGH_SPEED: Gauge32(speed_bps // 1_000_000),
        mibs.IF_ALIAS: OctetString(alias.encode()),
        mibs.IF_DISCONTINUITY: TimeTicks(0),
    }
    for counter, counter_columns in mibs.COUNTER_COLUMNS.items():
        # Where there is a choice of columns, the first is the 64-bit one.
        widths = (64, 32) if len(counter_columns) > 1 else (32,)
        for column, bits in zip(counter_columns, widths, strict=False):
            columns[column] = partial(_read_counter, count, counter, bits)
    return {(*column, ifindex): value for column, value in columns.items()}


def build_address_objects(ifindex: int, with_prefix: str) -> dict[Oid, Any]:
    ip_interface = IPv4Interface(with_prefix)
    return {
        (*mibs.IP_AD_ENT_IF_INDEX, *ip_interface.ip.packed): Integer(ifindex),
        (*mibs.IP_AD_ENT_NET_MASK, *ip_interface.ip.packed): IpAddress(str(ip_interface.netmask)),
    }


def build_vlan_objects(ifindex: int, number: int, mac: bytes, with_prefix: str) -> dict[Oid, Any]:
    """A routed VLAN interface. As on many switches, it has no counters."""
    columns = {
        mibs.IF_DESCR: OctetString(f"Vlan{number}"),
        mibs.IF_TYPE: Integer(_VIRTUAL),
        mibs.IF_PHYS_ADDRESS: OctetString(mac),
        mibs.IF_OPER_STATUS: Integer(int(mibs.OperStatus.UP)),
    }
    objects = {(*column, ifindex): value for column, value in columns.items()}
    return objects | build_address_objects(ifindex, with_prefix)


def build_arp_entry(ifindex: int, ip: str, mac: bytes) -> dict[Oid, Any]:
    return {(*forwarding.NET_TO_PHYSICAL, ifindex, *_encode_address(ip)): OctetString(mac)}


def build_fdb_entry(ifindex: int, vlan: int, mac: bytes) -> dict[Oid, Any]:
    bridge_port = ifindex + 1000
    return {
        (*forwarding.VLAN_FDB_PORT, vlan, *mac): Integer(bridge_port),
        (*mibs.BRIDGE_PORT_IF_INDEX, bridge_port): Integer(ifindex),
    }


def build_chassis_objects(mac: bytes) -> dict[Oid, Any]:
    return {mibs.LLDP_CHASSIS_TYPE: Integer(4), mibs.LLDP_CHASSIS_ID: OctetString(mac)}


def build_lldp_neighbour(
    ifindex: int, name: str, mac: bytes, port: str, ip: str, capabilities: int = 0x28
) -> dict[Oid, Any]:
    index = (0, ifindex, 1)
    columns = {
        4: Integer(4),  # lldpRemChassisIdSubtype: macAddress
        5: OctetString(mac),  # lldpRemChassisId
        6: Integer(5),  # lldpRemPortIdSubtype: interfaceName
        7: OctetString(port.encode()),  # lldpRemPortId
        9: OctetString(name.encode()),  # lldpRemSysName
        12: OctetString(bytes([capabilities])),  # lldpRemSysCapEnabled
    }
    objects = {(*mibs.LLDP_REMOTE, column, *index): value for column, value in columns.items()}
    if ip:
        objects[(*mibs.LLDP_REMOTE_ADDRESS, *index, *_encode_address(ip))] = Integer(2)
    return objects


def _encode_address(ip: str) -> Oid:
    """Return `ip` as a table index: its address family, its length and its octets."""
    packed = ip_address(ip).packed
    return (1 if len(packed) == 4 else 2, len(packed), *packed)


def _read_counter(count: Callable[[str], int], name: str, bits: int) -> Any:
    return (Counter64 if bits == 64 else Counter32)(count(name) % 2**bits)
