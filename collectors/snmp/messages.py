# distutils: libraries = netsnmp
"""Sends a request and reads a response through libnetsnmp. Each call needs `library.LOCK`.

The library would allocate 1.1 kB for each varbind of a response, and discard the response if one
value is invalid. The list is therefore detached before it parses the PDU, for varbinds.py to read.
A `handle` is the address of an open session.
"""

from typing import NamedTuple

import cython
import numpy as np
from cython.cimports.array_types import UInt8Array
from cython.cimports.collectors.snmp import netsnmp
from cython.cimports.collectors.snmp.netsnmp import (
    DecodeFunction,
    DescriptorSet,
    LibrarySession,
    Pdu,
    ReceiveFunction,
    RequestVarbind,
    SecurityModule,
    Transport,
    UsmMessage,
    oid,
    u_char,
)
from cython.cimports.libc.stdint import uintptr_t
from cython.cimports.libc.string import memset, strdup

from collectors.snmp.agent import MAX_VALUES


class Reply(NamedTuple):
    request_id: int
    varbinds: bytes  # encoded, and empty in a report
    error_status: int
    error_index: int
    report: int


class WrongDigestError(Exception):
    """libnetsnmp discarded a v3 message, whose signature is wrong."""


_SEQUENCE = cython.declare(cython.const[u_char], 0x30)
# All requests share this list while they are encoded.
_request_list = cython.declare(
    UInt8Array, np.zeros(MAX_VALUES * cython.sizeof(RequestVarbind), np.uint8)
)
_readable_fds = cython.declare(DescriptorSet)
netsnmp.netsnmp_large_fd_set_init(cython.address(_readable_fds), 1024)
# The state of the current `read_reply`: the library's own functions, and the hooks' results.
_receive_datagram = cython.declare(ReceiveFunction)
_decode_usm_message = cython.declare(DecodeFunction)
_varbinds = cython.declare(bytes, None)
_reply = cython.declare(object, None)


def send_request(
    handle: uintptr_t,
    request_id: uintptr_t,
    command: cython.int,
    names: list[bytes],
    repetitions: cython.long,
    timeout_s: cython.double,
) -> bool:
    """Return whether it was sent. With no `names`, it is a v3 engine discovery."""
    session: cython.p_void = _get_session(handle)
    netsnmp.snmp_sess_session(session).timeout = cython.cast(cython.long, timeout_s * 1e6)
    varbinds: cython.pointer[RequestVarbind] = _link_varbinds(names)
    pdu: cython.pointer[Pdu] = netsnmp.snmp_pdu_create(command)
    if not pdu:
        raise MemoryError
    if names:
        pdu.errstat = 0  # non-repeaters, in a GETBULK
        pdu.errindex = repetitions  # max-repetitions
    else:
        pdu.securityLevel = netsnmp.SNMP_SEC_LEVEL_NOAUTH
        pdu.securityName = strdup(b"")
    pdu.variables = varbinds
    argument: cython.p_void = cython.cast(cython.p_void, request_id)
    is_sent: cython.bint = netsnmp.snmp_sess_async_send(session, pdu, _handle_reply, argument) != 0
    pdu.variables = cython.NULL
    if not is_sent:
        netsnmp.snmp_free_pdu(pdu)
    return is_sent


@cython.cfunc
def _get_session(handle: uintptr_t) -> cython.p_void:
    if not handle:
        raise ValueError("The session is closed.")
    return cython.cast(cython.p_void, handle)


@cython.cfunc
def _link_varbinds(names: list[bytes]) -> cython.pointer[RequestVarbind]:
    """Return a list that points into `names`, which are packed OIDs."""
    if len(names) > MAX_VALUES:
        raise ValueError(f"A request has at most {MAX_VALUES} values, got {len(names)}.")
    memory: cython.p_uchar = cython.address(_request_list[0])
    varbind: cython.pointer[RequestVarbind] = cython.cast(cython.pointer[RequestVarbind], memory)
    # The encoder reads nothing from `name_loc` on, so the structs overlap, and stay in the cache.
    stride: cython.Py_ssize_t = cython.cast(cython.p_uchar, varbind.name_loc) - memory
    first: cython.pointer[RequestVarbind] = cython.NULL
    name: bytes
    for name in reversed(names):
        varbind = cython.cast(cython.pointer[RequestVarbind], memory)
        varbind.name = cython.cast(cython.pointer[oid], cython.cast(cython.p_char, name))
        varbind.name_length = len(name) // cython.sizeof(oid)
        varbind.type = netsnmp.ASN_NULL
        varbind.next_variable = first
        first = varbind
        memory += stride
    return first


