"""Splits NetFlow v5, v9 and IPFIX datagrams into their headers and their sets."""

from collections import deque
from collections.abc import Callable

import cython
from cython.cimports.libc.stdint import int64_t, uint32_t

from flows.decode.runs import Run
from flows.decode.sampling import INVALID_RATE
from flows.decode.templates import FIRST_DATA_SET, Layout, get_layout, parse_template_set
from flows.decode.times import NO_UPTIME
from flows.errors import MalformedError
from flows.frame_codec import Datagram

V5 = "NetFlow v5"
V9 = "NetFlow v9"
IPFIX = "IPFIX"
# The NetFlow v5 record, as a template. Element 0 marks bytes that are not used.
V5_LAYOUT = get_layout(
    (
        *((8, 4), (12, 4), (15, 4), (10, 2), (14, 2), (2, 4), (1, 4), (22, 4), (21, 4)),
        *((7, 2), (11, 2), (0, 1), (6, 1), (4, 1), (5, 1), (16, 2), (17, 2)),
        *((9, 1), (13, 1), (0, 2)),
    ),
    False,
)
_V5_HEADER_BYTES = cython.declare(cython.int, 24)
_V9_HEADER_BYTES = cython.declare(cython.int, 20)
_IPFIX_HEADER_BYTES = cython.declare(cython.int, 16)
_V5_RECORD_BYTES = cython.declare(cython.int, 48)
_V5_UNDEFINED_MODE = cython.declare(cython.int, 3)


@cython.final
@cython.cclass
class Message:
    protocol = cython.declare(str, visibility="readonly")
    domain = cython.declare(uint32_t, visibility="readonly")
    sequence = cython.declare(uint32_t, visibility="readonly")
    exported_ms = cython.declare(int64_t, visibility="readonly")
    uptime_ms = cython.declare(int64_t, visibility="readonly")
    rate = cython.declare(cython.int, visibility="readonly")
    # In datagram order: a template ID with its layout, or a data set ID with its body.
    sets = cython.declare(list, visibility="readonly")

    @property
    def numbers_records(self) -> bool:
        """Whether the sequence number counts records, and not datagrams."""
        return self.protocol is not V9


@cython.ccall
def read_message(payload: bytes) -> Message:
    """Validate the whole datagram first, so that a malformed one changes no state."""
    message: Message = Message.__new__(Message)
    version: uint32_t = _read_uint(payload, 0, 2) if len(payload) >= 2 else 0
    if version == 5:
        _read_v5_message(payload, message)
    elif version == 9:
        message.protocol = V9
        message.uptime_ms = _read_uint(payload, 4, 4)
        message.exported_ms = _read_uint(payload, 8, 4) * 1000
        message.sequence = _read_uint(payload, 12, 4)
        message.domain = _read_uint(payload, 16, 4)
        message.sets = _read_sets(payload, _V9_HEADER_BYTES, len(payload), 0)
    elif version == 10:
        message.protocol = IPFIX
        message.uptime_ms = NO_UPTIME
        message.exported_ms = _read_uint(payload, 4, 4) * 1000
        message.sequence = _read_uint(payload, 8, 4)
        message.domain = _read_uint(payload, 12, 4)
        size: cython.Py_ssize_t = _read_uint(payload, 2, 2)
        if not _IPFIX_HEADER_BYTES <= size <= len(payload):
            raise MalformedError("shorter than its header says")
        message.sets = _read_sets(payload, _IPFIX_HEADER_BYTES, size, 2)
    else:
        raise MalformedError("not NetFlow v5 or v9, IPFIX or sFlow v5")
    return message


@cython.cfunc
def _read_v5_message(payload: bytes, message: Message) -> cython.void:
    message.protocol = V5
    message.uptime_ms = _read_uint(payload, 4, 4)
    milliseconds: int64_t = _read_uint(payload, 12, 4) // 1_000_000 % 1000
    message.exported_ms = _read_uint(payload, 8, 4) * 1000 + milliseconds
    message.sequence = _read_uint(payload, 16, 4)
    message.domain = _read_uint(payload, 20, 2)
    # The top two bits give the mode, which some exporters leave at 0 though they sample.
    mode: cython.int = _read_uint(payload, 22, 2) >> 14
    message.rate = _read_uint(payload, 22, 2) & 0x3FFF
    if mode == _V5_UNDEFINED_MODE or (mode and not message.rate):
        message.rate = INVALID_RATE
    end: cython.Py_ssize_t = _V5_HEADER_BYTES + _read_uint(payload, 2, 2) * _V5_RECORD_BYTES
    if end > len(payload):
        raise MalformedError("shorter than its header says")
    message.sets = [(0, payload[_V5_HEADER_BYTES:end])]


