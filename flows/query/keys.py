"""Converts a grouping's keys between SQL, the integers that are aggregated, and raw values."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from flows.grouping import GroupTable
from flows.query.fields import ALL_FIELDS
from flows.query.prefix_names import PrefixNames
from flows.query.scaling import Scales
from flows.query.scans import Pieces
from flows.query.sql import Sql, format_sql, join_sql
from flows.records import Column

RawKey = tuple[Any, ...]


class GroupKeys:
    """An encoded key has a bit mask of its null values, and then each value as an integer."""

    def __init__(self, by: Sequence[str], scales: Scales, prefix_names: PrefixNames) -> None:
        self.by = by
        self._prefix_names = prefix_names
        self.selected_columns: dict[str, Sql] = {}
        # Each value's selected columns: one, or the two halves of the address that has the name.
        self._sources: list[list[str]] = []
        # For a value that is text, the texts that its integers index.
        self._texts: list[Sequence[str] | None] = []
        for name in by:
            expressions = {
                f"{name}_{index}": key for index, key in enumerate(ALL_FIELDS[name].keys)
            }
            self.selected_columns |= {
                alias: format_sql(f"{{}} AS {alias}", key) for alias, key in expressions.items()
            }
            if ALL_FIELDS[name].is_prefix_name:
                self._sources.append(list(expressions))
                self._texts.append(prefix_names.names)
            else:
                self._sources += [[alias] for alias in expressions]
                self._texts += [scales.exporters if name == "exporter" else None] * len(expressions)
        self.dtypes = [np.uint16, *[np.uint64] * len(self._sources)]
        self.required_columns = join_sql(self.list_columns()).required_columns

    def list_columns(self) -> list[Sql]:
        return list(self.selected_columns.values())

    def encode_pieces(self, pieces: Pieces) -> list[Column]:
        null_bits = np.zeros(len(pieces.rows), np.uint16)
        keys = [null_bits]
        for index, aliases in enumerate(self._sources):
            columns = [pieces.get_column(alias) for alias in aliases]
            is_null = None
            if f"{aliases[0]}_is_null" in pieces.batch:
                is_null = pieces.get_column(f"{aliases[0]}_is_null")
            if columns[1:]:
                names = self._prefix_names.find_names(*columns)
                is_null = names < 0 if is_null is None else is_null | (names < 0)
                columns = [(names * ~is_null).astype(np.uint64)]
            if is_null is not None:
                null_bits |= is_null.astype(np.uint16) << index
            keys.append(columns[0])
        return keys

    def decode_keys(self, keys: Sequence[Column]) -> list[RawKey]:
        return [
            tuple(
                None if null_bits >> index & 1 else texts[value] if texts else value
                for index, (value, texts) in enumerate(zip(values, self._texts, strict=True))
            )
            for null_bits, *values in zip(*(column.tolist() for column in keys), strict=True)
        ]

    def build_index(self, raw_keys: Sequence[RawKey]) -> GroupTable:
        """Return a table in which each of `raw_keys`, which are distinct, has its index."""
        rows = [
            [
                sum(1 << index for index, value in enumerate(raw_key) if value is None),
                *(
                    0 if value is None else texts.index(value) if texts else value
                    for value, texts in zip(raw_key, self._texts, strict=True)
                ),
            ]
            for raw_key in raw_keys
        ]
        table = GroupTable(self.dtypes)
        table.find_groups(list(np.array(rows, np.uint64).reshape(-1, len(self.dtypes)).T))
        return table
