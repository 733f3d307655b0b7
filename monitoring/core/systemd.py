"""systemd's service watchdog, as sd_notify(3) specifies it."""

import os
import socket
from contextlib import suppress

from monitoring.core.heartbeats import KILL_TIMEOUT_S


class SystemdWatchdog:
    """Has systemd restart this process once its reports stop. Does nothing outside systemd.

    The first report arms the watchdog, so a long migration before it cannot time out.
    """

    def __init__(self) -> None:
        # Child processes must not report in its name.
        address = os.environ.pop("NOTIFY_SOCKET", "")
        self._address = "\0" + address[1:] if address.startswith("@") else address

    def report_alive(self) -> None:
        if not self._address:
            return
        message = f"WATCHDOG_USEC={KILL_TIMEOUT_S * 10**6}\nWATCHDOG=1".encode()
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sender, suppress(OSError):
            sender.sendto(message, socket.MSG_DONTWAIT, self._address)
