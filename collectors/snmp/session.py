"""GET and walk operations of any size, split into requests that the agent can handle."""

import asyncio
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from itertools import pairwise
from typing import Self

from collectors.clock import Clock
from collectors.snmp.agent import MAX_REPETITIONS, Agent, RequestLimits
from collectors.snmp.channel import Channel, resolve_endpoint
from collectors.snmp.errors import (
    AgentError,
    AgentStoppedError,
    SnmpAuthError,
    SnmpError,
    SnmpTimeoutError,
)
from collectors.snmp.library import ffi, lib
from collectors.snmp.messages import Reply
from collectors.snmp.values import Column, Oid, OidBlock, Value, format_oid
from collectors.snmp.varbinds import ColumnWalk, ValueBuffer, append_rows, decode_values

MAX_ROWS = 200_000
# (timeout factor, maximum values) per attempt. Retries wait longer and request less, because a
# large response may be slow or lose a fragment. 48 values fit in one Ethernet frame.
_ATTEMPTS = ((1.0, 1 << 16), (1.5, 48), (2.5, 8))
_MAX_LOSS_COUNT = 3
# Most columns that a scan walks are empty, and an agent fills a response from the following ones.
_FIRST_REPETITIONS = 2
_MIB_2 = OidBlock.from_oids([(1, 3, 6, 1, 2, 1)])


