import random

from collectors.mibs import OperStatus
from monitoring.inventory import port_attributes
from monitoring.inventory.lookup import find_port
from monitoring.inventory.models import PortAttribute
from monitoring.inventory.port_attributes import Span


class CountingTime(int):
    """Counts how often it is compared."""

    comparison_count = 0
    __hash__ = int.__hash__

    def __lt__(self, other):
        CountingTime.comparison_count += 1
        return int(self) < int(other)

    def __le__(self, other):
        return not CountingTime(other) < self


def test_piecewise_8000_flaps_need_under_20_comparisons_per_span():
    spans = [
        Span(CountingTime(timestamp), CountingTime(timestamp + 1), timestamp % 2 == 0)
        for timestamp in range(16_000)
    ]
    CountingTime.comparison_count = 0
    assert len(port_attributes.merge_spans(spans, any)) == len(spans)
    assert len(spans) <= CountingTime.comparison_count < 20 * len(spans)


def test_piecewise_random_spans_match_a_scan_of_each_second():
    rng = random.Random(15)
    for _ in range(200):
        spans = [Span(rng.randrange(20), rng.randrange(20), rng.randrange(3)) for _ in range(6)]
        merged_spans = port_attributes.merge_spans(spans, list)
        for second in range(20):
            expected = [span.value for span in spans if span.start <= second < span.end]
            actual = [span.value for span in merged_spans if span.start <= second < span.end]
            assert actual == ([expected] if expected else [])


def test_record_after_the_clock_steps_back_leaves_no_time_in_the_future(harness, switch, clock):
    port = find_port(harness.add_device(switch), "eth1")
    now = clock.get_wall_time()
    for status, timestamp in ((OperStatus.DOWN, now + 10 * 86_400), (OperStatus.DOWN, now + 100)):
        port.status = status
        port_attributes.record_changes([port], [PortAttribute.Kind.STATUS], timestamp)
    timeline = port_attributes.load_timelines(
        [port.pk], [PortAttribute.Kind.STATUS], now, now + 200
    )[port.pk]
    assert timeline == [
        Span(now, now + 100, OperStatus.UP),
        Span(now + 100, now + 200, OperStatus.DOWN),
    ]
