import ipaddress
import os
import signal
import socket
from argparse import ArgumentParser, Namespace
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from http import HTTPStatus
from multiprocessing import get_context

from django.conf import settings
from django.db import connections
from django.urls import get_resolver

from collectors.errors import InputError
from collectors.snmp.agent import Endpoint
from config.celery import prepare_broker
from config.processes import (
    build_forked_command,
    build_share_server_command,
    exit_with_parent,
)
from config.supervision import Supervisor
from config.watchdog import HttpProbe, Watchdog, request_health
from flows.receiver import DEFAULT_PORTS
from monitoring.accounts import setup
from monitoring.core import processes
from monitoring.core.commands import PeakholdCommand
from monitoring.core.sockets import choose_udp_endpoints
from monitoring.core.systemd import SystemdWatchdog
from monitoring.graphs.rendering import highcharts
from monitoring.operations.saved_settings import save_settings
from monitoring.traffic.decoder_service import open_as_file

_HTTP_PORT = 8000
_TRAP_PORTS = (162, 10162)  # the first needs privileges
_LOOPBACK_BY_WILDCARD = {"0.0.0.0": "127.0.0.1", "::": "::1"}


class Command(PeakholdCommand):
    summary = "run the web server, the collectors and the background tasks"
    help = (
        "Runs the web server, the collectors and the background tasks, and restarts any process "
        "that exits or stalls."
    )

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("--demo", action="store_true", help="run a simulated campus")
        parser.add_argument(
            "--listen",
            metavar="HOST:PORT",
            default=settings.LISTEN,
            help="the web server's address (default: %(default)s)",
        )
        parser.add_argument(
            "--share-listen",
            metavar="HOST:PORT",
            default=settings.SHARE_LISTEN,
            help="a second address, which serves only shares",
        )
        parser.add_argument(
            "--trap-listen",
            metavar="HOST:PORT",
            default=settings.TRAP_LISTEN,
            help="the trap receiver's address (default: port 162, or else 10162, on all addresses)",
        )
        parser.add_argument(
            "--flow-listen",
            metavar="HOST:PORT",
            action="append",
            help="the flow receiver's address; repeatable (default: ports 2055, 4739 and 6343)",
        )

    def run(self, options: Namespace) -> None:
        if settings.ZONE:
            raise InputError("With PEAKHOLD_ZONE set, this is a poller: run peakhold remote poll.")
        web = Endpoint.from_text(options.listen, _HTTP_PORT)
        lock_descriptor = processes.acquire_process_lock("serve", timeout_s=0)
        hosts = _list_allowed_hosts(web, "--listen")
        programs = {"web": build_forked_command("web", _format_address(web), *hosts)}
        http_endpoints = {"web": _get_local_endpoint(web)}
        share_url = None
        if options.share_listen:
            shares = Endpoint.from_text(options.share_listen, _HTTP_PORT + 1)
            hosts = _list_allowed_hosts(shares, "--share-listen")
            programs["shares"] = build_share_server_command(_format_address(shares), hosts)
            http_endpoints["shares"] = _get_local_endpoint(shares)
            share_url = _format_url(shares)
        programs |= {
            name: build_forked_command(name) for name in processes.list_background_processes()
        }
        processes.write_status("serve", {"url": _format_url(web), "share_url": share_url})

        traps = choose_udp_endpoints(options.trap_listen, _TRAP_PORTS, on_loopback=settings.DEMO)[0]
        flow_listen = " ".join(options.flow_listen or [settings.FLOW_LISTEN])
        flows = choose_udp_endpoints(flow_listen, DEFAULT_PORTS, on_loopback=settings.DEMO)
        get_resolver().check()  # imports every view, for all processes to share
        # In a child, since the processes forked below would inherit its threads and connections.
        connections.close_all()
        with ProcessPoolExecutor(
            1, get_context("fork"), exit_with_parent, (signal.SIGKILL,)
        ) as pool:
            link_path = pool.submit(_prepare_site).result()

        _export_settings(traps, flows)
        systemd_watchdog = SystemdWatchdog()
        supervisor = Supervisor(programs, processes.get_run_directory(), lock_descriptor)
        probes = {name: HttpProbe(endpoint) for name, endpoint in http_endpoints.items()}
        watchdog = Watchdog(supervisor.pid, supervisor.get_child_names, probes)
        local_web = http_endpoints["web"]
        is_ready = False
        while not supervisor.wait_for_exit(timeout_s=1 if is_ready else 0.2):
            watchdog.kill_stalled_processes()
            systemd_watchdog.report_alive()
            supervisor.log_summary.save_entries()
            if not is_ready and request_health(local_web, timeout_s=2) == HTTPStatus.OK:
                flow_ports = ", ".join(str(endpoint.port) for endpoint in flows)
                self.print_lines(
                    f"Traps are received on UDP port {traps.port}, and flows on {flow_ports}."
                )
                self._print_welcome(local_web, link_path)
                is_ready = True
        if not supervisor.is_stop_requested:
            raise InputError("The supervisor process exited, which ended all other processes.")

    def _print_welcome(self, local_web: Endpoint, link_path: str | None) -> None:
        public_origin = settings.URL.removesuffix(settings.FORCE_SCRIPT_NAME or "")
        origin = public_origin or f"http://{_format_address(local_web)}"
        self.print_lines(
            f"Peakhold is running, with its data in {settings.STATE_DIR}. Ctrl-C stops it."
        )
        if settings.DEMO:
            self.print_lines(f"Open the demo: {origin}{link_path}")
        elif link_path:
            self.print_lines(f"Create the administrator (the link works once): {origin}{link_path}")
        else:
            self.print_lines(f"Sign in: {settings.URL or origin}/")


