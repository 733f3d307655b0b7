"""For each app, requests that create, change and delete one of each kind of object."""

import io
import re
import time
from collections.abc import Sequence
from typing import Any, NamedTuple

from django.contrib.auth.models import Group, User

from benchmarks import campus_site
from benchmarks.limits import inputs
from benchmarks.results import check_result
from benchmarks.writes.client import TimingClient
from monitoring.accounts.models import ApiToken
from monitoring.alerts import rules
from monitoring.alerts.models import Alert, Channel, Rule, Scope, Silence
from monitoring.incidents.models import Evidence
from monitoring.inventory.models import CredentialSet, Device, Link, Port
from monitoring.paths.models import Peer
from monitoring.reports.models import ReportSchedule

HISTORY_DEVICE_COUNT = 6
_PASSWORD = "a long passphrase of the benchmark"
_CREDENTIALS = {
    "version": "2c",
    "community": "x",
    "level": "none",
    "auth_protocol": "SHA-1",
    "priv_protocol": "AES-128",
}
_TRACE = "\n".join(
    f"{router + 1} {campus_site.get_uplink_address(router, 2)} 1 ms"
    for router in range(HISTORY_DEVICE_COUNT)
)


class Round(NamedTuple):
    client: TimingClient
    number: int
    devices: Sequence[Device]  # a round removes two of the last
    webhook_port: int

    @property
    def name(self) -> str:
        return f"round-{self.number}"

    @property
    def all_members(self) -> str:
        """Every device, and an uplink of every fifth."""
        names = list(Device.objects.exclude_removed().filter(paused=True).values_list("name"))
        return "\n".join([*(name for (name,) in names), *(f"{n} Te1/0/1" for (n,) in names[::5])])

    def get_port(self, ifindex: int) -> Port:
        return self.devices[self.number % HISTORY_DEVICE_COUNT].ports.get(ifindex=ifindex)


def _parse_id(url: str) -> int:
    return int(re.findall(r"/(\d+)/", url)[-1])


def _get_last_id(model: Any) -> int:
    return int(model.objects.latest("pk").pk)


def write_devices(context: Round) -> None:
    client = context.client
    fields = {**_CREDENTIALS, "timeout_s": 2, "parallel_requests": 1}
    client.post_form("/devices/add/", address=f"127.81.0.{context.number + 1}", **fields)
    first, second = (context.devices[-2 * context.number - offset] for offset in (1, 2))
    url = first.get_absolute_url()
    client.post_form(f"{url}edit/", address=first.endpoint, interval_s=40, **fields)
    for action in ("resume", "pause", "refresh", "remove"):
        client.post_form(f"{url}{action}/")
    body = {"address": f"127.81.1.{context.number + 1}", "credentials": {"community": "x"}}
    client.send_json("POST", "/api/v1/devices", body, 201)
    client.send_json("PATCH", f"/api/v1/devices/{second.pk}", {"interval_s": 40}, 200)
    client.send_json("DELETE", f"/api/v1/devices/{second.pk}?force=true", None, 204)
    hosts = "".join(f"127.82.{context.number}.{host},x\n" for host in range(1, 101))
    client.post_form("/devices/import/", file=io.BytesIO(f"address,community\n{hosts}".encode()))
    port = context.get_port(30)
    client.post_form(f"/ports/{port.pk}/edit/", role="server", capacity=f"{context.number + 1}G")
    client.send_json("PATCH", f"/api/v1/ports/{port.pk}", {"role": "default"}, 200)
    positions = [[device.pk, context.number, device.pk] for device in context.devices]
    client.send_json("POST", "/map/positions.json", positions, 204)


def write_discovery(context: Round) -> None:
    client = context.client
    fields = {"seeds": "127.83.0.1", "prefixes": "127.83.0.0/24", "repeat_hours": 0}
    url = client.post_form("/discovery/new/", **fields, **_CREDENTIALS)
    client.post_form(f"{url}edit/", **fields, sweeps="on")
    client.post_form(f"{url}run/")
    client.post_form(f"{url}credentials/", **_CREDENTIALS | {"community": "y"})
    credential_set_id = _get_last_id(CredentialSet)
    Device.objects.update(credential_set=credential_set_id)
    set_url = f"{url}credentials/{credential_set_id}/"
    client.post_form(set_url, **_CREDENTIALS | {"community": "z"})
    client.post_form(f"{set_url}earlier/")
    client.post_form(f"{set_url}delete/")
    client.post_form(f"{url}delete/")


