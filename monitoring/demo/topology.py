"""The demo campus: its devices, its cables, and the traffic demands that cross them."""

from dataclasses import dataclass
from functools import cache
from ipaddress import IPv4Network
from typing import NamedTuple

GBPS = 10**9
MBPS = 10**6


class CableEnd(NamedTuple):
    device: str
    port: str

    @property
    def noise_seed(self) -> str:
        """The text is fixed, so that new values continue the stored history."""
        return f"End(device={self.device!r}, port={self.port!r})"


@dataclass(frozen=True)
class DeviceSpec:
    name: str
    location: str
    role: str
    cpu_count: int = 1
    spare_port_count: int = 0
    refresh_s: int = 0  # how long its agent caches counters

    @property
    def address(self) -> str:
        return f"127.77.0.{DEVICES.index(self) + 1}"

    @property
    def interval_s(self) -> int:
        return 20 if self.role == "router" else 0  # switches use the default intervals

    @property
    def flow_protocol(self) -> str:
        if self.role == "router":
            return "IPFIX" if self.name == "science-dmz" else "NetFlow v9"
        return "" if self.name == "boathouse" else "sFlow"

    @property
    def sampling_rate(self) -> int:
        if self.role == "router":
            return 2000
        return 1024 if self.name == "library" else 4096

    @property
    def mac(self) -> bytes:
        return bytes([2, 0, 0, 0, DEVICES.index(self) + 1, 0])


@dataclass(frozen=True)
class CableSpec:
    """A cable from a simulated device to another, or to the external network of that name."""

    local: CableEnd
    remote: CableEnd | str
    speed_bps: int
    members: tuple[str, ...] = ()  # a LAG's member ports, with the same names at both ends


class Demand(NamedTuple):
    """Traffic between two NETWORKS. `traffic_model.py` defines each `traffic_pattern`."""

    source: str
    sink: str
    traffic_pattern: str
    typical_bps: float

    @property
    def noise_seed(self) -> str:
        """The text is fixed, so that new values continue the stored history."""
        return (
            f"Demand(source={self.source!r}, sink={self.sink!r}, habit={self.traffic_pattern!r}, "
            f"typical_bps={self.typical_bps!r})"
        )


DEVICES = (
    DeviceSpec("border", "Computing Centre, room 1", "router", cpu_count=2),
    DeviceSpec("core-1", "Computing Centre, room 1", "router", cpu_count=2),
    DeviceSpec("core-2", "Medical School basement", "router", cpu_count=2),
    DeviceSpec("science-dmz", "Computing Centre, room 2", "router"),
    DeviceSpec("physics", "Physics building", "switch", spare_port_count=6),
    DeviceSpec("library", "Main Library", "switch", spare_port_count=8),
    DeviceSpec("halls", "Halls of residence", "switch", spare_port_count=5),
    DeviceSpec("engineering", "Engineering building", "switch", spare_port_count=7),
    DeviceSpec("medicine", "Medical School", "switch", spare_port_count=6),
    DeviceSpec("boathouse", "Boathouse", "switch", spare_port_count=3, refresh_s=30),
)
RESEARCH = "Research network"
INTERNET = "Internet provider"
STORAGE = "Central storage"
DETECTOR = "Detector data server"

# The networks on each building's switch: name, port speed, traffic pattern and download rate.
_ACCESS_NETWORKS = {
    "physics": [
        (DETECTOR, 25 * GBPS, "transfers", 250 * MBPS),
        ("Physics offices", GBPS, "office", 210 * MBPS),
        ("Theory cluster", 10 * GBPS, "transfers", 420 * MBPS),
    ],
    "library": [
        ("Reading room Wi-Fi", GBPS, "office", 290 * MBPS),
        ("Library desks", GBPS, "office", 90 * MBPS),
        ("Digitisation studio", GBPS, "transfers", 35 * MBPS),
    ],
    "halls": [
        ("North hall", 10 * GBPS, "evening", 1500 * MBPS),
        ("South hall", 10 * GBPS, "evening", 1300 * MBPS),
        ("Postgraduate flats", 10 * GBPS, "evening", 600 * MBPS),
    ],
    "engineering": [
        ("Teaching labs", 10 * GBPS, "office", 900 * MBPS),
        ("Engineering offices", GBPS, "office", 240 * MBPS),
        ("Wind tunnel", 10 * GBPS, "transfers", 200 * MBPS),
    ],
    "boathouse": [("Rowing club", 100 * MBPS, "evening", 9 * MBPS)],
    "medicine": [
        ("Imaging suite", 10 * GBPS, "transfers", 380 * MBPS),
        ("Clinical offices", GBPS, "office", 260 * MBPS),
        ("Lecture theatres", GBPS, "office", 170 * MBPS),
    ],
}

