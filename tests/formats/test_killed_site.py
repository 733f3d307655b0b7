"""A format-1 site that was killed is upgraded in place, and finishes its pending work."""

import json
from collections import Counter

import numpy as np
import pytest

from tests.formats import site_process
from tests.formats.http_recorder import run_http_recorder
from tests.formats.recorded_output import EXPECTED_FILE, find_differences, read_case
from tests.formats.restored_site import (
    DIRECTORY,
    FULL_BACKUP,
    RestoredSite,
    reserve_stored_addresses,
)
from tests.support.waiting import wait_until

EXPECTED = json.loads(EXPECTED_FILE.read_text())
HTTP_ADDRESS = ("127.0.9.200", 18083)  # in the encrypted URLs of the channels and the peer


@pytest.fixture(scope="module")
def killed_site(tmp_path_factory):
    """Each test changes different items, so they can run in any order."""
    with RestoredSite(tmp_path_factory.mktemp("killed")) as site:
        site.upgrade_in_place(FULL_BACKUP, DIRECTORY / "1-killed.tar.zst")
        yield site


def find_series_differences(site, prefix):
    cases = [case for case in EXPECTED if case.startswith(prefix)]
    assert cases
    return [
        difference
        for case in cases
        for difference in find_differences(EXPECTED[case], read_case(site, case), case)
    ]


def test_journal_of_interrupted_round_is_replayed(killed_site):
    assert find_series_differences(killed_site, "series core ") == []
    assert killed_site.get_file_states("branch") == ["ok"]


def test_writer_unflushed_and_late_polls_keep_their_values(killed_site):
    late_file = killed_site.data_directory / "series/port/0/24-late.npy"
    with killed_site.run_service("writer"):
        wait_until(lambda: 4.1e7 in np.load(late_file)["max"], description="the late polls")
    assert find_series_differences(killed_site, "series dist ") == []
    assert find_series_differences(killed_site, "series core ") == []
    document = killed_site.run_json("series branch eth1 --from now-18m --to 1799025140 --points 7")
    assert document["series"]["in_bps"]["max"] == [3e7, 3.1e7, None, None, None, 4e7, 4.1e7]


def test_outbox_undelivered_polls_are_stored(killed_site):
    outbox = killed_site.data_directory / "outbox.sqlite3"
    killed_site.call_function(site_process.deliver_outbox, outbox, "north-1")
    document = killed_site.run_json("series branch eth1 --from now-14m --to now-13m --points 3")
    assert document["series"]["in_bps"]["max"] == [5e7, 6e7, 6.1e7]


def test_decoder_spool_and_data_awaiting_template_are_decoded(killed_site):
    def get_bytes_by_source():
        rows = killed_site.run_json("flows query --from now-28m --by exporter,srcip")["rows"]
        return Counter({row["srcip"]: row["bytes"] for row in rows})

    before = get_bytes_by_source()
    with killed_site.run_service("flowdecoder"):
        wait_until(lambda: "10.60.0.1" in get_bytes_by_source(), description="the decoded flows")
    assert get_bytes_by_source() - before == {
        "10.20.0.15": 22_500_000 * 100,  # NetFlow v9, by the stored template and rate
        "10.20.0.16": 2_500_000 * 100,
        "2001:db8::15": 1000 * 1000 + 1000 * 4096,  # IPFIX, by a stored sampler and an override
        "10.40.0.5": 946 * 512,  # sFlow
        "10.50.0.1": 1000 * 20,  # NetFlow v5, by an override
        "10.60.0.1": 7777,  # its template was in the spool
    }


def test_delivery_queued_notifications_reach_encrypted_urls(killed_site):
    with reserve_stored_addresses(), run_http_recorder(HTTP_ADDRESS) as server:
        killed_site.call_function(site_process.deliver_notifications)
    messages = {(path, body["type"], body["title"][:40]): body for path, body in server.requests}
    report_key = ("/reports-secret", "info", "Daily transit: 3 Jan 2027 00:00 – 4 Jan ")
    assert messages.keys() >= {
        ("/alerts-secret", "failure", "A device is silent: annex: No answer fro"),
        ("/alerts-secret", "success", "Resolved: A flow exporter is silent: 192"),
        report_key,
    }
    assert len(messages[report_key]["attachments"]) == 1


def test_peer_encrypted_url_with_format_1_feed_is_fetched(killed_site):
    with reserve_stored_addresses(), run_http_recorder(HTTP_ADDRESS) as server:
        killed_site.call_function(site_process.fetch_feeds)
    assert {path for path, _ in server.requests} == {"/s/feed-secret/feed.json"}
    peers = killed_site.run_json("peer list")
    assert [(peer["links"], peer["problem"]) for peer in peers] == [(2, None)]


def test_removed_device_added_again_has_its_history(killed_site):
    device = {"address": "127.0.9.6:16161", "credentials": {"community": "switch-secret"}}
    response = killed_site.send_request(
        "/api/v1/devices", token="operate", method="POST", document=device
    )
    assert response.status == 201
    document = killed_site.run_json("series spare eth1 --from now-4d --to now-1d --points 1")
    assert document["series"]["in_bps"]["max"] == [4e7]


def test_discover_excluded_device_at_new_address_is_not_added(killed_site, make_switch):
    excluded, other = make_switch(name="scrapped", ports=1), make_switch(name="other", ports=1)
    excluded.ports[0].mac = excluded.mac[:5] + b"\1"
    excluded.publish_objects()
    killed_site.delete_discoveries()
    seeds = f"{excluded.address} {other.address}"
    devices = killed_site.run_json(
        f"discover {seeds} --within 127.0.0.1/32 --community switch-secret"
    )
    assert {"scrapped", "other"} & {device["name"] for device in devices} == {"other"}


def test_credentials_v2c_and_v3_authenticate(killed_site, make_snmpd):
    configurations = {
        "annex": "rocommunity switch-secret 127.0.0.0/8",
        "edge": "createUser monitor SHA-256 auth-secret AES priv-secret\nrouser monitor priv",
    }
    for device, configuration in configurations.items():
        snmpd = make_snmpd(configuration, name=device)
        killed_site.run_json(f"device edit {device} --address {snmpd.address} --timeout 5")
        result = killed_site.run_command(f"doctor --device {device} --json")
        assert result.stdout, result
        findings = json.loads(result.stdout)
        assert [row["state"] for row in findings if row["stage"] == "device"] == ["ok"], findings


def test_health_page_shows_stored_log_and_trap_status(killed_site):
    page = killed_site.fetch_url("/health/").text
    assert "The samples of device 9 are kept for later" in page
    assert "192.0.2.66" in page


def test_demo_state_file_keeps_its_keys(killed_site):
    directory = killed_site.data_directory / "demo"
    killed_site.call_function(site_process.rewrite_demo_state, directory)
    expected = {"first_start": 1799024400, "utc_offset_s": 3600, "udp_port": 16161}
    actual = json.loads((directory / "campus.json").read_text())
    assert list(find_differences(expected, actual)) == []
