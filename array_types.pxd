# C-contiguous memoryviews of one (Array) or two (Matrix) dimensions, for compiled modules.
# They have names because `double[::1]` is no valid annotation for mypy.
from libc.stdint cimport int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t

ctypedef int32_t[::1] Int32Array
ctypedef const int32_t[::1] ConstInt32Array
ctypedef const int32_t[:, ::1] ConstInt32Matrix

ctypedef int64_t[::1] Int64Array
ctypedef const int64_t[::1] ConstInt64Array
ctypedef const int64_t[:, ::1] ConstInt64Matrix

ctypedef uint8_t[::1] UInt8Array
ctypedef const uint8_t[::1] ConstUInt8Array
ctypedef uint8_t[:, ::1] UInt8Matrix
ctypedef const uint8_t[:, ::1] ConstUInt8Matrix

ctypedef const uint16_t[::1] ConstUInt16Array

ctypedef uint32_t[::1] UInt32Array
ctypedef const uint32_t[::1] ConstUInt32Array
ctypedef uint32_t[:, ::1] UInt32Matrix

ctypedef uint64_t[::1] UInt64Array
ctypedef const uint64_t[::1] ConstUInt64Array
ctypedef uint64_t[:, ::1] UInt64Matrix

ctypedef double[::1] Float64Array
ctypedef const double[::1] ConstFloat64Array
ctypedef double[:, ::1] Float64Matrix
ctypedef const double[:, ::1] ConstFloat64Matrix

# Any layout, such as some of a matrix's columns.
ctypedef const double[:, :] ConstStridedFloat64Matrix