CABLES = (
    CableSpec(CableEnd("border", "et-0/0/0"), RESEARCH, 100 * GBPS),
    CableSpec(CableEnd("border", "xe-0/1/0"), INTERNET, 10 * GBPS),
    CableSpec(CableEnd("border", "et-0/0/1"), CableEnd("science-dmz", "Ethernet49/1"), 100 * GBPS),
    CableSpec(CableEnd("border", "et-0/0/2"), CableEnd("core-1", "Fo1/0/49"), 40 * GBPS),
    CableSpec(
        CableEnd("core-1", "Po1"), CableEnd("core-2", "Po1"), 80 * GBPS, ("Fo1/0/50", "Fo1/0/52")
    ),
    CableSpec(CableEnd("core-1", "Te1/0/1"), CableEnd("physics", "Te1/1/1"), 10 * GBPS),
    CableSpec(CableEnd("core-1", "Gi1/0/2"), CableEnd("library", "Gi1/1/1"), GBPS),
    CableSpec(CableEnd("core-1", "Te1/0/3"), CableEnd("halls", "Te1/1/1"), 10 * GBPS),
    CableSpec(CableEnd("core-2", "Te1/0/1"), CableEnd("engineering", "Te1/1/1"), 10 * GBPS),
    CableSpec(CableEnd("core-2", "Te1/0/2"), CableEnd("medicine", "Te1/1/1"), 10 * GBPS),
    CableSpec(CableEnd("halls", "Fa1/1/2"), CableEnd("boathouse", "Fa0/1"), 100 * MBPS),
    CableSpec(CableEnd("core-2", "Fo1/0/51"), STORAGE, 40 * GBPS),
    CableSpec(CableEnd("science-dmz", "Ethernet1/1"), "Transfer node 1", 100 * GBPS),
    CableSpec(CableEnd("science-dmz", "Ethernet2/1"), "Transfer node 2", 40 * GBPS),
    *(
        CableSpec(CableEnd(building, f"Port1/0/{number}"), name, speed_bps)
        for building, networks in _ACCESS_NETWORKS.items()
        for number, (name, speed_bps, _, _) in enumerate(networks, 1)
    ),
)

DEMANDS = (
    Demand(RESEARCH, "Transfer node 1", "transfers", 13 * GBPS),
    Demand("Transfer node 1", RESEARCH, "transfers", 7 * GBPS),
    Demand(RESEARCH, "Transfer node 2", "transfers", 3 * GBPS),
    Demand("Transfer node 2", RESEARCH, "transfers", 5 * GBPS),
    *(
        demand
        for networks in _ACCESS_NETWORKS.values()
        for name, _, pattern, bps in networks
        for peer, upload_ratio in [(STORAGE, 1.1) if pattern == "transfers" else (INTERNET, 0.16)]
        for demand in (
            Demand(peer, name, pattern, bps),
            Demand(name, peer, pattern, bps * upload_ratio),
        )
    ),
)

# The fault scenarios. The burst comes from the detector, and saturates the physics uplink.
BURST = Demand(DETECTOR, RESEARCH, "burst", 10.4 * GBPS)
DETECTOR_GATEWAY = "10.11.1.1"
CONGESTED = CableEnd("physics", "Te1/1/1")
FAILING_FIBRE = CableEnd("medicine", "Te1/1/1")
MICROBURSTS = CableEnd("core-1", "Gi1/0/2")
HALF_DUPLEX = CableEnd("boathouse", "Fa0/1")
# Neighbours that discovery skips, with their LLDP capabilities.
ENDPOINTS = {"Reading room Wi-Fi": ("library-ap-1", 0x30), "Physics offices": ("phone-4417", 0x24)}
POWER_OUTAGE_DEVICE = "library"


