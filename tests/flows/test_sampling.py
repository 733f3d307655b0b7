import pytest

from flows.query.scaling import RateOverrides
from tests.support import datagrams as d
from tests.support.datagrams import Router
from tests.support.flows import EXPORTER, build_udp_frame


@pytest.fixture(params=[9, 10])
def router(request, clock):
    return Router(clock, request.param)


def test_sampling_unknown_rate_is_stored_and_flagged(collector, router):
    collector.send_datagrams(
        router.build_datagram(router.build_template_set(), router.build_data_set({}))
    )
    assert collector.query_total() == (1, 1000, 10, None, True)
    assert collector.build_query().query_top_rows(["srcip"], 5).rows[0].totals.is_unscaled


@pytest.mark.parametrize(
    "announcement",
    [{d.INTERVAL: 100}, {d.RANDOM_INTERVAL: 100}, {305: 1, 306: 99}, {309: 5, 310: 500}],
)
def test_sampling_options_record_sets_rate(collector, router, announcement):
    collector.send_datagrams(
        router.build_datagram(router.build_template_set(), router.build_options_sets(announcement))
    )
    collector.send_datagrams(router.build_datagram(router.build_data_set({d.PACKETS: 400})))
    total = collector.query_total()
    assert (total.bytes, total.packets, total.is_unscaled) == (100_000, 40_000, False)
    assert total.error == pytest.approx(1.96 / 400**0.5, 0.01)


def test_sampling_rate_of_one_has_zero_error(collector, router):
    announced = router.build_options_sets({d.INTERVAL: 1})
    collector.send_datagrams(
        router.build_datagram(router.build_template_set(), announced, router.build_data_set({}))
    )
    assert collector.query_total() == (1, 1000, 10, 0, False)


@pytest.mark.parametrize("mode", [0, 0x4000, 0x8000])
def test_sampling_v5_header_sets_rate_in_any_mode(collector, clock, mode):
    collector.send_datagrams(d.build_v5_datagram(clock.get_wall_time(), {}, rate=mode | 1000))
    assert collector.query_total().bytes == 1_000_000


def test_sampling_sflow_samples_use_their_own_rates(collector):
    frame = build_udp_frame(bytes(954))
    collector.send_datagrams(
        d.build_sflow_datagram(frame, frame, rate=512),
        d.build_sflow_datagram(frame, rate=8, sequence=2),
    )
    assert collector.query_total()[:3] == (3, 1000 * 1032, 1032)


def test_sampling_two_samplers_scale_their_own_records(collector, router):
    samplers = [{d.SAMPLER: n, d.RANDOM_INTERVAL: rate} for n, rate in ((1, 10), (2, 4000))]
    collector.send_datagrams(
        router.build_datagram(
            router.build_template_set(fields=d.BASIC_FIELDS | {d.SAMPLER: 1}),
            router.build_options_sets(*samplers),
        ),
        router.build_datagram(
            router.build_data_set(*({d.SAMPLER: n, d.IN_IF: n} for n in (1, 2, 3)))
        ),
    )
    assert collector.query_bytes_by("inif") == {1: 10_000, 2: 4_000_000, 3: 1000}
    assert [collector.query_total(f"in if {n}").is_unscaled for n in (1, 2, 3)] == [
        False,
        False,
        True,
    ]


def test_sampling_in_record_rate_overrides_options_record(collector, router):
    template = router.build_template_set(fields=d.BASIC_FIELDS | {d.INTERVAL: 4})
    announced = router.build_options_sets({d.INTERVAL: 7})
    rows = ({d.INTERVAL: rate, d.IN_IF: n} for n, rate in ((1, 10), (2, 20), (3, 0)))
    collector.send_datagrams(
        router.build_datagram(template, announced, router.build_data_set(*rows))
    )
    assert collector.query_bytes_by("inif") == {1: 10_000, 2: 20_000, 3: 7000}


def test_sampling_changed_rate_does_not_affect_earlier_flows(collector, router):
    collector.send_datagrams(
        router.build_datagram(
            router.build_template_set(), router.build_options_sets({d.INTERVAL: 10})
        ),
        router.build_datagram(router.build_data_set({d.IN_IF: 1})),
        router.build_datagram(router.build_options_sets({d.INTERVAL: 500})),
        router.build_datagram(router.build_data_set({d.IN_IF: 2})),
    )
    assert collector.query_bytes_by("inif") == {1: 10_000, 2: 500_000}


