import re

import pytest

from monitoring.graphs.dashboard import build_dashboard

MARKUP_TEXT = '=cmd|"<script>alert(1)</script>"'


def extract_text(response):
    assert response.status_code == 200
    return " ".join(re.sub("<[^>]+>", " ", response.text).split())


def test_dashboard_with_faults_ranks_links_and_lists_down_devices(
    harness, admin_client, switch, make_switch
):
    switch.ports[1].set_rates(0, 9.5e9, out_discards=1000)
    switch.add_port(3, "eth3").set_rates(1e6, crc_errors=0.5)
    switch.add_port(4, "tunnel", speed_bps=0).set_rates(99e9)
    down_switch = make_switch(name="annex", ports=1)
    harness.add_device(down_switch)
    harness.start_monitoring(switch)
    harness.run_polls(polls=4)
    down_switch.set_unresponsive()
    harness.run_polls(polls=2)
    dashboard = build_dashboard()
    assert [(row.port.name, row.peak_percent) for row in dashboard.utilisation_rows] == [
        ("eth2", 95),
        ("eth1", 20),
        ("eth3", 0.01),
    ]
    assert [
        (row.port.name, row.discards > 0, row.crc_errors > 0) for row in dashboard.fault_rows
    ] == [
        ("eth3", False, True),
        ("eth2", True, False),
    ]
    assert [device.name for device in dashboard.down_devices] == ["annex"]
    page = extract_text(admin_client.get("/"))
    assert "95% peak link utilisation" in page
    assert "annex No response from" in page
    assert "The poller is not running" in page


def test_link_page_with_stale_samples_shows_no_current_rate(harness, admin_client, switch, clock):
    path = harness.start_monitoring(switch).ports.first().get_absolute_url()
    assert "In now 1 Gb/s Out now 2 Gb/s" in extract_text(admin_client.get(path))
    assert "Gaps" not in extract_text(admin_client.get(path))
    clock.advance_time(300)
    page = extract_text(admin_client.get(path))
    assert "In now – Out now –" in page
    assert "Gaps: Peakhold was not polling" in page


def test_pages_without_devices_show_next_step(site, admin_client):
    for path in ("/", "/devices/"):
        assert "Add your first device" in extract_text(admin_client.get(path))
    assert "Type part of a device's name" in extract_text(admin_client.get("/search/?q=nothing"))


def test_pages_with_markup_in_device_strings_escape_it(harness, admin_client, switch):
    switch.name = switch.ports[0].name = switch.ports[0].alias = MARKUP_TEXT
    switch.publish_objects()
    device = harness.start_monitoring(switch)
    link_url = device.ports.first().get_absolute_url()
    for path in ("/", "/devices/", device.get_absolute_url(), link_url, "/search/?q=script"):
        page = admin_client.get(path).text
        assert "<script>alert" not in page
        assert "&lt;script&gt;alert" in page
    assert b"script" not in admin_client.get(f"{link_url}traffic.svg").content
    download = admin_client.get(f"{link_url}traffic.csv")
    assert "cmd" not in download.text
    assert re.fullmatch(r'attachment; filename="[\w-]+\.csv"', download["Content-Disposition"])


def test_link_page_without_highcharts_shows_images(harness, admin_client, switch, settings):
    settings.CHARTS = "images"
    page = admin_client.get(harness.start_monitoring(switch).ports.first().get_absolute_url()).text
    image_urls = re.findall(r'class="plot-image" src="([^"]+)"', page)
    assert (len(image_urls), "highcharts" in page) == (9, False)
    assert {admin_client.get(url.replace("&amp;", "&"))["Content-Type"] for url in image_urls} == {
        "image/svg+xml"
    }


@pytest.mark.parametrize("port_count", [2, 12])
def test_pages_with_more_ports_keep_query_count(
    harness, admin_client, make_switch, django_assert_num_queries, port_count
):
    switch = make_switch(ports=port_count)
    for port in switch.ports:
        port.set_rates(1e9)
    device = harness.start_monitoring(switch)
    link_url = device.ports.first().get_absolute_url()
    for path, query_count in (
        ("/", 10),
        (device.get_absolute_url(), 9),
        (link_url, 15),
        (f"{link_url}traffic.json", 6),
    ):
        with django_assert_num_queries(query_count):
            admin_client.get(path)


@pytest.mark.parametrize("failure", ["port", "device"])
def test_dashboard_after_failure_excludes_down_port(harness, switch, failure):
    switch.ports[1].set_rates(9e9)
    harness.start_monitoring(switch)
    assert [row.port.name for row in build_dashboard().utilisation_rows] == ["eth2", "eth1"]
    if failure == "port":
        switch.set_status(switch.ports[1], False)
    else:
        switch.set_unresponsive()
    harness.run_polls(polls=2)
    dashboard = build_dashboard()
    expected_names = ["eth1"] if failure == "port" else []
    assert [row.port.name for row in dashboard.utilisation_rows] == expected_names
    assert dashboard.ports_up == len(expected_names)


def test_link_and_device_pages_show_the_port_role(harness, admin_client, switch):
    device = harness.start_monitoring(switch)
    device.ports.filter(name="eth1").update(role="external", role_override="external")
    link_page = extract_text(admin_client.get(device.ports.first().get_absolute_url()))
    assert "role external (set by an operator)" in link_page
    assert re.search(
        r"eth1 .*?external up", extract_text(admin_client.get(device.get_absolute_url()))
    )


@pytest.mark.parametrize("suffix", ["png", "svg", "csv", "json"])
def test_chart_of_an_ifname_with_a_noncharacter_is_served(harness, admin_client, switch, suffix):
    switch.ports[0].name = "eth\uffff1"
    switch.publish_objects()
    path = harness.start_monitoring(switch).ports.first().get_absolute_url()
    assert admin_client.get(f"{path}traffic.{suffix}").status_code == 200
