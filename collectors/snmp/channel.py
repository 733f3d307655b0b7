"""A non-blocking request and response channel to one agent, over one socket."""

import asyncio
import itertools
import os
import socket
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from collectors.snmp import messages, usm
from collectors.snmp.agent import Credentials, Endpoint
from collectors.snmp.errors import AgentError, SnmpAuthError, SnmpError, SnmpTimeoutError
from collectors.snmp.library import LOCK, ffi, lib
from collectors.snmp.messages import Reply, WrongDigestError

_VERSIONS = {"1": lib.SNMP_VERSION_1, "2c": lib.SNMP_VERSION_2c, "3": lib.SNMP_VERSION_3}
_AUTH_ERROR_MESSAGES = {
    lib.SNMPERR_UNKNOWN_USER_NAME: "The agent does not know this v3 user.",
    lib.SNMPERR_AUTHENTICATION_FAILURE: "The authentication password or protocol is wrong.",
    lib.SNMPERR_DECRYPTION_ERR: "The privacy password or protocol is wrong.",
    lib.SNMPERR_UNSUPPORTED_SEC_LEVEL: "This v3 user is not set up for this security level.",
    lib.SNMPERR_BAD_CONTEXT: "The agent does not know this context.",
}
_NO_USM_STATE: AbstractContextManager[None] = nullcontext()
_request_ids = itertools.count(1)


def _expire_request(future: asyncio.Future[Reply | None]) -> None:
    if not future.done():
        future.set_result(None)


async def resolve_endpoint(endpoint: Endpoint) -> Endpoint:
    try:
        address_infos = await asyncio.get_running_loop().getaddrinfo(
            endpoint.host, endpoint.port, type=socket.SOCK_DGRAM
        )
    except OSError as error:
        raise SnmpTimeoutError(f"The name {endpoint.host} cannot be resolved: {error}.") from None
    return (
        endpoint if ":" in endpoint.host else Endpoint(str(address_infos[0][4][0]), endpoint.port)
    )


