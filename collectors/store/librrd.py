"""librrd's thread-safe calls, with Python's types. Each raises RrdError with librrd's message."""

import os
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from collectors.store._librrd import ffi, lib
from collectors.store.update_text import split_arguments


class RrdError(Exception):
    pass


def create_file(path: str, start: int, step_s: int, definitions: Sequence[str]) -> None:
    """`definitions` are the DS: and RRA: arguments of `rrdtool create`."""
    arguments = [ffi.new("char[]", definition.encode()) for definition in definitions]
    if lib.rrd_create_r(os.fsencode(path), step_s, start, len(arguments), arguments):
        raise _pop_error()


def update_file(path: str, updates: str) -> None:
    """Apply space-separated TIME:VALUE:… updates, skipping those up to the file's last update."""
    text = bytearray(updates, "ascii")
    arguments = ffi.from_buffer("char *[]", split_arguments(text))
    flags = lib.RRD_SKIP_PAST_UPDATES
    if lib.rrd_updatex_r(os.fsencode(path), ffi.NULL, flags, len(arguments), arguments):
        raise _pop_error()


def fetch_rows(path: str, function: str, step_s: int, start: int, end: int) -> NDArray[np.float64]:
    """Return the rows that hold the times `start` to `end` inclusive, with a column per source.

    librrd picks the archive of `function` that best matches `step_s` and covers the range.
    """
    bounds = ffi.new("time_t[]", [start, end])
    actual_step_s = ffi.new("unsigned long *", step_s)
    source_count = ffi.new("unsigned long *")
    source_names = ffi.new("char ***")
    values = ffi.new("double **")
    if lib.rrd_fetch_r(
        os.fsencode(path),
        function.encode(),
        bounds,
        bounds + 1,
        actual_step_s,
        source_count,
        source_names,
        values,
    ):
        raise _pop_error()
    for index in range(source_count[0]):
        lib.rrd_freemem(source_names[0][index])
    lib.rrd_freemem(source_names[0])
    row_count = (bounds[1] - bounds[0]) // actual_step_s[0]
    size_bytes = row_count * source_count[0] * ffi.sizeof("double")
    # The array uses librrd's buffer without a copy, and frees it with its last view.
    buffer = ffi.buffer(ffi.gc(values[0], lib.rrd_freemem), size_bytes)
    return np.frombuffer(buffer, np.float64).reshape(row_count, source_count[0])


def read_last_update(path: str) -> int:
    timestamp: int = lib.rrd_last_r(os.fsencode(path))
    if timestamp == -1:
        raise _pop_error()
    return timestamp


def read_info(path: str) -> dict[str, Any]:
    """Return the keys and values that `rrdtool info` prints."""
    head = lib.rrd_info_r(os.fsencode(path))
    if not head:
        raise _pop_error()
    info = {}
    entry = head
    while entry:
        info[_decode_string(entry.key)] = _decode_info_value(entry)
        entry = entry.next
    lib.rrd_info_free(head)
    return info


def _decode_info_value(entry: Any) -> Any:
    match entry.type:
        case lib.RD_I_VAL:
            return entry.value.u_val
        case lib.RD_I_CNT:
            return entry.value.u_cnt
        case lib.RD_I_INT:
            return entry.value.u_int
        case _:  # only graphs return blobs
            return _decode_string(entry.value.u_str)


def _decode_string(pointer: Any) -> str:
    return os.fsdecode(ffi.string(pointer))


def _pop_error() -> RrdError:
    """librrd keeps one message per thread, and fails later updates while it is set."""
    error = RrdError(_decode_string(lib.rrd_get_error()))
    lib.rrd_clear_error()
    return error
