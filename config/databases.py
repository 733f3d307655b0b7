"""Builds the DATABASES entry for SQLite or PostgreSQL."""

from pathlib import Path
from typing import Any

from collectors.errors import InputError


def build_sqlite_settings(path: Path) -> dict[str, Any]:
    return {
        "ENGINE": "django.db.backends.sqlite3",
        "NAME": path,
        "CONN_MAX_AGE": None,
        "OPTIONS": {
            "transaction_mode": "IMMEDIATE",
            "timeout": 30,
            "init_command": "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL",
        },
    }


def build_postgresql_settings(url: str, *, is_remote: bool) -> dict[str, Any]:
    from psycopg import ProgrammingError, conninfo  # slow to import

    try:
        params: dict[str, Any] = conninfo.conninfo_to_dict(url)
    except ProgrammingError:  # its message would include the password
        params = {}
    if "dbname" not in params:
        raise InputError(
            "PEAKHOLD_DATABASE_URL must have the form postgresql://USER:PASSWORD@HOST/DATABASE."
        )
    server_options = "-c lock_timeout=60s"
    if is_remote:  # if disconnected in a transaction, it would block all other writers
        server_options += " -c idle_in_transaction_session_timeout=10s"
    default_options = {
        "connect_timeout": 5,
        "tcp_user_timeout": 10_000,
        "keepalives_idle": 5,
        "keepalives_interval": 2,
        "options": server_options,
    }
    return {
        "ENGINE": "config.postgresql",
        "NAME": params.pop("dbname"),
        **{key.upper(): params.pop(key, "") for key in ("user", "password", "host", "port")},
        "CONN_MAX_AGE": None,
        "CONN_HEALTH_CHECKS": True,
        "OPTIONS": default_options | params,
    }
