"""sFlow version 5, as sflow.org specifies it. Counter samples are ignored: SNMP provides them."""

import struct
from collections import deque

import cython
import numpy as np
from cython.cimports.flows.decode.structs import Sample
from cython.cimports.libc.stdint import int64_t, uint32_t
from cython.cimports.libc.string import memcpy, memset

from flows.addresses import IPV4_MAPPED
from flows.decode.packets import HEADER_BYTES, read_headers
from flows.decode.runs import Run
from flows.decode.sflow_extensions import (
    ADDRESS_BYTES,
    ETHERNET_FRAME,
    PARSERS,
    build_extension_columns,
)
from flows.errors import MalformedError
from flows.frame_codec import Datagram
from flows.records import Column, Records
from flows.schema import OPTIONAL_COLUMNS

PROTOCOL = "sFlow"
MAGIC = b"\0\0\0\5"
_FLOW_SAMPLE = cython.declare(uint32_t, 1)
_EXPANDED_FLOW_SAMPLE = cython.declare(uint32_t, 3)
_RAW_HEADER = cython.declare(uint32_t, 1)
_IPV4_DATA = cython.declare(uint32_t, 3)
_IPV6_DATA = cython.declare(uint32_t, 4)
_ETHERNET = cython.declare(uint32_t, 1)
_RAW_IPV4 = cython.declare(uint32_t, 11)
_RAW_IPV6 = cython.declare(uint32_t, 12)
_INTERNAL_IFINDEX = cython.declare(uint32_t, 0x3FFFFFFF)
_IPV4_MAPPED_PREFIX = IPV4_MAPPED.to_bytes(16)[:12]
_TRUNCATED = "an sFlow structure runs past its end"

# fmt: off
_SAMPLE_DTYPE = np.dtype([
    ("start_ms", "i8"), ("rate", "u4"), ("in_if", "u4"), ("out_if", "u4"), ("bytes", "u4"),
    ("egress", "u4"), ("is_ethernet", "u4"), ("header", "u1", HEADER_BYTES),
])
# fmt: on


@cython.final
@cython.cclass
class Message:
    agent = cython.declare(bytes, visibility="readonly")  # packed like a sender, or None
    sub_agent = cython.declare(uint32_t, visibility="readonly")
    sequence = cython.declare(uint32_t, visibility="readonly")
    # For each sample with a size: a Sample, and the unparsed records that PARSERS reads.
    samples = cython.declare(list, visibility="readonly")
    extensions = cython.declare(list, visibility="readonly")
    without_counters = cython.declare(cython.Py_ssize_t, visibility="readonly")

    @property
    def record_count(self) -> int:
        return int(len(self.samples) + self.without_counters)


@cython.ccall
def read_message(payload: bytes, arrived_at: float) -> Message:
    end: int64_t = len(payload)
    if (address_bytes := ADDRESS_BYTES.get(_read_word(payload, 4, end))) is None:
        raise MalformedError(_TRUNCATED)
    offset: int64_t = 8 + address_bytes
    message: Message = Message.__new__(Message)
    if any(agent := payload[8:offset]):
        message.agent = _IPV4_MAPPED_PREFIX + agent if address_bytes == 4 else agent
    message.sub_agent = _read_word(payload, offset, end)
    message.sequence = _read_word(payload, offset + 4, end)
    message.samples = []
    message.extensions = []
    count: int64_t = _read_word(payload, offset + 12, end)
    offset += 16
    start_ms: int64_t = int(arrived_at * 1000)
    sample = cython.declare(Sample)
    _: int64_t
    for _ in range(count):
        data_format: uint32_t = _read_word(payload, offset, end)
        start: int64_t = offset + 8
        offset = _find_structure_end(payload, offset, end)
        if data_format in (_FLOW_SAMPLE, _EXPANDED_FLOW_SAMPLE):
            memset(cython.address(sample), 0, cython.sizeof(Sample))
            sample.start_ms = start_ms
            is_expanded: cython.bint = data_format == _EXPANDED_FLOW_SAMPLE
            start = _parse_interfaces(payload, start, offset, is_expanded, cython.address(sample))
            extension = _parse_records(payload, start, offset, cython.address(sample))
            if sample.size:
                row = cython.cast(cython.p_char, cython.address(sample))[: cython.sizeof(Sample)]
                message.samples.append(row)
                message.extensions.append(extension)
            else:
                message.without_counters += 1
    return message


