"""The demo, end to end: real processes, Highcharts and Chromium."""

import re
from urllib.parse import parse_qs, urlsplit

import pytest
from playwright.sync_api import expect

from tests.support.server import Server, launch_chromium, open_checked_page
from tests.support.waiting import wait_until

# An uplink has nine charts, and its remote port three that are not all zero.
PLOTS = 9 + 3 + 4
READOUTS = PLOTS - 4 - 1  # not the thumbnails, nor the stack of flows
TRAFFIC_SPEC = "JSON.parse(document.getElementById('plot-traffic').dataset.spec)"


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    server = Server(tmp_path_factory.mktemp("demo"), "--demo")
    yield server
    server.stop_server()


@pytest.fixture(scope="module")
def browser():
    with launch_chromium() as browser:
        yield browser


@pytest.fixture
def page(demo, browser):
    with open_checked_page(browser, demo.url) as page:
        page.goto(demo.link)
        yield page


def zoom_to_peak(page):
    spec = page.evaluate(TRAFFIC_SPEC)
    (first, *_, last), at = spec["edges"], spec["lines"][1]["summary"]["peak_from"]
    box = page.locator("#plot-traffic .highcharts-plot-border").bounding_box()
    x = box["x"] + box["width"] * (at - first) / (last - first)
    page.mouse.move(x - 20, box["y"] + 100)
    page.mouse.down()
    page.mouse.move(x + 20, box["y"] + 100, steps=4)
    page.mouse.up()
    page.wait_for_function(f"() => {TRAFFIC_SPEC}.step === 20")


def test_demo_link_signs_in_to_a_labelled_site_with_separate_data(demo, page):
    expect(page.locator(".demo")).to_have_text("Demo campus")
    expect(page.locator("#faulty")).to_contain_text("medicine Te1/1/1")
    assert sorted(path.name for path in demo.data_dir.iterdir()) == ["demo", "vendor"]
    assert "Highsoft's licence applies" in demo.log.read_text()


def test_chart_zoom_on_the_burst_fetches_finer_data_with_the_same_peak(page):
    page.get_by_role("link", name="a burst that caused discards").click()
    expect(page.locator(".plot .highcharts-root")).to_have_count(PLOTS)
    before = page.evaluate(TRAFFIC_SPEC)
    peak = before["lines"][1]["summary"]
    assert peak["peak_utilisation"] > 0.98
    expect(
        page.get_by_label("Discards", exact=True).get_by_role("row", name="Out")
    ).to_contain_text(re.compile(r"\d,\d{3}\s*$"))
    zoom_to_peak(page)
    after, query = page.evaluate(TRAFFIC_SPEC), parse_qs(urlsplit(page.url).query)
    assert (before["step"], after["lines"][1]["summary"]["peak"]) == (120, peak["peak"])
    assert int(query["from"][0]) < peak["peak_from"] < int(query["to"][0])
    chart = "Highcharts.charts.find((chart) => chart?.renderTo.id === 'plot-traffic')"
    assert page.evaluate(f"{chart}.get('peak-1').dataMax") == peak["peak"]
    page.go_back()
    page.wait_for_function(f"() => {TRAFFIC_SPEC}.step === 120")


def test_top_talkers_of_the_burst_match_the_counters(page):
    page.get_by_role("link", name="a burst that caused discards").click()
    expect(page.locator(".plot .highcharts-root")).to_have_count(PLOTS)
    initial_text = page.locator("#agreement").inner_text()
    zoom_to_peak(page)
    expect(page.locator("#agreement")).not_to_have_text(initial_text)
    assert 95 < float(page.locator("#agreement b").inner_text().rstrip("%")) < 105
    expect(page.get_by_label("Top ports").locator("tbody tr").first).to_contain_text("TCP/1094")
    top_source = page.get_by_label("Top sources").locator("tbody tr").first
    top_source.get_by_role("link", name="10.11.1.10").click()
    expect(page.get_by_label("Filter")).to_have_value("src ip 10.11.1.10")
    expect(page.locator("tbody tr").first).to_contain_text("192.0.2.191")


