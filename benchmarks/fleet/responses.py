"""Builds response PDUs. Requests repeat, so each response is encoded once and then updated."""

from bisect import bisect_right

import numpy as np

from benchmarks.fleet import ber
from benchmarks.fleet.model import CounterValue
from collectors.snmp.values import Oid

_MAX_VALUES = 2000


class ResponseTemplate:
    def __init__(self, pairs: list[tuple[Oid, bytes | CounterValue]]) -> None:
        body = bytearray()
        bases = []
        body_offsets: list[int] = []
        value_offsets: list[int] = []
        rates: list[float] = []
        for name, value in pairs:
            if not isinstance(value, CounterValue):
                body += ber.encode_tlv(ber.SEQUENCE, ber.encode_oid(name), value)
                continue
            width = 6 if value.tag == ber.COUNTER64 else 4
            body += ber.encode_tlv(
                ber.SEQUENCE, ber.encode_oid(name), ber.encode_tlv(value.tag, bytes(width))
            )
            body_offsets += range(len(body) - width, len(body))
            value_offsets += range(len(rates) * 8 + 8 - width, len(rates) * 8 + 8)
            rates.append(value.per_s)
            bases.append(256 ** (width - 1))
        self._body = np.array(body)
        self._body_offsets = np.array(body_offsets, np.intp)
        self._value_offsets = np.array(value_offsets, np.intp)
        self._rates = np.array(rates)
        self._bases = np.array(bases)

    def render_varbinds(self, elapsed_s: float) -> bytes:
        values = (self._bases + self._rates * elapsed_s).astype(">u8")
        self._body[self._body_offsets] = values.view(np.uint8)[self._value_offsets]
        return self._body.tobytes()


class PduResponder:
    def __init__(self, objects: dict[Oid, bytes | CounterValue]) -> None:
        self._objects = objects
        self._names = sorted(objects)
        self._templates: dict[tuple[int, bytes, bytes], ResponseTemplate] = {}

    def build_response(self, pdu_type: int, pdu: bytes, elapsed_s: float) -> bytes:
        request_id, _, repetitions, requested = ber.decode_contents(pdu)
        key = (pdu_type, repetitions, requested)
        if key not in self._templates:
            names = [
                ber.decode_oid(ber.decode_contents(pair)[0])
                for pair in ber.decode_contents(requested)
            ]
            self._templates[key] = ResponseTemplate(
                self._list_varbinds(pdu_type, names, int.from_bytes(repetitions))
            )
        pairs = ber.encode_tlv(ber.SEQUENCE, self._templates[key].render_varbinds(elapsed_s))
        return ber.encode_tlv(
            ber.RESPONSE, ber.encode_tlv(ber.INTEGER, request_id), b"\2\1\0\2\1\0", pairs
        )

    def _list_varbinds(
        self, pdu_type: int, names: list[Oid], repetitions: int
    ) -> list[tuple[Oid, bytes | CounterValue]]:
        if pdu_type == ber.GET:
            return [(name, self._objects.get(name, ber.NO_SUCH_INSTANCE)) for name in names]
        rounds = min(repetitions, _MAX_VALUES // len(names)) if pdu_type == ber.GET_BULK else 1
        starts = [bisect_right(self._names, name) for name in names]
        return [
            self._get_varbind(start + repetition)
            for repetition in range(rounds)
            for start in starts
        ]

    def _get_varbind(self, position: int) -> tuple[Oid, bytes | CounterValue]:
        if position >= len(self._names):
            return self._names[-1], ber.END_OF_MIB
        return self._names[position], self._objects[self._names[position]]