def _prepare_site() -> str | None:
    """Return the path of the demo's sign-in link or of the first-run link, if there is one."""
    open_as_file()  # validates PEAKHOLD_FLOW_AS_FILE before any process starts
    if message := highcharts.fetch_missing_files():
        print(message, flush=True)
    if settings.DEMO:
        from monitoring.demo import install  # imports pysnmp, which is slow

        print("Preparing the demo campus…", flush=True)
        link_path: str | None = install.prepare_demo()
    else:
        link_path = setup.create_first_run_link()
    prepare_broker()
    connections.close_all()
    with suppress(OSError):  # a full disk must not prevent the start
        save_settings()
    return link_path


def _export_settings(traps: Endpoint, flows: list[Endpoint]) -> None:
    """Forked processes inherit `settings`, and the shares' server the environment.

    The paths are absolute, since the processes have another working directory.
    """
    settings.TRAP_LISTEN = _format_address(traps)
    settings.FLOW_LISTEN = " ".join(map(_format_address, flows))
    for name in ("DATA_DIR", "TRAP_LISTEN", "FLOW_LISTEN", "FLOW_AS_FILE"):
        if value := getattr(settings, name):
            os.environ[f"PEAKHOLD_{name}"] = str(value)


def _list_allowed_hosts(endpoint: Endpoint, flag: str) -> list[str]:
    """Check that `endpoint` is free, and return the host names to add to ALLOWED_HOSTS.

    A loopback listener accepts only loopback names, which prevents DNS rebinding.
    """
    is_loopback = ipaddress.ip_address(_check_bind(endpoint, flag)).is_loopback
    if "PEAKHOLD_ALLOWED_HOSTS" in os.environ:
        return []
    return [*settings.ALLOWED_HOSTS, _format_host(endpoint.host)] if is_loopback else ["*"]


def _check_bind(endpoint: Endpoint, flag: str) -> str:
    """Return the IP address that `endpoint` binds to, or raise an InputError that names `flag`."""
    family = socket.AF_INET6 if ":" in endpoint.host else socket.AF_INET
    try:
        with socket.create_server((endpoint.host, endpoint.port), family=family) as listener:
            return str(listener.getsockname()[0])
    except OSError as error:
        reason = str(error.strerror).partition(" (while")[0]
        raise InputError(
            f"Cannot listen on {_format_address(endpoint)}: {reason}. Choose another with {flag}."
        ) from None


def _get_local_endpoint(endpoint: Endpoint) -> Endpoint:
    return Endpoint(_LOOPBACK_BY_WILDCARD.get(endpoint.host, endpoint.host), endpoint.port)


def _format_host(host: str) -> str:
    return f"[{host}]" if ":" in host else host


def _format_address(endpoint: Endpoint) -> str:
    return f"{_format_host(endpoint.host)}:{endpoint.port}"


def _format_url(endpoint: Endpoint) -> str:
    host = socket.gethostname() if endpoint.host in _LOOPBACK_BY_WILDCARD else endpoint.host
    return f"http://{_format_address(Endpoint(host, endpoint.port))}"
