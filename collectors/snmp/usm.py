"""Per-session SNMPv3 keys and engine time.

libnetsnmp stores both by engine ID, for the whole process. Cloned devices share an engine ID, so
each session installs its own for the duration of a library call.
"""

from functools import lru_cache
from typing import Any

from collectors.snmp.agent import Credentials
from collectors.snmp.errors import SnmpError
from collectors.snmp.library import ffi, lib

_CLOCK_FIELDS = ("engineBoot", "engineTime", "lastReceivedEngineTime", "authenticatedFlag")
_clock_owners: dict[bytes, UsmState] = {}


@lru_cache(maxsize=256)
def _derive_master_key(auth_protocol: str, password: str) -> bytes:
    """Cached, because key derivation hashes 1 MB and a site has few passwords."""
    protocol, length = _find_protocol(lib.usm_lookup_auth_type, lib.sc_get_auth_oid, auth_protocol)
    key = ffi.new("u_char[64]")
    size = ffi.new("size_t *", 64)
    secret = password.encode()
    if lib.generate_Ku(protocol, length, secret, len(secret), key, size):
        raise SnmpError(f"This system's net-snmp cannot derive a {auth_protocol} key.")
    return bytes(ffi.buffer(key, size[0]))


def _find_protocol(lookup_type: Any, get_oid: Any, name: str) -> tuple[Any, int]:
    length = ffi.new("size_t *")
    protocol = get_oid(lookup_type(name.encode()), length)
    if not protocol:
        raise SnmpError(f"This system's net-snmp was built without {name}.")
    return protocol, length[0]


def set_security(settings: Any, credentials: Credentials) -> None:
    """Set the security level, protocols and keys in `settings`, before the session is opened."""
    settings.securityModel = lib.SNMP_SEC_MODEL_USM
    settings.securityLevel = lib.SNMP_SEC_LEVEL_NOAUTH
    if credentials.auth_password:
        settings.securityLevel = lib.SNMP_SEC_LEVEL_AUTHNOPRIV
        settings.securityAuthProto, settings.securityAuthProtoLen = _find_protocol(
            lib.usm_lookup_auth_type, lib.sc_get_auth_oid, credentials.auth_protocol
        )
        key = _derive_master_key(credentials.auth_protocol, credentials.auth_password)
        settings.securityAuthKey = key
        settings.securityAuthKeyLen = len(key)
    if credentials.priv_password:
        settings.securityLevel = lib.SNMP_SEC_LEVEL_AUTHPRIV
        settings.securityPrivProto, settings.securityPrivProtoLen = _find_protocol(
            lib.usm_lookup_priv_type, lib.sc_get_priv_oid, credentials.priv_protocol
        )
        key = _derive_master_key(credentials.auth_protocol, credentials.priv_password)
        settings.securityPrivKey = key
        settings.securityPrivKeyLen = len(key)


def clear_engine_id(session: Any) -> None:
    """Clear the engine ID, so that the library takes it from the next report."""
    lib.free(session.securityEngineID)
    lib.free(session.contextEngineID)
    session.securityEngineID = ffi.NULL
    session.securityEngineIDLen = 0
    session.contextEngineID = ffi.NULL
    session.contextEngineIDLen = 0


class UsmState:
    """A session's USM user and engine time. Enter it as a context manager while holding LOCK."""

    def __init__(self, session: Any) -> None:
        engine = session.securityEngineID, session.securityEngineIDLen
        self.engine_id = bytes(ffi.buffer(*engine))
        session.flags &= ~lib.SNMP_FLAGS_USER_CREATED
        failed = lib.usm_create_user_from_session(session)
        user = lib.usm_get_user(*engine, session.securityName)
        self._engine_time = lib.search_enginetime_list(*engine)
        if failed or not user or not self._engine_time:
            raise SnmpError("No v3 keys can be derived for the agent's engine ID.")
        lib.usm_remove_user(user)
        self._user = user
        # The agent responds to a zero engine time with a signed report of the correct one.
        self._clock = [0] * len(_CLOCK_FIELDS)
        _clock_owners.setdefault(self.engine_id, self)

    def __enter__(self) -> None:
        lib.usm_add_user(self._user)
        owner = _clock_owners[self.engine_id]
        if owner is not self:
            owner._clock = [getattr(self._engine_time, field) for field in _CLOCK_FIELDS]
            for field, value in zip(_CLOCK_FIELDS, self._clock, strict=True):
                setattr(self._engine_time, field, value)
            _clock_owners[self.engine_id] = self

    def __exit__(self, *_: object) -> None:
        lib.usm_remove_user(self._user)

    def close(self) -> None:
        lib.usm_free_user(self._user)
