"""The window size and loss rate that one TCP flow requires on a path."""

from typing import NamedTuple

MATHIS_C = 0.7
DEFAULT_WINDOW_BYTES = 4 << 20  # Linux's maximum send buffer without tuning
ETHERNET_MTU = 1500
JUMBO_MTU = 9000
# IP and TCP headers, with the timestamps option.
_IPV4_HEADER_BYTES = 52
_IPV6_HEADER_BYTES = 72


class TcpOverrides(NamedTuple):
    """The values that the user entered in place of the path's own."""

    rate_bps: float | None = None
    rtt_ms: float | None = None
    mss_bytes: int | None = None
    window_bytes: int | None = None


class TcpRequirements(NamedTuple):
    rate_bps: float
    rtt_ms: float
    mss_bytes: int
    window_bytes: int

    @property
    def required_window_bytes(self) -> int:
        """The bandwidth-delay product."""
        return round(self.rate_bps * self.rtt_ms / 8000)

    @property
    def max_rate_bps(self) -> float:
        """The limit that `window_bytes` sets."""
        return self.window_bytes * 8000 / self.rtt_ms

    @property
    def packets_per_loss(self) -> float:
        """The minimum for `rate_bps`, by Mathis et al.: rate = MSS / RTT * C / sqrt(loss)."""
        return (self.rate_bps * self.rtt_ms / 8000 / self.mss_bytes / MATHIS_C) ** 2

    def compute_rate_bps(self, loss_fraction: float) -> float:
        return float(self.mss_bytes * 8000 / self.rtt_ms * MATHIS_C / loss_fraction**0.5)


def compute_mss(mtu: int | None, *, is_ipv6: bool) -> int:
    """Routers count their own headers in `mtu`, so it is rounded down to a standard host MTU."""
    mtu = mtu or ETHERNET_MTU
    host_mtu = JUMBO_MTU if mtu >= JUMBO_MTU else min(mtu, ETHERNET_MTU)
    return host_mtu - (_IPV6_HEADER_BYTES if is_ipv6 else _IPV4_HEADER_BYTES)
