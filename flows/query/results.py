"""The results of flow queries."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from flows.query import fields
from flows.query.fields import Value
from flows.query.scaling import AccuracyFlag

if TYPE_CHECKING:
    from flows.query.timeline import Timeline

_Z_95 = 1.96
# The JSON keys and CSV headings of `serialize_totals`, in order.
TOTALS_KEYS = ("flows", "bytes", "packets", "error", "is_unscaled")


class Totals(NamedTuple):
    flows: int
    bytes: int
    packets: int | None
    # The relative sampling error, at 95% confidence.
    error: float | None
    is_unscaled: bool

    @classmethod
    def from_sums(cls, sums: Sequence[float]) -> Totals:
        """`sums` is a row of measures."""
        flows, byte_count, packets, variance, accuracy = sums
        accuracy_flags = int(accuracy)
        has_error = (
            flows
            and packets
            and not accuracy_flags & (AccuracyFlag.ERROR_UNKNOWN | AccuracyFlag.NO_PACKETS)
        )
        return cls(
            round(flows),
            round(byte_count),
            None if accuracy_flags & AccuracyFlag.NO_PACKETS else round(packets),
            _Z_95 * math.sqrt(max(variance, 0)) / packets if has_error else None,
            bool(accuracy_flags & AccuracyFlag.UNSCALED),
        )

    def get_metric(self, order: str) -> int | None:
        """Return the value that `order` ("bytes", "packets" or "flows") sorts by."""
        return {"bytes": self.bytes, "packets": self.packets, "flows": self.flows}[order]


def serialize_totals(totals: Totals) -> dict[str, Any]:
    return {
        "flows": totals.flows,
        "bytes": totals.bytes,
        "packets": totals.packets,
        "error": totals.error,
        "is_unscaled": totals.is_unscaled,
    }


def deserialize_totals(document: dict[str, Any]) -> Totals:
    return Totals(
        flows=document["flows"],
        bytes=document["bytes"],
        packets=document["packets"],
        error=document["error"],
        is_unscaled=document["is_unscaled"],
    )


class TopRow(NamedTuple):
    key: dict[str, Value]
    totals: Totals
    raw_key: tuple[Any, ...]


class SeriesResult(NamedTuple):
    sums: NDArray[np.float64]
    is_unscaled: list[bool]


@dataclass(frozen=True)
class TopResult:
    by: Sequence[str]
    total: Totals
    rows: list[TopRow]
    is_rolled_up: bool
    timeline: Timeline | None = None  # of `rows`, if the query gave one at no further cost

    def omit_errors(self) -> TopResult:
        """Return a copy without sampling errors, which do not apply to lower bounds."""
        rows = [row._replace(totals=row.totals._replace(error=None)) for row in self.rows]
        return replace(self, total=self.total._replace(error=None), rows=rows)


def rank_rows(
    by: Sequence[str], raw_keys: Iterable[tuple[Any, ...]], sums: NDArray[np.float64], order: str
) -> list[TopRow]:
    """Sort by `order`, descending. `sums` has a row of measures for each of `raw_keys`."""
    rows = [
        TopRow(fields.decode_key(by, raw_key), Totals.from_sums(row_sums), raw_key)
        for raw_key, row_sums in zip(raw_keys, sums.tolist(), strict=True)
    ]
    return sorted(rows, key=lambda row: (-(row.totals.get_metric(order) or 0), str(row.raw_key)))
