import random
from ipaddress import ip_address

import dpkt
import pytest

from flows import records
from flows.addresses import pack_address
from flows.decode import decoder, exporters, pending
from flows.decode.decoder import Decoder, load_exporters
from flows.encode import FlowEncoder
from flows.store.catalog import Catalog
from tests.support import datagrams as d
from tests.support.datagrams import Router
from tests.support.flows import EXPORTER, build_udp_frame, generate_flows

SENDER = pack_address(EXPORTER).to_bytes(16)
ELEMENT_IDS = {"src_port": 7, "dst_port": 11, "in_if": 10, "src_as": 16, "bytes": 1, "packets": 2}


def decode_datagrams(clock, payloads):
    flow_decoder = Decoder(Catalog(None), lambda _: True)
    for payload in payloads:
        flow_decoder.feed_datagram(clock.get_wall_time(), SENDER, 1, payload)
    return flow_decoder.flush_records(clock.get_wall_time())[0]


def list_sorted_rows(flows, names):
    return sorted(zip(*(flows[name].tolist() for name in names), strict=True))


@pytest.mark.parametrize("seed", range(40))
def test_decoder_any_field_order_and_size_is_decoded(clock, seed):
    rng = random.Random(seed)
    router = Router(clock, rng.choice((9, 10)))
    max_sizes = {name: records.COLUMNS[name]().itemsize for name in ELEMENT_IDS}
    sizes = {ELEMENT_IDS[name]: rng.randint(1, max_size) for name, max_size in max_sizes.items()}
    unused = dict.fromkeys(rng.sample(range(400, 480), 3), rng.randint(0, 20))
    if router.version == 10:
        unused |= {96: d.VARIABLE, 9 << 16 | 1: rng.choice((4, d.VARIABLE))}
    fields = dict(rng.sample([*sizes.items(), *unused.items()], len(sizes) + len(unused)))
    rows = [
        {
            element: rng.randbytes(rng.choice((0, 3, 254, 255, 600)))
            if size == d.VARIABLE
            else rng.getrandbits(8 * size)
            for element, size in fields.items()
        }
        for _ in range(rng.randint(1, 20))
    ]
    result = decode_datagrams(
        clock,
        [
            router.build_datagram(
                router.build_template_set(fields=fields), router.build_data_set(*rows)
            )
        ],
    )
    assert list_sorted_rows(result, ELEMENT_IDS) == sorted(
        tuple(row[element] for element in ELEMENT_IDS.values()) for row in rows
    )


@pytest.mark.parametrize("version", [9, 10])
def test_encoder_output_is_decoded_unchanged(clock, version):
    flows = generate_flows(version, 500, int(clock.get_wall_time()) - 7200)
    exporter = FlowEncoder(version)
    result = decode_datagrams(
        clock,
        [
            exporter.encode_templates(clock.get_wall_time()),
            *exporter.encode_records(flows, clock.get_wall_time()),
        ],
    )
    names = [name for name in records.COLUMNS if name != "stream"]
    assert list_sorted_rows(result, names) == list_sorted_rows(flows, names)


@pytest.mark.parametrize("seed", range(40))
def test_decoder_sampled_frame_matches_dpkt_packet(clock, seed):
    rng = random.Random(seed)
    ports = rng.sample(range(65536), 2)
    tos = rng.getrandbits(8)
    flags = rng.getrandbits(8)
    segment = dpkt.tcp.TCP(sport=ports[0], dport=ports[1], flags=flags, data=bytes(seed * 9))
    addresses = [rng.randbytes(16 if seed % 2 else 4) for _ in range(2)]
    if seed % 2:
        packet = dpkt.ip6.IP6(
            src=addresses[0], dst=addresses[1], nxt=6, plen=len(segment), data=segment
        )
        packet.fc = tos
        ether_type = b"\x86\xdd"
    else:
        options = bytes(4 * rng.randint(0, 3))
        packet = dpkt.ip.IP(
            src=addresses[0], dst=addresses[1], p=6, tos=tos, opts=options, data=segment
        )
        packet.hl = 5 + len(options) // 4
        ether_type = b"\x08\x00"
    layers = rng.choice((b"", b"\x81\0\0\5", b"\x88\xa8\0\5\x81\0\0\6"))
    layers += rng.choice(
        (ether_type, b"\x88\x47" + b"\0\1\0\x40" * rng.randint(0, 2) + b"\0\2\1\x40")
    )
    frame = bytes(12) + layers + bytes(packet)
    result = {
        name: int(column[0])
        for name, column in decode_datagrams(clock, [d.build_sflow_datagram(frame)]).items()
    }
    assert [result[f"{side}_hi"] << 64 | result[f"{side}_lo"] for side in ("src", "dst")] == [
        pack_address(ip_address(address)) for address in addresses
    ]
    names = ("src_port", "dst_port", "proto", "tos", "flags", "bytes")
    assert [result[name] for name in names] == [*ports, 6, tos, flags, len(frame) + 4]


def test_decoder_bidirectional_record_counts_each_direction(collector, clock):
    router = Router(clock, 10)
    reverse_bytes = 29305 << 16 | d.BYTES
    template = router.build_template_set(fields=d.BASIC_FIELDS | {reverse_bytes: 4})
    collector.send_datagrams(
        router.build_datagram(template, router.build_data_set({reverse_bytes: 77}))
    )
    assert collector.query_bytes_by("srcip inif") == {
        ("192.0.2.1", 1): 1000,
        ("198.51.100.1", 2): 77,
    }


