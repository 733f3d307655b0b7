import io
from importlib import import_module
from ipaddress import ip_network
from types import SimpleNamespace

import pytest
from django.apps import apps
from django.contrib.auth.models import Group, User
from django.contrib.sessions.models import Session
from django.db import connection
from django.test import Client
from django.utils import timezone

from monitoring.accounts import setup, setup_tokens
from monitoring.core.models import AuditEntry

ADMINISTRATOR = {"username": "ada", "password1": "plum-orbit-41", "password2": "plum-orbit-41"}
PASSWORD = ADMINISTRATOR["password1"]


def test_first_run_link_second_use_is_rejected(site, client):
    stale_link = setup.create_first_run_link()
    link = setup.create_first_run_link()
    assert client.post(stale_link, ADMINISTRATOR).status_code == 404
    assert (
        "too common"
        in client.post(
            link, ADMINISTRATOR | {"password1": "password", "password2": "password"}
        ).text
    )
    assert "Add your first device" in client.post(link, ADMINISTRATOR, follow=True).text
    assert Client().post(link, ADMINISTRATOR | {"username": "eve"}).status_code == 404
    assert [(user.username, user.is_superuser) for user in User.objects.all()] == [("ada", True)]
    assert setup.create_first_run_link() is None


def test_demo_link_on_real_site_returns_404(site, client):
    User.objects.create_superuser("visitor")
    assert client.get(f"/demo/{setup_tokens.create_token('demo')}/").status_code == 404


def test_post_without_csrf_token_returns_403(site, admin_user):
    client = Client(enforce_csrf_checks=True)
    client.force_login(admin_user)
    assert client.post("/devices/add/", {"address": "127.0.0.1"}).status_code == 403


def test_sign_in_repeated_failures_lock_out_user_and_address(site, client):
    User.objects.create_user("ada", password=PASSWORD)

    def post_sign_in(password, address):
        form_data = {"username": "ada", "password": password}
        return client.post("/sign-in/", form_data, REMOTE_ADDR=address).status_code

    assert [post_sign_in("a guess", "192.0.2.1") for _ in range(5)] == [200] * 4 + [429]
    assert (post_sign_in(PASSWORD, "192.0.2.1"), post_sign_in(PASSWORD, "192.0.2.2")) == (429, 302)


def test_proxy_header_signs_in_only_from_trusted_proxy(site, client, settings, admin_user):
    user_header = {"headers": {"X-Remote-User": "admin"}}
    assert client.get("/devices/", **user_header).status_code == 302
    settings.USER_HEADER = "X-Remote-User"
    settings.GROUPS_HEADER = "X-Groups"
    settings.TRUSTED_PROXIES = [ip_network("127.0.0.1")]
    forwarded = {"REMOTE_ADDR": "192.0.2.1", "HTTP_X_FORWARDED_FOR": "127.0.0.1"}
    assert client.get("/devices/", **user_header, **forwarded).status_code == 302
    assert client.get("/devices/", **user_header).status_code == 200
    assert client.get("/devices/").status_code == 302
    physics = Group.objects.create(name="physics")
    new_user_headers = {"X-Remote-User": "lise@example.edu", "X-Groups": "staff;physics"}
    assert client.get("/devices/", headers=new_user_headers).status_code == 403
    assert list(User.objects.get(username="lise@example.edu").groups.all()) == [physics]


@pytest.fixture
def trusted_proxy(site, settings):
    settings.USER_HEADER = "X-Remote-User"
    settings.TRUSTED_PROXIES = [ip_network("127.0.0.1")]


def test_proxy_header_absent_keeps_password_session(trusted_proxy, client):
    User.objects.create_superuser("ada", password=PASSWORD)
    client.post("/sign-in/", {"username": "ada", "password": PASSWORD})
    assert client.get("/devices/", headers={"X-Remote-User": "ADA"}).status_code == 200
    assert client.get("/devices/").status_code == 200
    assert User.objects.count() == 1


