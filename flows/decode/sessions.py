"""The state of each source port of an observation domain.

IPFIX scopes templates and options to the source port (RFC 7011, section 8.4), so two processes at
one address can use the same IDs. But an exporter may also change its port without announcing them
again. A new port therefore uses those of other ports, if one of these is true:

- Its sequence number continues another port's.
- Most datagrams come from new ports.
- No port that has the template sends concurrently, and they all define it equally.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from flows.decode.runs import Run
from flows.decode.scopes import Rates
from flows.decode.templates import Layout, deserialize_templates, serialize_templates

MAX_SESSIONS = 256
# The excess of datagrams from new ports, over those from known ports, at which ports are ephemeral.
_EPHEMERAL_SCORE = 8


@dataclass(eq=False, slots=True)
class Session:
    port: int
    first_port: int  # inherited when the port changes
    # Both are replaced, never mutated, since a session can inherit them.
    templates: Mapping[int, Layout] = field(default_factory=dict)
    rates: Rates = field(default_factory=dict)
    boot_time_ms: int | None = None
    has_announced: bool = False  # whether any template or rate came from this port itself
    is_borrowing: bool = (
        False  # whether it uses the domain's templates and rates for those it lacks
    )
    next_sequence: int | None = None
    missing_datagrams: float = 0
    # The positions of its first and last datagram among the domain's.
    first_index: int = 0
    last_index: int = 0

    def inherit_state(self, other: Session) -> None:
        self.first_port = other.first_port
        self.templates = other.templates
        self.rates = other.rates
        self.boot_time_ms = other.boot_time_ms
        self.is_borrowing = other.is_borrowing

    def is_concurrent(self, other: Session) -> bool:
        return self.first_index < other.last_index and other.first_index < self.last_index


class Sessions:
    """A domain's sessions. At MAX_SESSIONS, the least recently used one is evicted."""

    def __init__(self) -> None:
        self._by_port: dict[int, Session] = {}
        self._datagram_count = 0
        self._new_port_score = 0

    def __iter__(self) -> Iterator[Session]:
        return iter(self._by_port.values())

    @property
    def has_ephemeral_ports(self) -> bool:
        return self._new_port_score >= _EPHEMERAL_SCORE

    def find_session(self, port: int) -> Session | None:
        return self._by_port.get(port)

    def get_session(self, port: int) -> Session:
        """Return the session, creating it if necessary, and mark it as the most recently used."""
        if not (session := self._by_port.pop(port, None)):
            session = Session(port, port, first_index=self._datagram_count)
            if len(self._by_port) >= MAX_SESSIONS:
                del self._by_port[next(iter(self._by_port))]
        self._by_port[port] = session
        return session

    def register_datagram(self, port: int, sequence: int) -> Session:
        self._datagram_count += 1
        if port not in self._by_port:
            self._new_port_score = min(self._new_port_score + 1, 2 * _EPHEMERAL_SCORE)
        elif self._new_port_score:
            self._new_port_score -= 1
        session = self.get_session(port)
        session.last_index = self._datagram_count
        # Every process starts at 0, so that number continues nothing.
        if sequence and sequence != session.next_sequence and len(self._by_port) > 1:
            self._link_predecessor(session, sequence)
        return session

    def register_run(self, session: Session, run: Run) -> None:
        """`session` is that of the last registered datagram."""
        self._datagram_count += run.datagram_count
        self._new_port_score = max(self._new_port_score - run.datagram_count, 0)
        session.last_index = self._datagram_count
        session.next_sequence = run.next_sequence

    def list_lenders(self, template_id: int) -> list[Session]:
        return [other for other in self if other.has_announced and template_id in other.templates]

    def can_borrow(self, port: int, template_id: int) -> bool:
        """Return whether the data sets from `port` may use another port's template."""
        if not (session := self._by_port.get(port)):
            return False
        lenders = self.list_lenders(template_id)
        return len({lender.templates[template_id] for lender in lenders}) <= 1 and not any(
            map(session.is_concurrent, lenders)
        )

    def serialize_sessions(self) -> list[dict[str, Any]]:
        return [
            {
                "port": session.port,
                "first_port": session.first_port,
                "templates": serialize_templates(session.templates),
                "rates": session.rates,
                "boot_time_ms": session.boot_time_ms,
                "is_borrowing": session.is_borrowing,
            }
            for session in self
            if session.has_announced
        ]

    def restore_sessions(self, stored_sessions: list[dict[str, Any]]) -> None:
        for stored in stored_sessions:
            self._by_port[stored["port"]] = Session(
                port=stored["port"],
                first_port=stored["first_port"],
                templates=deserialize_templates(stored["templates"]),
                rates=stored["rates"],
                boot_time_ms=stored["boot_time_ms"],
                has_announced=True,
                is_borrowing=stored["is_borrowing"],
            )

    def _link_predecessor(self, session: Session, sequence: int) -> None:
        for other in reversed(self._by_port.values()):
            if other.next_sequence == sequence:
                if other.templates and not session.has_announced:
                    session.inherit_state(other)
                elif not other.templates:
                    other.inherit_state(session)
                # Two processes that each announce templates have equal numbers only by chance.
                if not (session.has_announced and other.has_announced):
                    session.next_sequence = sequence
                return
