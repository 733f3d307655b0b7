"""Traffic that several exporters report counts once, by the topology that real agents describe."""

import subprocess

import pytest

from flows.query.engine import Engine
from flows.store.transit import list_transit_interfaces
from monitoring.inventory import devices
from monitoring.inventory.models import Device
from monitoring.traffic.decoder_service import DecoderService
from monitoring.traffic.deduplication import transit
from tests.support.exporting import MB, Exporters

VLAN_TYPE = 135
LAG_TYPE = 161
HOST_X = "10.0.0.1"
HOST_Y = "10.0.0.2"


@pytest.fixture
def exporters(site, collector, clock):
    return Exporters(collector, clock)


@pytest.fixture
def scan(campus, clock):
    def scan_devices():
        campus.scan_devices()
        clock.advance_time(600)

    return scan_devices


@pytest.fixture
def adjacent(campus, scan):
    campus.connect_ports("a:2", "b:1")
    scan()


@pytest.fixture
def query(peakhold):
    """Megabytes by the values of `by`, and the reasons of the ambiguities."""

    def run_query(*arguments, by="srcip"):
        result = peakhold("flows", "query", *arguments, "--by", by, "--json")
        assert result["total"]["bytes"] == sum(row["bytes"] for row in result["rows"])
        megabytes = {row[by]: row["bytes"] / MB for row in result["rows"]}
        return megabytes, [ambiguity["reason"] for ambiguity in result["ambiguities"]]

    return run_query


def set_ports_down(campus, *ports):
    for port in ports:
        campus.get_port(port).is_up = False


@pytest.mark.parametrize(
    "storage", ["records", "sealed", "format 1", "rollups", "format 1 rollups"]
)
def test_adjacent_exporters_every_view_counts_once(
    adjacent, exporters, query, admin_client, peakhold, storage, clock
):
    exporters.send_flow("a", 1, 2)
    exporters.send_flow("b", 1, 2)
    exporters.send_flow("b", 3, 2, 5, HOST_Y)
    clock.advance_time(900)
    if storage != "records":
        exporters.finalise_segments(keeps_interfaces="format 1" not in storage)
    if "rollups" in storage:
        exporters.drop_records()
    assert query() == ({HOST_X: 60, HOST_Y: 5}, [])
    assert query(by="proto")[0] == {0: 65}
    assert peakhold("flows", "query", "--json")["total"]["flows"] == 2
    document = admin_client.get("/api/v1/flows/top").json()
    assert (document["total"]["bytes"], document["counting"]) == (65 * MB, "once")
    for view in ("top", "sankey"):
        page = admin_client.get("/flows/", {"view": view})
        assert page.context["table"].total.totals.bytes == 65 * MB
        assert "counts once" in page.text
    assert {node.bytes for node in page.context["sankey"].nodes} == {60 * MB, 5 * MB, 65 * MB}
    chart = admin_client.get("/flows/").context["chart"]
    peak_bps = max(bps for bps in chart.stacked_tops[-1] if bps > 0)
    assert peak_bps == pytest.approx(65 * MB * 8 / (300 if "rollups" in storage else 60))


def test_exporter_group_or_filter_shows_own_traffic(campus, adjacent, exporters, query):
    exporters.send_flow("a", 1, 2)
    exporters.send_flow("b", 1, 2)
    assert list(query(by="exporter")[0].values()) == [60, 60]
    assert query("exporter b") == query("not exporter a") == ({HOST_X: 60}, [])
    assert query("in if 1")[0] == query("--duplicates")[0] == {HOST_X: 120}


@pytest.mark.parametrize("a_sides", [[False], [True], [False, True]])
@pytest.mark.parametrize("b_sides", [[False], [True], [False, True]])
def test_ingress_or_egress_sampling_counts_once(adjacent, exporters, query, a_sides, b_sides):
    for name, sides in (("a", a_sides), ("b", b_sides)):
        for egress in sides:
            exporters.send_flow(name, 1, 2, egress=egress)
            exporters.send_flow(name, 2, 1, 7, HOST_Y, egress=egress)
    assert query() == ({HOST_X: 60, HOST_Y: 7}, [])
    assert list(query(by="exporter")[0].values()) == [67, 67]


