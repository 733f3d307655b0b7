"""Buffers the sets of many datagrams, so that numpy decodes all sets of a layout at once."""

import struct
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import compress
from typing import NamedTuple

import numpy as np

from flows import records
from flows.decode import elements, fields, sampling, sflow, totals
from flows.decode.exporters import Domain
from flows.decode.optional_fields import coalesce_nonzero
from flows.decode.sampling import INVALID_RATE, NO_RATE
from flows.decode.scopes import RateTables
from flows.decode.sessions import Session
from flows.decode.templates import Layout, Values
from flows.decode.times import NO_UPTIME, ExportHeader, decode_times
from flows.grouping import group_rows
from flows.records import Column, RecordBuffer, Records
from flows.store.counters import CounterTable, hash_exporter
from flows.store.streams import (
    SOURCE_INVALID,
    SOURCE_RECORD,
    SOURCE_SFLOW_SAMPLE,
    SOURCE_V5_HEADER,
    Stream,
    StreamRegistry,
)

MAX_RECORDS = 1_000_000
# A data set's record count, and its SetTimestamps.
SET_HEADER = struct.Struct("=4q")
# The records that are decoded at a time, so that temporary arrays stay in the CPU's cache.
_BLOCK_RECORDS = 16_384
# The last datagrams that are fed to a batch take it over MAX_RECORDS.
_BUFFER_RECORDS = MAX_RECORDS + _BLOCK_RECORDS
_NO_ID = -1
_NO_INTERFACE = np.zeros(1, np.uint32)
_NO_RATE_TABLES = RateTables({}, {})


class _Origin(NamedTuple):
    """The source of a set, and the sampling rates that applied when it arrived."""

    domain: Domain
    template: int
    header_rate: int
    rate_tables: RateTables
    arrived_ms: int
    boot_time_ms: int | None


class _StreamKeys(NamedTuple):
    """The columns that determine each record's stream. One that is constant may have one row."""

    origins: Column
    samplers: Column
    sequences: Column
    interfaces: Column
    is_egress: Column
    rates: Column


class _DecodedSets(NamedTuple):
    """The records of one layout."""

    values: Values
    flows: Records
    origins: Column
    reports: totals.Reports | None


class DataSets(NamedTuple):
    layout: Layout
    rows: list[bytes]  # for each set, the result of `Layout.normalise_records`
    headers: list[bytes]  # for each set, a SET_HEADER
    record_count: int


@dataclass
class _Block:
    """Data sets of one layout, or sFlow samples, that are not decoded yet."""

    rows: list[bytes] = field(default_factory=list)
    # For each of `rows`: its SET_HEADER or its sFlow extensions, and its origin's index.
    details: list[bytes] = field(default_factory=list)
    origins: list[int] = field(default_factory=list)
    record_count: int = 0

    def add_rows(self, rows: list[bytes], details: list[bytes], origin: int, count: int) -> None:
        self.rows += rows
        self.details += details
        self.origins += [origin] * len(rows)
        self.record_count += count


