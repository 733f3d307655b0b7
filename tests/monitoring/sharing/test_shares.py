import pytest
from django.contrib.auth.models import Group, User
from django.test import Client

from collectors.store.layout import DAY_S
from collectors.traces.parser import parse_trace
from monitoring.accounts import users
from monitoring.accounts.models import Role
from monitoring.inventory import links
from monitoring.inventory.discovery import scans
from monitoring.inventory.lookup import find_port
from monitoring.paths import saved_paths
from monitoring.sharing import port_reassignment, shares
from monitoring.sharing.models import Share
from monitoring.sharing.render_cache import RateLimitError, RenderCache
from tests.support import datagrams


@pytest.fixture
def get_rates(client, clock):
    """Returns every inbound rate that a share publishes, in Gb/s."""

    def read_rates(share, query="from=now-1h", name="1-traffic"):
        line = client.get(f"/s/{share.token}/{name}.json?{query}").json()["lines"][0]
        values = [*line["mean"], *line["max"], line["summary"]["peak"], line["summary"]["p95"]]
        return {round(bps / 1e9, 2) for bps in values if bps is not None}

    return read_rates


def test_share_form_with_custom_labels_publishes_them(secret_switch, admin_client, client):
    form_url = f"/shares/new/?link={secret_switch.link.pk}"
    form_data = {
        "title": "<b>Physics",
        "audience": "link",
        "metrics": ["traffic", "discards"],
        "days_back": 7,
    }
    form_data |= {
        "form-TOTAL_FORMS": 1,
        "form-INITIAL_FORMS": 1,
        "form-0-link": secret_switch.link.pk,
    }
    assert "secret-switch secret1" in admin_client.get(form_url).text
    page = admin_client.post(form_url, form_data | {"form-0-out_name": "to CERN"}, follow=True)
    token = Share.objects.get().token
    assert f"/s/{token}/1-traffic.png" in page.text
    response = client.get(f"/s/{token}/")
    for expected_text in (
        "&lt;b&gt;Physics",
        "to CERN, now",
        "2 Gb/s",
        "20% of 10 Gb/s",
        "Discards",
    ):
        assert expected_text in response.text
    assert "in_bps" not in client.get(f"/s/{token}/1-traffic.csv").text
    assert "frame-ancestors" not in client.get(f"/s/{token}/embed")["Content-Security-Policy"]
    assert Share.objects.get().used_at


def test_link_number_after_removal_is_not_reused(secret_switch, get_rates, client):
    first, second, third = (
        shares.ShareEntry(port.link) for port in secret_switch.device.ports.order_by("ifindex")
    )
    share = shares.create_share([first, second], shares.ShareSettings())
    shares.update_share(share, [first], shares.ShareSettings())
    shares.update_share(share, [first, third], shares.ShareSettings())
    assert client.get(f"/s/{share.token}/2-traffic.json").status_code == 404
    assert get_rates(share, name="3-traffic") == {3}


def test_share_after_revoke_rotate_or_expiry_returns_404_immediately(
    share, client, clock, peakhold
):
    image = f"/s/{share.token}/1-traffic.png"
    first = client.get(image)
    conditional = {"headers": {"If-None-Match": first["ETag"]}}
    assert (client.get(image, **conditional).status_code, first["Cache-Control"]) == (
        304,
        "private, no-cache",
    )
    peakhold("share", "revoke", share.pk)
    assert client.get(image, **conditional).status_code == 404
    new_url = peakhold("share", "rotate", share.pk, "--json")["url"]
    assert (
        client.get(image).status_code,
        client.get(new_url, HTTP_HOST="localhost").status_code,
    ) == (
        404,
        200,
    )
    Share.objects.update(expires_at=clock.get_wall_time() + 1)
    clock.advance_time(2)
    assert client.get(new_url).status_code == 404