def test_path_bottleneck_links_to_its_top_talkers(page):
    page.get_by_role("link", name="a traceroute across it").click()
    expect(page.locator("#summary")).to_contain_text("on physics Te1/1/1 out")
    expect(page.locator(".path-direction").first.locator(".path-link.full")).to_have_text(
        "bottleneck98.5%"
    )
    expect(page.locator("#segment-1")).to_contain_text("physics Port1/0/1 in")
    page.locator("#plot-headroom .highcharts-root").hover()
    expect(page.locator("#plot-strip-1 .readout")).to_contain_text("Out: ")
    page.locator("#segment-2").get_by_role("link", name="Top talkers").click()
    expect(page.get_by_label("Top sources").locator("tbody tr").first).to_contain_text("10.11.1.10")


def test_cursor_by_mouse_or_keyboard_shows_values_on_every_chart(page):
    page.get_by_role("link", name="a failing fibre").click()
    expect(page.locator(".plot .highcharts-root")).to_have_count(PLOTS)
    page.locator("#plot-traffic .highcharts-root").hover()
    expect(page.locator(".readout:visible")).to_have_count(READOUTS)
    expect(page.locator("#plot-errors .readout")).to_contain_text(re.compile(r"CRC errors: \d+"))
    page.mouse.move(0, 0)
    expect(page.locator(".readout:visible")).to_have_count(0)
    page.locator("#plot-cpu").press("ArrowLeft")
    expect(page.locator(".readout:visible")).to_have_count(READOUTS)


def test_live_page_refreshes_and_is_marked_stale_when_offline(demo, browser):
    page = browser.new_page()
    page.clock.install()
    page.goto(demo.link)
    page.get_by_role("link", name="a failing fibre").click()
    expect(page.locator(".plot .highcharts-root")).to_have_count(PLOTS)
    initial_text = page.locator(".live").inner_text()
    wait_until(
        lambda: (
            page.clock.fast_forward(11_000) or page.locator(".live").inner_text() != initial_text
        )
    )
    expect(page.locator(".plot .highcharts-root")).to_have_count(PLOTS)
    page.context.set_offline(True)
    wait_until(lambda: page.clock.fast_forward(11_000) or page.locator(".offline").is_visible())
    page.close()


def test_weathermap_dragged_device_keeps_its_position(demo, page):
    def read_positions():
        return {
            device["name"]: (device["x"], device["y"])
            for device in page.request.get(f"{demo.url}/map/frames.json").json()["devices"]
        }

    before = read_positions()
    page.get_by_role("link", name="Weathermap", exact=True).click()
    dot = page.locator(".devices a", has_text="library").locator("circle")
    dot.hover()
    box = dot.bounding_box()
    page.mouse.down()
    page.mouse.move(box["x"] + 150, box["y"] - 60, steps=5)
    with page.expect_response("**/positions.json"):
        page.mouse.up()
    after = read_positions()
    assert page.url.endswith("/map/")
    assert [name for name in before if before[name] != after[name]] == ["library"]
    assert after["library"][0] > before["library"][0] + 50
    expect(page.locator(".faults .errors")).to_have_count(1)
    page.on("dialog", lambda dialog: dialog.accept())
    with page.expect_response("**/positions.json"):
        page.get_by_role("button", name="Reset layout").click()
    assert read_positions() == before


def test_weathermap_replay_shows_the_burst(page):
    page.get_by_role("link", name="a weathermap replay").click()
    burst = page.locator(".story .load-4").first
    expect(page.locator(".links .load-4")).to_have_count(0)
    page.get_by_label("Time", exact=True).fill(str(int(float(burst.get_attribute("x")))))
    full = page.locator(".links a:has(.load-4)")
    assert re.search(r"From physics: peak 9\.\d+ Gb/s.* discards", full.get_attribute("aria-label"))
    full.focus()
    page.keyboard.press("Enter")
    assert (
        page.locator("#plot-traffic").wait_for()
        or page.evaluate(TRAFFIC_SPEC)["lines"][0]["summary"]["peak"] > 9e9
    )


