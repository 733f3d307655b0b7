"""The bounds on how fast a 32-bit counter can wrap, and the polling intervals that they allow."""

from collectors.poller.targets import MIN_INTERVAL_S
from collectors.store.layout import STEP_S, floor_to_step

WRAP = 2**32
MIN_FRAME_BYTES = 64
MIN_FRAME_LINE_BITS = 84 * 8  # with its preamble and the inter-frame gap
# A jumbo frame, whatever ifMtu says: many agents give the IP MTU of a port that switches more.
MAX_FRAME_BYTES = 9300
# For a port that reports no speed, or carries more than the speed that it reports.
UNKNOWN_LINE_BPS = 1e11
SPEED_TOLERANCE = 1.1
_MAX_POLL_JITTER_S = 9.0
MAX_COUNTER_AGE_S = 3.5  # in an agent that does not count as caching


def compute_max_safe_interval(line_bps: float | None) -> float:
    """The longest interval in seconds, with an allowance for jitter, that excludes a wrap."""
    wrap_s = WRAP * 8 / (line_bps or UNKNOWN_LINE_BPS)
    return wrap_s - _MAX_POLL_JITTER_S - MAX_COUNTER_AGE_S


def limit_interval(interval_s: int, line_bps: float | None) -> int:
    """`interval_s`, shortened as far as 32-bit octet counters need it and polling allows."""
    safe_s = compute_max_safe_interval(line_bps)
    return (
        interval_s if interval_s <= safe_s else max(MIN_INTERVAL_S, floor_to_step(safe_s, STEP_S))
    )
