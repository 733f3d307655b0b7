"""The MIB objects and counter rates of each simulated switch."""

import random
import time
from dataclasses import dataclass
from ipaddress import IPv4Address
from typing import NamedTuple

from benchmarks.fleet import ber
from collectors import mibs
from collectors.clock import Clock
from collectors.snmp.values import Oid

COMMUNITY = "bench"
USER = "bench"
AUTH_PASSWORD = "bench-signing"
PRIV_PASSWORD = "bench-hiding"
_SPEED_BPS = 10**9
_FAN_OUT = 8
_IS_MAC = 4
_IS_PORT_NAME = 5
_IS_BRIDGE = b"\x20"


class CounterValue(NamedTuple):
    """A counter. It starts from a base that is high enough to keep its encoded length fixed."""

    tag: int
    per_s: float


class FastClock(Clock):
    """Runs `speed` times faster from the real time `since`, equally in every process."""

    def __init__(self, speed: float, since: float) -> None:
        self._speed = speed
        self._since = since
        self._real_offset = time.time() - time.monotonic()

    def get_monotonic_time(self) -> float:
        return (time.monotonic() + self._real_offset - self._since) * self._speed

    def get_wall_time(self) -> float:
        return self._since + self.get_monotonic_time()

    def to_real_seconds(self, seconds: float) -> float:
        return seconds / self._speed


@dataclass(frozen=True)
class Fleet:
    udp_port: int
    since: float
    speed: float = 1
    devices: int = 100
    ports: int = 48
    down_port_fraction: float = 0
    site: int = 78
    # If not None, the switches form an LLDP tree, and this fraction of them does not respond.
    down_device_fraction: float | None = None

    @property
    def clock(self) -> FastClock:
        return FastClock(self.speed, self.since)

    def get_host(self, device: int) -> str:
        return f"127.{self.site}.{device // 250}.{device % 250 + 1}"

    def get_name(self, device: int) -> str:
        return f"switch-{self.site}-{device}"

    def list_down_devices(self) -> list[int]:
        """Return only leaves, because switches behind one that is down cannot be discovered."""
        leaves = [device for device in range(1, self.devices) if len(self.get_cables(device)) == 1]
        return random.Random(0).sample(
            leaves, round(self.devices * (self.down_device_fraction or 0))
        )

    def get_cables(self, device: int) -> dict[int, tuple[int, int]]:
        """Return the remote switch and port, by local port. Port 1 is the uplink."""
        children = range(device * _FAN_OUT + 1, min((device + 1) * _FAN_OUT + 1, self.devices))
        cables = {port: (child, 1) for port, child in enumerate(children, 2)}
        parent, branch = divmod(device - 1, _FAN_OUT)
        return cables | {1: (parent, branch + 2)} if device else cables

    def list_up_ports(self, device: int) -> list[int]:
        count = round(
            self.ports * (1 - self.down_port_fraction) + random.Random(-device).random() - 0.5
        )
        ports = random.Random(device).sample(range(1, self.ports + 1), self.ports)
        cabled = () if self.down_device_fraction is None else self.get_cables(device)
        return sorted(sorted(ports, key=lambda port: port not in cabled)[:count])

    def get_rates(self, device: int, ifindex: int) -> dict[str, float]:
        """Return a port's counter rates per second. 10% have discards, and 2% CRC errors."""
        rng = random.Random(f"{device}/{ifindex}")
        rates = dict.fromkeys(mibs.COUNTERS, 0.0)
        for direction in ("in", "out"):
            octets = 10 ** rng.uniform(4, 8)
            rates[f"{direction}_octets"] = octets
            rates[f"{direction}_unicast"] = octets / rng.uniform(200, 1400)
            rates[f"{direction}_multicast"] = rng.uniform(1, 50)
            rates[f"{direction}_broadcast"] = rng.uniform(1, 10)
        if rng.random() < 0.1:
            rates["out_discards"] = rng.uniform(1, 100)
        if rng.random() < 0.02:
            rates["crc_errors"] = rng.uniform(1, 5)
            rates["in_errors"] = rates["crc_errors"]
        return rates

    def build_objects(self, device: int) -> dict[Oid, bytes | CounterValue]:
        objects: dict[Oid, bytes | CounterValue] = {
            mibs.SYS_DESCR: ber.encode_tlv(ber.STRING, b"Benchmark switch"),
            mibs.SYS_OBJECT_ID: ber.encode_oid((1, 3, 6, 1, 4, 1, 32473, 3)),
            mibs.SYS_UPTIME: CounterValue(ber.TIMETICKS, 100),
            mibs.SYS_NAME: ber.encode_tlv(ber.STRING, self.get_name(device).encode()),
            mibs.IF_NUMBER: ber.encode_number(self.ports),
            mibs.IF_TABLE_LAST_CHANGE: ber.encode_number(0, ber.TIMETICKS),
            (*mibs.HR_PROCESSOR_LOAD, 1): ber.encode_number(17),
        }
        up = self.list_up_ports(device)
        for ifindex in range(1, self.ports + 1):
            columns = _build_port_columns(
                ifindex, self.get_rates(device, ifindex) if ifindex in up else None
            )
            objects |= {(*column, ifindex): value for column, value in columns.items()}
        return (
            objects
            if self.down_device_fraction is None
            else objects | self._build_lldp_objects(device)
        )

    def _build_lldp_objects(self, device: int) -> dict[Oid, bytes | CounterValue]:
        objects: dict[Oid, bytes | CounterValue] = {
            mibs.LLDP_CHASSIS_TYPE: ber.encode_number(_IS_MAC),
            mibs.LLDP_CHASSIS_ID: _encode_chassis_id(device),
            (
                *mibs.IP_AD_ENT_IF_INDEX,
                *IPv4Address(self.get_host(device)).packed,
            ): ber.encode_number(1),
        }
        for ifindex in range(1, self.ports + 1):
            objects[*mibs.LLDP_LOCAL_PORT_ID, ifindex] = _encode_port_name(ifindex)
        for ifindex, (other, remote_port) in self.get_cables(device).items():
            columns = {
                4: ber.encode_number(_IS_MAC),
                5: _encode_chassis_id(other),
                6: ber.encode_number(_IS_PORT_NAME),
                7: _encode_port_name(remote_port),
                9: ber.encode_tlv(ber.STRING, self.get_name(other).encode()),
                12: ber.encode_tlv(ber.STRING, _IS_BRIDGE),
            }
            row = (0, ifindex, 1)
            address = IPv4Address(self.get_host(other)).packed
            objects |= {
                (*mibs.LLDP_REMOTE, column, *row): value for column, value in columns.items()
            }
            objects[*mibs.LLDP_REMOTE_ADDRESS, *row, 1, 4, *address] = ber.encode_number(2)
        return objects


