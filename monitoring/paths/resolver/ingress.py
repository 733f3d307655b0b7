"""Checks that the interface from which a router replied is the one at which the probe arrived.

Most routers reply from the ingress interface, but some use their uplink's address or that of
the return route. Where the previous hop is not monitored, nothing else confirms the link.
"""

from ipaddress import ip_address

from monitoring.inventory.models import Port
from monitoring.paths.resolver.segments import PathNode
from monitoring.paths.resolver.topology import POINT_TO_POINT_ADDRESS_COUNT, Network, Topology

RETURN_INTERFACE_NOTE = "{} replied from an interface that does not face the previous hop."
SOURCE_HINT = "Enter the source address to find its access port."


def find_rejection_reason(
    topology: Topology,
    port: Port,
    previous_node: PathNode,
    node: PathNode,
    next_node: PathNode | None,
) -> str:
    """Why `port`, from which `node` replied, is not accepted as the ingress. Empty if it is."""
    networks = set(topology.list_port_networks(port))
    if _filter_networks(networks, previous_node.addresses):
        return ""
    if node.is_probe_target:
        return f"{port.device} replied from the probed address, which identifies no link."
    egress_networks = _find_egress_networks(topology, port, next_node) if next_node else set()
    link_networks = {
        network
        for network in _filter_networks(networks, node.addresses)
        if network.num_addresses <= POINT_TO_POINT_ADDRESS_COUNT
    }
    is_first_hop = previous_node.role == "source"
    if (
        (egress_networks and egress_networks <= networks)
        or _is_facing_monitored_router(topology, port, link_networks)
        # A point-to-point link leads to the source only if the trace is seen to leave by another.
        or (is_first_hop and link_networks and (previous_node.addresses or not egress_networks))
    ):
        reason = RETURN_INTERFACE_NOTE.format(port.device)
        return f"{reason} {SOURCE_HINT}" if is_first_hop and not previous_node.addresses else reason
    return ""


def _filter_networks(networks: set[Network], addresses: list[str]) -> set[Network]:
    """The `networks` that contain one of `addresses`."""
    ips = [ip_address(address) for address in addresses]
    return {network for network in networks if any(ip in network for ip in ips)}


def _find_egress_networks(topology: Topology, port: Port, next_node: PathNode) -> set[Network]:
    """The subnets of `port`'s router through which it may reach `next_node`."""
    networks = {network for network, _ in topology.get_networks(port.device_id)}
    return _filter_networks(networks, next_node.addresses) or {
        network
        for device in next_node.devices
        if device != port.device
        for network, _ in topology.get_networks(device.pk)
        if network in networks
    }


def _is_facing_monitored_router(
    topology: Topology, port: Port, link_networks: set[Network]
) -> bool:
    """If `port` were the ingress, that router would have been the previous hop."""
    physical_ports = topology.list_physical_ports(port)
    if len(physical_ports) == 1:
        remote_port = topology.find_remote_port(physical_ports[0])
        if remote_port and topology.list_port_networks(remote_port):
            return True
    return any(other.device != port.device for other in topology.list_subnet_ports(link_networks))
