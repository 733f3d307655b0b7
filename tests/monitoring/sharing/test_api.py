import pytest
from prometheus_client.parser import text_string_to_metric_families

from monitoring.accounts import api_tokens, users
from monitoring.accounts.models import ApiToken
from monitoring.inventory.models import Device, Port


@pytest.fixture
def api(client, admin_user, site):
    def call_api(method, path, body=None, scopes=("view", "operate", "metrics")):
        headers = {
            "Authorization": f"Bearer {api_tokens.create_token(admin_user, 't', scopes, None)[1]}"
        }
        path = path if path.startswith("/") else f"/api/v1/{path}"
        return getattr(client, method)(path, body, content_type="application/json", headers=headers)

    return call_api


def test_api_lists_with_pagination_match_command_output(secret_switch, api, peakhold):
    ports = peakhold("port", "list", "secret-switch", "--json")
    assert api("get", "ports?limit=2&offset=1").json() == {"count": 3, "items": ports[1:]}
    assert api("get", "devices").json()["items"] == peakhold("device", "list", "--json")
    series = api("get", f"links/{ports[0]['link']}/series?from=now-5m").json()
    assert series == peakhold("series", "secret-switch", "secret1", "--from", "now-5m", "--json")


def test_share_api_create_then_revoke_disables_url(secret_switch, api, client):
    created = api("post", "shares", {"links": [{"link": secret_switch.link.pk}]})
    assert (created.status_code, created.json()["owner"]) == (201, "admin")
    assert client.get(created.json()["url"]).status_code == 200
    api("post", f"shares/{created.json()['id']}/revoke")
    assert client.get(created.json()["url"]).status_code == 404
    assert (
        api("post", "shares", {"links": [{"link": 1}], "metrics": ["services"]}).status_code == 403
    )
    assert "not both" in api("post", "shares", {"links": [{"link": 1}], "path": 1}).text


def test_device_api_in_any_response_omits_credentials(switch, api):
    device_data = {"address": switch.address, "credentials": {"community": "hush-hush"}}
    for body, status in (
        (device_data | {"interval_s": "x"}, 400),
        (device_data, 201),
        (device_data, 400),
    ):
        response = api("post", "devices", body)
        assert (response.status_code, "hush" in response.text) == (status, False)


def test_api_token_is_limited_by_scopes_user_role_and_expiry(
    api, admin_user, client, clock, admin_client
):
    assert api("delete", "devices/1", scopes=["view"]).status_code == 403
    assert admin_client.delete("/api/v1/devices/1").status_code == 401
    token, secret = api_tokens.create_token(
        admin_user, "t", ["view", "operate"], clock.get_wall_time() + 60
    )

    def get_status(path):
        return client.get(path, headers={"Authorization": f"Bearer {secret}"}).status_code

    assert (get_status("/api/v1/shares"), get_status("/devices/"), get_status("/metrics")) == (
        200,
        302,
        403,
    )
    users.save_user(
        type(admin_user)(username="other"), "administrator", sees_flows=False, groups=[]
    )
    users.save_user(admin_user, "viewer", sees_flows=False, groups=[])
    assert (get_status("/api/v1/shares"), get_status("/api/v1/devices")) == (403, 200)
    clock.advance_time(61)
    assert get_status("/api/v1/devices") == 401
    assert secret not in str(list(ApiToken.objects.values()))
    admin_client.post(f"/tokens/{token.pk}/revoke/")
    assert not ApiToken.objects.filter(pk=token.pk).exists()


def test_metrics_with_stale_samples_omit_port_rates(secret_switch, api, clock):
    def read_samples():
        families = text_string_to_metric_families(api("get", "/metrics").text)
        return {
            (
                sample.name,
                sample.labels.get("interface"),
                sample.labels.get("direction"),
            ): sample.value
            for family in families
            for sample in family.samples
        }

    key = "peakhold_port_bits_per_second", "secret1", "out"
    assert (read_samples()[key], read_samples()["peakhold_device_up", None, None]) == (
        pytest.approx(2e9),
        1,
    )
    Port.objects.filter(name="secret1").update(name='a "b",\\')
    Device.objects.bump_revision()
    assert key not in read_samples()
    key = key[0], 'a "b",\\', key[2]
    assert read_samples()[key] == pytest.approx(2e9)
    clock.advance_time(120)
    assert key not in read_samples()
