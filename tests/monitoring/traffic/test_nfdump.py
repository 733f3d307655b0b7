import os
import shutil
import signal
import subprocess

import pytest

from flows import records
from flows.nfdump import export, process
from monitoring.traffic import nfcapd_import
from monitoring.traffic.models import WatchedDirectory
from tests.support import datagrams
from tests.support.clock import MIDNIGHT
from tests.support.flows import compute_scaled_bytes, generate_flows
from tests.support.nfdump import read_nfdump_totals, write_nfcapd

START = MIDNIGHT - 7200
BATCHES = [generate_flows(seed, 400, START + seed * 300, 300) for seed in range(3)]


@pytest.fixture
def archive(tmp_path):
    for number, flows in enumerate(BATCHES[:2]):
        write_nfcapd(tmp_path / f"archive/2027/01/nfcapd.2027010400{number}0", flows)
    return tmp_path / "archive"


def test_import_preserves_every_field_and_is_idempotent(peakhold, collector, archive):
    (archive / "README").write_text("not flows")
    assert peakhold("flows", "import", archive, "--json")["records"] == 800
    assert "3 of 3 files, 800 flows" in peakhold.printed.err
    sent = records.concat_records(BATCHES[:2])
    sent["bytes"] = compute_scaled_bytes(sent)
    names = [name for name in records.COLUMNS if name not in ("stream", "packets")]
    assert sorted(tuple(row[name] for name in names) for row in collector.list_records()) == sorted(
        zip(*(sent[name].tolist() for name in names), strict=True)
    )
    moved = shutil.move(archive, archive.with_name("moved"))
    process.run_nfdump("-r", next(moved.rglob("nfcapd.2*")), "-j", "-w", moved / "recompressed")
    second_result = peakhold("flows", "import", moved, "--json")
    assert (second_result["records"], second_result["files_already_imported"]) == (0, 3)
    assert collector.query_total().flows == 800


def test_import_damaged_file_is_reported_and_others_are_imported(
    peakhold, collector, archive, capsys
):
    damaged = min(archive.rglob("nfcapd.2*"))
    os.truncate(damaged, damaged.stat().st_size // 2)
    with pytest.raises(SystemExit):
        peakhold("flows", "import", archive)
    assert f"{damaged}: " in capsys.readouterr().err
    assert collector.query_total().flows == 400


def test_watched_directory_imports_each_file_once_complete(peakhold, collector, archive):
    peakhold("flows", "import", archive, "--follow")
    growing = write_nfcapd(archive / "nfcapd.current.77", BATCHES[2])
    nfcapd_import.import_watched_directories()
    assert collector.query_total().flows == 800
    growing.rename(archive / "nfcapd.202701040020")
    nfcapd_import.import_watched_directories()
    assert collector.query_total().flows == 1200
    shutil.rmtree(archive)
    nfcapd_import.import_watched_directories()
    assert "does not exist" in WatchedDirectory.objects.get().problem


def test_import_skips_flows_already_received(peakhold, collector, clock, tmp_path):
    started_at = int(clock.get_wall_time())
    for _ in range(2):
        collector.send_datagrams(
            datagrams.build_v5_datagram(clock.get_wall_time(), {}), sender="127.0.0.1"
        )
        clock.advance_time(600)
    flows = generate_flows(0, 300, started_at - 600, 1200)
    flows["duration_ms"] *= 0
    result = peakhold("flows", "import", write_nfcapd(tmp_path / "both", flows), "--json")
    earlier = (flows["start_ms"] < started_at * 1000).sum()
    assert (result["records"], result["records_already_received"]) == (earlier, 300 - earlier)


@pytest.mark.parametrize("text", ["port 443 and not ipv6", "any", "port 9"])
def test_export_filtered_flows_nfdump_reads_same_totals(
    peakhold, collector, admin_client, tmp_path, text
):
    collector.store_records(BATCHES[0])
    collector.store_records(BATCHES[1], is_final=False)
    peakhold("flows", "export", text, "--from", START, "-o", tmp_path / "by command")
    response = admin_client.get("/flows/records.nfcapd", {"filter": text, "from": START})
    (tmp_path / "by page").write_bytes(b"".join(response.streaming_content))
    for name in ("by command", "by page"):
        assert read_nfdump_totals(tmp_path / name) == collector.query_total(text)[:3]
    assert list(collector.store.temp_dir.iterdir()) == []


def test_nfcapd_stop_first_signal_missed_sends_another():
    script = "trap 'trap - TERM' TERM; echo; for _ in $(seq 200); do sleep 0.05; done"
    with subprocess.Popen(["sh", "-c", script], stdout=subprocess.PIPE) as collector:
        collector.stdout.readline()
        export._stop_collector(collector)
    assert collector.returncode == -signal.SIGTERM