def test_sampling_rates_and_templates_are_scoped_to_exporter_and_domain(collector, clock):
    for number, (sender, domain) in enumerate(((EXPORTER, 0), (EXPORTER, 1), ("2001:db8::1", 0))):
        router = Router(clock, 10, domain)
        template = router.build_template_set(fields=d.BASIC_FIELDS | {d.BYTES: 2 << number})
        announced = router.build_options_sets({d.INTERVAL: 10**number})
        collector.send_datagrams(router.build_datagram(template, announced), sender=sender)
        collector.spool_datagrams(
            router.build_datagram(router.build_data_set({d.IN_IF: number + 1})), sender=sender
        )
    collector.send_datagrams()
    assert collector.query_bytes_by("inif") == {1: 1000, 2: 10_000, 3: 100_000}


def test_sampling_late_rate_applies_to_records_and_rollups(collector, router, clock):
    collector.send_datagrams(
        router.build_datagram(router.build_template_set(), router.build_data_set({}))
    )
    collector.compact_segments(finalise=True)
    clock.advance_time(1200)
    collector.restart_ingester()
    collector.send_datagrams(router.build_datagram(router.build_options_sets({d.INTERVAL: 64})))
    assert (collector.query_total().bytes, collector.query_total().is_unscaled) == (64_000, False)
    assert collector.query_total("bytes > 0").bytes == 64_000


def test_sampling_enabled_days_later_does_not_scale_earlier_flows(collector, router, clock):
    collector.send_datagrams(
        router.build_datagram(router.build_template_set(), router.build_data_set({d.IN_IF: 1}))
    )
    clock.advance_time(2 * 86_400)
    collector.send_datagrams(
        router.build_datagram(
            router.build_options_sets({d.INTERVAL: 64}), router.build_data_set({d.IN_IF: 2})
        )
    )
    assert collector.query_bytes_by("inif") == {1: 1000, 2: 64_000}


def test_decoder_data_before_template_retains_arrival_time(collector, router, clock):
    template = router.build_template_set()
    sent_at = clock.get_wall_time()
    collector.send_datagrams(router.build_datagram(router.build_data_set({}, {})))
    assert (collector.query_total().flows, collector.load_stats().pending_sets) == (0, 1)
    clock.advance_time(1800)
    collector.restart_ingester()
    collector.send_datagrams(
        router.build_datagram(template, router.build_options_sets({d.INTERVAL: 5}))
    )
    assert collector.query_total("", sent_at - 1, sent_at + 1)[:2] == (2, 10_000)
    assert (collector.load_stats().pending_sets, collector.load_stats().records) == (0, 2)


def test_decoder_templates_and_rates_survive_restart(collector, router):
    collector.send_datagrams(
        router.build_datagram(
            router.build_template_set(), router.build_options_sets({d.INTERVAL: 30})
        )
    )
    collector.restart_ingester()
    collector.send_datagrams(router.build_datagram(router.build_data_set({})))
    assert collector.query_total().bytes == 30_000


def test_sampling_default_fills_unknown_rate_and_override_replaces_any(collector, clock):
    collector.send_datagrams(d.build_v5_datagram(clock.get_wall_time(), {d.IN_IF: 1}, rate=10))
    collector.send_datagrams(d.build_v5_datagram(clock.get_wall_time(), {d.IN_IF: 2}))
    collector.compact_segments(finalise=True)
    collector.rate_overrides = RateOverrides(defaults={(EXPORTER, ""): 50})
    assert collector.query_bytes_by("inif") == {1: 10_000, 2: 50_000}
    collector.rate_overrides = RateOverrides(overrides={(EXPORTER, ""): 2, (EXPORTER, "0"): 3})
    assert collector.query_bytes_by("inif") == {1: 3000, 2: 3000}
    collector.rate_overrides = RateOverrides(as_exported=True)
    assert collector.query_total().bytes == 2000


def test_total_exporter_without_packet_counts_has_unknown_packets(collector, router):
    collector.send_datagrams(
        router.build_datagram(
            router.build_template_set(fields={d.SRC: 4, d.BYTES: 4}), router.build_data_set({})
        )
    )
    assert collector.query_total()[1:3] == (1000, None)
