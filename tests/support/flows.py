"""The real spool, decoder, store and queries in one process, on a fake clock."""

import itertools
import os
import sqlite3
from contextlib import closing
from functools import cached_property
from socket import inet_aton

import dpkt
import numpy as np

from flows import records
from flows.addresses import IPV4_MAPPED, pack_address
from flows.decode.decoder import load_exporters
from flows.frame_codec import pack_frame
from flows.ingest import Ingester
from flows.query.engine import Engine, QueryLimits
from flows.query.filter_state import FilterContext
from flows.query.filters import compile_filter
from flows.query.planner import Slice
from flows.query.prefix_names import PrefixNames
from flows.query.queries import FlowQuery
from flows.query.scaling import RateOverrides, build_scales
from flows.spool import SpoolWriter
from flows.store import compaction, writer
from flows.store.streams import Stream, StreamRegistry

EXPORTER = "192.0.2.250"
RATES = {1: 1, 2: 100, 3: 2048}  # by ID, for the streams that `FlowHarness.store_records` opens


class FlowHarness:
    def __init__(self, store, clock):
        self.store = store
        self.clock = clock
        self._spool = SpoolWriter(store.spool_dir)
        self.rate_overrides = RateOverrides()
        self.prefix_names = PrefixNames()
        self.accepts = lambda address: True
        self._sequences = itertools.count()
        self.restart_ingester()

    def restart_ingester(self):
        self._ingester = Ingester(self.store, lambda address: self.accepts(address))

    def spool_datagrams(self, *payloads, sender=EXPORTER, port=2055):
        for payload in payloads:
            origin = pack_address(sender).to_bytes(16), port
            frame = pack_frame(self.clock.get_wall_time(), *origin, payload, next(self._sequences))
            assert self._spool.append_frames(frame)

    def send_datagrams(self, *payloads, sender=EXPORTER, port=2055):
        self.spool_datagrams(*payloads, sender=sender, port=port)
        while self._ingester.ingest_batch(self.clock.get_wall_time()):
            pass

    def store_records(self, flows, *, is_final=True):
        """Write `flows` as a segment, bypassing the decoder."""
        streams = StreamRegistry(self.store.catalog)
        now = self.clock.get_wall_time()
        for stream_id, rate in RATES.items():
            stream = Stream(f"192.0.2.{stream_id}", "IPFIX", 0, None, 0, rate, "test", True, False)
            assert streams.get_stream_id(stream, now) == stream_id
        self.store.add_segment(
            writer.write_final_segment(self.store, flows, now)
            if is_final
            else writer.write_unfinalised_segment(self.store, flows, 0, now)
        )

    def compact_segments(self, *, finalise=False):
        while compaction.run_compaction_step(
            self.store, self.clock.get_wall_time(), finalise=finalise
        ):
            pass

    def load_stats(self, address=EXPORTER):
        return load_exporters(self.store.catalog)[address].stats

    @cached_property
    def engine(self):
        return Engine(self.store, QueryLimits())

    def build_query(self, text="", start=0, end=2**33, **options):
        part = Slice(round(start * 1000), round(end * 1000), self.compile_condition(text))
        scales = build_scales(self.engine, self.rate_overrides)
        return FlowQuery(self.engine, [part], scales, self.prefix_names, **options)

    def compile_condition(self, text):
        return compile_filter(text, FilterContext(self.prefix_names))

    def query_total(self, *selection, **options):
        return self.build_query(*selection, **options).query_top_rows([], 1).total

    def query_bytes_by(self, fields, *selection, limit=100_000, **options):
        rows = self.build_query(*selection, **options).query_top_rows(fields.split(), limit).rows
        return {
            tuple(row.key.values()) if " " in fields else row.key[fields]: row.totals.bytes
            for row in rows
        }

    def query_bytes_by_minute(self, text, start, count):
        starts = (start + 60 * minute for minute in range(count))
        return [self.query_total(text, start, start + 60).bytes for start in starts]

    def list_records(self):
        columns = self.build_query().query_records(100_000, "bytes")
        rows = zip(*(column.tolist() for column in columns.values()), strict=True)
        return [dict(zip(columns, row, strict=True)) for row in rows]