@pytest.mark.parametrize("egress_in_if", [1, 0])
def test_one_router_sampling_both_directions_counts_once(exporters, query, egress_in_if):
    exporters.send_flow("192.0.2.9", 1, 2)
    exporters.send_flow("192.0.2.9", egress_in_if, 2, egress=True)
    exporters.send_flow("192.0.2.9", 3 if egress_in_if else 0, 4, 7, HOST_Y, egress=True)
    assert query() == ({HOST_X: 60, HOST_Y: 7}, [])
    assert query(by="dir")[0] == {"ingress": 60, "egress": 67}


@pytest.mark.parametrize("has_other_egress", [False, True])
def test_egress_records_without_interfaces_count_and_are_ambiguous(
    exporters, query, has_other_egress
):
    exporters.send_flow("192.0.2.9", 1, 2, 5)
    exporters.send_flow("192.0.2.9", 0, 0, 60, HOST_Y, egress=True)
    if has_other_egress:
        exporters.send_flow("192.0.2.9", 1, 2, 5, egress=True)
    assert (
        query() == query("exporter 192.0.2.9") == ({HOST_X: 5, HOST_Y: 60}, ["missing_interfaces"])
    )


def test_first_exporter_is_the_one_counted(adjacent, exporters, query):
    exporters.send_flow("a", 1, 2, src=HOST_X)
    exporters.send_flow("b", 1, 2, src=HOST_Y)
    assert query() == ({HOST_X: 60}, [])


def test_interface_unsampled_by_first_exporter_counts_at_second(adjacent, exporters, query):
    exporters.send_flow("a", 1, 2)
    exporters.send_flow("b", 1, 2)
    exporters.send_flow("b", 1, 2, 5, HOST_Y)  # entered a on a port that a does not sample
    assert query() == ({HOST_X: 60, HOST_Y: 5}, [])


def test_first_exporter_paused_counts_at_second(adjacent, exporters, query, clock):
    for senders in ("ab", "b", "a", "ab"):
        clock.advance_time(600)
        for name in senders:
            exporters.send_flow(name, 1, 2)
    assert query() == ({HOST_X: 240}, [])
    exporters.finalise_segments()
    assert query() == ({HOST_X: 240}, [])


def test_changed_ifindex_and_adjacency_apply_from_their_time(campus, scan, exporters, query, clock):
    campus.get_switch("b")
    campus.get_switch("a")
    scan()
    exporters.send_flow("a", 1, 2)
    exporters.send_flow("b", 1, 2)  # not yet cabled, so other traffic
    assert query() == ({HOST_X: 120}, ["unknown_adjacency"])
    clock.advance_time(7)
    campus.connect_ports("a:2", "b:1")
    scan()
    exporters.send_flow("a", 1, 2, src=HOST_Y)
    exporters.send_flow("b", 1, 2, src=HOST_Y)
    clock.advance_time(1)
    switch = campus.get_switch("b")
    switch.ports[0].ifindex, switch.ports[2].ifindex = 3, 1
    switch.extra_objects.clear()
    campus.connect_ports("a:2", "b:1")
    campus.scan_devices()
    clock.advance_time(61)
    exporters.send_flow("a", 1, 2, 4, HOST_Y)
    exporters.send_flow("b", 3, 2, 4, HOST_Y)
    exporters.send_flow("b", 1, 2, 4, "10.0.0.3")
    expected = {HOST_X: 120, HOST_Y: 64, "10.0.0.3": 4}
    assert query()[0] == expected
    exporters.finalise_segments()
    assert query()[0] == expected


def test_flows_from_before_discovery_use_first_topology(campus, exporters, query, clock):
    campus.connect_ports("a:2", "b:1")
    for name in "ab":
        exporters.send_flow(campus.get_switch(name).agent.target.endpoint.host, 1, 2)
    clock.advance_time(1800)
    campus.scan_devices()
    assert query("--to", "now-20m", "--from", "now-1h") == ({HOST_X: 60}, [])


