"""URLs, query parameters, files, the OpenAPI schema and metrics keep the names that they had."""

import json
from collections import defaultdict

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.formats.recorded_output import read_document
from tests.formats.restored_site import restore_full_backup
from tests.interfaces.documents import list_json_keys
from tests.interfaces.introspection import list_url_patterns
from tests.interfaces.pin_files import find_removed_names
from tests.support.waiting import find_free_port, wait_until

RANGE = "from=now-28m"
CHARTS = {
    "/links/9/": "traffic packets discards errors cpu rx_power tx_power queue_drops",
    "/devices/4/": "cpu response uptime fabric temperature",
    "/paths/1/": "headroom rtt loss strip-1 back-headroom back-strip-3",
    "/s/{link}/": "1-traffic 1-packets 1-discards 1-errors 1-services-in 1-services-out",
    "/s/{path}/": "headroom",
}
CONTENT_TYPES = {
    "/links/9/traffic.png": "image/png",
    "/links/9/traffic.svg": "image/svg+xml",
    "/devices/4/cpu.png": "image/png",
    "/paths/1/headroom.svg": "image/svg+xml",
    "/flows/chart.png": "image/png",
    "/flows/chart.svg": "image/svg+xml",
    "/flows/records.nfcapd": "application/octet-stream",
    "/s/{link}/1-traffic.png": "image/png",
    "/s/{link}/1-traffic.svg": "image/svg+xml",
    "/s/{link}/embed": "text/html",
    "/s/{path}/headroom.png": "image/png",
    "/api/v1/docs": "text/html",
}
JSON_URLS = (
    "/links/9/traffic.json",
    "/flows/chart.json?by=srcip",
    "/flows/top.json?by=srcip",
    "/flows/records.json",
    "/paths/1/report.json",
    "/s/{link}/feed.json",
    "/map/frames.json",
    *(f"/api/v1/{name}" for name in ("devices", "ports", "links", "alerts", "paths", "shares")),
    *(f"/api/v1/{name}" for name in ("links/9/series", "devices/6/series", "paths/1")),
    *(f"/api/v1/flows/{name}" for name in ("top?by=srcip", "records")),
)
CSV_URLS = (
    *(f"{prefix}{name}.csv" for prefix, names in CHARTS.items() for name in names.split()),
    "/flows/chart.csv?by=proto",
    "/flows/top.csv?by=srcip,srcname,srcnet,srcport,srcas,service,proto,dscp",
    "/flows/top.csv?by=dstip,dstname,dstnet,dstport,dstas,tos,flags,exporter",
    "/flows/top.csv?by=inif,outif,dir",
    "/flows/records.csv",
    "/reports/report.csv",
    "/happened/incidents/1/samples.csv",
)
IMAGE_PARAMETERS = "from=now-9m to=now-9m tz=Asia/Tokyo width=500 height=150 theme=dark"
FLOW_PARAMETERS = "from=now-9m to=now-9m filter=udp limit=1 link=9"
# Each of these changes the response.
QUERY_PARAMETERS = {
    "/links/9/traffic.png": f"{IMAGE_PARAMETERS} bare=1",
    "/links/9/traffic.csv": "points=2 tz=Asia/Tokyo",
    "/s/{link}/1-traffic.png": IMAGE_PARAMETERS,
    "/s/{link}/1-traffic.json": "points=2",
    "/s/{link}/embed": "chart=1-errors",
    "/s/{link}/feed.json": "from=now-9m to=now-9m",
    "/flows/top.json?by=dstport": f"{FLOW_PARAMETERS} by=srcip unscaled=1 rollups=1",
    "/flows/top.json?by=srcip&from=now-4d": "order=flows order=packets",
    "/flows/top.json?link=9": "direction=out",
    "/flows/records.json": "from=now-9m filter=udp limit=1 link=9",
    "/paths/1/report.json": "from=now-9m to=now-9m rate=500M rtt=76 mss=1400 window=64KiB",
    "/reports/report.csv": "from=now-9m to=now-9m links=core",
    "/api/v1/devices": "limit=1 offset=1 name=core",
    "/api/v1/links/9/series": "from=now-9m to=now-9m points=2",
}


@pytest.fixture(scope="module")
def restored_site(tmp_path_factory):
    flow_listen = f"127.0.0.1:{find_free_port()}"
    with restore_full_backup(tmp_path_factory, PEAKHOLD_FLOW_LISTEN=flow_listen) as site:
        yield site


def add_range(url, *parameters):
    """Of a repeated parameter, the last one counts."""
    path, _, query = url.partition("?")
    return f"{path}?{'&'.join(filter(None, [RANGE, query, *parameters]))}"


