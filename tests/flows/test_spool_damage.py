import random
import struct

import pytest

from flows import spool
from flows.addresses import pack_address
from flows.frame_codec import HEADER, pack_frame
from flows.spool import SpoolReader
from flows.store.losses import list_losses
from tests.support import datagrams as d
from tests.support.flows import EXPORTER, FlowHarness, flip_bit, overwrite_bytes

SENDER = pack_address(EXPORTER).to_bytes(16)
FRAME_COUNT = 200
ARRIVAL_EXPONENT_OFFSET = 19


def list_all_losses(collector):
    return list_losses(collector.store.catalog, 0, 2**62)


def spool_datagrams(collector):
    """Return the spool file, and the size of each of its frames."""
    payload = d.build_v5_datagram(collector.clock.get_wall_time(), {})
    collector.spool_datagrams(*[payload] * FRAME_COUNT)
    (path,) = collector.store.spool_dir.iterdir()
    return path, HEADER.size + len(payload)


def write_format_1_file(collector):
    now = collector.clock.get_wall_time()
    payload = d.build_v5_datagram(now, {})
    frame = struct.pack("<d16sHH", now, SENDER, 2055, len(payload)) + payload
    path = collector.store.spool_dir / "1000.spool"
    path.write_bytes(frame * FRAME_COUNT)
    return path, len(frame)


@pytest.mark.parametrize("index", [0, 77, FRAME_COUNT - 1])
def test_ingest_flipped_arrival_bit_skips_and_counts_one_frame(collector, clock, index):
    path, frame_size = spool_datagrams(collector)
    flip_bit(path, index * frame_size + ARRIVAL_EXPONENT_OFFSET, 5)
    collector.send_datagrams()
    collector.restart_ingester()
    collector.send_datagrams(d.build_v5_datagram(clock.get_wall_time(), {}))
    assert collector.query_total().flows == FRAME_COUNT
    (loss,) = list_all_losses(collector)
    assert (loss.file, loss.frame_count) == (f"spool/{path.name}", 1)
    assert loss.start_ms <= clock.get_wall_time() * 1000 <= loss.end_ms


@pytest.mark.parametrize("offset", [0, 4096, 5001])
def test_ingest_zeroed_block_skips_and_counts_its_frames(collector, offset):
    path, frame_size = spool_datagrams(collector)
    original = path.read_bytes()
    overwrite_bytes(path, offset, bytes(4096))
    content = path.read_bytes()
    damaged_count = sum(
        content[start : start + frame_size] != original[start : start + frame_size]
        for start in range(0, len(content), frame_size)
    )
    collector.send_datagrams()
    assert collector.query_total().flows == FRAME_COUNT - damaged_count
    assert [loss.frame_count for loss in list_all_losses(collector)] == [damaged_count]


def test_reader_any_flipped_bit_loses_only_that_frame(tmp_path):
    rng = random.Random(0)
    datagrams = [(1.8e9 + index, SENDER, 1, rng.randbytes(index * 7)) for index in range(4)]
    frames = [pack_frame(*datagram, index) for index, datagram in enumerate(datagrams)]
    (tmp_path / "2.spool").touch()
    for index, frame in enumerate(frames):
        for bit in range(len(frame) * 8):
            damaged = (int.from_bytes(frame) ^ 1 << bit).to_bytes(len(frame))
            (tmp_path / "1.spool").write_bytes(
                b"".join([*frames[:index], damaged, *frames[index + 1 :]])
            )
            reader = SpoolReader(tmp_path, (0, 0))
            assert list(reader.read_datagrams()) == [*datagrams[:index], *datagrams[index + 1 :]]
            assert [loss.frame_count for loss in reader.pop_losses()] == [1]


def test_reader_partly_written_frame_waits_for_the_rest(tmp_path):
    datagrams = [(1.8e9, SENDER, 1, bytes([index]) * 50) for index in range(3)]
    reader = SpoolReader(tmp_path, (0, 0))
    received = []
    with (tmp_path / "1.spool").open("wb", buffering=0) as file:
        for byte in b"".join(pack_frame(*datagram) for datagram in datagrams):
            file.write(bytes([byte]))
            received += reader.read_datagrams()
    assert (received, reader.pop_losses()) == (datagrams, [])


def test_ingest_stray_entries_are_listed_and_left_alone(collector, clock):
    path, _ = spool_datagrams(collector)
    names = [f"{path.stem} (copy).spool", f"0{path.name}", "9" * 30 + ".spool", "².spool", "notes"]
    for name in names:
        path.with_name(name).write_bytes(path.read_bytes())
    path.with_name("7.spool").mkdir()
    FlowHarness(collector.store, clock).send_datagrams(
        d.build_v5_datagram(clock.get_wall_time(), {})
    )
    assert collector.query_total().flows == FRAME_COUNT + 1
    assert {stray.name for stray in spool.list_stray_paths(path.parent)} == {*names, "7.spool"}


@pytest.mark.parametrize("decoded_count", [0, 50])
def test_ingest_format_1_file_is_decoded_whole(collector, clock, decoded_count):
    _, frame_size = write_format_1_file(collector)
    collector.store.catalog.set_note("spool", (1000, decoded_count * frame_size))
    collector.restart_ingester()
    collector.send_datagrams(d.build_v5_datagram(clock.get_wall_time(), {}))
    assert collector.query_total().flows == FRAME_COUNT - decoded_count + 1
    assert list_all_losses(collector) == []


def test_ingest_damaged_format_1_file_resumes_after_the_damage(collector):
    path, frame_size = write_format_1_file(collector)
    flip_bit(path, 7, 5)
    overwrite_bytes(path, 50 * frame_size, bytes(40 * frame_size))
    collector.send_datagrams()
    assert collector.query_total().flows == FRAME_COUNT - 41
    assert len(list_all_losses(collector)) == 2


def test_ingest_spool_emptied_after_clock_was_ahead_decodes_new_files(collector, clock):
    path, _ = spool_datagrams(collector)
    path = path.rename(path.with_stem(str(int(path.stem) + 10**14)))
    collector.send_datagrams()
    path.unlink()
    collector.send_datagrams(d.build_v5_datagram(clock.get_wall_time(), {}))
    assert collector.query_total().flows == FRAME_COUNT + 1