def test_removed_device_still_deduplicates_its_stored_flows(adjacent, exporters, query, clock):
    exporters.send_flow("a", 1, 2)
    exporters.send_flow("b", 1, 2)
    clock.advance_time(600)
    devices.remove_device(Device.objects.get(name="a"))
    assert query() == ({HOST_X: 60}, [])


@pytest.mark.parametrize(("a_out", "b_in"), [(5, 5), (5, 2), (3, 5), (3, 3)])
def test_lag_reported_as_lag_or_member_counts_once(campus, scan, exporters, query, a_out, b_in):
    campus.connect_ports("a:2", "b:2")  # LLDP shows only one of the two members
    for name in "ab":
        campus.set_if_type(f"{name}:5", LAG_TYPE)
        campus.stack_interfaces(f"{name}:5", 2, 3)
    scan()
    exporters.send_flow("a", 1, a_out)
    exporters.send_flow("b", b_in, 1)
    assert query() == ({HOST_X: 60}, [])


@pytest.mark.parametrize("is_stacked", [True, False])
def test_subinterface_facing_physical_port_counts_once(campus, scan, exporters, query, is_stacked):
    campus.connect_ports("a:2", "b:1")
    campus.set_if_type("a:5", VLAN_TYPE)
    if is_stacked:
        campus.stack_interfaces("a:5", 2)
    campus.get_port("a:5").name = "eth2.100"
    scan()
    exporters.send_flow("a", 1, 5)
    exporters.send_flow("b", 1, 2)
    assert query() == ({HOST_X: 60}, [])


def test_vlan_interfaces_on_point_to_point_subnet_count_once(campus, scan, exporters, query):
    campus.connect_ports("a:2", "m:1")
    campus.connect_ports("m:2", "b:1")
    campus.add_vlan("a", 100, "10.9.0.1/30")
    campus.add_vlan("b", 100, "10.9.0.2/30")
    scan()
    exporters.send_flow("a", 1, 100)
    exporters.send_flow("b", 100, 2)
    assert query() == ({HOST_X: 60}, [])


@pytest.mark.parametrize(
    ("down_ports", "expected"),
    [(["b:3", "b:4", "b:5"], ({HOST_X: 60}, [])), (["b:3"], ({HOST_X: 120}, ["shared_segment"]))],
)
def test_vlan_interface_is_decided_only_without_edge_ports(
    campus, scan, exporters, query, down_ports, expected
):
    campus.connect_ports("a:2", "b:1")
    campus.add_vlan("b", 100, "10.9.0.1/24")
    campus.add_address("b:2", "10.8.0.1/24")
    set_ports_down(campus, *down_ports)
    scan()
    exporters.send_flow("a", 1, 2)
    exporters.send_flow("b", 100, 2)
    assert query() == expected


@pytest.mark.parametrize(
    ("down_ports", "expected"),
    [(["m:3", "m:4", "m:5"], ({HOST_X: 60}, [])), (["m:3"], ({HOST_X: 120}, ["shared_segment"]))],
)
@pytest.mark.parametrize("is_routed", [False, True])
def test_non_exporting_device_is_decided_only_without_edge_ports(
    campus, scan, exporters, query, down_ports, expected, is_routed
):
    for number, ends in enumerate((("a:2", "m:1"), ("m:2", "b:1"))):
        if is_routed:
            campus.add_routed_link(*ends, f"10.9.{number}.0/30")
        else:
            campus.connect_ports(*ends)
    set_ports_down(campus, *down_ports)
    scan()
    exporters.send_flow("a", 1, 2)
    exporters.send_flow("b", 1, 2)
    assert query() == expected


def test_three_exporters_on_non_exporting_device_count_once(campus, scan, exporters, query):
    for number, name in enumerate("abc", 1):
        campus.connect_ports(f"{name}:1", f"m:{number}")
    set_ports_down(campus, "m:4", "m:5")
    scan()
    exporters.send_flow("a", 2, 1)
    exporters.send_flow("b", 1, 2, 40)
    exporters.send_flow("c", 1, 2, 20)
    assert query() == ({HOST_X: 60}, [])