class Channel:
    def __init__(self, resolved_endpoint: Endpoint, credentials: Credentials) -> None:
        self._loop = asyncio.get_running_loop()
        self._is_v3 = credentials.version == "3"
        self._needs_engine = self._is_v3
        self._usm_state: usm.UsmState | None = None
        self._discovery_lock = asyncio.Lock()
        self._pending_requests: dict[int, asyncio.Future[Reply | None]] = {}
        self.is_engine_discovered = False
        self.has_wrong_digest = False
        with LOCK:
            self._handle = _open_session(resolved_endpoint, credentials)
        self._address = int(ffi.cast("uintptr_t", self._handle))
        self._session = lib.snmp_sess_session(self._handle)
        # The library's engine discovery blocks, and its retries would need the shared varbind list.
        self._session.flags |= lib.SNMP_FLAGS_DONT_PROBE
        self._session.retries = -1
        self._socket = lib.snmp_sess_transport(self._handle).sock
        os.set_blocking(self._socket, False)
        self._loop.add_reader(self._socket, self._read_socket)

    @property
    def engine_id(self) -> bytes:
        return self._usm_state.engine_id if self._usm_state else b""

    def close(self) -> None:
        self._loop.remove_reader(self._socket)
        with LOCK:
            self._release_usm_state()
            lib.snmp_sess_close(self._handle)
        self._handle = None
        self._address = 0

    async def send_request(
        self, command: int, names: list[bytes], timeout_s: float, repetitions: int = 0
    ) -> Reply | None:
        """Request the packed OIDs `names`, and return the response, or None after `timeout_s`."""
        for _ in range(3):  # an engine ID report, then a time window report, then the response
            if self._needs_engine and not await self._discover_engine(timeout_s):
                return None
            reply = await self._exchange_pdu(command, names, timeout_s, repetitions)
            if reply is None or reply.report == lib.SNMPERR_UNKNOWN_ENG_ID:
                # After a reboot, the engine time can be below the cached one, and the library then
                # discards the agent's responses.
                self._needs_engine = self._is_v3
            if reply is None or not reply.report:
                return reply
            if reply.report in _AUTH_ERROR_MESSAGES:
                self._needs_engine = True
                raise SnmpAuthError(_AUTH_ERROR_MESSAGES[reply.report])
        reason = ffi.string(lib.snmp_api_errstring(reply.report if reply else 0)).decode()
        raise AgentError(f"The agent keeps sending a v3 report: {reason}.")

    async def _discover_engine(self, timeout_s: float) -> bool:
        async with self._discovery_lock:
            if not self._needs_engine:
                return True
            with LOCK:
                self._release_usm_state()
                usm.clear_engine_id(self._session)
            await self._exchange_pdu(lib.SNMP_MSG_GET, [], timeout_s, 0)
            self.is_engine_discovered = bool(self._session.securityEngineIDLen)
            if self.is_engine_discovered:
                with LOCK:
                    self._usm_state = usm.UsmState(self._session)
                self._needs_engine = False
            return self.is_engine_discovered

    async def _exchange_pdu(
        self, command: int, names: list[bytes], timeout_s: float, repetitions: int
    ) -> Reply | None:
        request_id = next(_request_ids)
        with LOCK, self._usm_state or _NO_USM_STATE:
            if not messages.send_request(
                self._address, request_id, command, names, repetitions, timeout_s
            ):
                raise SnmpTimeoutError(
                    f"The request cannot be sent: {_describe_error(self._session)}."
                )
        future = self._pending_requests[request_id] = self._loop.create_future()
        timer = self._loop.call_later(timeout_s, _expire_request, future)
        try:
            reply: Reply | None = await future
        finally:
            timer.cancel()
            del self._pending_requests[request_id]
        if reply is None:
            with LOCK:
                lib.snmp_sess_timeout(self._handle)  # frees the requests that have expired
        return reply

    def _read_socket(self) -> None:
        try:
            with LOCK, self._usm_state or _NO_USM_STATE:
                reply = messages.read_reply(self._address)
        except WrongDigestError:
            self.has_wrong_digest = True
            return
        self.has_wrong_digest = False
        if reply and (future := self._pending_requests.get(reply.request_id)) and not future.done():
            future.set_result(reply)

    def _release_usm_state(self) -> None:
        if self._usm_state:
            self._usm_state.close()
            self._usm_state = None


def _open_session(resolved_endpoint: Endpoint, credentials: Credentials) -> Any:
    host = resolved_endpoint.host
    port = resolved_endpoint.port
    peer = f"udp6:[{host}]:{port}" if ":" in host else f"udp:{host}:{port}"
    texts = (peer, credentials.community, credentials.user, credentials.context)
    # The library copies these, so they need only outlive the call to open.
    peer_name, community, user, context = (ffi.new("char[]", text.encode()) for text in texts)
    settings = ffi.new("netsnmp_session *")
    lib.snmp_sess_init(settings)
    settings.peername = peer_name
    settings.version = _VERSIONS[credentials.version]
    settings.flags |= lib.SNMP_FLAGS_DONT_PROBE
    if credentials.version == "3":
        settings.securityName = user
        settings.securityNameLen = len(user) - 1
        settings.contextName = context
        settings.contextNameLen = len(context) - 1
        usm.set_security(settings, credentials)
    else:
        settings.community = ffi.cast("u_char *", community)
        settings.community_len = len(community) - 1
    handle = lib.snmp_sess_open(settings)
    if not handle:
        raise SnmpError(
            f"No socket can be opened to {resolved_endpoint}: {_describe_error(settings)}."
        )
    return handle


def _describe_error(session: Any) -> str:
    if session.s_errno:
        return os.strerror(session.s_errno)
    return str(ffi.string(lib.snmp_api_errstring(session.s_snmp_errno)).decode())
