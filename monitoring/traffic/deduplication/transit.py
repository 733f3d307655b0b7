"""Supplies the flow store's deduplication with the exporters' devices and topology."""

from collections.abc import Collection

from collectors.store.layout import FIVE_MINUTES_S
from flows.query.duplicates import Duplicates, find_duplicates
from flows.query.scaling import Scales
from flows.query.topology import AmbiguityReason, Network, get_observation_point
from flows.store.streams import list_streams
from flows.store.transit import add_transit_interfaces
from monitoring.core import runtime
from monitoring.core.times import Window
from monitoring.inventory.models import Address, Device
from monitoring.traffic.deduplication.adjacencies import AdjacencyHistory
from monitoring.traffic.deduplication.topology import TopologyBuilder
from monitoring.traffic.exporters import allowlist
from monitoring.traffic.query import store


def find_site_duplicates(scales: Scales, window: Window, *, across_exporters: bool) -> Duplicates:
    """Without `across_exporters`, only what one exporter reports twice is a duplicate."""
    streams = scales.streams
    exporters = {stream.exporter for stream in streams.values()}
    point_count = len({get_observation_point(stream) for stream in streams.values()})
    if point_count <= (1 if across_exporters else len(exporters)):
        return Duplicates()
    network = (
        _load_network(exporters, window) if across_exporters else _build_isolated_network(exporters)
    )
    start_ms = round(window.start * 1000)
    end_ms = round(window.end * 1000)
    duplicates = find_duplicates(store.get_engine(), scales, network, start_ms, end_ms)
    ambiguities = tuple(
        ambiguity
        for ambiguity in duplicates.ambiguities
        if across_exporters or ambiguity.reason == AmbiguityReason.MISSING_INTERFACES
    )
    return Duplicates(duplicates.exclusions, ambiguities)


def register_transit_interfaces() -> None:
    """Make future rollups retain the interfaces between exporters."""
    streams = [record.stream for record in list_streams(runtime.get_flow_store().catalog)]
    now = runtime.get_current_time()
    network = _load_network({stream.exporter for stream in streams}, Window(now, now + 1))
    if interfaces := network.list_exporter_interfaces(streams):
        add_transit_interfaces(runtime.get_flow_store().catalog, interfaces)


def _build_isolated_network(exporters: Collection[str]) -> Network:
    """Return a network in which each exporter is a separate device with no adjacency."""
    return Network({address: -number for number, address in enumerate(sorted(exporters), 1)})


def _load_network(exporters: Collection[str], window: Window) -> Network:
    network = _build_isolated_network(exporters)
    if len(exporters) < 2:
        return network
    # Duplicates are decided over whole slots.
    window = Window(window.start - FIVE_MINUTES_S, window.end + FIVE_MINUTES_S)
    devices = allowlist.resolve_devices(exporters, window)
    devices |= _find_removed_devices(set(exporters) - devices.keys(), window)
    network = network._replace(devices={**network.devices, **devices})
    if len(device_ids := set(devices.values())) < 2:
        return network
    history = AdjacencyHistory(device_ids, window)
    return Network(
        network.devices,
        {(history.port_devices[port], ifindex) for _, _, (port, ifindex) in history.ifindexes},
        {round(timestamp * 1000) for timestamp in history.list_changes()},
        lambda at_ms, reported: TopologyBuilder(history, at_ms / 1000, reported).build_topology(),
    )


def _find_removed_devices(addresses: Collection[str], window: Window) -> dict[str, int]:
    """Return, by address, the removed devices that were still monitored during `window`."""
    if not addresses:
        return {}
    removed = Device.objects.filter(removed_at__gt=window.start)
    port_addresses = Address.objects.filter(ip__in=addresses, port__device__in=removed)
    by_port_address = dict(port_addresses.values_list("ip", "port__device"))
    return by_port_address | dict(removed.filter(host__in=addresses).values_list("host", "pk"))
