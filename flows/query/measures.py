"""What every query sums. A matrix of measures has these on its last axis."""

import numpy as np
from numpy.typing import NDArray

# VARIANCE is the sampling variance of the packets. ACCURACY has flags, which are combined by OR.
FLOWS, BYTES, PACKETS, VARIANCE, ACCURACY = range(5)
MEASURE_COUNT = 5
ORDERS = {"bytes": BYTES, "packets": PACKETS, "flows": FLOWS}
# A subtraction leaves groups that contain only rounding error. A lossy rollup may count a flow in a
# different group from its bytes, so a flow count of 0 does not identify them.
MIN_BYTES = 20

Measures = NDArray[np.float64]


def is_nonempty(sums: Measures) -> NDArray[np.bool_]:
    return (sums[:, FLOWS] > 0) | (sums[:, BYTES] >= MIN_BYTES)


def sum_measures(measures: Measures, axis: int = 0) -> Measures:
    sums: Measures = measures.sum(axis)
    sums[..., ACCURACY] = np.bitwise_or.reduce(measures[..., ACCURACY].astype(np.uint8), axis)
    return sums
