"""No route, query parameter, form field or API field answers malformed input with a 500.

Routes come from the URL configuration, query parameters from those that a view reads, form fields
from the rendered pages and API fields from the OpenAPI schema, so new ones are covered too.
"""

import re
from html.parser import HTMLParser
from urllib.parse import urljoin

from django.http import QueryDict

from monitoring.incidents.models import Incident
from monitoring.inventory.models import Device, Link, Port, Sensor
from monitoring.paths.models import Path
from tests.support.populated_site import TRACE

HUGE = "9" * 30
MALFORMED_TEXTS = (HUGE, f"-{HUGE}", "nan", "²", "\uffff\0")
MALFORMED_JSON_VALUES = (int(HUGE), -int(HUGE), float("nan"), HUGE, "\ud800", "\uffff\0")
# These name a host to contact, so they only ever get the test's own agent.
HOST_FIELDS = {"address", "url", "seeds"}
# Valid values for blank required fields, so that a form gets as far as saving.
FIELD_DEFAULTS = {
    "device": "switch",
    "interface": "eth2",
    "links": "switch eth1",
    "members": "switch eth1",
    "text": TRACE,
    "trace": TRACE,
    "rate": "100",
    "community": "public",
    "name": "new",
    "title": "new",
    "reason": "new",
    "username": "new",
}


class FormParser(HTMLParser):
    """Collects each POST form's action and its fields' initial values."""

    def __init__(self, page):
        super().__init__()
        self.forms, self._fields, self._select_name, self._textarea_name = [], {}, None, None
        self.feed(page)

    def handle_starttag(self, tag, attributes):
        attributes = dict(attributes)
        name, value = attributes.get("name"), attributes.get("value") or ""
        if tag == "form":
            self._fields = {}
            if attributes.get("method") == "post":
                self.forms.append((attributes.get("action", ""), self._fields))
        elif tag == "option" and self._select_name:
            if "selected" in attributes or self._select_name not in self._fields:
                self._fields[self._select_name] = value
        elif tag == "select":
            self._select_name = name
        elif attributes.get("type") in ("checkbox", "radio"):
            if "checked" in attributes:
                self._fields[name] = value or "on"
        elif name and tag in ("input", "textarea") and name != "csrfmiddlewaretoken":
            self._fields[name] = value
            self._textarea_name = name if tag == "textarea" else None

    def handle_data(self, data):
        if self._textarea_name:
            self._fields[self._textarea_name], self._textarea_name = data.strip(), None


def test_route_with_a_huge_id_gives_404(populated_site):
    statuses = {}
    for route, _ in populated_site.list_urls():
        for name in re.findall(r"<int:(\w+)>", route):
            for method, number in (("get", HUGE), ("post", HUGE), ("get", 2**63)):
                url = populated_site.build_url(route, **{name: number})
                statuses[method, url] = populated_site.request(method, url).status_code
    assert len(statuses) > 150
    assert [key for key, status in statuses.items() if status != 404] == []


def test_route_with_a_malformed_parameter_gives_no_server_error(populated_site):
    for route, _ in populated_site.list_urls():
        for name in re.findall(r"<(?:\w+:)?(\w+)>", route):
            for text in (*MALFORMED_TEXTS, 0, 2**31, 2**63 - 1):
                for method in ("get", "post"):
                    populated_site.request(method, populated_site.build_url(route, **{name: text}))
    assert populated_site.failures == {}


def test_malformed_query_parameter_gives_no_server_error(populated_site, monkeypatch):
    names_read, tested_names = set(), set()
    for method_name in ("__getitem__", "__contains__", "getlist"):
        method = getattr(QueryDict, method_name)

        def record_name(query, name, *arguments, method=method):
            names_read.add(name)
            return method(query, name, *arguments)

        monkeypatch.setattr(QueryDict, method_name, record_name)
    api_paths = populated_site.request("get", "/api/v1/openapi.json").json()["paths"]
    for route, url in populated_site.list_urls():
        names_read.clear()
        populated_site.request("get", url)
        operation = api_paths.get(f"/{route}".replace("<id>", "{id}"), {}).get("get", {})
        names_read.update(parameter["name"] for parameter in operation.get("parameters", ()))
        tested_names |= names_read
        for name in sorted(names_read):
            for text in MALFORMED_TEXTS:
                populated_site.request("get", url, {name: text}, name)
    assert tested_names >= {"from", "page", "points", "width", "link", "run", "offset"}
    assert populated_site.failures == {}


