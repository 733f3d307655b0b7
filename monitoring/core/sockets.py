"""Binds UDP listeners."""

import socket
from contextlib import ExitStack, suppress

from collectors.errors import InputError
from collectors.snmp.agent import Endpoint

BUFFER_BYTES = 16 << 20


def bind_udp(endpoint: Endpoint) -> socket.socket:
    """The host `::` also receives IPv4, and falls back to 0.0.0.0 on a machine without IPv6."""
    host = endpoint.host
    if host == "::" and not socket.has_dualstack_ipv6():
        host = "0.0.0.0"
    listener = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET, socket.SOCK_DGRAM)
    try:
        if host == "::":
            listener.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 0)
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, BUFFER_BYTES)
        listener.bind((host, endpoint.port))
    except OSError as error:
        listener.close()
        raise InputError(
            f"Cannot listen on UDP port {endpoint.port} of {host}: {error.strerror}."
        ) from None
    return listener


def choose_udp_endpoints(
    setting: str, default_ports: tuple[int, ...], *, on_loopback: bool
) -> list[Endpoint]:
    """Return the endpoints that `setting` lists, or raise an InputError if one cannot be bound.

    If it lists none, return the free `default_ports` on all addresses, or else one ephemeral
    port. With `on_loopback`, the default is always an ephemeral port on 127.0.0.1.
    """
    addresses = setting.replace(",", " ").split()
    endpoints = [Endpoint.from_text(address, default_ports[0]) for address in addresses]
    if endpoints:
        with ExitStack() as listeners:
            for endpoint in endpoints:
                listeners.enter_context(bind_udp(endpoint))
        return endpoints
    host = "127.0.0.1" if on_loopback else "::"
    if not on_loopback:
        for port in default_ports:
            with suppress(InputError), bind_udp(Endpoint(host, port)):
                endpoints.append(Endpoint(host, port))
    if endpoints:
        return endpoints
    with bind_udp(Endpoint(host, 0)) as listener:
        return [Endpoint(host, listener.getsockname()[1])]