def generate_flows(seed, count, start_s, length_s=3600, hosts=60):
    """Few distinct values, so that filters and groups match; durations from 0 to 30 minutes."""
    rng = np.random.default_rng(seed)
    is_ipv6 = rng.random(count) < 0.25
    proto = rng.choice([6, 6, 6, 17, 17, 1, 47], count)
    columns = {"proto": proto, "stream": rng.integers(1, 4, count)}
    for side, interface in (("src", "in_if"), ("dst", "out_if")):
        host = (rng.zipf(1.3, count) % hosts).astype(np.uint64)
        columns[f"{side}_hi"] = is_ipv6 * (0x20010DB8 << 32 | host % 4 << 16)
        columns[f"{side}_lo"] = np.where(
            is_ipv6, host + 1, IPV4_MAPPED | 10 << 24 | host % 4 << 16 | host + 1
        )
        ports = rng.choice([22, 53, 443, 1094, 40_000, 50_000, 65_535], count)
        columns[f"{side}_port"] = ports * np.isin(proto, (6, 17))
        columns[f"{side}_as"] = np.array([0, 64_496, 64_500, 4_200_000_000])[host % 4]
        columns[interface] = rng.integers(1, 5, count)
    columns["dst_port"] += (proto == 1) * rng.choice([0, 8 << 8, 3 << 8 | 4], count)
    packets = rng.zipf(1.8, count).clip(1, 10**5)
    columns |= {
        "start_ms": rng.integers(start_s * 1000, (start_s + length_s) * 1000, count),
        "duration_ms": rng.random(count) * rng.choice([0, 900, 60_000, 1_800_000], count),
        "packets": packets,
        "bytes": packets * rng.integers(40, 1500, count),
        "tos": rng.choice([0, 2, 40, 184], count),
        "flags": (proto == 6) * rng.choice([2, 16, 18, 24, 27, 4], count),
    }
    return records.complete_columns(columns, count)


def compute_scaled_bytes(flows):
    return flows["bytes"] * np.array([0, *RATES.values()], float)[flows["stream"]]


def compute_window_fractions(flows, start_s, end_s):
    """Return the fraction of each flow's duration that lies in the window."""
    durations_ms = np.maximum(flows["duration_ms"], 1)
    ends = flows["start_ms"] + durations_ms
    overlap_ms = np.minimum(ends, end_s * 1000) - np.maximum(flows["start_ms"], start_s * 1000)
    return overlap_ms.clip(0) / durations_ms


def build_udp_frame(payload, source="192.0.2.1", destination="198.51.100.1", ports=(40_000, 2055)):
    udp = dpkt.udp.UDP(sport=ports[0], dport=ports[1], ulen=len(payload) + 8, data=payload)
    packet = dpkt.ip.IP(src=inet_aton(source), dst=inet_aton(destination), p=17, data=udp)
    return bytes(dpkt.ethernet.Ethernet(data=packet))


def write_capture(path, frames, timestamp, writer=dpkt.pcap.Writer, interval_s=0.001):
    with path.open("wb") as file:
        capture = writer(file, snaplen=65535)
        for index, frame in enumerate(frames):
            capture.writepkt(frame, timestamp + index * interval_s)
    return path


def flip_bit(path, offset, bit=0):
    """Change the file in place, preserving its modification time."""
    stat = path.stat()
    overwrite_bytes(path, offset, bytes([path.read_bytes()[offset] ^ 1 << bit]))
    os.utime(path, ns=(stat.st_atime_ns, stat.st_mtime_ns))


def overwrite_bytes(path, offset, content):
    with path.open("r+b") as file:
        file.seek(offset)
        file.write(content)


def downgrade_to_format_1(directory):
    """Remove what format 2 added to the catalog. Reopen the store afterwards."""
    with closing(sqlite3.connect(directory / "catalog.sqlite3")) as database:
        database.executescript(
            """DROP TABLE checksums; DROP TABLE losses; DROP TABLE forgotten_exporters;
            DROP TABLE exporter_gaps; DROP INDEX held_by_age;
            ALTER TABLE held DROP COLUMN stored_at;
            DROP TABLE flow_counters; DROP INDEX held_by_template;
            ALTER TABLE held DROP COLUMN port;
            CREATE INDEX held_by_template ON held (exporter, protocol, domain, template);
            ALTER TABLE streams DROP COLUMN sequence; ALTER TABLE streams DROP COLUMN port;
            ALTER TABLE segments DROP COLUMN transit_count;
            ALTER TABLE segments DROP COLUMN step_ms;
            ALTER TABLE segments DROP COLUMN verified_at;
            DELETE FROM notes WHERE name NOT IN ('spool', 'refused', 'budget');
            PRAGMA user_version = 0"""
        )