def build_sample_datagrams(clock):
    datagrams = [
        d.build_v5_datagram(clock.get_wall_time(), {}, {}),
        d.build_sflow_datagram(build_udp_frame(bytes(60)), build_udp_frame(b"")),
    ]
    for router in (Router(clock, 9), Router(clock, 10)):
        fields = d.BASIC_FIELDS | {d.SAMPLER: 1, d.FIRST: 4, d.LAST: 4, 315: d.VARIABLE}
        sets = (
            router.build_template_set(fields=fields),
            router.build_options_sets({d.SAMPLER: 1, 305: 1, 306: 9}),
        )
        datagrams.append(
            router.build_datagram(*sets, router.build_data_set({315: build_udp_frame(b"")}))
        )
    return datagrams


@pytest.mark.parametrize("seed", range(8))
def test_decoder_corrupt_datagrams_do_not_affect_other_exporters(collector, clock, seed):
    rng = random.Random(seed)
    damaged = []
    for _ in range(600):
        payload = bytearray(rng.choice(build_sample_datagrams(clock)))
        for _ in range(rng.randint(1, 4)):
            payload[rng.randrange(len(payload))] = rng.choice((0, 1, 255, rng.getrandbits(8)))
        damaged.append(bytes(payload[: rng.choice((None, rng.randrange(len(payload))))]))
    collector.accepts = lambda address: str(address) in (EXPORTER, "192.0.2.9")
    collector.spool_datagrams(*damaged)
    collector.send_datagrams(
        d.build_v5_datagram(clock.get_wall_time(), {}, rate=3), sender="192.0.2.9"
    )
    collector.compact_segments(finalise=True)
    assert collector.query_bytes_by("exporter")["192.0.2.9"] == 3000
    assert (collector.load_stats().datagrams, collector.load_stats().malformed > 100) == (600, True)
    assert (
        min(record["start_ms"] for record in collector.list_records())
        > (clock.get_wall_time() - 9 * 86_400) * 1000
    )


def test_decoder_truncated_datagram_is_counted_and_changes_no_state(collector, clock):
    router = Router(clock, 9)
    collector.send_datagrams(
        router.build_datagram(router.build_template_set(), router.build_data_set({}))[:-3],
        b"",
        b"GET / HTTP",
    )
    (exporter,) = load_exporters(collector.store.catalog).values()
    assert (exporter.stats.malformed, exporter.domains, collector.query_total().flows) == (3, {}, 0)


@pytest.mark.parametrize("version", [9, 10])
def test_decoder_reordered_datagrams_are_not_counted_as_lost(collector, clock, version):
    router = Router(clock, version)
    template = router.build_template_set()
    router.sequence = 50_000
    sent = [router.build_datagram(template, router.build_data_set({}, {}, {})) for _ in range(10)]
    collector.send_datagrams(*(sent[index] for index in (0, 1, 3, 2, 4, 7, 8, 9)))
    assert collector.load_stats().lost_datagrams == pytest.approx(2)
    router.sequence = 0
    collector.send_datagrams(router.build_datagram(router.build_data_set({}, {}, {})))
    assert collector.load_stats().lost_datagrams == pytest.approx(2)


def test_decoder_relayed_sflow_is_attributed_to_its_agent(collector):
    collector.accepts = lambda address: str(address) != "192.0.2.66"
    agents = ("2001:db8::7", "192.0.2.66", "127.0.0.1")
    collector.send_datagrams(
        *(
            d.build_sflow_datagram(build_udp_frame(bytes(54)), agent=agent, rate=1)
            for agent in agents
        )
    )
    assert collector.query_bytes_by("exporter") == {"2001:db8::7": 100, EXPORTER: 200}


def test_decoder_refused_senders_are_listed_up_to_limit(collector, clock):
    collector.accepts = lambda address: False
    for number in range(decoder.MAX_REFUSED_SENDERS + 50):
        collector.spool_datagrams(b"x", b"y", sender=f"2001:db8::{number + 1}")
    collector.send_datagrams()
    refused = collector.store.catalog.get_note("refused")
    assert (len(refused), refused["2001:db8::250"]) == (
        decoder.MAX_REFUSED_SENDERS,
        [2, clock.get_wall_time()],
    )
    assert load_exporters(collector.store.catalog) == {}


def test_decoder_template_beyond_limit_evicts_least_recent(collector, clock, monkeypatch):
    monkeypatch.setattr(exporters, "MAX_TEMPLATES", 100)
    router = Router(clock, 10)
    numbers = range(1000, 1001 + exporters.MAX_TEMPLATES)
    collector.send_datagrams(
        *(router.build_datagram(router.build_template_set(number)) for number in numbers)
    )
    exporter = load_exporters(collector.store.catalog)[EXPORTER]
    assert list(exporter.domains["IPFIX", 0].templates) == list(numbers[1:])
    assert exporter.stats.over_limit == 1


def test_decoder_pending_sets_beyond_size_or_age_are_dropped(collector, clock, monkeypatch):
    monkeypatch.setattr("flows.decode.pending.MAX_BYTES_PER_EXPORTER", 500)
    router = Router(clock)
    router.build_template_set()
    collector.send_datagrams(*(router.build_datagram(router.build_data_set({})) for _ in range(6)))
    assert (collector.load_stats().pending_sets, collector.load_stats().dropped_sets) == (4, 2)
    clock.advance_time(pending.MAX_AGE_S + 1)
    collector.send_datagrams()
    assert (collector.load_stats().pending_sets, collector.load_stats().dropped_sets) == (0, 6)