# Each network's prefix: a /24, within a /16 for each building.
NETWORKS = {
    RESEARCH: IPv4Network("192.0.2.0/24"),
    INTERNET: IPv4Network("203.0.113.0/24"),
    STORAGE: IPv4Network("10.1.1.0/24"),
    "Transfer node 1": IPv4Network("10.2.1.0/24"),
    "Transfer node 2": IPv4Network("10.2.2.0/24"),
    **{
        name: IPv4Network(f"10.{building}.{number}.0/24")
        for building, networks in enumerate(_ACCESS_NETWORKS.values(), 11)
        for number, (name, _, _, _) in enumerate(networks, 1)
    },
}


@dataclass(frozen=True)
class PortSpec:
    """A port of a simulated device."""

    end: CableEnd
    ifindex: int
    alias: str
    speed_bps: int
    peer: CableEnd | str | None  # None if nothing is plugged in
    address: str = ""
    lag: CableEnd | None = None
    lag_fraction: float = 1  # of its LAG's traffic
    is_lag: bool = False

    @property
    def has_optics(self) -> bool:
        return isinstance(self.peer, CableEnd) and self.speed_bps >= GBPS and not self.is_lag


def get_device(name: str) -> DeviceSpec:
    return next(spec for spec in DEVICES if spec.name == name)


@cache
def list_ports(device: str) -> list[PortSpec]:
    """Return the ports of `device` in ifIndex order: the cabled ports, then the spare ones."""
    ports: list[PortSpec] = []
    subnets = IPv4Network("198.51.100.0/24").subnets(new_prefix=30)
    for cable, subnet in zip(CABLES, subnets, strict=False):
        sides = (cable.local, cable.remote), (cable.remote, cable.local)
        for host_number, (end, peer) in enumerate(sides, 1):
            if not isinstance(end, CableEnd) or end.device != device:
                continue
            is_routed = isinstance(peer, CableEnd) or device not in _ACCESS_NETWORKS
            port = PortSpec(
                end,
                ifindex=len(ports) + 1,
                alias=f"To {peer.device} {peer.port}" if isinstance(peer, CableEnd) else peer,
                speed_bps=cable.speed_bps,
                peer=peer,
                address=f"{subnet[host_number]}/30" if is_routed else "",
                is_lag=bool(cable.members),
            )
            ports += [port, *_list_lag_members(port, cable.members)]
    spare_numbers = range(len(ports), len(ports) + get_device(device).spare_port_count)
    return ports + [
        PortSpec(CableEnd(device, f"Port1/0/{number}"), number + 1, "", GBPS, None)
        for number in spare_numbers
    ]


def _list_lag_members(lag: PortSpec, names: tuple[str, ...]) -> list[PortSpec]:
    """Return the ports `names`, with the ifIndexes that follow `lag`'s."""
    if not isinstance(lag.peer, CableEnd):
        return []
    return [
        PortSpec(
            CableEnd(lag.end.device, name),
            ifindex=lag.ifindex + number,
            alias=f"To {lag.peer.device} {name}",
            speed_bps=lag.speed_bps // 2,
            peer=CableEnd(lag.peer.device, name),
            lag=lag.end,
            lag_fraction=fraction,
        )
        for number, (name, fraction) in enumerate(zip(names, (0.58, 0.42), strict=False), 1)
    ]


@cache
def find_route(source: str, sink: str) -> list[tuple[PortSpec, str]]:
    """Return the ports from network `source` to `sink`, alternately with "in" and "out"."""
    ingress = next(
        port for spec in DEVICES for port in list_ports(spec.name) if port.peer == source
    )
    return _search_route(ingress, sink) or []


def _search_route(ingress: PortSpec, sink: str) -> list[tuple[PortSpec, str]] | None:
    for egress in list_ports(ingress.end.device):
        hop = [(ingress, "in"), (egress, "out")]
        if egress.peer == sink:
            return hop
        if egress != ingress and not egress.lag and isinstance(egress.peer, CableEnd):
            remote_port = next(
                port for port in list_ports(egress.peer.device) if port.end == egress.peer
            )
            if remaining_route := _search_route(remote_port, sink):
                return hop + remaining_route
    return None
