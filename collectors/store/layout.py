"""The store's schema: series types, their RRD files, and the retention tiers in a file."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from collectors.errors import InputError

STEP_S = 20
FIVE_MINUTES_S = 300
HOUR_S = 3600
DAY_S = 86400
_MAX_SAMPLE_DAYS = 400
_MAX_DAYS = 14_610


class Tier(NamedTuple):
    step_s: int
    retention_s: int


@dataclass(frozen=True)
class Retention:
    samples_days: int = 7
    five_minute_days: int = 62
    hourly_days: int = 400
    daily_days: int = 3653

    def __post_init__(self) -> None:
        if not 1 <= self.samples_days <= _MAX_SAMPLE_DAYS or self.daily_days > _MAX_DAYS:
            raise InputError(
                f"samples_days must be between 1 and {_MAX_SAMPLE_DAYS} and daily_days at most "
                f"{_MAX_DAYS:,}, got {self.samples_days} and {self.daily_days}."
            )
        if not self.samples_days <= self.five_minute_days <= self.hourly_days <= self.daily_days:
            raise InputError(
                "Each tier must be retained at least as long as the finer tiers, got "
                f"{self.samples_days}, {self.five_minute_days}, {self.hourly_days} and "
                f"{self.daily_days} days."
            )

    def serialize(self) -> dict[str, int]:
        """Return the keys of retention.json, which also name `peakhold retention`'s flags."""
        return {
            "samples_days": self.samples_days,
            "five_minute_days": self.five_minute_days,
            "hourly_days": self.hourly_days,
            "daily_days": self.daily_days,
        }

    @classmethod
    def deserialize(cls, document: Mapping[str, int]) -> Self:
        """Invert `serialize`. Raise KeyError if `document` lacks a key."""
        return cls(
            samples_days=document["samples_days"],
            five_minute_days=document["five_minute_days"],
            hourly_days=document["hourly_days"],
            daily_days=document["daily_days"],
        )

    def list_tiers(self, file: FileLayout) -> list[Tier]:
        days_by_step = {
            STEP_S: self.samples_days,
            FIVE_MINUTES_S: self.five_minute_days,
            HOUR_S: self.hourly_days,
            DAY_S: self.daily_days,
        }
        if not file.has_five_minute_tier:
            del days_by_step[FIVE_MINUTES_S]
        return [Tier(step_s, day_count * DAY_S) for step_s, day_count in days_by_step.items()]

    def estimate_size_bytes(self, file: FileLayout) -> int:
        """Return the size of one RRD file, excluding its header and spare rows."""
        row_count = sum(
            retention_s // step_s * len(file.list_functions(step_s))
            for step_s, retention_s in self.list_tiers(file)
        )
        return row_count * (len(file.sources) + 1) * 8


@dataclass(frozen=True)
class FileLayout:
    """Sources that share an RRD file. In a sample, all supported ones are known, or none is."""

    name: str
    sources: tuple[str, ...]
    has_five_minute_tier: bool = True
    # Most ports never have a fault (an error or a discard), so the file is created on demand.
    is_created_on_first_fault: bool = False
    stores_minimum: bool = False

    def list_functions(self, step_s: int) -> tuple[str, ...]:
        """Return the consolidation functions of the tier with `step_s`."""
        if step_s == STEP_S:
            return ("AVERAGE",)
        return ("AVERAGE", "MAX", "MIN") if self.stores_minimum else ("AVERAGE", "MAX")


@dataclass(frozen=True, eq=False)
class SeriesType:
    """The files of one type of owner: a port or a sensor. `name` is stored in paths and rows.

    A gap in the first source applies to all of the owner's sources.
    """

    name: str
    files: tuple[FileLayout, ...]

    @cached_property
    def sources(self) -> tuple[str, ...]:
        return tuple(source for file in self.files for source in file.sources)

    @cached_property
    def record_dtype(self) -> np.dtype[np.void]:
        """The binary layout of one owner's sample in `polls.records`."""
        source_count = len(self.sources)
        fields = [("owner", "<u4"), ("span_s", "<u2"), ("reasons", "u1", (source_count,))]
        return np.dtype([*fields, ("values", "<f8", (source_count,))], align=True)

    def get_columns(self, file: FileLayout) -> slice:
        """Return the position of `file`'s sources within `sources`."""
        first = self.sources.index(file.sources[0])
        return slice(first, first + len(file.sources))

    def get_rrd_path(self, root: Path, owner: int, file: FileLayout) -> str:
        return f"{root}/{self.name}/{owner // 1000}/{owner}-{file.name}.rrd"

    def get_backfill_path(self, root: Path, owner: int, origin: str) -> str:
        return f"{root}/{self.name}/{owner // 1000}/{owner}-{origin}.npy"

    def get_file_layout(self, source: str) -> FileLayout:
        return next(file for file in self.files if source in file.sources)


TRAFFIC = FileLayout("traffic", ("in_bps", "out_bps"))
PACKETS = FileLayout(
    "packets",
    ("in_pps", "out_pps", "in_nonunicast_pps", "out_nonunicast_pps"),
    has_five_minute_tier=False,
)
DISCARDS = FileLayout("discards", ("in_discards", "out_discards"), is_created_on_first_fault=True)
ERRORS = FileLayout("errors", ("in_errors", "out_errors"), is_created_on_first_fault=True)
CRC = FileLayout("crc", ("crc_errors",), is_created_on_first_fault=True)
READING = FileLayout("reading", ("value",))

PORT = SeriesType("port", (TRAFFIC, PACKETS, DISCARDS, ERRORS, CRC))
SENSOR = SeriesType("sensor", (READING,))
LEVEL = SeriesType("level", (FileLayout("reading", ("value",), stores_minimum=True),))
COUNTER = SeriesType("tally", (FileLayout("rate", ("value",), is_created_on_first_fault=True),))
SERIES_TYPES = {kind.name: kind for kind in (PORT, SENSOR, LEVEL, COUNTER)}


def resolve_direction(name: str, is_reversed: bool) -> str:
    """Return the source or counter `name`, with in_ and out_ swapped if `is_reversed`."""
    direction, _, suffix = name.partition("_")
    opposite = {"in": "out", "out": "in"}.get(direction)
    return f"{opposite}_{suffix}" if is_reversed and opposite else name


def floor_to_step(timestamp: float, step_s: int) -> int:
    return int(timestamp // step_s) * step_s


def ceil_to_step(timestamp: float, step_s: int) -> int:
    return -floor_to_step(-timestamp, step_s)