def extend_message(first: Message, queue: deque[Datagram], run: Run) -> None:
    """Pop the datagrams of `run`, update it, and append their samples to `first`."""
    sequence: uint32_t = run.next_sequence
    run_port, min_time, max_time = run.get_limits()
    initial_count = first.record_count
    datagram_count: int64_t = 0
    while queue:
        arrived_at, _, port, payload = queue[0]
        if not (port == run_port and min_time <= arrived_at <= max_time and payload[:4] == MAGIC):
            break
        try:
            message: Message = read_message(payload, arrived_at)
        except MalformedError:
            break
        if not (
            message.agent == first.agent
            and message.sub_agent == first.sub_agent
            and message.sequence == sequence
        ):
            break
        first.samples += message.samples
        first.extensions += message.extensions
        first.without_counters += message.without_counters
        sequence += 1
        datagram_count += 1
        last_time = queue.popleft()[0]
    if datagram_count:
        run.add_datagrams(datagram_count, first.record_count - initial_count, last_time, sequence)


@cython.cfunc
@cython.inline
@cython.exceptval(-1)
def _read_word(payload: bytes, offset: int64_t, end: int64_t) -> int64_t:
    """`end` is that of the enclosing structure, and at most `len(payload)`."""
    if offset + 4 > end:
        raise MalformedError(_TRUNCATED)
    data: cython.p_const_uchar = payload
    value: int64_t = 0
    index: cython.int
    for index in range(4):
        value = value << 8 | data[offset + index]
    return value


@cython.cfunc
@cython.inline
@cython.exceptval(-1)
def _find_structure_end(payload: bytes, offset: int64_t, end: int64_t) -> int64_t:
    """A sample or a record begins with its data format and its length."""
    structure_end: int64_t = offset + 8 + _read_word(payload, offset + 4, end)
    if structure_end > end:
        raise MalformedError(_TRUNCATED)
    return structure_end


@cython.cfunc
@cython.exceptval(-1)
def _parse_interfaces(
    payload: bytes,
    start: int64_t,
    end: int64_t,
    is_expanded: cython.bint,
    sample: cython.pointer[Sample],
) -> int64_t:
    """Read the fixed part of a flow sample, and return the offset of its record count."""
    source_type: uint32_t
    source: uint32_t
    in_format: uint32_t
    out_format: uint32_t
    if is_expanded:
        source_type = _read_word(payload, start + 4, end)
        source = _read_word(payload, start + 8, end)
        sample.rate = _read_word(payload, start + 12, end)
        in_format = _read_word(payload, start + 24, end)
        sample.in_if = _read_word(payload, start + 28, end)
        out_format = _read_word(payload, start + 32, end)
        sample.out_if = _read_word(payload, start + 36, end)
    else:
        source = _read_word(payload, start + 4, end)
        source_type = source >> 24
        source &= 0xFFFFFF
        sample.rate = _read_word(payload, start + 8, end)
        sample.in_if = _read_word(payload, start + 20, end)
        sample.out_if = _read_word(payload, start + 24, end)
        in_format = sample.in_if >> 30
        out_format = sample.out_if >> 30
    # The other formats give a discard reason, or a count of interfaces.
    if in_format or sample.in_if == _INTERNAL_IFINDEX:
        sample.in_if = 0
    if out_format or sample.out_if == _INTERNAL_IFINDEX:
        sample.out_if = 0
    sample.is_egress = source_type == 0 and source != sample.in_if and source == sample.out_if != 0
    return start + (40 if is_expanded else 28)


