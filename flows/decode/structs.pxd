# The C structs of packets.py and sflow.py.
from libc.stdint cimport int64_t, uint8_t, uint32_t, uint64_t

cdef struct Packet:
    const uint8_t *data
    uint32_t size

# In the order of packets._FIELD_NAMES.
cdef struct PacketFields:
    uint64_t src_hi, src_lo, dst_hi, dst_lo
    uint64_t tos, ip_bytes, proto, src_port, dst_port, flags
    uint64_t in_dst_mac, in_src_mac, src_vlan, is_tagged

# In the order of sflow._SAMPLE_DTYPE.
cdef struct Sample:
    int64_t start_ms
    uint32_t rate, in_if, out_if, size, is_egress, is_ethernet
    uint8_t header[128]
