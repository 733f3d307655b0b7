# distutils: libraries = netsnmp
"""Reads a response's encoded varbind list, with libnetsnmp's parsers.

A value that is invalid, such as an integer of length 0, is read as no value. A list ends before
a varbind whose structure is invalid.
"""

import cython
import numpy as np
from cython.cimports.array_types import ConstInt32Array, Float64Array, UInt8Array, UInt64Array
from cython.cimports.collectors.snmp import netsnmp
from cython.cimports.collectors.snmp.netsnmp import MAX_OID_LEN, Halves, Varbind, oid, u_char
from cython.cimports.cpython.ref import Py_INCREF
from cython.cimports.cpython.tuple import PyTuple_New, PyTuple_SET_ITEM
from cython.cimports.libc.stdint import int64_t, uint64_t
from cython.cimports.libc.string import memcmp

from collectors.snmp.values import (
    Column,
    Counter32,
    Counter64,
    Gauge,
    IpAddress,
    Oid,
    OidBlock,
    TimeTicks,
    Value,
    pack_oid,
)

_UNSIGNED_TYPES: dict[int, type[int]] = {
    netsnmp.ASN_COUNTER: Counter32,
    netsnmp.ASN_COUNTER64: Counter64,
    netsnmp.ASN_GAUGE: Gauge,
    netsnmp.ASN_TIMETICKS: TimeTicks,
}


def decode_values(encoded: bytes) -> dict[Oid, Value]:
    values: dict[Oid, Value] = {}
    varbind = cython.declare(Varbind[1])
    _start_list(varbind, encoded)
    while _parse_varbind(varbind):
        values[_decode_oid(varbind.name, varbind.name_length)] = _decode_value(varbind)
    return values


@cython.final
@cython.cclass
class ValueBuffer:
    """Numeric values, indexed by `OidBlock.positions`."""

    bits = cython.declare(UInt8Array, visibility="readonly")  # 32, 64, or 0 for no number
    values = cython.declare(UInt64Array, visibility="readonly")  # an INTEGER is sign-extended
    read_at = cython.declare(Float64Array, visibility="readonly")

    def __init__(self, size: cython.Py_ssize_t) -> None:
        self.bits = np.zeros(size, np.uint8)
        self.values = np.zeros(size, np.uint64)
        self.read_at = np.zeros(size)

    def clear_values(self) -> None:
        self.bits[:] = 0

    def list_numbers(self, start: cython.Py_ssize_t) -> list[int | None]:
        """Return the values from the position `start` on, with None where there is no number."""
        numbers: list[int | None] = []
        for position in range(start, len(self.bits)):
            if self.bits[position] == 32:
                numbers.append(cython.cast(int64_t, self.values[position]))
            else:
                numbers.append(self.values[position] if self.bits[position] else None)
        return numbers

    def store_values(self, requested: OidBlock, encoded: bytes, read_at: cython.double) -> None:
        names: list[bytes] = requested.names
        positions: ConstInt32Array = requested.positions
        number = cython.declare(cython.ulong, 0)
        varbind = cython.declare(Varbind[1])
        _start_list(varbind, encoded)
        index: cython.Py_ssize_t = 0
        while index < len(names) and _parse_varbind(varbind) and _has_name(varbind, names[index]):
            bits: cython.int = _parse_number(varbind, cython.address(number))
            self._store_value(positions[index], bits, number, read_at)
            index += 1
        if index == len(names):
            return
        numbers = {}  # agents may reorder, omit or add varbinds
        _start_list(varbind, encoded)
        while _parse_varbind(varbind):
            bits = _parse_number(varbind, cython.address(number))
            numbers[_copy_name(varbind)] = bits, number
        for index in range(len(names)):
            bits, number = numbers.get(names[index], (0, 0))
            self._store_value(positions[index], bits, number, read_at)

    @cython.cfunc
    @cython.inline
    def _store_value(
        self,
        position: cython.Py_ssize_t,
        bits: cython.int,
        number: uint64_t,
        read_at: cython.double,
    ) -> cython.void:
        self.bits[position] = bits
        self.values[position] = number
        self.read_at[position] = read_at


@cython.final
@cython.cclass
class ColumnWalk:
    """The rows of one column so far. `cursor` is the packed OID to continue from, or None."""

    rows = cython.declare(dict, visibility="readonly")
    cursor = cython.declare(bytes, visibility="readonly")
    problem = cython.declare(str, visibility="readonly")  # why the walk stopped early, if it did
    _prefix: bytes
    _max_rows: cython.Py_ssize_t

    def __init__(self, column: Oid, max_rows: cython.Py_ssize_t) -> None:
        rows: Column = {}
        self.rows = rows
        self.cursor = self._prefix = pack_oid(column)
        self.problem = ""
        self._max_rows = max_rows

    def stop_walk(self, problem: str) -> None:
        self.cursor = None
        self.problem = problem

    @cython.cfunc
    def _append_row(self, varbind: cython.pointer[Varbind]) -> cython.void:
        prefix_length: cython.size_t = len(self._prefix) // cython.sizeof(oid)
        if varbind.tag == netsnmp.SNMP_ENDOFMIBVIEW or not _has_prefix(varbind, self._prefix):
            self.cursor = None
            return
        index = _decode_oid(varbind.name + prefix_length, varbind.name_length - prefix_length)
        # Accept rows that are out of order. Only a repeated index indicates a loop.
        if index in self.rows:
            self.stop_walk("its OIDs do not increase")
        elif len(self.rows) >= self._max_rows:
            self.stop_walk(f"it has over {self._max_rows:,} rows")
        else:
            self.rows[index] = _decode_value(varbind)
            self.cursor = _copy_name(varbind)


