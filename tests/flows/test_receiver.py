import random
import socket

import pytest

from flows.addresses import pack_address
from flows.frame_codec import BATCH_SIZE
from flows.receiver import Receiver
from flows.spool import SpoolReader, SpoolWriter
from tests.support.waiting import wait_until


@pytest.mark.parametrize(
    ("listen", "source"),
    [("127.0.0.1", "127.0.0.9"), ("::1", "::1"), ("::ffff:127.0.0.1", "127.0.0.9")],
)
def test_receiver_datagrams_of_any_size_are_spooled_unchanged(tmp_path, listen, source):
    def bind_socket(host):
        udp_socket = socket.socket(
            socket.AF_INET6 if ":" in host else socket.AF_INET, socket.SOCK_DGRAM
        )
        udp_socket.bind((host, 0))
        return udp_socket

    if ":" in listen and not socket.has_dualstack_ipv6():
        pytest.skip("This machine has no IPv6.")
    rng = random.Random(0)
    batches = [
        [rng.randbytes(size) for size in sizes]
        for sizes in ([65_507, 0, 1], [rng.randrange(1500) for _ in range(40)], [0] * 99)
    ]
    with bind_socket(listen) as listener, bind_socket(source) as sender:
        receiver = Receiver([listener], SpoolWriter(tmp_path), lambda: 1e9)
        target = listen.removeprefix("::ffff:"), listener.getsockname()[1]
        sent = []
        while len(sent) < 2 * BATCH_SIZE:
            batch = rng.choice(batches)
            for payload in batch:
                sender.sendto(payload, target)
            sent += batch
            receiver.receive_datagrams(1)
        origin = pack_address(source).to_bytes(16), sender.getsockname()[1]
    wait_until(lambda: len(list(SpoolReader(tmp_path, (0, 0)).read_datagrams())) == len(sent))
    assert list(SpoolReader(tmp_path, (0, 0)).read_datagrams()) == [
        (1e9, *origin, payload) for payload in sent
    ]


def test_receiver_full_disk_is_logged_once_and_drops_are_counted(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr("flows.spool.MIN_FREE_BYTES", 2**62)
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as listener:
        listener.bind(("127.0.0.1", 0))
        receiver = Receiver([listener], SpoolWriter(tmp_path), lambda: 1e9)
        for _ in range(3):
            listener.sendto(b"x", listener.getsockname())
            receiver.receive_datagrams(1)
        wait_until(lambda: receiver.get_status()["dropped_for_room"] == 3)
    assert caplog.text.count("the disk is full") == 1
