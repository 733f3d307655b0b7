"""A URL for every read-only page and API route, and arguments for every command."""

import random
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from benchmarks.flows.traffic import DOWNLINKS, ROUTERS, UPLINKS
from collectors.traces.parser import parse_trace

if TYPE_CHECKING:
    from monitoring.inventory.models import Device

_PAGES = """
/ /healthz /search/?q={device_name} /search/?q=1/0/7 /ports/names.json?q={device_name} /devices/
/devices/{device}/ /devices/{device}/cpu.json /devices/{device}/edit/ /devices/{device}/remove/
/devices/add/ /devices/import/ /discovery/{discovery}/ /discovery/new/ /map/ /map/frames.json
/links/
/links/{link}/ /links/{link}/traffic.json /links/{link}/traffic.png /links/{link}/traffic.svg
/links/{link}/errors.csv /links/{sampled}/talkers/?from=now-15m /links/{sum}/ /links/{sum}/edit/
/links/{sum}/add/ /links/new/ /ports/{port}/edit/ /flows/ /flows/top.csv?by=srcip&from=now-15m
/flows/chart.json?by=dstport&from=now-15m /flows/records.csv?from=now-5m /flows/names/
/flows/exporters/ /paths/ /paths/{path}/ /paths/{path}/report.json /paths/{path}/headroom.png
/paths/{path}/edit/ /peers/ /alerts/ /alerts/rules/ /alerts/rules/{rule}/ /alerts/maintenance/
/alerts/channels/ /alerts/tags/new/ /reports/ /reports/?links={device_name}
/reports/mailings/new/ /happened/ /happened/incidents/
/happened/incidents/new/?from={day_ago}&to={now} /health/ /shares/
/shares/new/ /shares/{share}/ /s/{token}/ /s/{token}/1-traffic.png /shared/ /people/ /people/new/
/groups/new/ /audit/ /tokens/ /password/ /metrics /api/v1/openapi.json /api/v1/devices
/api/v1/devices/{device} /api/v1/devices/{device}/series /api/v1/ports /api/v1/links
/api/v1/links/{link}/series /api/v1/alerts /api/v1/paths /api/v1/paths/{path} /api/v1/shares
/api/v1/flows/top?by=srcip&from=now-15m /api/v1/flows/records?from=now-5m
"""
_COMMANDS = """
--version; device list; port list {device_name}; link list; series {device_name} {port_name};
flows query --by srcip --from now-15m; flows exporters; path {trace}; paths list; alerts list;
share list; token list; peer list; remote list; retention;
history export --link {device_name} {port_name} --from now-1d -o {temp_directory}/one.parquet
"""
PAGES = _PAGES.split()
COMMANDS = [command.strip() for command in _COMMANDS.split(";")]


def create_route_objects(
    devices: Sequence[Device], hops: Sequence[str], temp_directory: Path
) -> Callable[[str], str]:
    """Create an aggregate link, a path and a share. Return a function that formats a route."""
    from monitoring.alerts import rules
    from monitoring.inventory import links
    from monitoring.inventory.models import Discovery, Port
    from monitoring.paths import saved_paths
    from monitoring.sharing import shares

    ports = list(
        Port.objects.filter(device__in=devices, first_up_at__gt=0).select_related("link", "device")
    )
    edge_ports = [port for port in ports if not port.is_trunk][:4]
    exporters = devices[: len(ROUTERS)]
    sampled = [
        port for port in ports if port.device in exporters and port.ifindex <= UPLINKS + DOWNLINKS
    ]
    trace = temp_directory / "trace.txt"
    trace.write_text("\n".join(f"{ttl} {hop} 1 ms" for ttl, hop in enumerate(hops, 1)))
    path = saved_paths.create_path([parse_trace(trace.read_text())])
    saved_paths.update_path(path, "Across", "", "", 0)
    share = shares.create_share(
        [shares.ShareEntry(ports[0].link)], shares.ShareSettings("A project")
    )
    fixed = {
        "discovery": Discovery.objects.create(seeds=hops[0], prefixes=hops[0], repeat_hours=0).pk,
        "sum": links.create_link(
            f"Sum {time.time():.0f}", [(port, False) for port in edge_ports]
        ).pk,
        "path": path.pk,
        "share": share.pk,
        "token": share.token,
        "rule": rules.list_rules()[0].pk,
        "trace": trace,
        "temp_directory": temp_directory,
        "now": int(time.time()),
        "day_ago": int(time.time()) - 86400,
    }

    def format_route(text: str) -> str:
        port = random.choice(ports)
        names = {"device_name": port.device.name, "port_name": port.name}
        names["sampled"] = str(random.choice(sampled).link.pk)
        return text.format(**fixed, **names, device=port.device_id, port=port.pk, link=port.link.pk)

    return format_route