def append_rows(walks: list[ColumnWalk], encoded: bytes, is_bulk: cython.bint) -> bool:
    """Continue `walks` with the response to a request for their cursors.

    Return False if it is empty, or answers a GETBULK as if it were a GET.
    """
    varbind = cython.declare(Varbind[1])
    _start_list(varbind, encoded)
    index: cython.Py_ssize_t = 0
    while _parse_varbind(varbind):
        walk: ColumnWalk = walks[index % len(walks)]
        if walk.cursor is not None:
            may_be_get: cython.bint = is_bulk and varbind.tag != netsnmp.SNMP_ENDOFMIBVIEW
            if index == 0 and may_be_get and _has_name(varbind, walk.cursor):
                return False
            walk._append_row(varbind)
        index += 1
    return index > 0


@cython.cfunc
def _start_list(varbind: cython.pointer[Varbind], encoded: bytes) -> cython.void:
    varbind.remaining_size = len(encoded)
    varbind.end = encoded


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _parse_varbind(varbind: cython.pointer[Varbind]) -> cython.bint:
    """Advance `varbind`, and return whether the list had another."""
    if not varbind.remaining_size:
        return False
    varbind.name_length = MAX_OID_LEN
    varbind.end = netsnmp.snmp_parse_var_op(
        varbind.end,
        varbind.name,
        cython.address(varbind.name_length),
        cython.address(varbind.tag),
        cython.address(varbind.content_size),
        cython.address(varbind.value),
        cython.address(varbind.remaining_size),
    )
    return bool(varbind.end != cython.NULL)


@cython.cfunc
@cython.inline
def _has_prefix(varbind: cython.pointer[Varbind], prefix: bytes) -> cython.bint:
    size: cython.size_t = len(prefix)
    if varbind.name_length * cython.sizeof(oid) < size:
        return False
    return not memcmp(varbind.name, cython.cast(cython.p_char, prefix), size)


@cython.cfunc
@cython.inline
def _has_name(varbind: cython.pointer[Varbind], name: bytes) -> cython.bint:
    size: cython.Py_ssize_t = varbind.name_length * cython.sizeof(oid)
    return size == len(name) and _has_prefix(varbind, name)


@cython.cfunc
def _copy_name(varbind: cython.pointer[Varbind]) -> bytes:
    size: cython.size_t = varbind.name_length * cython.sizeof(oid)
    name: bytes = cython.cast(cython.p_char, varbind.name)[:size]
    return name


@cython.cfunc
def _decode_oid(subids: cython.pointer[oid], length: cython.size_t) -> tuple[int, ...]:
    name: tuple[int, ...] = PyTuple_New(length)
    for index in range(length):
        subid: object = subids[index]
        Py_INCREF(subid)  # PyTuple_SET_ITEM steals a reference
        PyTuple_SET_ITEM(name, index, subid)
    return name


@cython.cfunc
@cython.exceptval(check=False)
def _parse_number(varbind: cython.pointer[Varbind], number: cython.p_ulong) -> cython.int:
    """Set `number[0]`, and return the bits of its type, or 0 if the value is no valid number."""
    size = cython.declare(cython.size_t, varbind.end - varbind.value)
    size_pointer: cython.p_size_t = cython.address(size)
    tag = cython.declare(u_char[1])
    integer = cython.declare(cython.long, 0)
    halves = cython.declare(Halves[1])
    if not varbind.content_size:  # the library would read an empty Counter64 as 0
        return 0
    if varbind.tag == netsnmp.ASN_COUNTER64:
        if netsnmp.asn_parse_unsigned_int64(
            varbind.value, size_pointer, tag, halves, cython.sizeof(Halves)
        ):
            number[0] = halves.high << 32 | halves.low
            return 64
    elif varbind.tag in (netsnmp.ASN_COUNTER, netsnmp.ASN_GAUGE, netsnmp.ASN_TIMETICKS):
        if netsnmp.asn_parse_unsigned_int(varbind.value, size_pointer, tag, number, 8):
            number[0] = cython.cast(cython.uint, number[0])
            return 32
    elif varbind.tag == netsnmp.ASN_INTEGER and netsnmp.asn_parse_int(
        varbind.value, size_pointer, tag, cython.address(integer), 8
    ):
        number[0] = integer
        return 32
    return 0


@cython.cfunc
def _decode_value(varbind: cython.pointer[Varbind]) -> Value:
    number = cython.declare(cython.ulong, 0)
    content: cython.p_uchar = varbind.end - varbind.content_size
    value: Value = None
    if _parse_number(varbind, cython.address(number)):
        is_signed: cython.bint = varbind.tag == netsnmp.ASN_INTEGER
        value = cython.cast(int64_t, number) if is_signed else _UNSIGNED_TYPES[varbind.tag](number)
    elif varbind.tag == netsnmp.ASN_OCTET_STR:
        value = content[: varbind.content_size]
    elif varbind.tag == netsnmp.ASN_IPADDRESS and varbind.content_size == 4:
        value = IpAddress(content[:4])
    elif varbind.tag == netsnmp.ASN_OBJECT_ID:
        subids = cython.declare(oid[MAX_OID_LEN])
        length = cython.declare(cython.size_t, MAX_OID_LEN)
        size = cython.declare(cython.size_t, varbind.end - varbind.value)
        tag = cython.declare(u_char[1])
        if netsnmp.asn_parse_objid(
            varbind.value, cython.address(size), tag, subids, cython.address(length)
        ):
            value = _decode_oid(subids, length)
    return value