def test_search_by_keyboard_finds_a_port(page):
    page.keyboard.press("/")
    page.keyboard.type("detector\n")
    page.get_by_role("link", name="physics Port1/0/1").click()
    expect(page.locator(".facts")).to_contain_text("Detector data server")


@pytest.mark.parametrize(
    "path",
    [
        "/",
        "/devices/",
        "/devices/5/",
        "/devices/add/",
        "/map/?from=now-1d",
        "/health/",
        "/happened/",
        "/alerts/",
        "/reports/",
        "/discovery/",
        "/links/",
        "/paths/",
        "/demo/story/path/",
        "/flows/",
        "/flows/?view=sankey",
        "/flows/?view=records",
        "/flows/exporters/",
        "/demo/story/gap/",
    ],
)
def test_pages_at_phone_width_do_not_overflow(demo, browser, path):
    with open_checked_page(
        browser, demo.url, viewport={"width": 375, "height": 700}, color_scheme="dark"
    ) as page:
        page.goto(demo.link)
        page.goto(demo.url + path, wait_until="networkidle")
        assert page.evaluate("document.documentElement.scrollWidth") == 375
        assert page.evaluate("getComputedStyle(document.body).backgroundColor") == "rgb(12, 17, 23)"


def test_dashboard_with_a_long_name_does_not_overflow(demo, browser):
    with open_checked_page(browser, demo.url, viewport={"width": 1280, "height": 700}) as page:
        page.goto(demo.link)
        hidden_width = page.locator("#fullest:has(tbody)").evaluate(
            """card => {
                card.querySelector('tbody a').textContent = 'dist-sw01 TenGigabitEthernet1/0/48';
                return card.scrollWidth - card.clientWidth;
            }"""
        )
        assert hidden_width == 0


def test_poller_continues_the_backfilled_series(demo):
    def read_latest_rates():
        document = demo.run_json("series", "core-1", "Te1/0/3", "--from", "now-10m")
        rates = document["series"]["out_bps"]["mean"]
        return (
            document["gaps"]
            and any(rates[document["time"].index(document["gaps"][-1]["to"]) + 1 :])
            and rates
        )

    rates = list(filter(None, wait_until(read_latest_rates, 90, "a polled sample")))
    assert 0.3 < rates[-1] / rates[-2] < 3
    assert "Traceback" not in demo.log.read_text()


def test_svg_opened_directly_has_its_colours(demo, page):
    page.goto(f"{demo.url}/links/1/traffic.svg")
    fill = page.locator("rect").first.evaluate("(rect) => getComputedStyle(rect).fill")
    assert fill == "rgb(255, 255, 255)"


def test_weathermap_labels_overlap_no_device_or_label(demo, page):
    page.goto(f"{demo.url}/map/", wait_until="networkidle")
    for _ in range(3):
        page.locator("[data-zoom]").last.click()
    overlaps, names = page.evaluate("""() => {
        const getBounds = (selector) => [...document.querySelectorAll(selector)]
            .map((element) => element.getBoundingClientRect()).filter((box) => box.width);
        const names = getBounds(".devices text");
        const all = getBounds(".devices text, .devices circle");
        const overlap = (a, b) => a.left < b.right && b.left < a.right
            && a.top + 2 < b.bottom && b.top < a.bottom - 2;
        const overlaps = names.flatMap((name) => all.filter((box) => overlap(name, box)));
        return [overlaps.length, names.length];
    }""")
    assert overlaps == names > 3  # each label overlaps only itself


def test_timeline_links_to_top_talkers(demo, page):
    page.goto(demo.url)
    page.get_by_role("link", name="Event timeline", exact=True).click()
    assert "A failing fibre" in page.locator("main").inner_text()
    congestion = page.locator(".anomaly-group", has_text="burst that caused discards").first
    congestion.get_by_role("link", name="Top talkers").click()
    assert "10.11.1.10" in page.get_by_label("Top sources").locator("tbody tr").first.inner_text()