def test_share_for_each_audience_is_listed_and_open_only_to_it(secret_switch, client):
    physics = Group.objects.create(name="physics")
    entries = [shares.ShareEntry(secret_switch.link)]
    shares_by_audience = {
        audience: shares.create_share(
            entries, shares.ShareSettings(f"For {audience}", audience, groups)
        )
        for audience, groups in (("link", []), ("public", []), ("groups", [physics]))
    }
    for name, groups, status in (("", [], 302), ("outsider", [], 404), ("member", [physics], 200)):
        user_client = Client()
        if name:
            users.save_user(user := User(username=name), "project", sees_flows=False, groups=groups)
            user_client.force_login(user)
        index = user_client.get("/" if name else "/shared/", follow=True)
        assert [share.token in index.text for share in shares_by_audience.values()] == [
            False,
            True,
            bool(groups),
        ]
        assert (
            user_client.get(f"/s/{shares_by_audience['groups'].token}/1-traffic.png").status_code
            == status
        )
    assert not client.get("/shared/").cookies
    public_token = shares_by_audience["public"].token
    shares.update_share(shares_by_audience["public"], entries, shares.ShareSettings())
    assert client.get(f"/s/{public_token}/").status_code == 404


def test_share_history_in_coarse_rows_starts_at_days_back(secret_switch, harness, clock, get_rates):
    secret_switch.ports[0].set_rates(5e9)
    harness.run_polls(polls=2)
    clock.advance_to_time(harness.newest_end)
    share = shares.create_share(
        [shares.ShareEntry(secret_switch.link)], shares.ShareSettings(days_back=0)
    )
    harness.run_polls(polls=40)
    created_at = int(share.created_at)
    assert get_rates(share) == {5}
    harness.flush_store()
    clock.advance_time(20 * DAY_S)
    harness.run_polls(polls=2)
    harness.flush_store()
    for start in (created_at - 3600, created_at, created_at + 20):
        assert get_rates(share, f"from={start}&to={created_at + 800}") == {5}


def test_share_of_moved_link_excludes_old_port_traffic(
    secret_switch, share, harness, clock, get_rates
):
    harness.run_polls(polls=25)
    moved_at = harness.newest_end
    old_port = find_port(secret_switch.device, "secret1")
    new_port = find_port(secret_switch.device, "secret3")
    clock.advance_to_time(moved_at + 1)
    harness.run_polls(polls=1)
    secret_switch.ports[0].set_rates(9e9)
    harness.run_polls(polls=40)
    assert 9 in get_rates(share)
    links.move_link(secret_switch.link, old_port, new_port, moved_at)
    assert get_rates(share) == {1, 3}
    harness.flush_store()
    clock.advance_time(20 * DAY_S)
    harness.run_polls(polls=2)
    harness.flush_store()
    assert moved_at % 300
    for end in (moved_at - 20, moved_at, moved_at + 700):
        assert get_rates(share, f"from={moved_at - 900}&to={end}") <= {1, 3}
    assert get_rates(share, f"from={moved_at - 900}&to={moved_at + 700}") == {1, 3}


def test_share_of_reassigned_port_is_suppressed_until_confirmed(
    secret_switch, share, harness, clock, get_rates, admin_client
):
    port = secret_switch.ports[0]
    secret_switch.set_status(port, False)
    port.set_rates(0)
    harness.run_polls(polls=3)
    port.set_rates(9e9)
    port.alias = "Chemistry"
    secret_switch.set_status(port, True)
    harness.runs_scans = False
    harness.run_polls(polls=5)
    assert max(get_rates(share)) == 1
    port_reassignment.request_scans_for_changed_ports()
    scans.scan_due_devices()
    harness.run_polls(polls=3)
    assert max(get_rates(share)) == 1
    assert "its description changed" in admin_client.get(f"/shares/{share.pk}/").text
    admin_client.post(f"/shares/{share.pk}/confirm/")
    assert max(get_rates(share)) == 9


def test_share_after_port_flap_resumes_after_scan(secret_switch, share, harness, get_rates):
    for is_up in (False, True):
        secret_switch.set_status(secret_switch.ports[0], is_up)
        harness.run_polls(polls=2)
    secret_switch.ports[0].set_rates(6e9)
    port_reassignment.request_scans_for_changed_ports()
    harness.run_polls(polls=4)
    assert max(get_rates(share)) == 6


