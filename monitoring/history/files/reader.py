"""Reads the counters of an RRD file, an RRD XML dump or an MRTG log."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from collectors.errors import InputError
from collectors.store.backfill_rows import BackfillRows
from monitoring.core.text_files import read_text
from monitoring.history.files import rrds
from monitoring.history.files.archives import merge_archives
from monitoring.history.files.counters import OCTETS, identify_counters, scale_rows
from monitoring.history.files.logs import read_log

MAX_BYTES = 200 << 20
SUFFIXES = (".rrd", ".xml", ".rrd.xml", ".log")


class NotAnInterfaceError(InputError):
    pass


@dataclass(frozen=True)
class HistoryFile:
    path: Path
    # The counter of each column, from a configuration. If None, the data source names give it.
    counters: Sequence[str | None] | None = None
    factor: float = 1  # converts its values to counts per second
    zero_is_unknown: bool = False

    def read_counters(self) -> dict[str, BackfillRows]:
        try:
            if self.path.stat().st_size > MAX_BYTES:
                raise InputError(f"It is larger than {MAX_BYTES >> 20} MB.")
            with self.path.open("rb") as file:
                head = file.read(200)
            if head.startswith(b"RRD\0") or b"<" in head:
                rows_by_counter = self._read_rrd_counters(is_binary=head.startswith(b"RRD\0"))
            else:
                columns = read_log(read_text(self.path), zero_is_unknown=self.zero_is_unknown)
                rows_by_counter = dict(zip(self.counters or OCTETS, columns, strict=False))
        except OSError as error:
            raise InputError(f"It cannot be read: {error.strerror}.") from None
        return {
            name: scale_rows(rows, self.factor) for name, rows in rows_by_counter.items() if name
        }

    def _read_rrd_counters(self, *, is_binary: bool) -> dict[str | None, BackfillRows]:
        names, poll_s, archives = (rrds.read_binary if is_binary else rrds.read_dump)(self.path)
        counters = self.counters or identify_counters(names)
        if len(counters) != len(names):
            raise InputError(
                f"It has {len(names)} data sources, and its configuration lists {len(counters)}."
            )
        if not any(counters):
            raise NotAnInterfaceError(
                f"None of its data sources ({', '.join(names[:8])}) is named as an interface's "
                "counter. Rename them in a copy, as in: rrdtool tune COPY -r rx:traffic_in."
            )
        return {
            counter: merge_archives(archives, column, poll_s)
            for column, counter in enumerate(counters)
            if counter
        }


def strip_suffixes(path: Path) -> Path:
    name = path.name.removesuffix(".xml").removesuffix(".rrd").removesuffix(".log")
    return path.with_name(name)


def find_file(*stems: Path, suffixes: Sequence[str] = SUFFIXES) -> Path | None:
    """Return the first existing file of any of `stems` with any of `suffixes`, or None."""
    candidates = (Path(f"{stem}{suffix}") for stem in stems for suffix in suffixes)
    return next((path for path in candidates if path.is_file()), None)