def test_proxy_header_new_user_is_audited_and_has_no_password(trusted_proxy, client):
    client.get("/devices/", headers={"X-Remote-User": "lise"})
    assert not User.objects.get().has_usable_password()
    assert AuditEntry.objects.get().action == "added: project"


def test_proxy_header_disabled_user_is_redirected_without_lockout(trusted_proxy, client):
    User.objects.create_superuser("ada", is_active=False)
    responses = [client.get("/devices/", headers={"X-Remote-User": "ada"}) for _ in range(7)]
    assert {response.status_code for response in responses} == {302}


def test_session_migration_proxy_session_still_ends_without_header(
    trusted_proxy, admin_client, settings
):
    (settings.STATE_DIR / "keys").mkdir()
    (settings.STATE_DIR / "keys" / "django").write_text(settings.SECRET_KEY)
    session = admin_client.session
    session["by_proxy"] = True
    session.save()
    migration = import_module("monitoring.accounts.migrations.0003_proxy_sessions")
    migration.set_proxy_backend(apps, SimpleNamespace(connection=connection))
    assert admin_client.get("/devices/", headers={"X-Remote-User": "admin"}).status_code == 200
    assert admin_client.get("/devices/").status_code == 302


def test_user_edit_applies_role_and_protects_last_administrator(site, admin_client, admin_user):
    form_data = {"username": "emmy", "password": PASSWORD, "role": "operator", "is_active": "on"}
    admin_client.post("/people/new/", form_data)
    user_client = Client()
    user_client.post("/sign-in/", form_data)
    assert [user_client.get(url).status_code for url in ("/shares/", "/flows/")] == [200, 403]
    admin_client.post(
        f"/people/{User.objects.get(username='emmy').pk}/", form_data | {"is_active": ""}
    )
    assert user_client.get("/shares/").status_code == 302
    demoted = {"username": "admin", "role": "viewer", "is_active": "on"}
    for action in ("", "delete/"):
        assert (
            "no administrator"
            in admin_client.post(f"/people/{admin_user.pk}/{action}", demoted).text
        )
    assert admin_client.get("/people/").status_code == 200


def test_audit_log_records_actor_and_action_without_secrets(
    harness, switch, admin_client, peakhold
):
    device = harness.add_device(switch)
    peakhold("device", "edit", "switch", "--community", "a-new-secret", "--interval", 40)
    admin_client.post(f"/devices/{device.pk}/pause/")
    admin_client.post("/people/new/", {"username": "emmy", "password": PASSWORD, "role": "viewer"})
    share = peakhold("share", "create", "--link", "switch", "eth1", "--json")
    admin_client.post(f"/shares/{share['id']}/revoke/")
    assert [
        (entry.actor == "admin", entry.kind, entry.action.partition(":")[0])
        for entry in AuditEntry.objects.all()
    ] == [
        (False, "device", "added"),
        (False, "device", "changed"),
        (False, "credentials", "changed"),
        (True, "device", "paused"),
        (True, "user", "added"),
        (False, "share", "created"),
        (True, "share", "revoked"),
    ]
    page = admin_client.get("/audit/").text
    assert "interval from 20 to 40" in page
    assert not any(secret in page for secret in ("a-new-secret", PASSWORD, share["url"][-20:]))


@pytest.mark.parametrize("url", ["/sign-in/", "/api/v1/traces"])
def test_upload_over_size_limit_returns_413(site, client, url):
    response = client.post(url, {"file": io.BytesIO(bytes(7 << 20))})
    assert (response.status_code, "at most 6 MB" in response.text) == (413, True)


def test_group_form_with_1500_members_is_saved(site, admin_client):
    users = User.objects.bulk_create(User(username=f"user{n}") for n in range(1500))
    admin_client.post("/groups/new/", {"name": "All", "members": [user.pk for user in users]})
    assert Group.objects.get().user_set.count() == 1500


def test_session_after_its_expiry_date_is_refused(admin_client):
    assert admin_client.get("/password/").status_code == 200
    Session.objects.update(expire_date=timezone.now())
    assert admin_client.get("/password/").status_code == 302
