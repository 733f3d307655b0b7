"""Commands, their JSON and files, settings and profiles keep the names that they had."""

import csv
import json
import shutil
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from tests.formats.http_recorder import run_http_recorder
from tests.formats.restored_site import NOW, restore_full_backup
from tests.interfaces.documents import list_json_keys
from tests.interfaces.introspection import describe_commands, list_setting_names
from tests.interfaces.pin_files import find_removed_names
from tests.support import datagrams, legacy_monitors
from tests.support.flows import build_udp_frame, write_capture
from tests.support.switch import COMMUNITY

RANGE = "--from now-28m"
TRACE = " 1  10.20.0.2  0.2 ms\n 2  10.0.0.1  0.4 ms\n 3  198.51.100.2  2 ms\n"
RETURN_TRACE = " 1  198.51.100.1  0.2 ms\n 2  10.0.0.2  0.4 ms\n 3  10.20.0.15  2 ms\n"
# In order, since later commands use what earlier ones made. {NAME} is filled in by the test.
JSON_COMMANDS = f"""\
device list
port list core
link list
series core eth1 {RANGE}
series core {RANGE}
series access eth2 {RANGE}
flows query {RANGE} --by srcip
flows records {RANGE}
flows export {RANGE} -o flows.nfcapd
flows import flows.nfcapd
flows inspect capture.pcap
flows exporters
flows names
flows accept 192.0.2.249
flows rate 192.0.2.249 10
path trace.txt --back return.txt --source 10.20.0.15 {RANGE}
paths show Rerouted {RANGE}
paths list
paths changes Rerouted
paths save Pinned trace.txt
paths add Pinned return.txt --back
paths delete Pinned
alerts list
alerts acknowledge 17
alerts channel Pinned json://{{http}}/
share list
share create --link core eth1
share confirm 7
share rotate 7
share revoke 7
peer list
peer add Pinned http://{{http}}/s/secret/
peer remove Pinned
token list
token create admin pinned
token revoke 6
port edit core eth4 --interval 40
link create Pinned --port dist eth4
link move --from dist eth4 --to dist eth5 --link Pinned
link delete Pinned
probe {{probed}} --community {COMMUNITY}
device add {{added}} --community {COMMUNITY}
device edit added --name edited
device pause edited
device resume edited
device refresh edited
device remove edited
device import devices.csv
discover {{discovered}} --within 127.0.0.1/32 --community {COMMUNITY}
history import mrtg.cfg --dry-run --mapping mapping.csv
history import old.rrd --link dist eth4
history export --link core eth1 {RANGE} -o history.csv
history export --link core eth1 {RANGE} -o history.parquet
history forget --link dist eth4
retention
remote list
backup pinned.tar.zst --flows""".splitlines()


@pytest.fixture(scope="module")
def restored_site(tmp_path_factory):
    with restore_full_backup(tmp_path_factory) as site:
        # `device import` would take its pending inventory, and it has no agent.
        site.run_json("device pause new-switch")
        yield site


@pytest.fixture
def probed_switch(make_switch):
    """It has something under every key of `probe --json`."""
    switch, neighbour = make_switch(name="probed"), make_switch(name="neighbour")
    switch.add_lldp_neighbour(switch.ports[0], neighbour, neighbour.ports[0])
    switch.add_port(100, "Po1")
    switch.add_objects(
        {
            "M.2.2.1.3.100": 161,
            "1.2.840.10006.300.43.1.2.1.1.13.2": 100,
            "E.32473.2.2.1": -350,
            "E.32473.2.5.1": 215,
        }
    )
    return switch


def write_input_files(directory, mrtg_address, imported_address):
    (directory / "trace.txt").write_text(TRACE)
    (directory / "return.txt").write_text(RETURN_TRACE)
    (directory / "devices.csv").write_text(f"address,community\n{imported_address},{COMMUNITY}\n")
    (directory / "mrtg.cfg").write_text(
        f"WorkDir: {directory}\nLogFormat: rrdtool\nTarget[old]: 1:{COMMUNITY}@{mrtg_address}\n"
        "MaxBytes[old]: 1250000000\n"
    )
    rates = legacy_monitors.generate_rates(0.1)
    legacy_monitors.write_rrd(
        directory / "old.rrd", NOW // 86400 * 86400 - 4 * 86400, rates, ("ds0", "ds1")
    )
    write_capture(
        directory / "capture.pcap", [build_udp_frame(datagrams.build_v5_datagram(NOW, {}))], NOW
    )


def read_headings(path):
    with path.open(encoding="utf-8-sig") as file:
        return next(csv.reader(file))


