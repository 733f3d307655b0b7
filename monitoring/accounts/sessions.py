"""The session engine: Django's database sessions, read with a prepared query."""

from datetime import datetime
from typing import Any

from django.contrib.sessions.backends import db
from django.contrib.sessions.models import Session
from django.db.models import QuerySet
from django.utils import timezone

from monitoring.core.prepared_queries import prepare_query


@prepare_query
def _select_session(key: str | None) -> QuerySet[Session, tuple[str, datetime]]:
    return Session.objects.filter(session_key=key).values_list("session_data", "expire_date")


class SessionStore(db.SessionStore):
    """Django loads this class by name, and the name salts the stored sessions' signatures."""

    def load(self) -> dict[str, Any]:
        for data, expires_at in _select_session(self.session_key):
            if expires_at > timezone.now():
                return self.decode(data)
        self._session_key = None  # as the base class does, so that a client cannot choose its key
        return {}
