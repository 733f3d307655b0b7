"""The subset of BER that the responder needs."""

from collectors.snmp.values import Oid

INTEGER = 0x02
STRING = 0x04
OID = 0x06
SEQUENCE = 0x30
COUNTER32 = 0x41
GAUGE = 0x42
TIMETICKS = 0x43
COUNTER64 = 0x46
GET = 0xA0
RESPONSE = 0xA2
GET_BULK = 0xA5
REPORT = 0xA8
NO_SUCH_INSTANCE = b"\x81\x00"
END_OF_MIB = b"\x82\x00"


def encode_tlv(tag: int, *parts: bytes) -> bytes:
    body = b"".join(parts)
    if len(body) < 128:
        return bytes([tag, len(body)]) + body
    length = len(body).to_bytes(1 if len(body) < 256 else 2)
    return bytes([tag, 0x80 | len(length)]) + length + body


def encode_number(value: int, tag: int = INTEGER) -> bytes:
    return encode_tlv(tag, value.to_bytes(value.bit_length() // 8 + 1, signed=True))


def encode_oid(oid: Oid) -> bytes:
    body = bytearray()
    for arc in (oid[0] * 40 + oid[1], *oid[2:]):
        body += bytes(
            arc >> shift & 0x7F | 0x80 for shift in range((arc.bit_length() - 1) // 7 * 7, 0, -7)
        )
        body.append(arc & 0x7F)
    return encode_tlv(OID, bytes(body))


def decode_tlvs(data: bytes) -> list[tuple[int, bytes]]:
    """Return the tag and content of each TLV in `data`, without recursion."""
    tlvs = []
    offset = 0
    while offset < len(data):
        tag = data[offset]
        length = data[offset + 1]
        offset += 2
        if length > 127:  # long form
            length_size = length - 128
            length = int.from_bytes(data[offset : offset + length_size])
            offset += length_size
        tlvs.append((tag, data[offset : offset + length]))
        offset += length
    return tlvs


def decode_contents(data: bytes) -> list[bytes]:
    return [content for _, content in decode_tlvs(data)]


def decode_oid(body: bytes) -> Oid:
    arcs = []
    arc = 0
    for byte in body:
        arc = arc << 7 | byte & 0x7F
        if byte < 128:
            arcs.append(arc)
            arc = 0
    return (*divmod(arcs[0], 40), *arcs[1:])
