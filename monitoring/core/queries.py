"""Queries for which the ORM's own overhead would exceed the database's work."""

from collections.abc import Iterable, Sequence
from itertools import batched, chain
from operator import attrgetter
from typing import Any

from django.db import DEFAULT_DB_ALIAS, connection, connections
from django.db.models import JSONField, Model

_MAX_PARAMETERS = 4000


def insert_rows(
    model: type[Model], field_names: Sequence[str], rows: Iterable[Sequence[Any]]
) -> list[int]:
    """Insert `rows` of numbers, strings and JSON values, and return their IDs in order.

    Fields that are not in `field_names` are null. `bulk_create` takes five times as long.
    """
    operations = connections[DEFAULT_DB_ALIAS].ops
    fields: list[Any] = [model._meta.get_field(name) for name in field_names]
    table = operations.quote_name(model._meta.db_table)
    columns = ", ".join(operations.quote_name(field.column) for field in fields)
    placeholders = f"({', '.join(['%s'] * len(fields))})"
    json_indexes = [index for index, field in enumerate(fields) if isinstance(field, JSONField)]
    ids: list[int] = []
    for batch in batched(rows, _MAX_PARAMETERS // len(fields), strict=False):
        parameters = list(chain.from_iterable(batch))
        for index in json_indexes:
            parameters[index :: len(fields)] = [
                None if row[index] is None else operations.adapt_json_value(row[index], None)
                for row in batch
            ]
        values = ", ".join([placeholders] * len(batch))
        with connection.cursor() as cursor:
            cursor.execute(
                f"INSERT INTO {table} ({columns}) VALUES {values} RETURNING id", parameters
            )
            ids += sorted(pk for (pk,) in cursor.fetchall())
    return ids


def insert_instances[M: Model](model: type[M], instances: Sequence[M]) -> None:
    """Insert `instances` with `insert_rows`, and set their IDs."""
    names = [field.attname for field in model._meta.concrete_fields if not field.primary_key]
    ids = insert_rows(model, names, map(attrgetter(*names), instances))
    for instance, pk in zip(instances, ids, strict=True):
        instance.pk = pk
        instance._state.adding = False
        instance._state.db = DEFAULT_DB_ALIAS


def update_rows(
    model: type[Model], field_names: Sequence[str], rows: Iterable[Sequence[Any]]
) -> None:
    """Each row has the values of `field_names`, and then an ID."""
    quote_name = connection.ops.quote_name
    fields: list[Any] = [model._meta.get_field(name) for name in field_names]
    assignments = ", ".join(f"{quote_name(field.column)} = %s" for field in fields)
    with connection.cursor() as cursor:
        cursor.executemany(
            f"UPDATE {quote_name(model._meta.db_table)} SET {assignments} WHERE id = %s", list(rows)
        )
