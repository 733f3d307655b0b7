"""The stored format of `Evidence.content`: JSON, compressed with zlib."""

import zlib
from dataclasses import dataclass, field

import orjson

from monitoring.core.serializers import dump_json
from monitoring.graphs.charts.serialization import parse_chart, serialize_chart
from monitoring.graphs.charts.spec import Chart


@dataclass
class EvidenceContent:
    lines: list[str] = field(default_factory=list)
    charts: list[Chart] = field(default_factory=list)
    tables: list[list[list[str]]] = field(default_factory=list)  # the first row is the headings
    texts: list[str] = field(default_factory=list)  # preformatted
    notes: list[str] = field(default_factory=list)  # on what the evidence lacks


def encode_content(content: EvidenceContent) -> bytes:
    record = {
        "lines": content.lines,
        "charts": [serialize_chart(chart) for chart in content.charts],
        "tables": content.tables,
        "texts": content.texts,
        "notes": content.notes,
    }
    return zlib.compress(dump_json(record))


def decode_content(data: bytes | memoryview) -> EvidenceContent:
    """Evidence from earlier releases may lack any key."""
    record = orjson.loads(zlib.decompress(data))
    return EvidenceContent(
        lines=record.get("lines", []),
        charts=[parse_chart(chart) for chart in record.get("charts", [])],
        tables=record.get("tables", []),
        texts=record.get("texts", []),
        notes=record.get("notes", []),
    )
