"""Querysets that are compiled once, since building their SQL costs more than running it."""

from collections.abc import Callable, Iterator
from functools import lru_cache, wraps
from itertools import count
from typing import Any

from django.db import DEFAULT_DB_ALIAS, connections
from django.db.models import Expression, FloatField, QuerySet
from django.db.models.query import get_related_populators

# A longer list is rarely repeated at the same length, so compiling it would save nothing.
_MAX_PARAMETERS = 64
_MAX_VARIANTS = 64


class _Parameter(Expression):
    """A placeholder for the argument value at `index`."""

    def __init__(self, index: int) -> None:
        super().__init__(FloatField())  # the type matters only in arithmetic
        self.index = index

    def as_sql(self, compiler: Any, connection: Any) -> Any:
        return "%s", (self,)


class _Statement:
    """The SQL of a queryset, and the conversion of its rows to tuples or model instances."""

    def __init__(self, queryset: Any) -> None:
        self._queryset = queryset
        self._compiler = queryset.query.get_compiler(DEFAULT_DB_ALIAS)
        self._sql, self._parameters = self._compiler.as_sql()
        self._columns = [column for column, *_ in self._compiler.select]
        self._converters = self._compiler.get_converters(self._columns)

    def fetch_results(self, values: list[Any]) -> list[Any]:
        parameters = [
            values[parameter.index] if isinstance(parameter, _Parameter) else parameter
            for parameter in self._parameters
        ]
        with connections[DEFAULT_DB_ALIAS].cursor() as cursor:
            cursor.execute(self._sql, parameters)
            rows: list[Any] = cursor.fetchall()
        if self._converters:
            rows = list(map(tuple, self._compiler.apply_converters(rows, self._converters)))
        return rows if self._queryset.query.values_select else list(self._build_instances(rows))

    def _build_instances(self, rows: list[Any]) -> Iterator[Any]:
        """Like Django's `ModelIterable`, which cannot be given rows."""
        fetch_mode = self._queryset._fetch_mode
        model_info = self._compiler.klass_info
        names = [self._columns[index].target.attname for index in model_info["select_fields"]]
        populators = get_related_populators(
            model_info, self._compiler.select, DEFAULT_DB_ALIAS, fetch_mode
        )
        for row in rows:
            instance = model_info["model"].from_db(
                DEFAULT_DB_ALIAS, names, row[: len(names)], fetch_mode=fetch_mode
            )
            for populator in populators:
                populator.populate(row, instance)
            yield instance


def prepare_query[*Arguments, Result](
    build_queryset: Callable[[*Arguments], QuerySet[Any, Result]],
) -> Callable[[*Arguments], list[Result]]:
    """Decorate a function that returns a queryset, so that it returns the queryset's results.

    The results are model instances without annotations, or the tuples of `values_list`. Arguments
    are numbers, strings, None, or lists and tuples of them. The function is called with
    placeholders for the numbers and strings, which it may only use as expressions, and never test.
    """

    @lru_cache(_MAX_VARIANTS)
    def compile_statement(shape: tuple[Any, ...]) -> _Statement:
        return _Statement(build_queryset(*_build_placeholders(shape, count())))

    @wraps(build_queryset)
    def fetch_results(*arguments: *Arguments) -> list[Result]:
        values: list[Any] = []
        shape = _extract_values(arguments, values)
        # Django answers a lookup in an empty list without any SQL.
        if len(values) > _MAX_PARAMETERS or () in shape:
            return list(build_queryset(*arguments))
        return compile_statement(shape).fetch_results(values)

    return fetch_results


def _extract_values(argument: Any, values: list[Any]) -> Any:
    """Append the numbers and strings in `argument` to `values`. Return it with True for each."""
    if isinstance(argument, list | tuple):
        return tuple([_extract_values(element, values) for element in argument])
    if argument is None:
        return None
    values.append(argument)
    return True


def _build_placeholders(shape: Any, indexes: Iterator[int]) -> Any:
    if isinstance(shape, tuple):
        return tuple(_build_placeholders(element, indexes) for element in shape)
    return shape and _Parameter(next(indexes))
