import numpy as np
import pytest

from flows.decode import decoder, exporters
from flows.decode.decoder import load_exporters
from flows.store import presence, streams
from flows.store.streams import PRESCALED, list_streams
from tests.support import datagrams as d
from tests.support.datagrams import Router
from tests.support.flows import EXPORTER, build_udp_frame

REVERSE_BYTES = 29305 << 16 | d.BYTES


def test_decoder_source_ids_beyond_limit_replace_idle_domains(collector, clock):
    active = Router(clock)
    count = exporters.MAX_DOMAINS + 50
    payloads = [active.build_datagram(active.build_template_set())]
    for source_id in range(1, count + 1):
        router = Router(clock, 9, source_id)
        payloads += (
            router.build_datagram(router.build_template_set(), router.build_data_set({})),
            active.build_datagram(active.build_data_set({})),
        )
    collector.send_datagrams(*payloads)
    collector.restart_ingester()
    collector.send_datagrams(active.build_datagram(active.build_data_set({})))
    assert (collector.query_total().flows, collector.load_stats().pending_sets) == (
        2 * count + 1,
        0,
    )
    assert len(load_exporters(collector.store.catalog)[EXPORTER].domains) == exporters.MAX_DOMAINS


def test_decoder_pending_sets_of_evicted_domain_survive_restart(collector, clock, monkeypatch):
    monkeypatch.setattr(exporters, "MAX_DOMAINS", 2)
    router = Router(clock)
    template = router.build_template_set()
    collector.send_datagrams(
        router.build_datagram(router.build_data_set({})),
        *(Router(clock, 9, n).build_datagram() for n in (1, 2)),
    )
    collector.restart_ingester()
    collector.send_datagrams()
    collector.send_datagrams(router.build_datagram(template))
    assert collector.query_total().flows == 1


def test_decoder_templates_beyond_limit_replace_those_of_idle_domains(
    collector, clock, monkeypatch
):
    monkeypatch.setattr(exporters, "MAX_TEMPLATES", 6)
    active = Router(clock)
    for source_id in range(1, 20):
        router = Router(clock, 9, source_id)
        collector.send_datagrams(
            active.build_datagram(*map(active.build_template_set, (256, 257, 258))),
            router.build_datagram(router.build_template_set()),
        )
    domains = load_exporters(collector.store.catalog)[EXPORTER].domains.values()
    counts = {domain.number: len(domain.templates) for domain in domains if domain.templates}
    assert counts == {0: 3, 17: 1, 18: 1, 19: 1}


def test_decoder_samplers_beyond_limit_replace_idle_samplers(collector, clock):
    router = Router(clock)
    last_sampler = exporters.MAX_SCOPES + 500
    for first in range(1, last_sampler, 500):
        rows = [{d.SAMPLER: sampler, d.RANDOM_INTERVAL: 7} for sampler in range(first, first + 500)]
        collector.spool_datagrams(
            router.build_datagram(
                router.build_options_sets({d.SAMPLER: 99_999, d.RANDOM_INTERVAL: 3}, *rows)
            )
        )
    template = router.build_template_set(fields=d.BASIC_FIELDS | {d.SAMPLER: 4})
    collector.send_datagrams(
        router.build_datagram(
            template, router.build_data_set({d.SAMPLER: last_sampler}, {d.SAMPLER: 99_999})
        )
    )
    assert (collector.query_total().bytes, collector.query_total().is_unscaled) == (10_000, False)
    (domain,) = load_exporters(collector.store.catalog)[EXPORTER].domains.values()
    assert len(domain.rates) == exporters.MAX_SCOPES


def test_decoder_rates_beyond_limit_are_stored_with_exact_totals(collector, clock):
    rates = range(2, streams.MAX_NEW_STREAMS + 102)
    collector.send_datagrams(
        *(d.build_v5_datagram(clock.get_wall_time(), {}, rate=rate) for rate in rates)
    )
    assert collector.query_total()[:3] == (len(rates), 1000 * sum(rates), 10 * sum(rates))
    assert len(list_streams(collector.store.catalog)) == streams.MAX_NEW_STREAMS + 1
    clock.advance_time(streams.NEW_STREAMS_PERIOD_S + 1)
    collector.restart_ingester()
    collector.send_datagrams(d.build_v5_datagram(clock.get_wall_time(), {}, rate=9999))
    assert list_streams(collector.store.catalog)[-1].stream[5:7] == (9999, "v5 header")


def test_decoder_overflow_scales_replies_and_samples_but_not_unknown_rates(
    collector, clock, monkeypatch
):
    monkeypatch.setattr(streams, "MAX_STREAMS", 0)
    router = Router(clock, 10)
    template = router.build_template_set(fields=d.BASIC_FIELDS | {d.INTERVAL: 4, REVERSE_BYTES: 4})
    collector.send_datagrams(
        router.build_datagram(template, router.build_data_set({d.INTERVAL: 5, REVERSE_BYTES: 30}))
    )
    assert (collector.query_total().bytes, collector.query_total().is_unscaled) == (5150, False)
    collector.send_datagrams(
        d.build_sflow_datagram(build_udp_frame(b""), rate=512, agent="192.0.2.8"),
        sender="192.0.2.8",
    )
    assert collector.query_total("router ip 192.0.2.8").packets == 512
    collector.send_datagrams(d.build_v5_datagram(clock.get_wall_time(), {}))
    assert collector.query_total().is_unscaled
    assert {record.stream.source for record in list_streams(collector.store.catalog)} == {PRESCALED}


@pytest.mark.parametrize(("idle_s", "expected"), [(0, [1, 2]), (decoder.EXPORTER_IDLE_S, [2, 3])])
def test_decoder_exporter_beyond_limit_replaces_only_an_idle_one(
    collector, clock, monkeypatch, idle_s, expected
):
    monkeypatch.setattr(decoder, "MAX_EXPORTERS", 2)
    router = Router(clock)
    router.build_template_set()
    collector.send_datagrams(router.build_datagram(router.build_data_set({})), sender="192.0.2.1")
    clock.advance_time(idle_s)
    for host in (2, 3):
        collector.send_datagrams(
            d.build_v5_datagram(clock.get_wall_time(), {}), sender=f"192.0.2.{host}"
        )
    clock.advance_time(3 * 3600)
    collector.send_datagrams()
    assert sorted(load_exporters(collector.store.catalog)) == [f"192.0.2.{n}" for n in expected]
    assert list(collector.store.catalog.get_note("refused")) == ([] if idle_s else ["192.0.2.3"])


def test_mask_received_gap_is_not_received_even_after_forgetting(collector, clock):
    start = clock.get_wall_time()
    catalog = collector.store.catalog
    for elapsed_s in (0, 100, 3500, 100):
        clock.advance_time(elapsed_s)
        collector.send_datagrams(d.build_v5_datagram(clock.get_wall_time(), {}))
    ends = start + np.array([-10, 50, 1000, 3590, 3650, 3800])
    expected = [False, True, False, True, True, False]
    assert presence.mask_received(catalog, EXPORTER, ends).tolist() == expected
    presence.forget_exporter(catalog, EXPORTER)
    assert presence.mask_received(catalog, EXPORTER, ends).tolist() == expected
