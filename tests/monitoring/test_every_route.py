"""Requests every route as every role. A new route fails until it is listed here."""

import io
import re
import tomllib
from itertools import product
from pathlib import Path
from xml.etree import ElementTree

import pytest
from django.contrib.auth.models import Group, User
from django.test import Client
from PIL import Image

from collectors.traces.parser import parse_trace
from monitoring.accounts import api_tokens, users
from monitoring.paths import saved_paths
from monitoring.sharing import shares
from tests.support import datagrams as d
from tests.support.routes import list_routes

# The permission for GET and, after a slash, that for other methods if it is not "operate".
ROUTES = {
    "anyone": "healthz sign-in/ first-run/x/ demo/x/ s/x/ s/x/x shared/ api/v1/ api/v1/docs "
    "api/v1/openapi.json",
    "signed_in/signed_in": "sign-out/ password/",
    "view/view": "tokens/ tokens/1/revoke/ paths/ paths/1/ paths/1/report.json paths/1/x.x "
    "api/v1/traces",
    "view": ". search/ devices/ ports/names.json map/ map/frames.json map/positions.json links/ "
    "links/1/ links/1/x.x devices/1/ devices/1/x.x vendor/highcharts/x health/ demo/story/x/ "
    "api/v1/devices api/v1/devices/1 api/v1/ports api/v1/links api/v1/links/1/series "
    "alerts/ alerts/rules/ reports/ reports/report.csv happened/ happened/1/ happened/incidents/ "
    "happened/incidents/1/ happened/incidents/1/report.html happened/incidents/1/samples.csv "
    "api/v1/alerts api/v1/devices/1/series api/v1/paths api/v1/paths/1",
    "metrics/metrics": "metrics",
    "flows": "flows/ flows/top.x flows/records.x flows/chart.x flows/names/ flows/accept/ "
    "flows/exporters/ flows/exporters/x/ flows/exporters/x/device/ links/1/talkers/ "
    "flows/exporters/x/forget/ api/v1/flows/top api/v1/flows/records",
    "operate": "devices/add/ devices/1/edit/ devices/1/pause/ devices/1/resume/ devices/1/refresh/ "
    "devices/1/remove/ devices/import/ discovery/ discovery/new/ discovery/1/ discovery/1/edit/ "
    "discovery/1/run/ discovery/1/delete/ discovery/1/credentials/ discovery/1/credentials/1/ "
    "discovery/1/credentials/1/earlier/ discovery/1/credentials/1/delete/ links/new/ links/1/edit/ "
    "links/1/delete/ links/1/add/ links/1/drop/1/ links/1/move/1/ ports/1/edit/ paths/1/edit/ "
    "paths/1/add/ paths/1/correct/ paths/1/delete/ paths/1/look-again/ shares/ shares/new/ "
    "shares/1/ shares/1/edit/ shares/1/delete/ shares/1/x/ api/v1/paths/1/traces api/v1/shares "
    "alerts/1/ alerts/maintenance/ alerts/maintenance/1/end/ alerts/rules/1/ "
    "alerts/rules/1/narrow/ alerts/tags/new/ alerts/tags/1/ reports/mailings/new/ "
    "reports/mailings/1/delete/ happened/incidents/new/ happened/incidents/1/edit/ "
    "happened/incidents/1/attach/ happened/incidents/1/delete/ happened/incidents/1/delete/1/ "
    "happened/incidents/1/retry/ closer/x/1/ api/v1/alerts/1/acknowledge "
    "api/v1/ports/1 api/v1/shares/1 api/v1/shares/1/rotate api/v1/shares/1/revoke",
    "administer": "people/ people/new/ people/1/ people/1/delete/ groups/new/ groups/1/ "
    "groups/1/delete/ audit/ peers/ peers/1/remove/ alerts/channels/ alerts/channels/1/ "
    "alerts/channels/1/delete/",
}
ROUTE_PERMISSIONS = {
    route: permissions for permissions, routes in ROUTES.items() for route in routes.split()
}
VIEWER_PERMISSIONS = {"signed_in", "view", "metrics"}
ROLES = {
    "anonymous": set(),
    "project": {"signed_in"},
    "project+": {"signed_in"},
    "viewer": VIEWER_PERMISSIONS,
    "viewer+": VIEWER_PERMISSIONS | {"flows"},
    "operator": VIEWER_PERMISSIONS | {"operate"},
    "administrator": VIEWER_PERMISSIONS | {"operate", "administer"},
    "administrator+": VIEWER_PERMISSIONS | {"operate", "administer", "flows"},
}
FILES = {"x.x": ["traffic.json", "traffic.png", "cpu.csv", "headroom.svg"], ".x": [".json", ".csv"]}
FLOW_SOURCE = "192.0.2.133"


def normalise_route(route):
    route = re.sub(r"<int:\w+>|<id>", "1", re.sub(r"-[\d.]+/", "/", route))
    return re.sub(r"<\w+:\w+>", "x", route) or "."


