"""Reads an nfcapd file through nfdump's `fmt:` output, the one that is stable across versions."""

import io
import subprocess
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.csv

from flows import records
from flows.addresses import pack_address, unpack_address
from flows.errors import FlowError
from flows.firewall_events import FirewallEvent
from flows.nfdump import process
from flows.nfdump.cells import (
    parse_address_halves,
    parse_integers,
    parse_number,
    parse_optional_field,
    parse_port,
    parse_times_ms,
    parse_values,
)
from flows.records import Column, Records
from flows.schema import OPTIONAL_FIELDS
from flows.services import TCP_FLAGS
from flows.store.streams import IMPORTED, Stream

_INTEGER_TAGS = {
    **{"proto": "pr", "in_if": "in", "out_if": "out", "src_as": "sas", "dst_as": "das"},
    **{"tos": "tos", "bytes": "byt", "packets": "pkt"},
}
# Not %tsr and %ter: 1.7.1 prints the wrong milliseconds for the latter.
_TEXT_TAGS = ("ts", "te", "sa", "da", "sp", "dp", "flg", "dir", "ra", "nfc", "msec")
_TAGS = sorted(
    {*_TEXT_TAGS, *_INTEGER_TAGS.values(), *(field.nfdump_tag for field in OPTIONAL_FIELDS)} - {""}
)
# Older releases have these only if they were built with --enable-nsel.
_NSEL_TAGS = {
    *("nfc", "msec", "evt", "xevt", "xsa", "xda", "xsp", "xdp"),
    *("pbstart", "pbend", "pbstep", "pbsize", "ivrf", "evrf"),
}
_READ_BYTES = 24 << 20


class Chunk(NamedTuple):
    records: Records  # without replies; the `stream` column is an index into `streams`
    events: Records  # for each record, its NSEL `event`, `connection_id` and `event_ms`, or 0
    streams: list[Stream]
    flow_count: int  # as the file's summary counts them


def read_chunks(path: Path) -> Iterator[Chunk]:
    has_nsel = (
        process.run_nfdump("-r", path.absolute(), "-q", "-c", "1", "-o", "fmt:=%evt")[:1] == "="
    )
    tags = [tag for tag in _TAGS if has_nsel or tag not in _NSEL_TAGS]
    layout = "fmt:" + "|".join(f"%{tag}" for tag in tags)
    for text in _read_output("-r", path.absolute(), "-q", "-N", "-6", "-o", layout):
        try:
            if b"|" in text:
                yield _parse_chunk(text, tags)
        except ValueError as error:
            raise FlowError(f"nfdump's output was not understood: {error}"[:200]) from None


def _read_output(*arguments: str | Path) -> Iterator[bytes]:
    """Yield whole lines. A thread reads ahead, or nfdump would wait while they are stored."""
    with (
        subprocess.Popen(
            process.build_command("nfdump", *arguments),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=process.build_environment(),
        ) as nfdump,
        ThreadPoolExecutor(1) as reader,
    ):
        stdout: Any = nfdump.stdout

        def read_lines() -> bytes:
            return bytes(stdout.read(_READ_BYTES) + stdout.readline())

        pending = reader.submit(read_lines)
        while text := pending.result():
            pending = reader.submit(read_lines)
            yield text


def build_imported_replies(forward: Records) -> Records:
    """Return the reverse direction of the records of a chunk, as separate records.

    nfdump has one pair of out counters for two meanings. If they repeat the in counters in all of a
    stream's records, including TCP, they count the same packets as they left (FortiGate).
    """
    replies = records.build_replies(forward)
    if not records.count_records(replies):
        return replies
    out_bytes = np.ma.filled(forward["out_bytes"], 0)
    streams = forward["stream"]
    repeating_streams = np.setdiff1d(
        streams[forward["proto"] == records.TCP], streams[out_bytes != forward["bytes"]]
    )
    return records.select_rows(replies, ~np.isin(replies["stream"], repeating_streams))


def _parse_chunk(text: bytes, tags: list[str]) -> Chunk:
    table = pyarrow.csv.read_csv(
        io.BytesIO(text),
        pyarrow.csv.ReadOptions(column_names=tags, use_threads=False),
        pyarrow.csv.ParseOptions(delimiter="|", invalid_row_handler=lambda _: "skip"),
        pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(tags, pa.string())),
    )
    cells = {tag: table[tag].combine_chunks() for tag in tags}
    start, end = (parse_times_ms(cells[tag]) for tag in ("ts", "te"))
    exporters: dict[str, int] = {}
    exporter_indexes = parse_values(
        cells["ra"], lambda text: exporters.setdefault(_normalise_address(text), len(exporters))
    )
    is_egress = parse_values(cells["dir"], lambda text: text in ("E", "1"))
    columns = {name: parse_integers(cells[tag]) for name, tag in _INTEGER_TAGS.items()} | {
        "start_ms": start,
        "duration_ms": (end - start).clip(0, 2**32 - 1),
        "src_port": parse_values(cells["sp"], parse_port),
        "dst_port": parse_values(cells["dp"], parse_port),
        "flags": parse_values(
            cells["flg"], lambda text: sum(TCP_FLAGS.get(letter, 0) for letter in text)
        ),
        "stream": exporter_indexes * 2 + is_egress,
    }
    for side, tag in (("src", "sa"), ("dst", "da")):
        halves = parse_values(cells[tag], parse_address_halves)
        columns[f"{side}_hi"], columns[f"{side}_lo"] = halves.T
    for field in OPTIONAL_FIELDS:
        if field.nfdump_tag in cells:
            columns |= parse_optional_field(field, cells[field.nfdump_tag])
    events = _parse_events(cells, len(table))
    _split_event_kinds(columns, events)
    forward = records.complete_columns(records.clear_absent_addresses(columns), len(table))
    streams = [
        Stream(address, IMPORTED, 0, None, 0, 1, IMPORTED, True, is_egress)
        for address in exporters
        for is_egress in (False, True)
    ]
    return Chunk(forward, events, streams, int(parse_integers(cells["fl"]).sum()))


def _parse_events(cells: Mapping[str, pa.Array], count: int) -> Records:
    def parse_event(text: str) -> int:
        """1.7.1 has no name for an update without an extended event."""
        return FirewallEvent.UPDATE if text.startswith("UNKNOW") else parse_number(text)

    def parse_column(tag: str, parse: Callable[[str], int]) -> Column:
        return parse_values(cells[tag], parse) if tag in cells else np.zeros(count, np.uint64)

    return {
        "event": parse_column("evt", parse_event).astype(np.uint8),
        "connection_id": parse_column("nfc", parse_number),
        "event_ms": parse_column("msec", parse_number).astype(np.int64),
    }


def _split_event_kinds(columns: Records, events: Records) -> None:
    """One tag prints both kinds. A NAT event has no counters, connection ID or extended event."""
    if "fw_event" in columns:
        is_firewall = (columns["bytes"] | events["connection_id"]) != 0
        is_firewall |= np.ma.filled(columns.get("fw_ext_event", 0), 0) != 0
        columns["fw_event"] = np.ma.masked_where(~is_firewall, columns["fw_event"])
        columns["nat_event"] = np.ma.masked_where(is_firewall, columns["nat_event"])


def _normalise_address(text: str) -> str:
    return str(unpack_address(pack_address(text)))