class Session:
    """A client for one agent. It lowers `limits` when the agent fails on large requests."""

    def __init__(
        self, agent: Agent, limits: RequestLimits | None = None, clock: Clock | None = None
    ):
        self.agent = agent
        self.limits = limits or RequestLimits()
        self.problems: list[str] = []
        self.truncated_columns: set[Oid] = set()
        self.transcript: dict[Oid, Value] | None = None
        self.response_s = 0.0
        self._clock = clock or Clock()
        self._channel: Channel | None = None
        self._loss_count = 0
        self._has_response = False
        self._has_getbulk_response = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Close the socket. The next request resolves the host name again and opens a new one."""
        if self._channel:
            self._channel.close()
            self._channel = None
        self._has_response = False

    @property
    def engine_id(self) -> bytes:
        return self._channel.engine_id if self._channel else b""

    @property
    def uses_getbulk(self) -> bool:
        return self.agent.credentials.version != "1" and self.limits.max_repetitions > 0

    @contextmanager
    def describe_timeouts(self, subject: str) -> Iterator[None]:
        """Turn a timeout after an earlier response into an error that names `subject`."""
        try:
            yield
        except SnmpTimeoutError:
            if self._has_response:
                raise AgentStoppedError(self.agent.endpoint, subject) from None
            raise

    async def retry_getbulk(self) -> None:
        """If `limits` disables GETBULK, send one, and enable it if the agent responds."""
        if self.limits.max_repetitions:
            return
        channel = await self._open_channel()
        with suppress(SnmpError):
            reply = await channel.send_request(
                lib.SNMP_MSG_GETBULK, _MIB_2.names, self.agent.timeout_s, repetitions=2
            )
            if reply and reply.varbinds and not reply.error_status:
                self.limits = replace(self.limits, max_repetitions=MAX_REPETITIONS)

    async def get_values(self, oids: Sequence[Oid]) -> list[Value]:
        """Return the value of each OID, or None where the agent has none."""
        values: dict[Oid, Value] = {}
        await self._fetch_values(
            OidBlock.from_oids(oids),
            lambda _requested, varbinds, _read_at: values.update(decode_values(varbinds)),
        )
        if self.transcript is not None:
            self.transcript.update((name, values.get(name)) for name in oids)
        return [values.get(name) for name in oids]

    async def read_numbers(self, oids: OidBlock, value_buffer: ValueBuffer) -> None:
        """Read the numeric values of `oids` into `value_buffer`. This is the polling hot path."""
        concurrency = self.agent.parallel_requests
        store_values = value_buffer.store_values
        if concurrency == 1:
            await self._fetch_values(oids, store_values)
            return
        await self._open_channel()
        bounds = [len(oids) * index // concurrency for index in range(concurrency + 1)]
        results = await asyncio.gather(
            *(
                self._fetch_values(oids[start:stop], store_values)
                for start, stop in pairwise(bounds)
            ),
            return_exceptions=True,
        )
        for error in filter(None, results):
            raise error

    async def walk_columns(
        self, columns: Sequence[Oid], *, bulk: bool = True, row_limit: int | None = None
    ) -> list[Column]:
        """Return each column's values by index.

        A column that fails is truncated, and recorded in `truncated_columns` and `problems`. With
        `row_limit`, a column's walk also ends once it has that many rows.
        """
        bulk = bulk and self.uses_getbulk
        walks = {column: ColumnWalk(column, MAX_ROWS) for column in columns}
        unfinished = list(walks.values())
        try:
            while unfinished:
                # After a failed GETBULK, GETNEXT still returns every row before one that fails.
                bulk = bulk and await self._try_getbulk(unfinished)
                if not bulk:
                    await self._send_getnext(unfinished)
                unfinished = [
                    walk
                    for walk in unfinished
                    if walk.cursor is not None and len(walk.rows) < (row_limit or MAX_ROWS + 1)
                ]
        finally:
            for column, walk in walks.items():
                if walk.problem:
                    self._record_truncation(column, walk.problem)
        if self.transcript is not None:
            for column, walk in walks.items():
                self.transcript.update(
                    (column + index, value) for index, value in walk.rows.items()
                )
        return [walks[column].rows for column in columns]

    async def _try_getbulk(self, walks: list[ColumnWalk]) -> bool:
        """Continue `walks` with one request. Return False if GETNEXT must be used."""
        limits = self.limits
        oids = OidBlock.from_names([walk.cursor for walk in walks])
        max_repetitions = (
            MAX_REPETITIONS if any(walk.rows for walk in walks) else _FIRST_REPETITIONS
        )
        try:
            requested, reply, _ = await self._send_request(
                lib.SNMP_MSG_GETBULK, oids, max_repetitions
            )
        except SnmpError:
            if self._has_getbulk_response:
                raise
            await self._send_request(lib.SNMP_MSG_GETNEXT, oids)  # raises if the agent is down
            self.limits = replace(limits, max_repetitions=0)
            return False
        if reply.error_status or not append_rows(walks[: len(requested)], reply.varbinds, True):
            self.limits = limits  # tooBig for any GETBULK says nothing about other requests
            return False
        # An agent may fail only on more repetitions than a walk's first request has.
        self._has_getbulk_response |= max_repetitions > _FIRST_REPETITIONS
        return True

    async def _send_getnext(self, walks: list[ColumnWalk]) -> None:
        oids = OidBlock.from_names([walk.cursor for walk in walks])
        requested, reply, _ = await self._send_request(lib.SNMP_MSG_GETNEXT, oids)
        if reply.error_status or not append_rows(walks[: len(requested)], reply.varbinds, False):
            is_end_of_mib = reply.error_status == lib.SNMP_ERR_NOSUCHNAME  # in v1
            problem = "" if is_end_of_mib else f"the agent returned {_describe_error_status(reply)}"
            walks[_get_failed_position(reply, len(requested))].stop_walk(problem)

    def _record_truncation(self, column: Oid, reason: str) -> None:
        self.truncated_columns.add(column)
        self.problems.append(f"The walk of {format_oid(column)} stopped early: {reason}.")

    async def _fetch_values(
        self, oids: OidBlock, store_values: Callable[[OidBlock, bytes, float], None]
    ) -> None:
        while oids.names:
            requested, reply, read_at = await self._send_request(lib.SNMP_MSG_GET, oids)
            count = len(requested.names)
            if not reply.error_status:
                store_values(requested, reply.varbinds, read_at)
            elif 0 < reply.error_index <= count:
                oids = oids.select_rows([row != reply.error_index - 1 for row in range(len(oids))])
                continue
            elif count > 1:  # error-index does not identify the OID, so bisect
                await self._fetch_values(requested[: count // 2], store_values)
                await self._fetch_values(requested[count // 2 :], store_values)
            if requested is oids:
                return
            oids = oids[count:]

    async def _send_request(
        self, command: int, oids: OidBlock, max_repetitions: int = 0
    ) -> tuple[OidBlock, Reply, float]:
        """Request as many leading `oids` as the limits allow.

        Return the requested OIDs, the response, and the estimated monotonic time of the reading.
        """
        channel = self._channel or await self._open_channel()
        lost_size = 0
        for timeout_factor, attempt_max_values in _ATTEMPTS:
            while True:
                max_values = min(self.limits.max_values, attempt_max_values)
                requested = oids if len(oids) <= max_values else oids[:max_values]
                repetitions = min(
                    max_values // len(requested), self.limits.max_repetitions, max_repetitions
                )
                size = len(requested) * max(repetitions, 1)
                sent_at = self._clock.get_monotonic_time()
                reply = await channel.send_request(
                    command, requested.names, self.agent.timeout_s * timeout_factor, repetitions
                )
                if reply is None or reply.error_status != lib.SNMP_ERR_TOOBIG or size == 1:
                    break
                self.limits = replace(self.limits, max_values=size // 2)
            if reply is None:
                lost_size = size
                continue
            if reply.error_status == lib.SNMP_ERR_AUTHORIZATIONERROR:
                raise SnmpAuthError(
                    "The agent denies access: check the security level, the context and the view."
                )
            self._has_response = True
            self._adjust_limits(size, lost_size)
            self.response_s = self._clock.get_monotonic_time() - sent_at
            return requested, reply, sent_at + self.response_s / 2
        raise self._build_timeout_error(channel)

    def _adjust_limits(self, received_size: int, lost_size: int) -> None:
        """Lower `max_values` after repeated losses of large requests, but not after one."""
        if lost_size > received_size:
            self._loss_count += 1
            if self._loss_count >= _MAX_LOSS_COUNT:
                self.limits = replace(self.limits, max_values=received_size)
                self._loss_count = 0
        elif self._loss_count and received_size * 2 > self.limits.max_values:
            self._loss_count = 0

    async def _open_channel(self) -> Channel:
        if self._channel is None:
            self._channel = Channel(
                await resolve_endpoint(self.agent.endpoint), self.agent.credentials
            )
        return self._channel

    def _build_timeout_error(self, channel: Channel) -> Exception:
        if channel.has_wrong_digest:
            return AgentError("The replies carry a wrong signature, and were rejected.")
        if channel.is_engine_discovered and not self._has_response:
            return SnmpAuthError(
                "The agent responds but ignores this user: "
                "check the privacy password and protocol, and the context."
            )
        community_hint = "" if self.agent.credentials.version == "3" else " the community,"
        return SnmpTimeoutError(
            f"No response from {self.agent.endpoint}: check{community_hint} the SNMP version, "
            "the device's access list and any firewall."
        )


def _get_failed_position(reply: Reply, count: int) -> int:
    return reply.error_index - 1 if 0 < reply.error_index <= count else 0


def _describe_error_status(reply: Reply) -> str:
    if not reply.error_status:
        return "no values"
    return str(ffi.string(lib.snmp_errstring(reply.error_status)).decode())
