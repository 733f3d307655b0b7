from django.contrib.sessions.backends.db import SessionStore

from monitoring.core.jobs import schedule_task


@schedule_task(interval_s=3600)
def clear_sessions() -> None:
    SessionStore.clear_expired()
