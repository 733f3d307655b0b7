import random
from dataclasses import asdict

import numpy as np
import pytest

from flows.addresses import pack_address
from flows.decode import batches
from flows.decode.decoder import Decoder
from flows.records import concat_records
from flows.store.catalog import Catalog
from flows.store.streams import list_streams
from tests.flows import fuzz_targets
from tests.support import datagrams as d
from tests.support.flows import build_udp_frame


def generate_session(rng, clock):
    """Return mostly consecutive datagrams, among which the template and the rate change."""
    router = d.Router(clock, rng.choice((9, 10)), rng.randrange(2))
    kind = rng.choice(("v5", "sflow", "templates", "templates"))
    payloads = [router.build_datagram(router.build_template_set())]
    sequence = 2**32 - 10
    for _ in range(40):
        if kind == "templates":
            sets = [router.build_data_set(*[{d.BYTES: rng.randrange(999)}] * rng.randrange(4))]
            if rng.random() < 0.15:
                sets.append(router.build_template_set())
            if rng.random() < 0.1:
                sets.insert(0, router.build_options_sets({34: rng.choice((10, 100))}))
            payloads.append(router.build_datagram(*sets))
            continue
        if kind == "v5":
            rate = rng.choice((10,) * 9 + (20,))
            payload = d.build_v5_datagram(clock.get_wall_time(), {}, {}, rate=rate)
        else:
            payload = d.build_sflow_datagram(build_udp_frame(rng.randbytes(rng.randrange(99))))
        payloads.append(payload[:16] + (sequence % 2**32).to_bytes(4) + payload[20:])
        sequence += 2 if kind == "v5" else 1
    return payloads


def decode_chunks(chunks):
    """Return the sorted records with their streams, and each exporter's statistics."""
    catalog = Catalog(None)
    decoder = Decoder(catalog, lambda _: True)
    for chunk in chunks:
        decoder.feed_datagrams(chunk)
    flows = concat_records(decoder.flush_records(0))
    streams = {record.id: record.stream for record in list_streams(catalog)}
    columns = [np.ma.filled(flows[name], 0).tolist() for name in sorted(flows) if name != "stream"]
    rows = zip(*columns, map(repr, map(streams.get, flows["stream"].tolist())), strict=True)
    catalog.close()
    return sorted(rows), {
        name: asdict(exporter.stats) for name, exporter in decoder.exporters.items()
    }


@pytest.mark.parametrize("seed", range(12))
def test_decoder_runs_and_blocks_give_the_same_result_as_single_datagrams(clock, monkeypatch, seed):
    rng = random.Random(seed)
    sessions = [
        (
            pack_address(f"192.0.2.{rng.randrange(3)}").to_bytes(16),
            port,
            generate_session(rng, clock),
        )
        for port in (1, 2, 3)
    ]
    arrived_at = clock.get_wall_time()
    datagrams = []
    while sessions := [session for session in sessions if session[-1]]:
        sender, port, payloads = rng.choice(sessions)
        for _ in range(min(rng.randrange(12), len(payloads))):
            payload = payloads.pop(0)
            if rng.random() < 0.05:
                payload = fuzz_targets.mutate_bytes(rng, payload)
            arrived_at += rng.choice((0, 0, 0.1))
            datagrams += [(arrived_at, sender, port, payload)] * rng.choice((0, 2, *[1] * 30))
    expected_rows, expected_stats = decode_chunks([datagram] for datagram in datagrams)
    monkeypatch.setattr(batches, "_BLOCK_RECORDS", 40)
    rows, stats = decode_chunks([datagrams])
    assert len(rows) > 50
    assert rows == expected_rows
    for expected in expected_stats.values():
        expected["recent_records"] = pytest.approx(expected["recent_records"], 0.01)
    assert stats == expected_stats
