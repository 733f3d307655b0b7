"""The responder's side of SNMPv3, with SHA-1 and AES-128."""

import hashlib
import hmac
import os
from collections.abc import Callable
from functools import cache

from cryptography.hazmat.decrepit.ciphers.modes import CFB
from cryptography.hazmat.primitives.ciphers import Cipher
from cryptography.hazmat.primitives.ciphers.algorithms import AES

from benchmarks.fleet import ber
from benchmarks.fleet.model import AUTH_PASSWORD, PRIV_PASSWORD

_UNKNOWN_ENGINE_IDS = ber.encode_oid((1, 3, 6, 1, 6, 3, 15, 1, 1, 4, 0))
_BOOTS = 1
_BLANK_SIGNATURE = bytes(12)


@cache
def _derive_master_key(password: str) -> bytes:
    return hashlib.sha1((password.encode() * 2**20)[: 2**20]).digest()


class UsmEngine:
    def __init__(self, engine_id: bytes) -> None:
        self._id = engine_id
        self._auth_key, priv_key = (
            hashlib.sha1(
                _derive_master_key(password) + engine_id + _derive_master_key(password)
            ).digest()
            for password in (AUTH_PASSWORD, PRIV_PASSWORD)
        )
        self._aes = AES(priv_key[:16])

    def handle_message(
        self,
        request: bytes,
        parts: list[bytes],
        engine_time: int,
        handle_pdu: Callable[[int, bytes], bytes],
    ) -> bytes | None:
        _, header, security, payload = parts
        engine_id, boots, time, user, signature, salt = ber.decode_contents(
            ber.decode_contents(security)[0]
        )
        message_id = ber.encode_tlv(ber.INTEGER, ber.decode_contents(header)[0])
        if engine_id != self._id:
            request_id = ber.decode_contents(ber.decode_contents(payload)[2])[0]
            pair = ber.encode_tlv(
                ber.SEQUENCE, _UNKNOWN_ENGINE_IDS, ber.encode_number(1, ber.COUNTER32)
            )
            report = ber.encode_tlv(
                ber.REPORT,
                ber.encode_tlv(ber.INTEGER, request_id),
                b"\2\1\0\2\1\0",
                ber.encode_tlv(ber.SEQUENCE, pair),
            )
            return self._encode_message(
                message_id, b"\0", engine_time, (user, b"", b""), self._encode_scoped_pdu(report)
            )
        if signature != self._sign_message(request.replace(signature, _BLANK_SIGNATURE, 1)):
            return None
        plain = (
            self._build_cipher(int.from_bytes(boots), int.from_bytes(time), salt)
            .decryptor()
            .update(payload)
        )
        scoped = self._encode_scoped_pdu(
            handle_pdu(*ber.decode_tlvs(ber.decode_contents(plain)[0])[2])
        )
        salt = os.urandom(8)
        encrypted = ber.encode_tlv(
            ber.STRING, self._build_cipher(_BOOTS, engine_time, salt).encryptor().update(scoped)
        )
        unsigned = self._encode_message(
            message_id, b"\3", engine_time, (user, _BLANK_SIGNATURE, salt), encrypted
        )
        blank = ber.encode_tlv(ber.STRING, _BLANK_SIGNATURE)
        return unsigned.replace(blank, ber.encode_tlv(ber.STRING, self._sign_message(unsigned)), 1)

    def _sign_message(self, message: bytes) -> bytes:
        return hmac.digest(self._auth_key, message, "sha1")[:12]

    def _build_cipher(self, boots: int, time: int, salt: bytes) -> Cipher[CFB]:
        return Cipher(self._aes, CFB(boots.to_bytes(4) + time.to_bytes(4) + salt))

    def _encode_scoped_pdu(self, pdu: bytes) -> bytes:
        return ber.encode_tlv(
            ber.SEQUENCE, ber.encode_tlv(ber.STRING, self._id), ber.encode_tlv(ber.STRING), pdu
        )

    def _encode_message(
        self, message_id: bytes, flags: bytes, time: int, texts: tuple[bytes, ...], payload: bytes
    ) -> bytes:
        header = ber.encode_tlv(
            ber.SEQUENCE,
            message_id,
            ber.encode_number(65507),
            ber.encode_tlv(ber.STRING, flags),
            ber.encode_number(3),
        )
        security = ber.encode_tlv(
            ber.SEQUENCE,
            *(
                ber.encode_tlv(ber.STRING, self._id),
                ber.encode_number(_BOOTS),
                ber.encode_number(time),
            ),
            *(ber.encode_tlv(ber.STRING, text) for text in texts),
        )
        return ber.encode_tlv(
            ber.SEQUENCE,
            ber.encode_number(3),
            header,
            ber.encode_tlv(ber.STRING, security),
            payload,
        )