def write_links(context: Round) -> None:
    client = context.client
    first, second, third = (context.get_port(ifindex) for ifindex in (31, 32, 33))
    device = first.device.name
    edit_url = client.post_form("/links/new/", name="Sum", device=device, interface=first.name)
    url = edit_url.removesuffix("edit/")
    client.post_form(edit_url, name=context.name)
    client.post_form(f"{url}add/", device=device, interface=second.name)
    client.post_form(f"{url}drop/{second.pk}/")
    client.post_form(f"{url}move/{first.pk}/", name="Moved", device=device, interface=third.name)
    client.post_form(f"{url}delete/")
    for link in Link.objects.filter(port=first):
        client.post_form(f"/closer/link/{link.pk}/")
    client.post_form(f"/closer/device/{first.device_id}/", "of a device")


def write_accounts(context: Round) -> None:
    client = context.client
    client.post_form("/groups/new/", name=context.name)
    group_id = _get_last_id(Group)
    fields = {"username": context.name, "role": "viewer", "is_active": "on"}
    client.post_form("/people/new/", **fields)
    user_id = _get_last_id(User)
    client.post_form(f"/people/{user_id}/", **fields, sees_flows="on")
    client.post_form(f"/groups/{group_id}/", name=context.name, members=[user_id])
    client.post_form(f"/groups/{group_id}/delete/")
    client.post_form(f"/people/{user_id}/delete/")
    client.post_for_page("/tokens/", "", context.name, name=context.name, scopes="view")
    client.post_form(f"/tokens/{_get_last_id(ApiToken)}/revoke/")


def write_session(context: Round) -> None:
    client = context.client
    client.post_form("/sign-out/")
    client.user.set_password(_PASSWORD)
    client.user.save()
    client.post_form("/sign-in/", username=client.user.username, password=_PASSWORD)
    new_password = _PASSWORD.upper()
    client.post_form(
        "/password/", old_password=_PASSWORD, new_password1=new_password, new_password2=new_password
    )


def write_alerts(context: Round) -> None:
    client = context.client
    members = context.all_members
    client.post_form("/alerts/tags/new/", name=context.name, members=members)
    tag_url = f"/alerts/tags/{Scope.objects.get(name=context.name).pk}/"
    client.post_form(tag_url, name=context.name, members=members.partition("\n")[2])
    for rule in rules.list_rules():
        if rule.kind not in ("utilisation", "link_down") or rule.scope:
            continue
        url = f"/alerts/rules/{rule.pk}/"
        fields = {"limit": rule.limit or 0, "clears_at": rule.clears_at or 0, "hold_s": 60}
        client.post_for_page(
            url, f"preview of {rule.kind}", "would have opened", preview=1, **fields
        )
        client.post_form(url, is_on="on", **fields)
        client.post_form(f"{url}narrow/", members=f"tag:{context.name}", **fields)
        client.post_form(f"/alerts/rules/{_get_last_id(Rule)}/", "delete", delete=1)
    client.post_form("/alerts/maintenance/", reason="Work", start="now", minutes=9, members=members)
    client.post_form(f"/alerts/maintenance/{_get_last_id(Silence)}/end/")
    client.post_form(tag_url, "delete", delete=1)
    now = time.time()
    first, second = (
        Alert.objects.create(kind="silent", device=device, started_at=now, opened_at=now)
        for device in context.devices[:2]
    )
    client.post_form(f"/alerts/{first.pk}/", hours=1)
    client.send_json("POST", f"/api/v1/alerts/{second.pk}/acknowledge", None, 200)


def write_channel(context: Round) -> None:
    client = context.client
    webhook = f"json://127.0.0.1:{context.webhook_port}/"
    client.post_form("/alerts/channels/", name=context.name, url=webhook, takes_alerts="on")
    channel_id = _get_last_id(Channel)
    client.post_form(f"/alerts/channels/{channel_id}/")
    fields = {"members": context.all_members, "period": "month", "channel": channel_id}
    client.post_form("/reports/mailings/new/", name=context.name, **fields)
    client.post_form(f"/reports/mailings/{_get_last_id(ReportSchedule)}/delete/")
    client.post_form(f"/alerts/channels/{channel_id}/delete/")