def test_shared_path_has_headroom_and_one_direction_per_link(campus, peakhold, client):
    campus.add_address("a:1", "192.0.2.1/24")
    campus.add_address("a:2", "198.51.100.1/30")
    campus.get_port("a:2").set_rates(7.77e9, 4e9)
    campus.scan_devices()
    campus.run_poller(120)
    saved_paths.update_path(
        saved_paths.create_path([parse_trace("192.0.2.1 198.51.100.2")]), "Lab", "", "", 0
    )
    url = peakhold("share", "create", "--path", "Lab", "--json")["url"]
    assert client.get(f"{url}headroom.json").json()["lines"][0]["summary"]["peak"] == pytest.approx(
        6e9
    )
    assert [line["key"] for line in client.get(f"{url}2-traffic.json").json()["lines"]] == [
        "out_bps"
    ]
    assert "7.77" not in client.get(url).text


def test_shared_services_chart_omits_addresses(secret_switch, collector, clock, client):
    flow = {
        datagrams.SRC: "192.0.2.133",
        datagrams.PROTO: 6,
        datagrams.DST_PORT: 1094,
        datagrams.SRC_PORT: 50_000,
    }
    collector.send_datagrams(
        datagrams.build_v5_datagram(clock.get_wall_time() - 20, flow), sender="127.0.0.1"
    )
    share = shares.create_share(
        [shares.ShareEntry(secret_switch.link)], shares.ShareSettings(metrics=["services"])
    )
    for name in ("", "1-services-in.json"):
        text = client.get(f"/s/{share.token}/{name}?from=now-1h").text
        assert ("TCP/1094" in text, "192.0.2.133" in text, "secret" in text) == (True, False, False)


def test_share_form_without_flows_permission_removes_services_only_explicitly(
    secret_switch, client
):
    share_settings = shares.ShareSettings(metrics=["traffic", "services"])
    share = shares.create_share([shares.ShareEntry(secret_switch.link)], share_settings)
    users.save_user(user := User(username="ada"), Role.OPERATOR, sees_flows=False, groups=[])
    client.force_login(user)
    form_url = f"/shares/{share.pk}/edit/"
    form_data = {"audience": "link", "days_back": 7, "form-TOTAL_FORMS": 1, "form-INITIAL_FORMS": 1}
    form_data |= {"form-0-link": secret_switch.link.pk, "form-0-in_name": "In"}
    assert 'value="services"' not in client.get("/shares/new/").text
    assert 'value="services"' in client.get(form_url).text
    assert (
        "may see flows"
        in client.post(form_url, form_data | {"metrics": share_settings.metrics}).text
    )
    assert Share.objects.get().metrics == share_settings.metrics
    client.post(form_url, form_data | {"metrics": ["traffic"]})
    assert Share.objects.get().metrics == ["traffic"]


def test_render_cache_under_cache_busting_limits_clients_and_serves_standard_requests(clock):
    cache = RenderCache(clock)
    rendered_keys = []

    def request_chart(key, client, is_standard):
        def render_chart():
            clock.advance_time(0.05)
            rendered_keys.append(key)
            return b"chart", {}

        try:
            return cache.get_response(key, 30, client, is_standard, render_chart)
        except RateLimitError:
            return None

    started_at = clock.get_monotonic_time()
    for number in range(20_000):
        clock.advance_time(0.003)
        request_chart(number, f"client {number % 50}", False)
        assert request_chart("standard chart", "wiki reader", True)
    assert len(rendered_keys) * 0.05 < (clock.get_monotonic_time() - started_at) * 0.25 + 5
    assert 2 <= rendered_keys.count("standard chart") <= 4


def test_render_cache_with_oversized_response_serves_it_uncached(clock):
    cache = RenderCache(clock)
    bodies = [bytes(13 << 20), b"chart"]
    for expected_body in bodies.copy():
        response = cache.get_response("key", 30, "client", False, lambda: (bodies.pop(0), {}))
        assert response.body == expected_body
