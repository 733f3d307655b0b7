import socket
import time


def wait_until(condition, timeout_s=30, description="the condition"):
    """Return the first true result of `condition`. For real processes, which have no fake clock."""
    checked_at = time.monotonic()
    deadline = checked_at + timeout_s
    while not (result := condition()):
        assert time.monotonic() < deadline, (
            f"Timed out after {timeout_s} s waiting for {description}"
        )
        # A condition that runs a command must leave CPU time to the awaited process.
        time.sleep(min(0.05 + 3 * (time.monotonic() - checked_at), 5))
        checked_at = time.monotonic()
    return result


def find_free_port(socket_type=socket.SOCK_DGRAM):
    with socket.socket(socket.AF_INET, socket_type) as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def is_port_open(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
