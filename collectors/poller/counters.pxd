# The C declarations of rate_calculator.py.
from libc.stdint cimport uint8_t

# Indexes in mibs.COUNTERS. An outbound counter follows its inbound one; CRC errors have none.
cdef enum:
    OCTETS = 0
    UNICAST = 2
    MULTICAST = 4
    BROADCAST = 6
    FIRST_FAULT = 8
    COUNTER_COUNT = 13

# One counter in one poll. Unless it is measured, the three numbers may be NaN.
cdef struct Delta:
    double increase
    double elapsed_s
    double rate
    uint8_t reason
    bint is_measured
    bint is_64_bit
    bint has_decreased
    bint is_reset
