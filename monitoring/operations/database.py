"""Copies the whole database between SQLite and PostgreSQL."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from itertools import batched
from pathlib import Path

from django.apps import apps
from django.conf import settings
from django.core.management import call_command
from django.core.management.color import no_style
from django.db import DataError, connections, transaction
from django.db.models import Model

from collectors.errors import InputError
from monitoring.core import data_format, processes
from monitoring.inventory.models import Device

_FILE_ALIAS = "file"
_BATCH_SIZE = 2000


def is_sqlite() -> bool:
    return connections["default"].vendor == "sqlite"


def snapshot_sqlite_file(source: Path, target: Path) -> None:
    """Copy a consistent state of `source`, which may be in use."""
    with closing(sqlite3.connect(source, timeout=60)) as connection:
        connection.execute("VACUUM INTO ?", [str(target)])


def export_sqlite_file(path: Path) -> None:
    """Write a consistent snapshot of the default database to `path`."""
    if is_sqlite():
        connections["default"].cursor().execute("VACUUM INTO %s", [str(path)])
        return
    with _open_sqlite_file(path), connections["default"].cursor() as cursor:
        # Not `atomic`, which would block every writer.
        cursor.execute("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY")
        try:
            _copy_database("default", _FILE_ALIAS)
        finally:
            cursor.execute("ROLLBACK")


def load_sqlite_file(path: Path) -> None:
    """Replace the default database's content with that of `path`."""
    with _open_sqlite_file(path):
        if is_sqlite():
            connections[_FILE_ALIAS].connection.backup(connections["default"].connection)
        else:
            _copy_database(_FILE_ALIAS, "default")


def has_devices_or_users() -> bool:
    return Device.objects.exists() or apps.get_model("auth", "User").objects.exists()


def require_empty_database() -> None:
    if processes.is_running("serve"):
        raise InputError("Stop peakhold serve first.")
    has_tables = Device._meta.db_table in connections["default"].introspection.table_names()
    if has_tables and has_devices_or_users():
        location = settings.STATE_DIR if is_sqlite() else "The PostgreSQL database"
        raise InputError(f"{location} is in use, and was not changed. Use an empty one.")


def move_to_postgresql() -> int:
    sqlite_path = settings.STATE_DIR / data_format.DATABASE_FILE
    if is_sqlite():
        raise InputError("Set PEAKHOLD_DATABASE_URL to the PostgreSQL database to move to.")
    if not sqlite_path.exists():
        raise InputError(f"There is no {sqlite_path} to move.")
    require_empty_database()
    with _open_sqlite_file(sqlite_path):
        row_count = _copy_database(_FILE_ALIAS, "default")
    sqlite_path.replace(sqlite_path.with_name(data_format.MOVED_DATABASE_FILE))
    return row_count


@contextmanager
def _open_sqlite_file(path: Path) -> Iterator[None]:
    """Register `path` as a second database, and migrate it to this version."""
    databases = {"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": path}}
    connections.settings[_FILE_ALIAS] = connections.configure_settings(databases)["default"]
    try:
        call_command(
            "migrate", database=_FILE_ALIAS, verbosity=0, interactive=False, skip_checks=True
        )
        yield
    finally:
        connections[_FILE_ALIAS].close()
        del connections[_FILE_ALIAS], connections.settings[_FILE_ALIAS]


def _copy_database(source: str, target: str) -> int:
    connection = connections[target]
    models = [
        model for model in apps.get_models(include_auto_created=True) if not model._meta.proxy
    ]
    with transaction.atomic(target), connection.cursor() as cursor:
        for sql in connection.ops.sql_flush(no_style(), [model._meta.db_table for model in models]):
            cursor.execute(sql)
        row_count = sum(_copy_table(model, source, target) for model in models)
        for sql in connection.ops.sequence_reset_sql(no_style(), models):
            cursor.execute(sql)
    return row_count


def _copy_table(model: type[Model], source: str, target: str) -> int:
    """Does not use `bulk_create`, which would overwrite `auto_now` fields."""
    connection = connections[target]
    fields = model._meta.concrete_fields
    table = connection.ops.quote_name(model._meta.db_table)
    columns = ", ".join(connection.ops.quote_name(str(field.column)) for field in fields)
    placeholders = ", ".join(["%s"] * len(fields))
    insert = f"INSERT INTO {table} ({columns}) VALUES ({placeholders})"
    queryset = model._base_manager.using(source).order_by()
    rows = queryset.values_list(*(field.attname for field in fields)).iterator(_BATCH_SIZE)
    row_count = 0
    with connection.cursor() as cursor:
        for batch in batched(rows, _BATCH_SIZE, strict=False):
            values = [
                [
                    field.get_db_prep_save(value, connection)
                    for field, value in zip(fields, row, strict=True)
                ]
                for row in batch
            ]
            try:
                cursor.executemany(insert, values)
            except DataError as error:
                raise InputError(
                    f"A row of {table} does not fit, so nothing was moved: {error}"
                ) from None
            row_count += len(batch)
    return row_count
