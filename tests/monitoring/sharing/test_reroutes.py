from itertools import groupby

from collectors.traces.parser import parse_trace
from monitoring.paths import saved_paths


def test_shared_path_while_rerouted_has_unknown_headroom(campus, peakhold, admin_client, clock):
    campus.add_address("a:1", "192.0.2.1/24")
    campus.add_address("a:2", "198.51.100.1/30")
    campus.add_address("a:3", "198.51.100.5/30")
    campus.get_port("a:2").set_rates(0, 4e9)
    campus.scan_devices()
    campus.run_poller(120)
    shared_route, other_route = (
        parse_trace(f"192.0.2.1 198.51.100.{host} 203.0.113.9") for host in (2, 6)
    )
    path = saved_paths.create_path([shared_route])
    saved_paths.update_path(path, "Lab", "", "", 0)
    share = peakhold("share", "create", "--path", "Lab", "--json")
    start = int(clock.get_wall_time())
    for route, is_rerouted in ((other_route, True), (shared_route, False)):
        campus.run_poller(100)
        saved_paths.add_traces(path, [route])
        campus.run_poller(20)
        page = admin_client.get(f"/shares/{share['id']}/").text
        assert ("no longer crosses" in page) == is_rerouted
    campus.run_poller(100)
    time_range = {"from": start, "to": campus.harness.newest_end}
    chart = admin_client.get(f"{share['url']}headroom.json", time_range).json()
    means = (mean and round(mean / 1e9) for mean in chart["lines"][0]["mean"])
    assert [mean for mean, _ in groupby(means)] == [6, None, 6]
    assert [gap["reason"] for gap in chart["gaps"]] == ["the route was different"]