def write_paths(context: Round) -> None:
    client = context.client
    url = client.post_form("/paths/", trace=_TRACE).partition("?")[0]
    client.post_form(f"{url}edit/", name=context.name)
    client.post_form(f"{url}add/", trace=_TRACE, is_return="on")
    client.post_form(f"{url}correct/?after=192.0.2.1&before=192.0.2.2", choice="none")
    client.post_form(f"{url}look-again/")
    client.post_form(f"/closer/path/{_parse_id(url)}/", "of a path")
    client.post_form(f"{url}delete/")
    report = client.send_json("POST", "/api/v1/traces", {"trace": _TRACE}, 200, writes=False)
    check_result(report["headroom_bps"] is not None, "the trace has no headroom")
    path = client.send_json("POST", "/api/v1/paths", {"name": "API", "trace": _TRACE}, 201)
    body = {"trace": _TRACE, "is_return": True}
    client.send_json("POST", f"/api/v1/paths/{path['id']}/traces", body, 200)
    client.send_json("DELETE", f"/api/v1/paths/{path['id']}", None, 204)
    client.post_form("/peers/", name=context.name, url=f"http://127.0.0.1:{context.webhook_port}/")
    client.post_form(f"/peers/{_get_last_id(Peer)}/remove/")


def write_shares(context: Round) -> None:
    client = context.client
    link_id = context.get_port(1).link.pk
    fields = {"audience": "link", "metrics": "traffic", "days_back": 7, "form-0-link": link_id}
    fields |= {"form-TOTAL_FORMS": 1, "form-INITIAL_FORMS": 0, "form-0-in_name": "In"}
    url = client.post_form("/shares/new/", **fields)
    client.post_form(f"{url}edit/", title=context.name, **fields)
    client.post_form(f"{url}rotate/")
    client.post_form(f"{url}delete/")
    share = client.send_json("POST", "/api/v1/shares", {"links": [{"link": link_id}]}, 201)
    for action in ("rotate", "revoke"):
        client.send_json("POST", f"/api/v1/shares/{share['id']}/{action}", None, 200)


def write_incidents(context: Round) -> None:
    client = context.client
    new_url = "/happened/incidents/new/?from=now-1h"
    device = context.get_port(1).device.name
    url = client.post_form(new_url, title=context.name, links=f"{device} Te1/0/1")
    client.post_form(f"{url}edit/", title=context.name, links=f"{device} Te1/0/2")
    evidence = Evidence.objects.filter(incident=_parse_id(url), kind=Evidence.Kind.LINK)
    evidence.update(missing_reason="A timeout.")
    client.post_form(f"{url}retry/")
    check_result(evidence.filter(missing_reason="").count() == 2, "a link was not copied")
    client.post_form(f"{url}attach/", title="A trace", text=_TRACE)
    client.post_form(f"{url}delete/{_get_last_id(Evidence)}/")
    client.post_form(f"{url}delete/")
    client.post_form(new_url, "of a device", title=context.name, links=device)


def write_exporters(context: Round) -> None:
    client = context.client
    exporter = context.devices[0]
    url = f"/flows/exporters/{exporter.host}/"
    client.post_form("/flows/accept/", address=f"127.84.0.{context.number + 1}")
    client.post_form(url, rate=context.number + 2, kind="override")
    client.post_form(f"{url}device/", device=exporter.name)
    client.post_form("/flows/names/", prefixes=inputs.generate_prefixes(1000 + context.number))
    client.post_form(f"/flows/exporters/{context.devices[context.number + 1].host}/forget/")


SCENARIOS = {
    "devices": write_devices,
    "discovery": write_discovery,
    "links": write_links,
    "accounts": write_accounts,
    "session": write_session,
    "alerts": write_alerts,
    "channels": write_channel,
    "paths": write_paths,
    "shares": write_shares,
    "incidents": write_incidents,
    "exporters": write_exporters,
}
