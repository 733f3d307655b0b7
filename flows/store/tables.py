"""The Parquet tables of a segment, and the columns that each provides."""

from typing import NamedTuple

from flows.records import COLUMNS
from flows.schema import OPTIONAL_COLUMNS

SLOT_MS = 300_000
# The resolution of a busy segment's ports and talkers rollups.
STEP_MS = 20_000
# The fraction of a stream's bytes in a segment at which the ports rollup retains a high port.
HEAVY_PORT_FRACTION = 0.0002
# The fraction of a stream's bytes in a slot at which a host is marked as heavy.
HEAVY_HOST_FRACTION = 0.0001
# A pseudo-column: the ports, if the query only tests those that `is_known_port` accepts.
KNOWN_PORTS = "known ports"
SOURCE = ("src_hi", "src_lo")
DESTINATION = ("dst_hi", "dst_lo")


class SegmentTable(NamedTuple):
    name: str
    exact_columns: frozenset[str]
    # Null in the rows into which light traffic was folded.
    lossy_columns: frozenset[str] = frozenset()


RECORDS = SegmentTable("records", frozenset({*COLUMNS, *OPTIONAL_COLUMNS, KNOWN_PORTS}))
PORTS = SegmentTable("ports", frozenset({"proto", "tos", KNOWN_PORTS}))
SOURCES = SegmentTable("sources", frozenset({*SOURCE, "src_as"}))
DESTINATIONS = SegmentTable("destinations", frozenset({*DESTINATION, "dst_as"}))
TALKERS = SegmentTable(
    "talkers",
    frozenset({"in_if", "out_if", "proto"}),
    frozenset(
        {
            *SOURCES.exact_columns,
            *DESTINATIONS.exact_columns,
            "src_port",
            "dst_port",
            "tos",
            KNOWN_PORTS,
        }
    ),
)
ROLLUPS = (PORTS, TALKERS, SOURCES, DESTINATIONS)  # the smallest first