class Batch:
    def __init__(self, streams: StreamRegistry, counters: CounterTable) -> None:
        self._streams = streams
        self._counters = counters
        self._clear_buffers()

    def _clear_buffers(self) -> None:
        self._origins: list[_Origin] = []
        self._origin_indexes: dict[tuple[object, ...], int] = {}
        # By layout, or by None for sFlow.
        self._blocks: dict[Layout | None, _Block] = defaultdict(_Block)
        self._forward = RecordBuffer()
        self._replies = RecordBuffer()
        # A flow's records may have several layouts, so those with totals are converted together.
        self._with_totals = list[_DecodedSets]()
        self._size = 0

    @property
    def is_full(self) -> bool:
        return self._size >= MAX_RECORDS

    def add_sets(
        self, domain: Domain, session: Session, template: int, sets: DataSets, rate: int
    ) -> None:
        layout, rows, headers, count = sets
        origin = _Origin(
            domain,
            template,
            rate,
            domain.get_rate_tables(session),
            SET_HEADER.unpack(headers[0])[1],
            None if domain.boot_time_ms is None else session.boot_time_ms or domain.boot_time_ms,
        )
        self._add_rows(layout, rows, headers, origin, count)

    def add_samples(self, domain: Domain, message: sflow.Message, arrived_ms: int) -> None:
        if message.samples:
            origin = _Origin(domain, 0, NO_RATE, _NO_RATE_TABLES, arrived_ms, None)
            self._add_rows(None, message.samples, message.extensions, origin, len(message.samples))

    def decode_records(self, now: float) -> tuple[Records, Records]:
        """Empty the batch. Return the forward records, and the reverse of bidirectional records.

        `now` is store time.
        """
        self._forward.reserve_rows(self._size)
        for layout in list(self._blocks):
            self._decode_block(layout)
        parts = [decoded.reports for decoded in self._with_totals if decoded.reports]
        masks = totals.replace_totals(self._counters, parts, now) if parts else []
        for decoded, is_repeated in zip(self._with_totals, masks, strict=True):
            self._add_records(*self._drop_repeated_records(decoded, is_repeated))
        result = self._forward.get_records(), self._replies.get_records()
        self._clear_buffers()
        return result

    def _add_rows(
        self,
        layout: Layout | None,
        rows: list[bytes],
        details: list[bytes],
        origin: _Origin,
        count: int,
    ) -> None:
        domain, template, rate, (local, shared, port), _, boot_time_ms = origin
        key = domain, template, rate, id(local), id(shared), port, boot_time_ms
        if (index := self._origin_indexes.get(key)) is None:
            index = self._origin_indexes[key] = len(self._origins)
            self._origins.append(origin)
        block = self._blocks[layout]
        block.add_rows(rows, details, index, count)
        self._size += count
        if block.record_count >= _BLOCK_RECORDS:
            self._forward.reserve_rows(_BUFFER_RECORDS)
            self._decode_block(layout)

    def _decode_block(self, layout: Layout | None) -> None:
        block = self._blocks.pop(layout)
        if layout is None:
            self._forward.append_records(self._decode_samples(block))
        elif (decoded := self._decode_sets(layout, block)).reports:
            self._with_totals.append(decoded)
        else:
            self._add_records(decoded.values, decoded.flows)

    def _add_records(self, values: Values, flows: Records) -> None:
        self._forward.append_records(_scale_counters(flows))
        if reverse := fields.build_reverse_records(values, flows):
            self._replies.append_records(reverse)

    def _decode_sets(self, layout: Layout, block: _Block) -> _DecodedSets:
        headers = np.frombuffer(b"".join(block.details), np.int64).reshape(len(block.rows), -1)
        counts, arrived_ms, exported_ms, uptime_ms = headers.T
        # Only this block's origins are visited, since a batch can have thousands.
        origin_indexes, inverse = np.unique(block.origins, return_inverse=True)
        used_origins = [self._origins[index] for index in origin_indexes]

        def repeat_by_origin(items: Sequence[int]) -> Column:
            return np.repeat(np.array(items)[inverse], counts)

        # The uptime is modulo 2**32 ms, so the boot time can be too.
        boot_times = np.array(
            [
                -1 if origin.boot_time_ms is None else origin.boot_time_ms % 2**32
                for origin in used_origins
            ]
        )[inverse]
        is_derived = (uptime_ms == NO_UPTIME) & (boot_times >= 0)
        uptime_ms = np.where(is_derived, (exported_ms - boot_times) % 2**32, uptime_ms)
        timestamps = (column.repeat(counts) for column in (arrived_ms, exported_ms, uptime_ms))
        origins = origin_indexes[inverse].repeat(counts)
        count = block.record_count
        values = layout.read_values(b"".join(block.rows), count)
        columns = fields.build_columns(values, count)
        header = ExportHeader._make((*timestamps, counts.cumsum() - counts))
        columns["start_ms"], columns["duration_ms"] = decode_times(values, header)
        flows = records.complete_columns(columns, count)

        is_egress = columns.get("egress", np.zeros(count, bool))
        by_interface = [origin.rate_tables.has_interface_scopes for origin in used_origins]
        interfaces = _NO_INTERFACE
        if any(by_interface):
            interfaces = np.where(is_egress, flows["out_if"], flows["in_if"])
            interfaces *= repeat_by_origin(by_interface)
        keys = _StreamKeys(
            origins,
            _convert_ids(coalesce_nonzero(values, elements.SAMPLER)),
            _convert_ids(values.get(elements.SEQUENCE_ID)),
            interfaces,
            is_egress,
            sampling.decode_rates(values, count, is_options=False),
        )
        flows |= self._assign_streams(keys, SOURCE_RECORD, has_packets="packets" in columns)
        reports = None
        if totals.has_reports(values):
            domains = [origin.domain for origin in used_origins]
            sources = totals.Sources(
                repeat_by_origin([hash_exporter(domain.exporter.address) for domain in domains]),
                repeat_by_origin([domain.number for domain in domains]),
            )
            reports = totals.decode_reports(values, header, flows, sources)
        return _DecodedSets(values, flows, origins, reports)

    def _drop_repeated_records(
        self, decoded: _DecodedSets, is_repeated: Column
    ) -> tuple[Values, Records]:
        if not is_repeated.any():
            return decoded.values, decoded.flows
        indexes, counts = np.unique(decoded.origins[is_repeated], return_counts=True)
        for index, count in zip(indexes, counts.tolist(), strict=True):
            self._origins[index].domain.exporter.stats.repeated_records += count
        values = {element: column[~is_repeated] for element, column in decoded.values.items()}
        return values, records.select_rows(decoded.flows, ~is_repeated)

    def _decode_samples(self, block: _Block) -> Records:
        columns, rates = sflow.build_columns(block.rows, block.details)
        no_ids = _convert_ids(None)
        keys = _StreamKeys(
            np.array(block.origins),
            no_ids,
            no_ids,
            _NO_INTERFACE,
            columns["egress"],
            sampling.validate_rates(rates),
        )
        flows = records.complete_columns(columns, len(rates))
        return _scale_counters(
            flows | self._assign_streams(keys, SOURCE_SFLOW_SAMPLE, has_packets=True)
        )

    def _assign_streams(self, keys: _StreamKeys, source: str, *, has_packets: bool) -> Records:
        """Return the `stream` column and, if an overflow stream needs it, a `factor` column."""
        distinct_keys, inverse, sizes = _group_stream_keys(keys)
        ids = list[int]()
        factors = np.ones(len(sizes))
        for origin_index, sampler, sequence, interface, is_egress, record_rate, size in zip(
            *(key.tolist() for key in distinct_keys), sizes.tolist(), strict=True
        ):
            domain, template, header_rate, rate_tables, arrived_ms, _ = self._origins[origin_index]
            stream = Stream(
                exporter=domain.exporter.address,
                protocol=domain.protocol,
                domain=domain.number,
                sampler=None if sampler == _NO_ID else sampler,
                template=template,
                rate=None,
                source="",
                has_packets=has_packets,
                is_egress=bool(is_egress),
                sequence=None if sequence == _NO_ID else sequence,
                port=rate_tables.port,
            )
            candidates = (
                (record_rate, source),
                (header_rate, SOURCE_V5_HEADER),
                rate_tables.find_rate(stream, interface),
            )
            if valid := next((pair for pair in candidates if pair[0] > 0), None):
                stream = stream.replace_rate(*valid)
            elif any(rate == INVALID_RATE for rate, _ in candidates):
                stream = stream._replace(source=SOURCE_INVALID)
            if INVALID_RATE in (record_rate, header_rate):
                domain.exporter.stats.count_invalid_rates(size, arrived_ms / 1000)
            if (stream_id := self._streams.get_stream_id(stream, arrived_ms / 1000)) is None:
                stream_id = self._streams.get_overflow_id(stream, arrived_ms / 1000)
                factors[len(ids)] = stream.rate or 1
                domain.exporter.stats.over_limit += size
            ids.append(stream_id)
        columns = {"stream": np.array(ids, np.uint32).take(inverse)}
        return columns | {"factor": factors[inverse]} if (factors != 1).any() else columns


def _group_stream_keys(keys: _StreamKeys) -> tuple[list[Column], Column, Column]:
    """Return the distinct keys, each row's index into those, and each key's number of rows."""
    count = len(keys.origins)
    is_variable = [len(key) > 1 and (key != key[0]).any() for key in keys]
    if not any(is_variable):
        return [key[:1] for key in keys], np.zeros(count, np.intp), np.array([count])
    distinct, inverse = group_rows(*compress(keys, is_variable))
    sizes = np.bincount(inverse)
    columns = [
        distinct.pop(0) if varies else key[:1].repeat(len(sizes))
        for key, varies in zip(keys, is_variable, strict=True)
    ]
    return columns, inverse, sizes


def _convert_ids(ids: Column | None) -> Column:
    return np.array([_NO_ID]) if ids is None else ids.astype(np.uint32)


def _scale_counters(flows: Records) -> Records:
    """Remove the `factor` column if there is one, and multiply the counters by it."""
    if (factors := flows.pop("factor", None)) is not None:
        for name in flows.keys() & {"bytes", "packets", "out_bytes", "out_packets"}:
            scaled = (flows[name] * factors).round().clip(max=2**63).astype(np.uint64)
            flows[name] = np.where(factors == 1, flows[name], scaled)
    return flows
