"""A test network of routers and switches, each a `Switch` with its own agent."""

from ipaddress import ip_interface

from pysnmp.proto.rfc1902 import Integer

from collectors import mibs
from collectors.traces.parser import parse_trace
from monitoring.core.times import Window
from monitoring.demo import mib_objects
from monitoring.inventory.discovery import scans
from monitoring.inventory.models import Device
from monitoring.paths import forwarding_tables
from monitoring.paths.analysis.report import PathReport
from monitoring.timeseries.base import ReaderCache


class Campus:
    """A port is named like "a:2", for eth2 of device a."""

    def __init__(self, harness, make_switch):
        self.harness = harness
        self.switches = {}
        self._make_switch = make_switch
        self._added_names = set()

    def get_switch(self, name):
        if name not in self.switches:
            switch = self._make_switch(name=name, ports=5, host=f"127.0.9.{len(self.switches) + 1}")
            for port in switch.ports:
                port.mac = switch.mac[:5] + bytes([port.ifindex])
            self.switches[name] = switch
        return self.switches[name]

    def get_port(self, port_name):
        name, number = port_name.split(":")
        return self.get_switch(name).ports[int(number) - 1]

    def _add_objects(self, port_name, build_objects):
        name, number = port_name.split(":")
        self.get_switch(name).extra_objects |= build_objects(int(number))

    def add_address(self, port, cidr):
        self._add_objects(port, lambda number: mib_objects.build_address_objects(number, cidr))

    def add_routed_link(self, near, far, subnet):
        """Give `near` the subnet's first host address, and `far` its second."""
        network = ip_interface(subnet).network
        for number, port in enumerate((near, far), 1):
            self.add_address(port, f"{network[number]}/{network.prefixlen}")

    def connect_ports(self, near, far):
        near_name, near_number = near.split(":")
        far_name, far_number = far.split(":")
        self.get_switch(near_name).connect_port(
            int(near_number), self.get_switch(far_name), int(far_number)
        )

    def set_if_type(self, port, if_type):
        self._add_objects(port, lambda number: {(*mibs.IF_TYPE, number): Integer(if_type)})

    def stack_interfaces(self, upper, *lowers):
        self._add_objects(
            upper,
            lambda number: {(*mibs.IF_STACK_STATUS, number, lower): Integer(1) for lower in lowers},
        )

    def add_vlan(self, name, number, cidr):
        """Return the interface's MAC address. Its ifIndex is `number`."""
        switch = self.get_switch(name)
        switch.extra_objects |= mib_objects.build_vlan_objects(number, number, switch.mac, cidr)
        return switch.mac

    def add_fdb_entry(self, port, vlan, mac):
        self._add_objects(port, lambda number: mib_objects.build_fdb_entry(number, vlan, mac))

    def add_arp_entry(self, interface, ip, mac):
        self._add_objects(interface, lambda number: mib_objects.build_arp_entry(number, ip, mac))

    def scan_devices(self, **intervals_s):
        for name, switch in self.switches.items():
            switch.publish_objects()
            if name in self._added_names:
                scans.scan_device_now(Device.objects.get(name=name))
            else:
                self._added_names.add(name)
                self.harness.add_device(switch, intervals_s.get(name, 20))
        forwarding_tables.read_tables(list(Device.objects.all()))

    def run_poller(self, seconds):
        until = self.harness.clock.get_wall_time() + seconds
        while self.harness.clock.get_wall_time() < until:
            self.harness.run_polls(polls=1)

    def build_report(self, text, source="", window=None, **options):
        trace = parse_trace(text)
        now = self.harness.clock.get_wall_time()
        trace.source = source or trace.source
        return PathReport(trace, Window(*window or (now - 3600, now + 1)), ReaderCache(), **options)

    def format_segments(self, text, source="", window=None):
        """Format each segment like "a eth2 out measured", with | between its branches."""
        report = self.build_report(text, source, window)
        lines = []
        for segment in report.segments:
            names = "|".join(sorted(load.name for load in report.get_segment_loads(segment)))
            lines.append(f"{names} {segment.confidence}".strip())
        return lines
