"""The real inventory, poller, store and reader in one process, on a fake clock."""

import asyncio

import orjson

from collectors.poller.runner import DeviceRunner
from collectors.store.samples import Batch
from collectors.store.writer import flush_all_devices
from monitoring.core import runtime
from monitoring.core.serializers import dump_json
from monitoring.core.times import Window
from monitoring.graphs import serializers
from monitoring.inventory import devices
from monitoring.inventory.discovery import scans
from monitoring.inventory.lookup import find_port
from monitoring.inventory.models import Device
from monitoring.polling.targets import DatabaseInventory
from monitoring.timeseries.base import ReaderCache
from monitoring.timeseries.links import LinkSeries


class PollerHarness:
    def __init__(self, clock):
        self.clock = clock
        self.store = runtime.get_series_store()
        self._loop = asyncio.new_event_loop()
        self._inventory = DatabaseInventory()
        self._runners = {}
        self._delivered = []
        self.runs_scans = True
        self.window_start = self.newest_end = clock.get_wall_time()

    def close(self):
        self.restart_poller()
        self._loop.close()

    def restart_poller(self):
        for runner in self._runners.values():
            runner.close()
        self._inventory = DatabaseInventory()
        self._runners = {}

    def add_device(self, switch, interval_s=20, refresh_s=0):
        """Add and scan a device without polling it. A `refresh_s` of None enables cache probing."""
        agent = switch.agent.target
        device_settings = devices.DeviceSettings(
            agent.endpoint, agent.credentials, None, interval_s, agent.timeout_s
        )
        scans.scan_device_now(device := devices.add_device(device_settings))
        Device.objects.filter(pk=device.pk).update(refresh_s=refresh_s)
        return device

    def start_monitoring(self, switch, interval_s=20):
        """Add a device and poll it twice. `read_series` returns only the later samples."""
        device = self.add_device(switch, interval_s)
        self.run_polls(polls=2)
        self.window_start = self.newest_end
        return device

    def run_polls(self, polls):
        """Stop just after the last poll, so that a change by the test starts with an interval."""
        while polls:
            wait_s = self._run_step()
            has_polled = any(
                isinstance(entry, Batch) for batches, _ in self._delivered for entry in batches
            )
            for batches, changes in self._delivered:
                self.store.recent.commit_polls(batches)
                self._inventory.record_changes([changes])
                self.newest_end = next(
                    (entry.end for entry in batches if isinstance(entry, Batch)), self.newest_end
                )
            self._delivered.clear()
            polls -= has_polled
            if polls:
                self.clock.advance_time(max(wait_s, 0))

    def _run_step(self):
        if self.runs_scans:
            scans.scan_due_devices()
        for target in self._inventory.read_targets()[0]:
            if target.id in self._runners:
                self._runners[target.id].set_target(target)
            else:
                self._runners[target.id] = DeviceRunner(target, self.clock, self._collect_results)
        return min(
            self._loop.run_until_complete(runner.run_step()) for runner in self._runners.values()
        )

    def _collect_results(self, batches, changes):
        self._delivered.append((batches, changes))

    def flush_store(self):
        flush_all_devices(self.store)

    def read_series(self, device, port=None, points=5000):
        """Return `peakhold series --json`'s output, asserting that a flush does not change it."""
        document = self._read_document(device, port, points)
        self.flush_store()
        assert _round_floats(self._read_document(device, port, points)) == _round_floats(document)
        return document

    def _read_document(self, device, port, points):
        readers = ReaderCache()
        window = Window(self.window_start, self.newest_end)
        if port is None:
            document = serializers.serialize_device_series(device, window, points, readers)
        else:
            series = LinkSeries.from_link(find_port(device, port).link, readers)
            document = serializers.serialize_link_series(series, window, points, readers)
        return orjson.loads(dump_json(document))

    def read_means(self, device, port="eth1", source="in_bps"):
        return _round_floats(self.read_series(device, port)["series"][source]["mean"])

    def read_gap_reasons(self, device, port="eth1", source="in_bps"):
        return [gap["reason"] for gap in self.read_series(device, port)["series"][source]["gaps"]]


def _round_floats(value):
    if isinstance(value, dict):
        return {key: _round_floats(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_round_floats(item) for item in value]
    return float(f"{value:.7g}") if isinstance(value, float) else value
