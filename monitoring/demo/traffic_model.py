"""The demo's traffic as a function of time, shared by the agents, exporters and backfill."""

import zlib
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from collectors.mibs import COUNTERS
from collectors.store.layout import DAY_S, HOUR_S
from monitoring.demo import topology
from monitoring.demo.topology import CableEnd, Demand

Floats = NDArray[np.float64]

BURST_BEFORE_FIRST_START_S = 3 * HOUR_S
BURST_DURATION_S = 160
_FIBRE_DEGRADATION_S = 5 * DAY_S
PACKET_BYTES = {"office": 900, "evening": 1250, "transfers": 6200, "burst": 8900}


def generate_noise(seed: str, times: Floats, period_s: float) -> Floats:
    """Return smooth noise between -1 and 1, which is deterministic for a `seed` and a time."""
    cell, fraction = np.divmod(times / period_s, 1)
    key = zlib.crc32(f"{seed}/{period_s}".encode()) << 32
    first = int(cell.min())
    mixed = np.arange(first, int(cell.max()) + 2, dtype=np.uint64) + np.uint64(key)
    # SplitMix64's constants hash each period's index to a value, which is then interpolated.
    for multiplier in (0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB):
        mixed *= np.uint64(multiplier)
        mixed ^= mixed >> np.uint64(31)
    lattice = mixed / 2**63 - 1
    index = cell.astype(np.int64) - first
    blended: Floats = lattice[index] * (1 - fraction) + lattice[index + 1] * fraction
    return blended