def test_shared_subnet_is_reported_as_ambiguous(campus, scan, exporters, query):
    campus.add_routed_link("a:2", "b:1", "10.9.0.0/24")
    scan()
    exporters.send_flow("a", 1, 2)
    exporters.send_flow("b", 1, 2)
    assert query() == ({HOST_X: 120}, ["shared_segment"])


def test_unsampled_middle_exporter_is_reported_as_ambiguous(campus, scan, exporters, query):
    campus.connect_ports("a:2", "b:1")
    campus.connect_ports("b:2", "c:1")
    scan()
    exporters.send_flow("a", 1, 2)
    exporters.send_flow("b", 3, 4, 5, HOST_Y)
    exporters.send_flow("c", 1, 2)
    assert query() == ({HOST_X: 120, HOST_Y: 5}, ["partial_sampling"])


def test_unknown_exporters_are_reported_in_page_json_and_command(exporters, peakhold, admin_client):
    addresses = ["192.0.2.8", "192.0.2.9"]
    for address in addresses:
        exporters.send_flow(address, 1, 2)
    assert peakhold("flows", "query", "--json")["ambiguities"] == [
        {"reason": "unknown_adjacency", "exporters": addresses, "max_bytes": 60 * MB}
    ]
    for text in (peakhold.printed.err, admin_client.get("/flows/").text):
        assert "Up to 60 MB may be counted twice" in text


def test_listing_marks_duplicates_and_export_omits_them(adjacent, exporters, peakhold, tmp_path):
    exporters.send_flow("a", 1, 2)
    exporters.send_flow("b", 1, 2)
    records = peakhold("flows", "records", "--json")
    assert {record["exporter"]: record["is_duplicate"] for record in records} == {
        device.host: device.name == "b" for device in Device.objects.all()
    }
    path = tmp_path / "flows.nfcapd"
    assert peakhold("flows", "export", "--duplicates", "-o", path, "--json")["records"] == 2
    assert peakhold("flows", "export", "-o", path, "--json")["records"] == 1
    summary = subprocess.run(
        ["nfdump", "-r", path, "-I"], capture_output=True, text=True, check=True
    )
    assert f"Bytes: {60 * MB}\n" in summary.stdout


@pytest.fixture
def executed_queries(monkeypatch):
    """Every query that DuckDB runs."""
    queries = []
    run = Engine._run_query
    monkeypatch.setattr(
        Engine, "_run_query", lambda self, sql: queries.append(sql) or run(self, sql)
    )
    return queries


def test_one_exporter_runs_one_query_and_keeps_its_rollups(
    adjacent, exporters, query, executed_queries, django_assert_max_num_queries
):
    exporters.send_flow("a", 1, 2)
    exporters.finalise_segments()
    with django_assert_max_num_queries(0):
        transit.register_transit_interfaces()
    assert query() == ({HOST_X: 60}, [])
    assert len(executed_queries) == 1
    assert [segment.transit_count for segment in exporters.collector.store.list_segments()] == [0]


def test_decoder_registers_transit_interfaces(adjacent, exporters, collector):
    exporters.send_flow("a", 1, 2)
    exporters.send_flow("b", 1, 2)
    DecoderService().run_step()
    hosts = dict(Device.objects.values_list("name", "host"))
    assert set(list_transit_interfaces(collector.store.catalog)) == {
        (hosts["a"], 2),
        (hosts["b"], 1),
    }


def test_finalised_segments_are_deduplicated_without_records(
    adjacent, exporters, query, executed_queries, clock
):
    exporters.send_flow("a", 1, 2)
    exporters.send_flow("b", 1, 2)
    exporters.finalise_segments()
    clock.advance_time(900)
    assert query() == ({HOST_X: 60}, [])
    tables = {path.rpartition("-")[2] for sql in executed_queries for path in sql.files}
    assert tables == {"ports.parquet", "sources.parquet"}
