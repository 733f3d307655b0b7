"""Devices of a `Campus` that export flows, as real IPFIX datagrams."""

from monitoring.inventory.models import Device
from monitoring.traffic.deduplication import transit
from tests.support import datagrams as d

MB = 10**6
_FIELDS = d.BASIC_FIELDS | {d.BYTES: 8, d.DIRECTION: 1, d.START_MS: 8, d.END_MS: 8}


class Exporters:
    def __init__(self, collector, clock):
        self.collector = collector
        self.clock = clock

    def send_flow(
        self, name, in_if, out_if, megabytes=60, src="10.0.0.1", *, egress=False, seconds=60
    ):
        """Send one flow that lasted the last `seconds`. `name` is a device name or an address."""
        router = d.Router(self.clock, 10)
        end_ms = int(self.clock.get_wall_time()) * 1000
        flow = {
            d.IN_IF: in_if,
            d.OUT_IF: out_if,
            d.SRC: src,
            d.BYTES: round(megabytes * MB),
            d.PACKETS: round(megabytes * 1000),
            d.DIRECTION: int(egress),
            d.START_MS: end_ms - seconds * 1000,
            d.END_MS: end_ms,
        }
        sets = (
            router.build_template_set(fields=_FIELDS),
            router.build_options_sets({d.INTERVAL: 1}),
            router.build_data_set(flow),
        )
        sender = name if "." in name else Device.objects.get(name=name).host
        self.collector.send_datagrams(router.build_datagram(*sets), sender=sender)

    def finalise_segments(self, *, keeps_interfaces=True):
        """Without `keeps_interfaces`, the rollups have the columns of format 1."""
        if keeps_interfaces:
            transit.register_transit_interfaces()
        self.collector.compact_segments(finalise=True)

    def drop_records(self):
        store = self.collector.store
        for segment in store.list_segments():
            store.remove_records(segment, self.clock.get_wall_time())
        self.collector.compact_segments()
