"""Unprivileged network namespaces that are connected only to each other, by veth pairs."""

import os
import subprocess
from pathlib import Path

from tests.support.waiting import wait_until

_PATH = f"{os.environ['PATH']}:/usr/sbin:/sbin"


def can_create_namespaces():
    return subprocess.run(["unshare", "-Urn", "true"], capture_output=True).returncode == 0


class Namespaces:
    def __init__(self, *names):
        self._processes = []
        self._pids = {}
        for name in names:
            first = next(iter(self._pids), None)
            process = self.start_process(
                first, "unshare", "-n" if first else "-Urn", "sleep", "600"
            )
            comm = Path(f"/proc/{process.pid}/comm")
            wait_until(lambda comm=comm: comm.read_text() == "sleep\n")
            self._pids[name] = process.pid
            self.run_script(name, "ip link set lo up; echo 1 >/proc/sys/net/ipv4/ip_forward")

    def start_process(self, name, *command, environment=(), **options):
        nsenter = (
            ["nsenter", "-U", "-n", "-t", self._pids[name], "--preserve-credentials"]
            if name
            else []
        )
        full_command = [*nsenter, "setpriv", "--pdeathsig", "KILL", *command]
        variables = os.environ | {"PATH": _PATH} | dict(environment)
        variables.pop("DJANGO_SETTINGS_MODULE", None)
        self._processes.append(
            subprocess.Popen(list(map(str, full_command)), env=variables, text=True, **options)
        )
        return self._processes[-1]

    def capture_output(self, name, *command, **options):
        process = self.start_process(name, *command, stdout=subprocess.PIPE, **options)
        stdout, _ = process.communicate(timeout=120)
        assert process.returncode == 0, stdout
        return stdout

    def run_script(self, name, script):
        self.capture_output(name, "sh", "-ec", script)

    def connect_namespaces(self, local, remote, first_octets):
        """Add a veth pair on a /30: `local` is .1 and `remote` is .2, on interface to-PEER."""
        peer = f"peer name to-{local} netns {self._pids[remote]}"
        self.run_script(local, f"ip link add to-{remote} type veth {peer}")
        for number, (name, other) in enumerate(((local, remote), (remote, local)), 1):
            address = f"{first_octets}.{number}/30"
            self.run_script(
                name, f"ip address add {address} dev to-{other}; ip link set to-{other} up"
            )

    def close(self):
        for process in reversed(self._processes):
            process.kill()
            process.wait()
