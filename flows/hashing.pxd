# The C structs of grouping.py and store/heavy_hitters.py.
from libc.stdint cimport uint32_t, uint64_t

# A GroupTable, and a block of packed keys to find in it.
cdef struct Probe:
    uint64_t seed
    uint32_t mask
    uint32_t *slots
    uint64_t *keys
    Py_ssize_t group_count
    uint64_t *words
    uint32_t *hashes
    uint32_t *groups
    Py_ssize_t row_count
    bint inserts

# A column of unsigned integers. `high` is NULL, or has the upper halves of addresses.
cdef struct Values:
    const void *low
    const uint64_t *high
    int item_bytes
