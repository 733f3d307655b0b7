"""PostgreSQL and Redis in a temporary directory, for the benchmarks and the tests.

`python -m benchmarks.servers COMMAND…` runs a command with their addresses in its environment.
"""

import os
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import psycopg

from benchmarks.processes import find_free_port, is_listening, wait_until

# PostgreSQL refuses to run as root.
_POSTGRES_USER_FLAGS = (
    [] if os.geteuid() else ["--reuid=postgres", "--regid=postgres", "--clear-groups"]
)


class Daemon:
    def __init__(self, command: Sequence[str], port: int, as_user: Sequence[str] = ()) -> None:
        # A shell's background job ignores SIGQUIT, and Redis would inherit that.
        wrapper = ["env", "--default-signal=QUIT", "setpriv", *as_user, "--pdeathsig", "QUIT"]
        self._command = [*wrapper, *command]
        self.port = port
        self.start()

    def start(self) -> None:
        quiet = subprocess.DEVNULL
        self._process = subprocess.Popen(self._command, stdout=quiet, stderr=quiet, cwd="/")
        wait_until(lambda: is_listening(self.port), f"the start of {self._command}", 30)

    def stop(self) -> None:
        """Stop the daemon immediately, without saving data."""
        self._process.send_signal(signal.SIGQUIT)
        self._process.wait()


class Servers:
    def __init__(self, directory: Path, hosts: Sequence[str]) -> None:
        bin_directory = max(
            Path("/usr/lib/postgresql").glob("*/bin"), key=lambda path: int(path.parent.name)
        )
        if _POSTGRES_USER_FLAGS:
            shutil.chown(directory, "postgres")
        data = directory / "data"
        port = find_free_port()
        initdb = [
            f"{bin_directory}/initdb",
            f"-D{data}",
            "-Upeakhold",
            "-Atrust",
            "-EUTF8",
            "--no-sync",
            "--locale=C.UTF-8",
        ]
        subprocess.run(
            ["setpriv", *_POSTGRES_USER_FLAGS, *initdb], check=True, capture_output=True, cwd="/"
        )
        with (data / "pg_hba.conf").open("a") as rules:
            rules.write("host all all samenet trust\n")
        options = f"-D{data}", f"-p{port}", f"-h{','.join(hosts)}", f"-k{directory}", "-cfsync=off"
        self.postgresql = Daemon(
            [f"{bin_directory}/postgres", *options], port, _POSTGRES_USER_FLAGS
        )
        port = find_free_port()
        flags = "--port", str(port), "--save", "", "--protected-mode", "no", "--bind", *hosts
        self.redis = Daemon(["redis-server", *flags], port)
        wait_until(self._try_create_database, "PostgreSQL's start", 30)

    def get_settings(self, host: str = "127.0.0.1") -> dict[str, str]:
        return {
            "database_url": f"postgresql://peakhold@{host}:{self.postgresql.port}/peakhold",
            "broker_url": f"redis://{host}:{self.redis.port}/0",
        }

    def _try_create_database(self) -> bool:
        try:
            with psycopg.connect(
                self.get_settings()["database_url"], dbname="postgres", autocommit=True
            ) as server:
                server.execute("CREATE DATABASE peakhold")
        except psycopg.OperationalError:
            return False
        return True


@contextmanager
def run_servers(*extra_hosts: str) -> Iterator[Servers]:
    with tempfile.TemporaryDirectory(prefix="peakhold-servers-") as directory:
        new_servers = Servers(Path(directory), ["127.0.0.1", *extra_hosts])
        try:
            yield new_servers
        finally:
            new_servers.redis.stop()
            new_servers.postgresql.stop()


if __name__ == "__main__":
    with run_servers() as test_servers:
        variables = {
            f"TEST_{name.upper()}": url for name, url in test_servers.get_settings().items()
        }
        sys.exit(subprocess.run(sys.argv[1:], env=os.environ | variables, check=False).returncode)