@cython.cfunc
def _parse_records(
    payload: bytes, offset: int64_t, end: int64_t, sample: cython.pointer[Sample]
) -> bytes:
    """Read the packet's size and header, and return the records that PARSERS reads."""
    count: int64_t = _read_word(payload, offset, end)
    offset += 4
    is_raw: cython.bint = False
    extension = b""
    _: int64_t
    for _ in range(count):
        data_format: uint32_t = _read_word(payload, offset, end)
        start: int64_t = offset + 8
        offset = _find_structure_end(payload, offset, end)
        if data_format == _RAW_HEADER:
            protocol: uint32_t = _read_word(payload, start, end)
            sample.size = _read_word(payload, start + 4, end)
            header_end: int64_t = min(start + 16 + _read_word(payload, start + 12, end), offset)
            if protocol in (_ETHERNET, _RAW_IPV4, _RAW_IPV6):
                _copy_header(payload, start + 16, header_end, sample)
                sample.is_ethernet = protocol == _ETHERNET
                is_raw = True
        elif data_format in PARSERS:
            extension += payload[start - 8 : offset]
            if data_format == ETHERNET_FRAME and not is_raw:
                sample.size = _read_word(payload, start, end)
        elif data_format in (_IPV4_DATA, _IPV6_DATA) and not is_raw:
            sample.size = sample.size or _read_word(payload, start, end)
            header = _build_ip_header(payload[start:offset], data_format)
            _copy_header(header, 0, len(header), sample)
    return extension


@cython.cfunc
@cython.exceptval(check=False)
def _copy_header(
    source: bytes, start: int64_t, end: int64_t, sample: cython.pointer[Sample]
) -> cython.void:
    """`end` is at most `len(source)`, and may be less than `start`."""
    capacity: int64_t = cython.sizeof(sample.header)
    memset(sample.header, 0, capacity)
    if end > start:
        data: cython.p_const_uchar = source
        memcpy(sample.header, data + start, min(end - start, capacity))


def _build_ip_header(record: bytes, data_format: int) -> bytes:
    """Rebuild a packet header from an IPv4 or IPv6 data record, so that one parser reads both."""
    layout = ">4xI8s4I" if data_format == _IPV4_DATA else ">4xI32s4I"
    if len(record) < struct.calcsize(layout):
        raise MalformedError(_TRUNCATED)
    proto, addresses, src_port, dst_port, flags, tos = struct.unpack_from(layout, record)
    transport = struct.pack(">HH9xB", src_port & 0xFFFF, dst_port & 0xFFFF, flags & 0xFF)
    if data_format == _IPV4_DATA:
        return struct.pack(">BB7xB2x8s", 0x45, tos & 0xFF, proto & 0xFF, addresses) + transport
    return struct.pack(">H4xBx32s", 0x6000 | (tos & 0xFF) << 4, proto & 0xFF, addresses) + transport


def build_columns(samples: list[bytes], extensions: list[bytes]) -> tuple[Records, Column]:
    """Return the records, and the sampling rate of each."""
    rows = np.frombuffer(b"".join(samples), _SAMPLE_DTYPE)
    columns = read_headers(rows["header"], rows["is_ethernet"])
    columns |= {name: rows[name] for name in ("start_ms", "in_if", "out_if", "egress", "bytes")}
    for name, column in build_extension_columns(extensions).items():
        if name not in OPTIONAL_COLUMNS:
            columns[name] = np.ma.filled(column, 0)
        elif name in columns:  # the header's value applies where the agent gave none
            columns[name] = np.ma.where(np.ma.getmaskarray(column), columns[name], column)
        else:
            columns[name] = column
    return columns | {"packets": np.ones(len(rows), np.uint64)}, rows["rate"]