def list_route_urls(route):
    suffix = next((suffix for suffix in FILES if route.endswith(suffix)), "")
    for file, number in product(FILES.get(suffix, [""]), ("1", "2", "999")):
        yield "/" + re.sub(r"\b1\b", number, route.removesuffix(suffix).lstrip(".")) + file


@pytest.fixture
def populated_share(secret_switch, share, collector, clock):
    collector.send_datagrams(
        d.build_v5_datagram(clock.get_wall_time() - 30, {d.SRC: FLOW_SOURCE}), sender="127.0.0.1"
    )
    saved_paths.update_path(
        saved_paths.create_path([parse_trace("127.0.0.1 192.0.2.9")]), "A secret path", "", "", 0
    )
    return share


def test_routes_all_have_a_listed_permission():
    assert set(map(normalise_route, list_routes())) == ROUTE_PERMISSIONS.keys()


def test_routes_on_a_populated_site_contain_the_stored_data(populated_site):
    expected_texts = tomllib.loads(Path(__file__).with_name("route_content.toml").read_text())
    tested_routes = set()
    missing_texts = []
    for route, url in populated_site.list_urls():
        response = populated_site.request("get", url)
        if response.status_code != 200:
            continue
        tested_routes.add(route := normalise_route(route))
        if url.endswith(".png"):
            assert Image.open(io.BytesIO(response.content)).getcolors(8) is None, url
        elif url.endswith(".svg"):
            assert ElementTree.fromstring(response.content).findall(".//{*}path"), url
        else:
            body = b"".join(response).decode()
            texts = expected_texts.get(route, ())
            missing_texts += [(url, text) for text in texts if text not in body]
    assert missing_texts == []
    assert tested_routes == expected_texts.keys()


@pytest.mark.parametrize("role", ROLES)
def test_routes_for_a_role_allow_only_its_permissions(populated_share, role):
    client = Client()
    granted = ROLES[role] | {"anyone"}
    token = {}
    if role != "anonymous":
        users.save_user(
            user := User(username="u"), role.strip("+"), sees_flows="+" in role, groups=[]
        )
        if scopes := granted & api_tokens.SCOPES.keys():
            token = {
                "Authorization": f"Bearer {api_tokens.create_token(user, 'all', scopes, None)[1]}"
            }
    client.get(f"/s/{populated_share.token}/")
    for route, permissions in ROUTE_PERMISSIONS.items():
        read_permission, _, write_permission = permissions.partition("/")
        write_permissions = {
            read_permission,
            write_permission or ("anyone" if read_permission == "anyone" else "operate"),
        }
        for url, method in product(set(list_route_urls(route)), ("GET", "POST", "DELETE", "PATCH")):
            is_allowed = ({read_permission} if method == "GET" else write_permissions) <= granted
            if is_allowed and (method != "GET" or route.startswith("vendor")):
                continue
            if role != "anonymous" and "_auth_user_id" not in client.session:
                client.force_login(user)
            headers = token if url.startswith("/api/") else {}
            response = client.generic(method, f"{url}?from=now-1h", headers=headers)
            is_redirected = response.status_code == 302 and response.url.startswith(
                ("/sign-in/", "/shared/")
            )
            is_refused = is_redirected or response.status_code in (401, 403)
            assert response.status_code in (404, 405) or is_refused != is_allowed, (method, url)
            assert is_allowed or response.status_code != 404 or route.startswith("vendor"), url
            assert "view" in granted or b"secret" not in response.content, url
            assert "flows" in granted or FLOW_SOURCE.encode() not in response.content, url
            assert "operate" in granted or populated_share.token.encode() not in response.content, (
                url
            )
            assert "default-src 'none'" in response["Content-Security-Policy"]


def test_share_with_an_edited_url_reveals_nothing_else(populated_share, client, secret_switch):
    private_share = shares.create_share(
        [shares.ShareEntry(secret_switch.link)],
        shares.ShareSettings("A secret title", "groups", [Group.objects.create(name="g")]),
    )
    names = [
        f"{n}-{m}"
        for n in (0, 1, 2, "01", secret_switch.link.pk + 1)
        for m in (*shares.METRICS, "cpu", "services-in")
    ]
    files = [
        f"{name}.{suffix}"
        for name in [*names, "headroom", "feed"]
        for suffix in ("json", "csv", "svg", "nfcapd")
    ]
    queries = (
        "",
        "?from=1990-01-02&link=2&id=2&pk=2&by=srcip&chart=2-traffic",
        "?points=0",
        "?tz=../x",
    )
    served_files = set()
    for file, query in product(["", "embed", "..", *files], queries):
        response = client.get(f"/s/{populated_share.token}/{file}{query}")
        assert response.status_code in (200, 400, 404), file
        content = str(response.headers).encode() + response.content * (file[-3:] != "svg")
        assert not re.search(rb"secret|127\.0\.0\.1\b(?!:8000)|7\.77|777000", content), file
        assert not response.cookies
        served_files |= {file} if response.status_code == 200 else set()
        assert client.get(f"/s/{private_share.token}/{file}{query}").status_code == 302
    assert served_files == {"", "embed", "1-traffic.json", "1-traffic.csv", "1-traffic.svg"}
