"""The counters of what each exporter has sent."""

import math
from dataclasses import dataclass
from typing import Any

_RATE_DECAY_S = 60


@dataclass
class ExporterStats:
    first_seen: float
    last_seen: float
    datagrams: int = 0
    records: int = 0
    lost_datagrams: float = 0  # an estimate where the sequence number counts records
    lost_at: float | None = None
    malformed: int = 0
    last_error: str = ""
    without_counters: int = 0  # event records, which are not stored
    pending_sets: int = 0
    dropped_sets: int = 0  # the template never arrived, or the size limit was reached
    dropped_at: float | None = None
    over_limit: int = 0
    invalid_rates: int = 0  # data and options records with a sampling rate that cannot be true
    invalid_rate_at: float | None = None
    repeated_records: int = 0  # all their bytes were reported before, so they are not stored
    evicted_flows: int = 0  # open flows whose totals were evicted at the limit
    skew_s: float | None = None
    recent_records: float = 0  # decayed to `last_seen`

    def count_datagrams(
        self, arrived_at: float, count: int, records: int, span_s: float = 0
    ) -> None:
        """They arrived during the `span_s` up to `arrived_at`."""
        decay = math.exp(min(self.last_seen - arrived_at, 0) / _RATE_DECAY_S)
        weight = 1 - span_s / 2 / _RATE_DECAY_S
        self.recent_records = self.recent_records * decay + records * weight
        self.records += records
        self.datagrams += count
        self.last_seen = arrived_at

    def compute_records_per_s(self, now: float) -> float:
        """Return the record rate, exponentially averaged over about a minute."""
        decay = math.exp(min(self.last_seen - now, 0) / _RATE_DECAY_S)
        weight_s = -math.expm1(-max(now - self.first_seen, 1) / _RATE_DECAY_S) * _RATE_DECAY_S
        return self.recent_records * decay / weight_s

    def count_dropped_sets(self, count: int) -> None:
        self.dropped_sets += count
        self.dropped_at = self.last_seen

    def count_invalid_rates(self, count: int, arrived_at: float) -> None:
        self.invalid_rates += count
        self.invalid_rate_at = arrived_at

    def count_malformed_datagram(self, reason: str) -> None:
        self.malformed += 1
        self.last_error = reason


def serialize_stats(stats: ExporterStats) -> dict[str, Any]:
    """Return the JSON object of the catalog's `exporters.counted`, and of `flows exporters`."""
    return {
        "first_seen": stats.first_seen,
        "last_seen": stats.last_seen,
        "datagrams": stats.datagrams,
        "records": stats.records,
        "lost_datagrams": stats.lost_datagrams,
        "lost_at": stats.lost_at,
        "malformed": stats.malformed,
        "last_fault": stats.last_error,
        "without_counters": stats.without_counters,
        "held_sets": stats.pending_sets,
        "dropped_sets": stats.dropped_sets,
        "dropped_at": stats.dropped_at,
        "over_limit": stats.over_limit,
        "invalid_rates": stats.invalid_rates,
        "invalid_rate_at": stats.invalid_rate_at,
        "repeated_records": stats.repeated_records,
        "evicted_flows": stats.evicted_flows,
        "skew_s": stats.skew_s,
        "recent_records": stats.recent_records,
    }


def deserialize_stats(stored: dict[str, Any]) -> ExporterStats:
    """Reverse `serialize_stats`. Keys that an older format lacks take their defaults."""
    return ExporterStats(
        first_seen=stored["first_seen"],
        last_seen=stored["last_seen"],
        datagrams=stored.get("datagrams", 0),
        records=stored.get("records", 0),
        lost_datagrams=stored.get("lost_datagrams", 0),
        lost_at=stored.get("lost_at"),
        malformed=stored.get("malformed", 0),
        last_error=stored.get("last_fault", ""),
        without_counters=stored.get("without_counters", 0),
        pending_sets=stored.get("held_sets", 0),
        dropped_sets=stored.get("dropped_sets", 0),
        dropped_at=stored.get("dropped_at"),
        over_limit=stored.get("over_limit", 0),
        invalid_rates=stored.get("invalid_rates", 0),
        invalid_rate_at=stored.get("invalid_rate_at"),
        repeated_records=stored.get("repeated_records", 0),
        evicted_flows=stored.get("evicted_flows", 0),
        skew_s=stored.get("skew_s"),
        recent_records=stored.get("recent_records", 0),
    )
