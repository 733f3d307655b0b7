# cython: wraparound=False
"""Turns samples into the TIME:VALUE:… arguments of librrd's update call."""

import cython
import numpy as np
import orjson
from cython.cimports.array_types import ConstFloat64Matrix, ConstInt64Array, Float64Matrix
from cython.cimports.libc.math import NAN, isnan
from cython.cimports.libc.string import memchr, memcmp, strlen
from numpy.typing import NDArray

from collectors.store.samples import Samples


@cython.final
@cython.cclass
class UpdateBuilder:
    """Each method takes one owner's `rows` of the samples, and one file's `columns`."""

    _starts: ConstInt64Array
    _ends: ConstInt64Array
    _values: ConstFloat64Matrix

    def __init__(self, samples: Samples) -> None:
        self._starts = np.ascontiguousarray(samples.starts, np.int64)
        self._ends = np.ascontiguousarray(samples.ends, np.int64)
        self._values = np.ascontiguousarray(samples.values, np.float64)

    def has_value(self, rows: slice, columns: slice, must_be_positive: cython.bint) -> bool:
        first_row: cython.Py_ssize_t = rows.start
        stop_row: cython.Py_ssize_t = rows.stop
        first_column: cython.Py_ssize_t = columns.start
        stop_column: cython.Py_ssize_t = columns.stop
        row: cython.Py_ssize_t
        column: cython.Py_ssize_t
        for row in range(first_row, stop_row):
            for column in range(first_column, stop_column):
                value: cython.double = self._values[row, column]
                if value > 0 if must_be_positive else not isnan(value):
                    return True
        return False

    def build_updates(self, rows: slice, columns: slice) -> str:
        """Return updates of (time, values…, known). The time before each sample is unknown."""
        first_row: cython.Py_ssize_t = rows.start
        stop_row: cython.Py_ssize_t = rows.stop
        first_column: cython.Py_ssize_t = columns.start
        source_count: cython.Py_ssize_t = columns.stop - first_column
        matrix = np.empty((2 * (stop_row - first_row), source_count + 2))
        updates: Float64Matrix = matrix
        count: cython.Py_ssize_t = 0
        row: cython.Py_ssize_t
        source: cython.Py_ssize_t
        for row in range(first_row, stop_row):
            if row == first_row or self._starts[row] != self._ends[row - 1]:
                updates[count, 0] = self._starts[row]
                for source in range(source_count):
                    updates[count, 1 + source] = NAN
                updates[count, 1 + source_count] = 0
                count = _append_update(cython.address(updates[count, 0]), count, source_count + 2)
            is_known: cython.bint = False
            updates[count, 0] = self._ends[row]
            for source in range(source_count):
                updates[count, 1 + source] = self._values[row, first_column + source]
                is_known |= not isnan(updates[count, 1 + source])
            updates[count, 1 + source_count] = is_known
            count = _append_update(cython.address(updates[count, 0]), count, source_count + 2)
        return format_updates(matrix[:count])


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _append_update(
    update: cython.p_double, index: cython.Py_ssize_t, width: cython.Py_ssize_t
) -> cython.Py_ssize_t:
    """Return the number of updates, given that `update` is row `index` of their matrix.

    librrd fills the time up to each update, so a run of equal values needs only its last.
    """
    if index and not memcmp(update + 1, update + 1 - width, (width - 1) * 8):
        update[-width] = update[0]
        return index
    return index + 1


def format_updates(updates: NDArray[np.float64]) -> str:
    """Format rows of (time, values…) as space-separated librrd arguments."""
    document: bytes = orjson.dumps(updates, option=orjson.OPT_SERIALIZE_NUMPY)
    text: bytearray = bytearray(len(document))  # no token grows
    source: cython.p_char = document
    target: cython.p_char = text
    length: cython.Py_ssize_t = 0
    offset: cython.Py_ssize_t = 2  # past "[["
    end: cython.Py_ssize_t = len(document) - 2
    while offset < end:
        character: cython.char = source[offset]
        offset += 1
        if character == ord("]"):
            character = ord(" ")
            offset += 2  # the rest of "],["
        elif character == ord("n"):
            character = ord("U")
            offset += 3  # the rest of "null"
        # Arithmetic, since a branch at each comma would be mispredicted.
        target[length] = character + (character == ord(",")) * (ord(":") - ord(","))
        length += 1
    result: str = target[:length].decode("ascii")
    return result


def split_arguments(text: bytearray) -> bytearray:
    """Replace each space in `text` with NUL, and return a C array of pointers to its words."""
    word: cython.p_char = text
    end: cython.p_char = word + len(text)  # a bytearray has a NUL there
    space: cython.p_char = word
    word_count: cython.Py_ssize_t = 1
    while space := cython.cast(cython.p_char, memchr(space, ord(" "), end - space)):
        space[0] = 0
        word_count += 1
    pointers: bytearray = bytearray(word_count * cython.sizeof(cython.p_char))
    words: cython.pp_char = cython.cast(cython.pp_char, cython.cast(cython.p_char, pointers))
    for index in range(word_count):
        words[index] = word
        word += strlen(word) + 1
    return pointers