def test_malformed_form_field_gives_no_server_error(populated_site):
    tested_names, tested_forms = set(), []
    for _, url in populated_site.list_urls():
        page = populated_site.request("get", url)
        is_page = page.status_code == 200 and "html" in page["Content-Type"]
        for action, fields in FormParser(page.text).forms if is_page else ():
            form = {name: text or FIELD_DEFAULTS.get(name, "") for name, text in fields.items()}
            form |= dict.fromkeys(
                form.keys() & {"address", "seeds"}, populated_site.values["agent"]
            )
            if (target := urljoin(url, action), form.keys()) in tested_forms:
                continue
            tested_forms.append((target, form.keys()))
            is_valid = populated_site.request("post", target, form).status_code == 302
            tested_names |= form.keys() if is_valid else set()
            for name in form.keys() - HOST_FIELDS:
                for text in MALFORMED_TEXTS:
                    populated_site.request("post", target, form | {name: text}, name)
    assert tested_names >= {"timeout_s", "capacity", "days_back", "minutes", "limit", "trace"}
    assert populated_site.failures == {}


def test_malformed_api_field_gives_no_server_error(populated_site):
    schema = populated_site.request("get", "/api/v1/openapi.json").json()
    valid_fields = {
        "address": populated_site.values["agent"],
        "credentials": {"community": "public"},
        "links": [{"link": populated_site.values["ids"]["links"]}],
        "text": TRACE,
    }
    tested_names = set()
    for path, operations in schema["paths"].items():
        url = populated_site.build_url(path[1:].replace("{", "<").replace("}", ">"))
        for method, operation in operations.items():
            if not (body := operation.get("requestBody")):
                continue
            reference = body["content"]["application/json"]["schema"]["$ref"]
            names = schema["components"]["schemas"][reference.rpartition("/")[2]]["properties"]
            valid_body = {name: valid_fields[name] for name in names.keys() & valid_fields}
            tested_names |= names.keys()
            for name in names.keys() - HOST_FIELDS:
                for value in MALFORMED_JSON_VALUES:
                    nested_values = [value, [value]]
                    if name == "credentials":
                        nested_values.append({"community": value})
                    if name == "links":
                        nested_values += [[{"link": value}], [{"link": 1, "label": value}]]
                    for nested in nested_values:
                        populated_site.request(method, url, valid_body | {name: nested}, name)
    assert tested_names >= {"interval_s", "days_back", "expires_at"}
    assert populated_site.failures == {}


def test_map_positions_with_malformed_numbers_are_refused(populated_site):
    for body in (f"[[{HUGE}, 0, 0]]", '[[1, "nan", 0]]', f"[[1, {HUGE}, 0]]", '[["inf", 0, 0]]'):
        response = populated_site.client.post("/map/positions.json", body, "application/json")
        assert response.status_code == 400


def test_undrawable_characters_in_stored_names_break_no_page_or_export(populated_site, harness):
    text = "a\uffff\ufffe\ufdd0\U0010ffff\x01\x1b\x7f\x85\r\n\u2028\u202e\U0001f600z"
    for model in (Device, Link, Path, Sensor):
        model.objects.update(name=text)
    Port.objects.update(name=text, alias=text, descr=text)
    Incident.objects.update(title=text)
    status_codes = {
        url: populated_site.request("get", url).status_code for _, url in populated_site.list_urls()
    }
    assert populated_site.failures == {}
    image_urls = [url for url in status_codes if url.endswith((".png", ".svg"))]
    assert [status_codes[url] for url in image_urls] == [200] * 7