def read_reply(handle: uintptr_t) -> Reply | None:
    """Read one datagram. Return None unless it is a valid reply to a pending request."""
    global _receive_datagram, _decode_usm_message, _varbinds, _reply
    session: cython.p_void = _get_session(handle)
    transport: cython.pointer[Transport] = netsnmp.snmp_sess_transport(session)
    usm: cython.pointer[SecurityModule] = netsnmp.find_sec_mod(netsnmp.SNMP_SEC_MODEL_USM)
    wrong_digest_count = netsnmp.snmp_get_statistic(netsnmp.STAT_USMSTATSWRONGDIGESTS)
    _varbinds = None
    _reply = None
    _receive_datagram = transport.f_recv
    _decode_usm_message = usm.decode
    if netsnmp.snmp_sess_session(session).version == netsnmp.SNMP_VERSION_3:
        usm.decode = _decode_message  # a message may be changed only after its authentication
    else:
        transport.f_recv = _receive_message
    netsnmp.netsnmp_large_fd_setfd(transport.sock, cython.address(_readable_fds))
    netsnmp.snmp_sess_read2(session, cython.address(_readable_fds))
    transport.f_recv = _receive_datagram
    usm.decode = _decode_usm_message
    if netsnmp.snmp_get_statistic(netsnmp.STAT_USMSTATSWRONGDIGESTS) != wrong_digest_count:
        raise WrongDigestError
    reply: Reply | None = _reply
    return reply


@cython.cfunc
@cython.exceptval(check=False)
def _receive_message(
    transport: cython.pointer[Transport],
    buffer: cython.p_void,
    size: cython.int,
    sender: cython.pp_void,
    sender_size: cython.p_int,
) -> cython.int:
    global _varbinds
    length: cython.int = _receive_datagram(transport, buffer, size, sender, sender_size)
    if length > 0:
        _varbinds = _detach_varbinds(cython.cast(cython.p_uchar, buffer), length)
    return length


@cython.cfunc
@cython.exceptval(check=False)
def _decode_message(message: cython.pointer[UsmMessage]) -> cython.int:
    global _varbinds
    status: cython.int = _decode_usm_message(message)
    if not status:
        _varbinds = _detach_varbinds(message.scopedPdu[0], message.scopedPduLen[0])
    return status


@cython.cfunc
@cython.exceptval(check=False)
def _handle_reply(
    operation: cython.int,
    _session: cython.pointer[LibrarySession],
    _library_request_id: cython.int,
    pdu: cython.pointer[Pdu],
    argument: cython.p_void,
) -> cython.int:
    global _reply
    request_id: uintptr_t = cython.cast(uintptr_t, argument)
    if operation == netsnmp.NETSNMP_CALLBACK_OP_RECEIVED_MESSAGE:
        if pdu.command == netsnmp.SNMP_MSG_REPORT:
            report = netsnmp.snmpv3_get_report_type(pdu)
            _reply = Reply(request_id, b"", pdu.errstat, pdu.errindex, report)
        elif _varbinds is not None:
            _reply = Reply(request_id, _varbinds, pdu.errstat, pdu.errindex, 0)
        else:
            return 0  # the request stays pending
    return 1


@cython.cfunc
def _detach_varbinds(message: cython.p_uchar, size: cython.size_t) -> bytes | None:
    """Return the content of a response's varbind list, and set the list's length to 0.

    `message` is a v1 or v2c message, or a scopedPDU. Return None if it has no valid response.
    """
    pdu: cython.p_uchar = _find_element(message, cython.address(size), 2)
    if not pdu or pdu[0] != netsnmp.SNMP_MSG_RESPONSE:
        return None
    header: cython.p_uchar = _find_element(pdu, cython.address(size), 3)
    tag = cython.declare(u_char)
    if not header or header[0] != _SEQUENCE:
        return None
    content: cython.p_uchar = netsnmp.asn_parse_header(
        header, cython.address(size), cython.address(tag)
    )
    if not content:
        return None
    # The first length octet stays in the long form, where it counts the others.
    length: cython.p_uchar = header + (2 if header[1] > 127 else 1)
    memset(length, 0, content - length)
    varbinds: bytes = content[:size]
    return varbinds


@cython.cfunc
@cython.exceptval(check=False)
def _find_element(
    parent: cython.p_uchar, size: cython.p_size_t, index: cython.int
) -> cython.p_uchar:
    """Return element `index` of `parent`, or NULL. `size[0]` bounds `parent`, then the result."""
    tag = cython.declare(u_char)
    element: cython.p_uchar = netsnmp.asn_parse_header(parent, size, cython.address(tag))
    for _ in range(index):
        content_size = cython.declare(cython.size_t, size[0])
        content: cython.p_uchar = netsnmp.asn_parse_header(
            element, cython.address(content_size), cython.address(tag)
        )
        if not content:  # also if `element` is NULL
            return cython.NULL
        size[0] -= content + content_size - element
        element = content + content_size
    return element if size[0] else cython.NULL
