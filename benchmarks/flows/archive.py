"""Two hours of flows, sent as identical datagrams to nfcapd and to Peakhold."""

import math
import time
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

import numpy as np

from benchmarks import temp_site
from benchmarks.flows import collector
from benchmarks.flows.traffic import DOWNLINKS, ROUTERS, UPLINKS, TrafficGenerator
from benchmarks.results import check_result, print_progress
from collectors.clock import Clock
from flows import records
from flows.addresses import pack_address
from flows.encode import FlowEncoder
from flows.frame_codec import pack_frame
from flows.ingest import Ingester
from flows.records import Records
from flows.spool import SpoolWriter
from flows.store.compaction import run_compaction_step
from flows.store.store import FlowStore

FILE_S = 300
FILE_COUNT = 24
_STEP_S = 3


@dataclass
class Archive:
    flows: Records
    start: int
    nfcapd_files: list[Path]
    store: FlowStore
    links: dict[tuple[int, int], int]  # by router and ifIndex
    cookie: str

    @property
    def end(self) -> int:
        return self.start + FILE_COUNT * FILE_S


def build_archive(temp_directory: Path, count: int, seed: int) -> Archive:
    temp_site.create_site(temp_directory / "site", Clock())
    store = FlowStore(temp_directory / "site" / "flows")
    traffic = TrafficGenerator(seed)
    spool = SpoolWriter(store.spool_dir)
    ingest = Ingester(store, lambda _: True)
    start = (int(time.time()) // FILE_S - FILE_COUNT) * FILE_S
    exporters = [FlowEncoder() for _ in ROUTERS]
    directory = temp_directory / "nfcapd"
    directory.mkdir()
    parts = []
    files = []
    for number in range(FILE_COUNT):
        print_progress(f"Storing five minutes of flows on both sides: {number + 1} of {FILE_COUNT}")
        first = start + number * FILE_S
        flows = traffic.generate_flows(math.ceil(count / FILE_COUNT), first, first + FILE_S)
        parts.append(flows)
        sent = list[tuple[str, bytes]]()
        ends = flows["start_ms"] + flows["duration_ms"]
        for now in range(first + _STEP_S, first + FILE_S + 1, _STEP_S):
            step = records.select_rows(
                flows, slice(*ends.searchsorted([(now - _STEP_S) * 1000, now * 1000]))
            )
            datagrams = _encode_flows(step, exporters, now, with_templates=not sent)
            spool.append_frames(b"".join(_build_frame(now, *datagram) for datagram in datagrams))
            sent += datagrams
            ingest.ingest_batch(now)
            while run_compaction_step(store, now):
                pass
        store.delete_discarded_files(before=float("inf"))
        with collector.run_collector(temp_directory / "collecting") as (port, _):
            collector.send_without_loss(sent, port)
        (written,) = (temp_directory / "collecting").iterdir()
        files.append(
            written.rename(directory / f"nfcapd.{datetime.fromtimestamp(first, UTC):%Y%m%d%H%M}")
        )
    all_flows = records.concat_records(parts)
    stored_counts = (
        collector.count_stored_flows(directory),
        sum(segment.record_count for segment in store.list_segments()),
    )
    check_result(
        set(stored_counts) == {records.count_records(all_flows)},
        f"the two sides stored {stored_counts} flows",
    )
    return Archive(
        all_flows, start, files, store, _add_routers(), temp_site.create_session_cookie()
    )


def _encode_flows(
    flows: Records, exporters: list[FlowEncoder], now: int, *, with_templates: bool
) -> list[tuple[str, bytes]]:
    datagrams = []
    for stream, (router, exporter) in enumerate(zip(ROUTERS, exporters, strict=True)):
        if with_templates:
            datagrams.append((router.address, exporter.encode_templates(now, router.rate)))
        stream_flows = records.select_rows(flows, np.flatnonzero(flows["stream"] == stream))
        datagrams += (
            (router.address, datagram) for datagram in exporter.encode_records(stream_flows, now)
        )
    return datagrams


def _build_frame(now: int, address: str, payload: bytes) -> bytes:
    return pack_frame(now, pack_address(address).to_bytes(16), 1, payload)


def _add_routers() -> dict[tuple[int, int], int]:
    from monitoring.inventory.models import Binding, Device, Link, Port, PortAttribute

    links = {}
    for index, router in enumerate(ROUTERS):
        device = Device.objects.create(
            name=f"router-{index}", host=router.address, udp_port=161, added_at=1, paused=True
        )
        for ifindex in range(1, UPLINKS + DOWNLINKS + 1):
            port = Port.objects.create(
                device=device, ifindex=ifindex, name=str(ifindex), discovered_at=1
            )
            PortAttribute.objects.create(
                port=port, kind=PortAttribute.Kind.IFINDEX, value=ifindex, since=1
            )
            link = Binding.objects.create(link=Link.objects.create(port=port), port=port).link
            links[index, ifindex] = link.pk
    return links
