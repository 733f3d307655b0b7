"""The rate by which each stream's counters are multiplied, and the accuracy of the result."""

from collections.abc import Mapping, Sequence
from enum import IntFlag
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

from flows.query.sql import TRUE, Sql, format_sql
from flows.store.streams import IMPORTED, PRESCALED, Stream, list_streams

if TYPE_CHECKING:
    from flows.query.engine import Engine

_COLUMNS = {
    "stream": "UINTEGER",
    "exporter": "VARCHAR",
    "exporter_index": "UINTEGER",
    "egress": "UTINYINT",
    "rate": "DOUBLE",
    "accuracy": "UTINYINT",
}

# By exporter and sampler key. An empty key applies to all of the exporter's samplers.
RatesBySampler = Mapping[tuple[str, str], float]


class AccuracyFlag(IntFlag):
    NONE = 0
    UNSCALED = 1
    NO_PACKETS = 2
    ERROR_UNKNOWN = 4


class Scale(NamedTuple):
    rate: float
    source: str
    accuracy_flags: AccuracyFlag


class RateOverrides(NamedTuple):
    """The sampling rates that an operator has configured."""

    defaults: RatesBySampler = {}
    overrides: RatesBySampler = {}
    as_exported: bool = False

    def get_scale(self, stream: Stream) -> Scale:
        flags = AccuracyFlag.NONE if stream.has_packets else AccuracyFlag.NO_PACKETS
        if stream.protocol == IMPORTED:
            return Scale(1, "already scaled by nfcapd", flags | AccuracyFlag.ERROR_UNKNOWN)
        if stream.source == PRESCALED and stream.rate:
            return Scale(1, PRESCALED, flags | AccuracyFlag.ERROR_UNKNOWN)
        if self.as_exported:
            return Scale(1, "as exported", flags | AccuracyFlag.ERROR_UNKNOWN)
        for rate, source in (
            (_find_rate(self.overrides, stream), "override"),
            (stream.rate, stream.source),
            (_find_rate(self.defaults, stream), "default"),
        ):
            if rate:
                return Scale(rate, source, flags)
        return Scale(1, "unknown", flags | AccuracyFlag.UNSCALED | AccuracyFlag.ERROR_UNKNOWN)


class Scales(NamedTuple):
    streams: Mapping[int, Stream]  # by ID, which also indexes the arrays
    rates: NDArray[np.float64]
    accuracy_flags: NDArray[np.uint8]
    exporters: Sequence[str]  # sorted

    @property
    def has_uniform_flags(self) -> bool:
        """Whether all streams have the same flags, which a subtraction could not clear."""
        return len(set(self.accuracy_flags[list(self.streams)].tolist())) == 1

    def select_streams(self, engine: Engine, condition: Sql) -> Scales:
        """Return a copy in which streams that fail `condition` have the rate 0, and are skipped."""
        if condition == TRUE:
            return self
        query = format_sql(f"SELECT stream FROM {self.get_table(engine)} WHERE {{}}", condition)
        selected = [pk for (pk,) in engine.fetch_rows(query)]
        return self._replace(rates=self.rates * np.isin(np.arange(len(self.rates)), selected))

    def get_table(self, engine: Engine) -> str:
        """Return the name of a table of every stream, which queries can join."""
        indexes = {exporter: index for index, exporter in enumerate(self.exporters)}
        rates = self.rates.tolist()
        flags = self.accuracy_flags.tolist()
        rows = [
            (
                pk,
                stream.exporter,
                indexes[stream.exporter],
                int(stream.is_egress),
                rates[pk],
                flags[pk],
            )
            for pk, stream in self.streams.items()
        ]
        return engine.get_lookup_table(_COLUMNS, rows)


def build_scales(engine: Engine, rate_overrides: RateOverrides) -> Scales:
    streams = {record.id: record.stream for record in list_streams(engine.store.catalog)}
    rates = np.zeros(max(streams, default=0) + 1)
    accuracy_flags = np.zeros(len(rates), np.uint8)
    for pk, stream in streams.items():
        rates[pk], _, accuracy_flags[pk] = rate_overrides.get_scale(stream)
    exporters = sorted({stream.exporter for stream in streams.values()})
    return Scales(streams, rates, accuracy_flags, exporters)


def _find_rate(rates: RatesBySampler, stream: Stream) -> float | None:
    return rates.get((stream.exporter, stream.sampler_key)) or rates.get((stream.exporter, ""))