def list_schema_fields(schema, components, prefix=""):
    """Yields dotted field names and enum values. Component names are not an interface."""
    if reference := schema.get("$ref"):
        schema = components[reference.rpartition("/")[2]]
    yield from (f"{prefix[:-1]}={value}" for value in schema.get("enum", ()) if value)
    for name, field in schema.get("properties", {}).items():
        yield prefix + name
        yield from list_schema_fields(field, components, f"{prefix}{name}.")
    for nested in (
        *schema.get("anyOf", ()),
        schema.get("items"),
        schema.get("additionalProperties"),
    ):
        if isinstance(nested, dict):
            yield from list_schema_fields(nested, components, prefix)


def describe_operation(operation, components):
    parameters = operation.get("parameters", ())
    description = {
        "operationId": [operation["operationId"]],
        "scope": [operation["x-scope"]],
        "parameters": [parameter["name"] for parameter in parameters],
        "statuses": list(operation["responses"]),
    }
    responses = operation["responses"]
    bodies = {"request": operation.get("requestBody", {}), "response": responses[min(responses)]}
    for key, body in bodies.items():
        schema = body.get("content", {}).get("application/json", {}).get("schema", {})
        description[key] = list(list_schema_fields(schema, components))
    return description


def test_url_patterns_none_is_removed(restored_site):
    patterns_by_prefix = defaultdict(list)
    for pattern in restored_site.call_function(list_url_patterns):
        if not pattern.startswith("/vendor/"):  # it has the version of Highcharts
            patterns_by_prefix["/" + pattern.split("/")[1]].append(pattern)
    assert find_removed_names("urls", {"patterns": patterns_by_prefix}) == []


@pytest.mark.parametrize("url", CONTENT_TYPES)
def test_documented_file_keeps_its_content_type(restored_site, url):
    response = restored_site.fetch_url(add_range(url))
    assert response.content_type.partition(";")[0] == CONTENT_TYPES[url]


@pytest.mark.parametrize(
    "url", ["/closer/link/9/", "/closer/device/4/", "/closer/path/1/", "/shares/3/confirm/"]
)
def test_action_named_in_url_is_accepted(restored_site, url):
    assert restored_site.send_request(url, method="POST", form={"minutes": 0}).status == 302


@pytest.mark.parametrize("url", QUERY_PARAMETERS)
def test_query_parameter_changes_the_response(restored_site, url):
    def get_body(*parameters):
        return restored_site.fetch_url(add_range(url, *parameters)).body

    baseline = get_body()
    assert get_body() == baseline
    assert [name for name in QUERY_PARAMETERS[url].split() if get_body(name) == baseline] == []


@pytest.mark.parametrize("url", ["/links/9/", "/devices/4/", "/flows/", "/happened/", "/paths/1/"])
def test_page_range_parameters_are_read(restored_site, url):
    statuses = [
        restored_site.send_request(f"{url}?{name}=bad").status for name in ("from", "to", "tz")
    ]
    assert statuses == [400, 400, 400]


def test_json_urls_no_key_is_removed(restored_site):
    keys = {url: list_json_keys(read_document(restored_site, add_range(url))) for url in JSON_URLS}
    keys["/healthz"] = list_json_keys(json.loads(restored_site.send_request("/healthz").body))
    keys["/api/v1/devices/99"] = list_json_keys(
        json.loads(restored_site.send_request("/api/v1/devices/99").body)
    )
    assert find_removed_names("json_urls", keys) == []


def test_csv_urls_no_heading_is_removed(restored_site):
    headings = {url: list(read_document(restored_site, add_range(url))[0]) for url in CSV_URLS}
    assert find_removed_names("csv_urls", {"columns": headings}) == []


def test_openapi_no_operation_parameter_or_field_is_removed(restored_site):
    schema = read_document(restored_site, "/api/v1/openapi.json")
    operations = {
        f"{method.upper()} {path}": describe_operation(operation, schema["components"]["schemas"])
        for path, operations in schema["paths"].items()
        for method, operation in operations.items()
    }
    assert find_removed_names("openapi", operations) == []


def test_metrics_no_name_label_or_fixed_value_is_removed(restored_site):
    def read_metrics():
        text = restored_site.fetch_url("/metrics", token="metrics").text
        return 'outcome="' in text and text

    with restored_site.run_service("flowreceiver"):
        text = wait_until(read_metrics, description="the flow receiver's counters")
    metrics = defaultdict(lambda: defaultdict(set))
    for family in text_string_to_metric_families(text):
        for sample in family.samples:
            metrics[sample.name]["type"].add(family.type)
            metrics[sample.name]["labels"].update(sample.labels)
            for label in sample.labels.keys() & {"check", "direction", "outcome", "process"}:
                metrics[sample.name][label].add(sample.labels[label])
    assert find_removed_names("metrics", metrics) == []
