"""Selects one owner's records from a device's polls, without copying the others'."""

from collections.abc import Sequence

import cython
from cython.cimports.libc.stdint import uint32_t
from cython.cimports.libc.string import memcpy


def filter_polls(
    polls: Sequence[tuple[int, bytes]], record_size: cython.Py_ssize_t, owner: uint32_t
) -> list[tuple[int, bytes]]:
    """Return an (end, record) pair for each record that begins with `owner`."""
    if record_size < 4:
        raise ValueError(f"record_size must be at least 4, got {record_size}.")
    matches = []
    records: bytes
    record_owner: uint32_t = 0
    index: cython.Py_ssize_t
    for end, records in polls:
        content: cython.p_const_char = records
        for index in range(len(records) // record_size):
            memcpy(cython.address(record_owner), content + index * record_size, 4)
            if record_owner == owner:
                matches.append((end, records[index * record_size : (index + 1) * record_size]))
    return matches
