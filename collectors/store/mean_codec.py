"""The encoding of archived 5-minute rows. A frame's codes have a row for each RRD column.

A mean is rounded to 5 significant digits (within 0.005%), and stored as its ordinal among such
numbers. Codes 0 and 1 are unknown and zero. The last row of codes is the seconds measured.
"""

from compression import zstd

import cython
import numpy as np
from cython.cimports.array_types import (
    ConstFloat64Array,
    ConstInt32Matrix,
    Float64Matrix,
    Int32Array,
)
from cython.cimports.libc.stdint import int32_t, int64_t, uint32_t
from numpy.typing import NDArray

from collectors.store.layout import FIVE_MINUTES_S, TRAFFIC

COLUMN_COUNT = len(TRAFFIC.sources) + 1
_UNKNOWN_CODE = 0
_ZERO_CODE = 1
_FIRST_CODE = 2
_MIN_MANTISSA = 10_000
_MANTISSA_COUNT = 90_000
_MIN_EXPONENT = -6
# By decade, up to the largest double.
_DECADE_SCALES = 10.0 ** np.arange(_MIN_EXPONENT, 309) / _MIN_MANTISSA


def encode_rows(values: NDArray[np.float64]) -> NDArray[np.int32]:
    """Encode and transpose RRD rows, whose last column is the measured fraction."""
    means = values[:, :-1].T
    is_positive = means >= 10.0**_MIN_EXPONENT
    positive = np.where(is_positive, means, 1)
    exponent = np.floor(np.log10(positive))
    mantissa = np.rint(positive / 10.0**exponent * _MIN_MANTISSA)
    codes = _FIRST_CODE + (exponent - _MIN_EXPONENT) * _MANTISSA_COUNT + mantissa - _MIN_MANTISSA
    codes = np.select([is_positive, np.isnan(means)], [codes, _UNKNOWN_CODE], _ZERO_CODE)
    known_s = np.rint(np.nan_to_num(values[:, -1]) * FIVE_MINUTES_S)
    return np.vstack((codes, known_s)).astype(np.int32)


@cython.wraparound(False)
@cython.boundscheck(False)
def decode_rows(
    codes: ConstInt32Matrix,
    first_row: cython.Py_ssize_t,
    total: Float64Matrix,
    known_s: Float64Matrix,
) -> None:
    """Write the measured rows from `first_row` into `total` and `known_s`, and skip the others."""
    row_count: cython.Py_ssize_t = total.shape[0]
    width: cython.Py_ssize_t = total.shape[1]
    if not (
        0 <= first_row <= codes.shape[1] - row_count
        and known_s.shape[0] == row_count
        and known_s.shape[1] == codes.shape[0] - 1 == width
    ):
        raise ValueError(f"The frame lacks {row_count} rows from row {first_row}.")
    scales: ConstFloat64Array = _DECADE_SCALES
    last_decade: uint32_t = len(scales) - 1
    mantissa_count: uint32_t = _MANTISSA_COUNT
    decades_per_code: cython.double = 1 / _MANTISSA_COUNT  # a division takes much longer
    min_mantissa: uint32_t = _MIN_MANTISSA
    first_code: int32_t = _FIRST_CODE
    unknown_code: int32_t = _UNKNOWN_CODE
    row: cython.Py_ssize_t
    column: cython.Py_ssize_t
    for row in range(row_count):
        seconds: cython.double = codes[width, first_row + row]
        for column in range(width if seconds > 0 else 0):
            code: int32_t = codes[column, first_row + row]
            mean: cython.double = 0
            if code >= first_code:
                ordinal: uint32_t = code - first_code
                decade: uint32_t = cython.cast(uint32_t, (ordinal + 0.5) * decades_per_code)
                mantissa: int64_t = ordinal - decade * mantissa_count + min_mantissa
                mean = scales[min(decade, last_decade)] * mantissa
            total[row, column] = mean * seconds
            known_s[row, column] = 0 if code == unknown_code else seconds


def compress_codes(codes: NDArray[np.int32]) -> bytes:
    """Return each row's deltas, zigzag-coded, split into byte planes and compressed."""
    deltas = np.diff(codes, prepend=np.int32(0))
    zigzag = np.ascontiguousarray((deltas << 1) ^ (deltas >> 31), "<u4")
    planes = zigzag.view(np.uint8).reshape(COLUMN_COUNT, -1, 4).transpose(0, 2, 1)
    return zstd.compress(planes.tobytes())


@cython.wraparound(False)
@cython.boundscheck(False)
def decompress_codes(payload: bytes | memoryview) -> NDArray[np.int32]:
    content: bytes = zstd.decompress(payload)
    column_count: cython.Py_ssize_t = COLUMN_COUNT
    count: cython.Py_ssize_t = len(content) // (4 * column_count)
    result = np.empty(column_count * count, np.int32)
    codes: Int32Array = result
    planes: cython.p_const_uchar = content
    column: cython.Py_ssize_t
    index: cython.Py_ssize_t
    for column in range(column_count):
        code: uint32_t = 0
        for index in range(count):
            zigzag: uint32_t = planes[3 * count + index]
            zigzag = zigzag << 8 | planes[2 * count + index]
            zigzag = zigzag << 8 | planes[count + index]
            zigzag = zigzag << 8 | planes[index]
            code += (zigzag >> 1) ^ -(zigzag & 1)
            codes[column * count + index] = code
        planes += 4 * count
    return result.reshape(column_count, count)
