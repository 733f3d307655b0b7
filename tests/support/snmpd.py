import os
import subprocess

from collectors.snmp.agent import Agent, Credentials, Endpoint
from tests.support.waiting import find_free_port, wait_until

COMMUNITY = "s3cret-community"


class Snmpd:
    """Net-SNMP's own agent, on loopback."""

    def __init__(self, directory, *lines, name="real-agent"):
        directory.mkdir(parents=True, exist_ok=True)
        self.port = find_free_port()
        self._directory = directory
        self.address = f"127.0.0.1:{self.port}"
        self._base_config = [
            f"rocommunity {COMMUNITY} 127.0.0.0/8",
            f"rocommunity6 {COMMUNITY} ::1",
            f"sysName {name}",
        ]
        self.write_config(*lines)
        self.start()

    def write_config(self, *lines):
        (self._directory / "test.conf").write_text("\n".join([*self._base_config, *lines, ""]))

    def start(self):
        """Start snmpd. It has no persistent state, so snmpEngineBoots is not preserved."""
        log = self._directory / "log"
        log.write_text("")
        self._process = subprocess.Popen(
            [
                *("setpriv", "--pdeathsig", "KILL", "/usr/sbin/snmpd", "-f", "-r", "-I", "-smux"),
                *("-C", "-c", self._directory / "test.conf", "-Lf", log),
                f"udp:{self.address},udp6:[::1]:{self.port}",
            ],
            env=os.environ | {"MIBS": "", "SNMP_PERSISTENT_DIR": str(self._directory / "state")},
        )
        wait_until(lambda: "NET-SNMP version" in log.read_text(), description="snmpd's start")

    def stop(self):
        self._process.kill()
        self._process.wait()

    def build_agent(self, host="127.0.0.1", timeout_s=1.0, **credentials):
        credentials = credentials or {"community": COMMUNITY}
        return Agent(Endpoint(host, self.port), Credentials(**credentials), timeout_s)
