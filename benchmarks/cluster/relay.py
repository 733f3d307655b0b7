"""A loopback TCP relay that can pause forwarding, to simulate a network partition."""

import socket
from contextlib import suppress
from threading import Event, Thread


class TcpRelay:
    def __init__(self) -> None:
        self.is_up = Event()
        self.is_up.set()

    def relay_port(self, port: int) -> int:
        """Start relaying to `port`, and return the relay's own port."""
        listener = socket.create_server(("127.0.0.1", 0))
        Thread(target=self._accept_connections, args=[listener, port], daemon=True).start()
        return int(listener.getsockname()[1])

    def _accept_connections(self, listener: socket.socket, port: int) -> None:
        while True:
            client = listener.accept()[0]
            with suppress(OSError):
                server = socket.create_connection(("127.0.0.1", port))
                for ends in ((client, server), (server, client)):
                    Thread(target=self._forward_data, args=ends, daemon=True).start()

    def _forward_data(self, source: socket.socket, target: socket.socket) -> None:
        with suppress(OSError):
            while (data := source.recv(1 << 16)) and self.is_up.wait():
                target.sendall(data)
        self.is_up.wait()
        with suppress(OSError):
            target.shutdown(socket.SHUT_RDWR)