def _encode_chassis_id(device: int) -> bytes:
    return ber.encode_tlv(ber.STRING, b"\2\0" + device.to_bytes(4))


def _encode_port_name(ifindex: int) -> bytes:
    return ber.encode_tlv(ber.STRING, b"Gi1/0/%d" % ifindex)


def _build_port_columns(
    ifindex: int, rates: dict[str, float] | None
) -> dict[Oid, bytes | CounterValue]:
    columns: dict[Oid, bytes | CounterValue] = {
        mibs.IF_DESCR: ber.encode_tlv(ber.STRING, b"GigabitEthernet1/0/%d" % ifindex),
        mibs.IF_NAME: _encode_port_name(ifindex),
        mibs.IF_TYPE: ber.encode_number(6),
        mibs.IF_SPEED: ber.encode_number(_SPEED_BPS, ber.GAUGE),
        mibs.IF_HIGH_SPEED: ber.encode_number(_SPEED_BPS // 10**6, ber.GAUGE),
        mibs.IF_OPER_STATUS: ber.encode_number(
            mibs.OperStatus.UP if rates else mibs.OperStatus.DOWN
        ),
        mibs.IF_LAST_CHANGE: ber.encode_number(1234, ber.TIMETICKS),
        mibs.IF_DISCONTINUITY: ber.encode_number(0, ber.TIMETICKS),
    }
    for counter, counter_columns in mibs.COUNTER_COLUMNS.items():
        tag = ber.COUNTER64 if len(counter_columns) > 1 else ber.COUNTER32
        columns[counter_columns[0]] = (
            CounterValue(tag, rates[counter])
            if rates and rates[counter]
            else ber.encode_number(0, tag)
        )
    return columns
