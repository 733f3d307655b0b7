"""Even distribution of per-device work over a period."""

_GOLDEN_RATIO = 0.6180339887498949


def compute_jitter(device_id: int) -> float:
    """Return a fraction in [0, 1). Consecutive IDs form a low-discrepancy sequence."""
    return device_id * _GOLDEN_RATIO % 1