def test_commands_no_subcommand_flag_or_choice_is_removed(restored_site):
    assert find_removed_names("commands", restored_site.call_function(describe_commands)) == []


def test_command_output_no_json_key_or_column_is_removed(restored_site, make_switch, probed_switch):
    directory = restored_site.directory
    names = ("added", "discovered", "imported", "mrtg")
    addresses = {name: make_switch(name=name).address for name in names}
    write_input_files(directory, addresses["mrtg"], addresses["imported"])
    restored_site.delete_discoveries()
    documents = {"restore": restored_site.restore_document}
    with run_http_recorder() as server:
        addresses |= {
            "http": f"127.0.0.1:{server.server_address[1]}",
            "probed": probed_switch.address,
        }
        for command in JSON_COMMANDS:
            documents[command] = restored_site.run_json(command.format_map(addresses))
    documents["doctor"] = json.loads(
        restored_site.run_command("doctor --device branch --json").stdout
    )
    output_names = {command: list_json_keys(document) for command, document in documents.items()}
    output_names["columns of files"] = {
        "mapping.csv": read_headings(directory / "mapping.csv"),
        "history.csv": read_headings(directory / "history.csv"),
        "history.parquet": pq.read_schema(directory / "history.parquet").names,
    }
    assert find_removed_names("command_output", output_names) == []


def test_device_import_documented_columns_are_read(restored_site, make_snmpd):
    snmpd = make_snmpd("createUser ops SHA-384 auth-secret AES priv-secret", "rouser ops priv")
    (restored_site.directory / "columns.csv").write_text(
        "name,address,port,interval,poller_zone,version,community,user,auth_protocol,auth_password,"
        "priv_protocol,priv_password,context\n"
        f"listed-v3,127.0.0.1,{snmpd.port},120,,3,,ops,SHA-384,auth-secret,AES-128,priv-secret,\n"
        "listed-remote,127.0.9.71,161,,south,3,,ops,MD5,auth-secret,DES,priv-secret,vlan-30\n"
    )
    restored_site.run_json("device import columns.csv")
    restored_site.run_json("device refresh listed-v3")
    devices = {device["name"]: device for device in restored_site.run_json("device list")}
    local, remote = devices["listed-v3"], devices["listed-remote"]
    assert (local["address"], local["interval_s"], local["state"]) == (snmpd.address, 120, "ok")
    assert remote["zone"] == "south"
    assert 'value="vlan-30"' in restored_site.fetch_url(f"/devices/{remote['id']}/edit/").text


def test_settings_no_name_is_removed(restored_site):
    names = restored_site.call_function(list_setting_names)
    assert find_removed_names("settings", {"environment": {"names": names}}) == []


def test_secrets_in_environment_variables_are_used(restored_site, switch, make_snmpd):
    document = restored_site.run_json(f"probe {switch.address}", PEAKHOLD_COMMUNITY=COMMUNITY)
    assert document["sys_name"] == "switch"
    snmpd = make_snmpd("createUser ops SHA-256 auth-secret AES priv-secret", "rouser ops priv")
    document = restored_site.run_json(
        f"probe {snmpd.address} --user ops --auth-protocol SHA-256 --priv-protocol AES-128",
        PEAKHOLD_AUTH_PASSWORD="auth-secret",
        PEAKHOLD_PRIV_PASSWORD="priv-secret",
    )
    assert document["sys_name"] == "real-agent"


def test_profile_with_every_documented_key_is_applied(restored_site, switch):
    profile = restored_site.data_directory / "profiles" / "every_key.toml"
    shutil.copy(Path(__file__).with_name(profile.name), profile)
    switch.add_objects(
        {
            **{f"E.32473.2.40.{index}": 80 for index in ("1.1", "1.2", "2.1")},
            **{"E.32473.2.42.1.1": 1, "E.32473.2.42.1.2": 3, "E.32473.2.42.2.1": 1},
            "E.32473.2.43.2.1": 10,
        }
    )
    command = f"probe {switch.address} --community {COMMUNITY}"
    document = restored_site.run_json(command)
    profile.write_text(profile.read_text().replace("steady_oid", "no_such_key"))
    problems = restored_site.run_json(command)["problems"]
    profile.unlink()

    assert document["problems"] == []
    values = [(sensor["name"], sensor["value"]) for sensor in document["sensors"]]
    assert ("Room 1.1 1 1", 43) in values
    assert [name for name, _ in values if name.startswith("Room")] == ["Room 1.1 1 1"]
    assert [(optic["ifindex"], optic["rx_dbm"]) for optic in document["optics"]] == [(2, 10)]
    assert len(problems) == 1
    assert "no_such_key" in problems[0]