@dataclass(frozen=True)
class TrafficModel:
    first_start: int
    utc_offset_s: int

    @property
    def burst_at(self) -> int:
        """The start of the first burst, which repeats daily."""
        return (self.first_start - BURST_BEFORE_FIRST_START_S) // 60 * 60

    def compute_counter_rates(self, times: Floats) -> dict[CableEnd, Floats]:
        """Return each connected port's rates: a row per time, and a column for each of COUNTERS."""
        return self._route_demands(times)[0]

    def compute_packet_rates(self, times: Floats) -> dict[Demand, Floats]:
        """Return each demand's delivered packets/s, after discards."""
        return self._route_demands(times)[1]

    def _route_demands(self, times: Floats) -> tuple[dict[CableEnd, Floats], dict[Demand, Floats]]:
        packet_rates = {}
        rates = {
            port.end: np.zeros((len(COUNTERS), len(times)))
            for spec in topology.DEVICES
            for port in topology.list_ports(spec.name)
            if port.peer
        }
        patterns = self._compute_daily_patterns(times)
        for demand in (*topology.DEMANDS, topology.BURST):
            octets = self._compute_offered_bps(demand, times, patterns) / 8
            route = topology.find_route(demand.source, demand.sink)
            # Excess traffic is discarded at the first saturated port.
            for port, direction in route:
                available_octets = (
                    port.speed_bps / 8 * 0.985
                    - rates[port.end][COUNTERS.index(f"{direction}_octets")]
                )
                excess = np.maximum(octets - available_octets, 0)
                octets = octets - excess
                if direction == "out":
                    rates[port.end][COUNTERS.index("out_discards")] += (
                        excess / PACKET_BYTES[demand.traffic_pattern]
                    )
            packets = packet_rates[demand] = octets / PACKET_BYTES[demand.traffic_pattern]
            for port, direction in route:
                rates[port.end][COUNTERS.index(f"{direction}_octets")] += octets
                rates[port.end][COUNTERS.index(f"{direction}_unicast")] += packets
        for member in (
            port for spec in topology.DEVICES for port in topology.list_ports(spec.name)
        ):
            if member.lag:
                rates[member.end] = rates[member.lag] * member.lag_fraction
        self._add_nonunicast_and_faults(rates, times)
        return {end: port_rates.T for end, port_rates in rates.items()}, packet_rates

    def compute_cpu_percent(self, device: str, cpu_number: int, times: Floats) -> Floats:
        seed = f"{device} cpu {cpu_number}"
        variable_percent = (
            self._compute_daily_patterns(times)["office"] * 12
            + generate_noise(seed, times, 60) * 3
            + generate_noise(seed, times, 1800) * 3
        )
        if device == "physics":
            variable_percent += self._is_bursting(times) * 55
        percent: Floats = (variable_percent + 9 + 7 * (cpu_number % 2)).round()
        return percent

    def compute_fabric_percent(self, device: str, times: Floats) -> Floats:
        percent: Floats = (
            4
            + self._compute_daily_patterns(times)["office"] * 9
            + generate_noise(device, times, 300) * 2
        ).round()
        return percent

    def compute_optical_dbm(self, end: CableEnd, is_received: bool, times: Floats) -> Floats:
        seed = f"{end.noise_seed} {is_received}"
        level = (
            -2.2
            + generate_noise(seed, times, 1e10) * 0.6
            + generate_noise(seed, times, DAY_S / 2) * 0.08
        )
        if is_received:
            level -= 2.5
        if is_received and end == topology.FAILING_FIBRE:
            level -= self._compute_degradation(times) * (
                10.5
                + generate_noise(seed, times, 60) ** 8 * 2.5
                + generate_noise(seed, times, 3000) * 0.4
            )
        rounded: Floats = level.round(2)
        return rounded

    def _compute_degradation(self, times: Floats) -> Floats:
        """Return the failing fibre's degradation, which rises from 0 to 1 at the first start."""
        return ((times - self.first_start) / _FIBRE_DEGRADATION_S + 1).clip(0, 1)

    def _compute_daily_patterns(self, times: Floats) -> dict[str, Floats]:
        local_times = times + self.utc_offset_s
        hour = local_times % DAY_S / HOUR_S
        is_weekend = (local_times // DAY_S + 3) % 7 >= 5

        def compute_daily_peak(centre: float, width: float) -> Floats:
            bump: Floats = np.exp(-((((hour - centre + 12) % 24 - 12) / width) ** 2))
            return bump

        working_hours = (compute_daily_peak(10.8, 2.4) + compute_daily_peak(15.2, 2.7)) * np.where(
            is_weekend, 0.45, 1
        )
        return {
            "office": 0.14 + working_hours,
            "evening": 0.13
            + compute_daily_peak(21.5, 3.2) * 1.15
            + compute_daily_peak(13, 4) * 0.45,
        }

    def _compute_offered_bps(
        self, demand: Demand, times: Floats, patterns: dict[str, Floats]
    ) -> Floats:
        seed = f"{demand.source}>{demand.sink}"
        if demand.traffic_pattern == "burst":
            burst_bps = demand.typical_bps * (1 + generate_noise(seed, times, 20) * 0.06)
            return np.asarray(self._is_bursting(times) * burst_bps)
        fast_noise = generate_noise(seed, times, 20)
        jitter = np.exp(
            fast_noise * 0.16
            + fast_noise**9 * 0.3
            + generate_noise(seed, times, 700) * 0.13
            + generate_noise(seed, times, 30_000) * 0.12
        )
        if demand.traffic_pattern == "transfers":
            transfer_activity = (
                generate_noise(seed, times, 2600) * 5 + generate_noise(seed, times, 20_000) * 3
            ).clip(0, 1)
            shape: Floats = 0.12 + transfer_activity * 1.5
        else:
            shape = patterns[demand.traffic_pattern]
        offered: Floats = demand.typical_bps * shape * jitter
        return offered

    def _is_bursting(self, times: Floats) -> NDArray[np.bool_]:
        return (times >= self.burst_at) & ((times - self.burst_at) % DAY_S < BURST_DURATION_S)

    def _add_nonunicast_and_faults(self, rates: dict[CableEnd, Floats], times: Floats) -> None:
        background = 1 + generate_noise("chatter", times, 120) * 0.3
        for port_rates in rates.values():
            for name, per_s in (("multicast", 40), ("broadcast", 9)):
                for direction in ("in", "out"):
                    port_rates[COUNTERS.index(f"{direction}_{name}")] = background * per_s
        degradation = self._compute_degradation(times) ** 3
        error_rate = (
            degradation
            * 14
            * np.exp(
                generate_noise("fibre", times, 20) * 0.6
                + generate_noise("fibre", times, 3000) * 0.7
            )
        ).round() / 20
        for name in ("in_errors", "crc_errors"):
            rates[topology.FAILING_FIBRE][COUNTERS.index(name)] = error_rate
        microbursts = np.maximum(generate_noise("microbursts", times, 20) - 0.72, 0)
        rates[topology.MICROBURSTS][COUNTERS.index("out_discards")] += (
            microbursts * 900
        ).round() / 20
