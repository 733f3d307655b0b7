"""Reads integer columns of many rows without creating a Python object for each value."""

from typing import Any

import numpy as np
from django.db.models import BigIntegerField, QuerySet, StringAgg, TextField, Value
from django.db.models.functions import Cast, Coalesce
from numpy.typing import NDArray

NULL = -1


def fetch_integer_columns(rows: QuerySet[Any], *columns: Any) -> list[NDArray[np.int64]]:
    """`columns` are field names or expressions. Null becomes `NULL`.

    The rows are in no particular order, but one pass aggregates all columns in the same order.
    """
    aggregates = {
        f"column_{index}": StringAgg(
            Cast(Coalesce(column, NULL, output_field=BigIntegerField()), TextField()), Value(",")
        )
        for index, column in enumerate(columns)
    }
    texts = rows.aggregate(**aggregates).values()
    return [np.fromstring(text or "", np.int64, sep=",") for text in texts]
