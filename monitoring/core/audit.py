"""The audit log. An entry names the actor, the object and the action, and never holds a secret."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from monitoring.core import runtime
from monitoring.core.models import AuditEntry

_actor = ContextVar("actor", default="Peakhold")


@contextmanager
def use_actor(name: str) -> Iterator[None]:
    """Attribute the changes that are recorded inside this block to the actor `name`."""
    token = _actor.set(name)
    try:
        yield
    finally:
        _actor.reset(token)


def get_actor() -> str:
    return _actor.get()


def record_change(kind: str, subject: object, action: str) -> None:
    record_changes(kind, [subject], action)


def record_changes(kind: str, subjects: Iterable[object], action: str) -> None:
    AuditEntry.objects.bulk_create(
        AuditEntry(
            at=runtime.get_current_time(),
            actor=get_actor(),
            kind=kind,
            subject=str(subject),
            action=action,
        )
        for subject in subjects
    )
