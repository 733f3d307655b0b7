import pytest

from config.api import api
from monitoring.accounts import api_tokens
from monitoring.inventory.lookup import find_port


@pytest.fixture
def patch(client, admin_user, site):
    secret = api_tokens.create_token(admin_user, "test", ["operate"], None)[1]

    def send_patch(path, body):
        headers = {"Authorization": f"Bearer {secret}"}
        return client.patch(f"/api/v1/{path}", body, "application/json", headers=headers)

    return send_patch


@pytest.mark.parametrize(
    "unknown_field", [{"intervall": 20}, {"credentials": {"community": "c", "intervall": 20}}]
)
def test_patch_device_unknown_field_is_refused_and_named(harness, switch, patch, unknown_field):
    device = harness.add_device(switch)
    response = patch(f"devices/{device.pk}", {"name": "renamed"} | unknown_field)
    assert response.status_code == 400
    assert "intervall" in response.json()["error"]
    device.refresh_from_db()
    assert device.name == "switch"


def test_patch_port_sets_and_restores_the_role(harness, switch, patch):
    path = f"ports/{find_port(harness.add_device(switch), 'eth1').pk}"
    assert patch(path, {"role": "external"}).json()["role"] == "external"
    assert patch(path, {"role": "transit"}).status_code == 400
    record = patch(path, {"role": "default"}).json()
    assert (record["role"], record["role_override"]) == ("server", None)


def list_references(node):
    if isinstance(node, dict) and "$ref" in node:
        return [node["$ref"].rpartition("/")[2]]
    children = node.values() if isinstance(node, dict) else node if isinstance(node, list) else ()
    return [name for child in children for name in list_references(child)]


def test_openapi_every_request_body_refuses_unknown_fields():
    document = api.get_openapi_schema()
    schemas = document["components"]["schemas"]
    operations = [operation for path in document["paths"].values() for operation in path.values()]
    names = list_references([operation.get("requestBody") for operation in operations])
    names += list_references([schemas[name] for name in names])
    objects = {name: schemas[name] for name in names if schemas[name]["type"] == "object"}
    assert len(objects) >= 8
    assert [name for name in objects if objects[name].get("additionalProperties", True)] == []
