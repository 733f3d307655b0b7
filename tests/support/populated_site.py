"""A site with one object of every kind, and a valid URL for every route."""

import json
import re
from urllib.parse import quote

from django.conf import settings
from django.contrib.auth.models import Group
from django.db import transaction
from django.test import Client

from collectors.traces.parser import parse_trace
from monitoring.accounts import api_tokens, users
from monitoring.alerts.models import Rule
from monitoring.inventory import links
from monitoring.inventory.models import Discovery
from monitoring.paths import saved_paths
from monitoring.sharing import shares
from tests.support import datagrams
from tests.support.routes import list_routes

TRACE = "127.0.0.1 192.0.2.9"


class PopulatedSite:
    """One of every kind of object. Each request is rolled back, and server errors are collected."""

    def __init__(self, user, values):
        self.values, self.failures = values, {}
        self.client = Client(raise_request_exception=False)
        self.client.force_login(user)
        self._session_key = self.client.session.session_key
        token = api_tokens.create_token(user, "all", list(api_tokens.SCOPES), None)[1]
        self._api_headers = {"Authorization": f"Bearer {token}"}

    def request(self, method, url, data=None, field=""):
        options = {}
        if url.startswith("/api/"):
            options = {"headers": self._api_headers}
            if method != "get":
                data, options["content_type"] = json.dumps(data), "application/json"
        self.client.cookies[settings.SESSION_COOKIE_NAME] = self._session_key  # undoes a sign-out
        with transaction.atomic():
            response = getattr(self.client, method)(url, data, **options)
            transaction.set_rollback(True)
        if response.status_code == 500:
            self.failures[f"{method} {url[:70]} {field}"] = repr(response.exc_info[1])[:100]
        return response

    def list_urls(self):
        """Yields each route's valid URLs, with the route."""
        for route in list_routes():
            for file in self.values["files"].get(route, [None]):
                yield route, self.build_url(route, **(file or {}))

    def build_url(self, route, **overrides):
        values = self.values["parameters"] | {"pk": 1, "id": 1}
        for prefix, pk in self.values["ids"].items():
            if route.removeprefix("api/v1/").startswith(prefix):
                values |= {"pk": pk, "id": pk}
        values |= overrides
        return "/" + re.sub(r"<(?:\w+:)?(\w+)>", lambda m: quote(str(values.get(m[1], 1))), route)


def populate_site(harness, switch, collector, clock, admin_user, admin_client):
    users.save_user(admin_user, "administrator", sees_flows=True, groups=[])
    port = harness.start_monitoring(switch).ports.first()
    collector.send_datagrams(
        datagrams.build_v5_datagram(clock.get_wall_time() - 30, {}), sender="127.0.0.1"
    )
    link = links.create_link("Circuit", [(port, False)])
    share = shares.create_share([shares.ShareEntry(link)], shares.ShareSettings(is_feed=True))
    saved_paths.update_path(path := saved_paths.create_path([parse_trace(TRACE)]), "Lab", "", "", 0)
    incident = {"title": "Outage", "links": "switch eth1"}
    incident_url = admin_client.post("/happened/incidents/new/?from=now-1h", incident).url
    admin_client.get("/alerts/rules/")
    ids = {
        "devices": port.device_id,
        "ports": port.pk,
        "links": link.pk,
        "paths": path.pk,
        "shares": share.pk,
        "people": admin_user.pk,
        "groups": Group.objects.create(name="Physics").pk,
        "discovery": Discovery.objects.create(repeat_hours=0).pk,
        "alerts/rules": Rule.objects.filter(kind="drops").first().pk,
        "happened/incidents": incident_url.split("/")[-2],
    }
    parameters = {"token": share.token, "address": "127.0.0.1", "port_pk": port.pk}
    parameters |= {"suffix": "json", "kind": "link"}
    chart_files = {"links": "traffic", "devices": "response", "paths": "headroom"}
    files = {
        f"{section}/<int:pk>/<slug:name>.<slug:suffix>": [
            {"name": name, "suffix": suffix} for suffix in ("json", "csv", "png", "svg")
        ]
        for section, name in chart_files.items()
    }
    files["s/<slug:token>/<str:name>"] = [{"name": "feed.json"}, {"name": "1-traffic.svg"}]
    values = {"ids": ids, "parameters": parameters, "files": files, "agent": switch.address}
    return PopulatedSite(admin_user, values)