@cython.cfunc
def _read_sets(
    payload: bytes, offset: cython.Py_ssize_t, end: cython.Py_ssize_t, template_set_id: cython.int
) -> list[tuple[int, Layout | bytes]]:
    """Options templates have the set ID after `template_set_id`."""
    sets: list[tuple[int, Layout | bytes]] = []
    while end - offset >= 4:
        set_id: cython.int = _read_uint(payload, offset, 2)
        size: cython.Py_ssize_t = _read_uint(payload, offset + 2, 2)
        if size < 4 or offset + size > end:
            if any(payload[offset:end]):  # some exporters pad each datagram with zeros
                raise MalformedError("a set's length does not fit")
            break
        if set_id >= FIRST_DATA_SET:
            sets.append((set_id, payload[offset + 4 : offset + size]))
        elif set_id in (template_set_id, template_set_id + 1):
            sets += parse_template_set(set_id, payload[offset + 4 : offset + size])
        offset += size
    return sets


@cython.cfunc
@cython.inline
@cython.exceptval(-1)
def _read_uint(payload: bytes, offset: cython.Py_ssize_t, size: cython.int) -> int64_t:
    """`size` is at most 4."""
    if offset + size > len(payload):
        raise MalformedError("shorter than a header")
    data: cython.p_const_uchar = payload
    value: int64_t = 0
    index: cython.int
    for index in range(size):
        value = value << 8 | data[offset + index]
    return value


@cython.final
@cython.cclass
class RunSets:
    """A run's data sets with one ID."""

    _record_bytes: cython.Py_ssize_t
    layout = cython.declare(object, visibility="readonly")
    record_count = cython.declare(cython.Py_ssize_t, visibility="readonly")
    rows = cython.declare(list, visibility="readonly")
    # For each of `rows`, a batches.SET_HEADER.
    headers = cython.declare(list, visibility="readonly")

    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        self._record_bytes = layout.plain_record_bytes
        self.rows = []
        self.headers = []

    @cython.cfunc
    def add_set(self, body: bytes, message: Message, arrived_at: cython.double) -> int64_t:
        """Return the number of records."""
        count: int64_t = len(body) // self._record_bytes
        if count:
            header = cython.declare(int64_t[4])
            header = [count, int(arrived_at * 1000), message.exported_ms, message.uptime_ms]
            self.headers.append(cython.cast(cython.p_char, header)[: cython.sizeof(header)])
            self.rows.append(body[: count * self._record_bytes])
            self.record_count += count
        return count


def read_run(
    queue: deque[Datagram], run: Run, first: Message, find_layout: Callable[[int], Layout | None]
) -> tuple[Message, dict[int, RunSets]]:
    """Pop the datagrams of `run`, and update it. Return its last message, and its sets by ID.

    It ends before a datagram with a template, or with a set that has no plain flow records.
    """
    sets_by_id: dict[int, RunSets] = {}
    last: Message = first
    sequence: uint32_t = run.next_sequence
    numbers_records: cython.bint = first.numbers_records
    run_port, min_time, max_time = run.get_limits()
    datagram_count: int64_t = 0
    record_count: int64_t = 0
    while queue:
        arrived_at, _, port, payload = queue[0]
        if port != run_port or not min_time <= arrived_at <= max_time:
            break
        try:
            message: Message = read_message(payload)
        except MalformedError:
            break
        if not (
            message.protocol is first.protocol
            and message.domain == first.domain
            and message.rate == first.rate
            and message.sequence == sequence
            and _resolve_sets(message, sets_by_id, find_layout)
        ):
            break
        count: int64_t = 0
        for set_id, body in message.sets:
            sets: RunSets = sets_by_id[set_id]
            count += sets.add_set(body, message, arrived_at)
        sequence += count if numbers_records else 1
        datagram_count += 1
        record_count += count
        last = message
        last_time = queue.popleft()[0]
    if datagram_count:
        run.add_datagrams(datagram_count, record_count, last_time, sequence)
    return last, sets_by_id


@cython.cfunc
def _resolve_sets(
    message: Message, sets_by_id: dict[int, RunSets], find_layout: Callable[[int], Layout | None]
) -> cython.bint:
    """Add the message's set IDs to `sets_by_id`, and return whether all can be in a run."""
    for set_id, content in message.sets:
        if not isinstance(content, bytes):
            return False
        if set_id not in sets_by_id:
            layout = find_layout(set_id)
            if not (layout and layout.plain_record_bytes):
                return False
            sets_by_id[set_id] = RunSets(layout)
    return True
