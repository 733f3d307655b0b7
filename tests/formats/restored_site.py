"""A data directory made from a stored backup, and Peakhold's commands and URLs on it."""

import fcntl
import json
import multiprocessing
import os
import re
import shlex
import shutil
import tarfile
import tempfile
import uuid
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from urllib.parse import urlencode

import psycopg
import pyarrow as pa

from tests.formats import site_process
from tests.support.waiting import wait_until

DIRECTORY = Path(__file__).parent
FULL_BACKUP = DIRECTORY / "1-full.tar.zst"
CREDENTIALS = json.loads((DIRECTORY / "1-full.credentials.json").read_text())
NOW = 1_799_026_080  # 2027-01-04 01:28 UTC, seconds after FULL_BACKUP was written
USES_POSTGRESQL = bool(os.environ.get("TEST_ON_POSTGRESQL"))
_PROCESSES = multiprocessing.get_context("forkserver")
# Libraries that need no settings and start no thread, so that no child imports them again.
_PROCESSES.set_forkserver_preload(
    ["celery.app.base", "django.db.migrations", "django.test", "pydantic_settings", "apprise"]
)


class RestoredSite:
    """Runs Peakhold in one child process, since a backup brings its own keys and database."""

    def __init__(self, directory, **environment):
        self.directory, self.data_directory = directory, directory / "data"
        self.environment = {
            "DJANGO_SETTINGS_MODULE": "config.settings",
            "PEAKHOLD_DATA_DIR": str(self.data_directory),
            "PEAKHOLD_DATABASE_URL": _create_database() if USES_POSTGRESQL else "",
            "PEAKHOLD_TIME_ZONE": "UTC",
            "PEAKHOLD_CHARTS": "images",
            "no_proxy": "*",
        } | environment
        self.restore_document = self._executor = None

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop_process()

    def stop_process(self):
        """The next call starts a new process, which reads the keys and settings again."""
        if self._executor:
            self._executor.shutdown()
        self._executor = None

    def call_function(self, function, *arguments):
        self._executor = self._executor or ProcessPoolExecutor(
            1, _PROCESSES, site_process.initialize_site, (self.environment, self.directory, NOW)
        )
        return self._executor.submit(function, *arguments).result()

    def restore_backup(self, backup):
        self.restore_document = self.run_json(f"restore {shlex.quote(str(backup))}")
        self.stop_process()

    def upgrade_in_place(self, *archives):
        """Starts from the data directory of the old release, as an upgrade does."""
        for archive in archives:
            extract_archive(archive, self.data_directory)
        if USES_POSTGRESQL:
            assert self.run_json("database move")["rows"] > 0
        self.run_json("device list")  # any command applies the migrations

    def delete_discoveries(self):
        """`discover` also runs the stored discoveries that are due, which have no agents."""
        for discovery_id in (1, 2):
            assert (
                self.send_request(f"/discovery/{discovery_id}/delete/", method="POST").status == 302
            )

    def run_command(self, command_line, **environment):
        return self.call_function(site_process.run_command, shlex.split(command_line), environment)

    def run_json(self, command_line, **environment):
        result = self.run_command(f"{command_line} --json", **environment)
        assert not result.error, f"{command_line}: {result}"
        return json.loads(result.stdout)

    def get_file_states(self, remote_device):
        """`doctor`'s results for the stored files. It sends nothing to a device of another zone."""
        findings = json.loads(self.run_command(f"doctor --device {remote_device} --json").stdout)
        return [finding["state"] for finding in findings if finding["stage"] == "files"]

    def send_request(
        self, url, *, user="admin", token=None, method="GET", form=None, document=None
    ):
        """`user` and `token` are keys of CREDENTIALS, and so is NAME in a `/s/{NAME}/` URL."""
        headers = {}
        if token:
            headers["Authorization"] = f"Bearer {CREDENTIALS['tokens'][token]}"
        elif user:
            headers["Cookie"] = f"peakhold={CREDENTIALS['sessions'][user]}"
        body, content_type = urlencode(form or {}), "application/x-www-form-urlencoded"
        if document is not None:
            body, content_type = json.dumps(document), "application/json"
        url = url.format_map(CREDENTIALS["shares"])
        return self.call_function(
            site_process.send_request, method, url, headers, body, content_type
        )

    def fetch_url(self, url, **kwargs):
        response = self.send_request(url, **kwargs)
        assert response.status == 200, f"{url}: {response.status} {response.body[:300]}"
        return response

    @contextmanager
    def run_service(self, name):
        """Runs one of `serve`'s processes, and ends it with SIGTERM."""
        process = _PROCESSES.Process(
            target=site_process.run_service, args=(name, self.environment, self.directory, NOW)
        )
        process.start()

        def is_running():
            assert process.is_alive(), f"peakhold {name} exited with {process.exitcode}"
            pattern = rf'peakhold_process_up{{process="{name}"}} 1'
            return re.search(pattern, self.fetch_url("/metrics").text)

        try:
            wait_until(is_running, 60, f"peakhold {name}")
            yield
        finally:
            process.terminate()
            process.join()


def restore_full_backup(tmp_path_factory, **environment):
    """Returns a new site. On SQLite it is a copy of one restore, since migrating takes seconds."""
    site = RestoredSite(tmp_path_factory.mktemp("site"), **environment)
    if USES_POSTGRESQL:
        site.restore_backup(FULL_BACKUP)
    else:
        template = _restore_template(tmp_path_factory.getbasetemp() / "restored-template")
        shutil.copytree(template.data_directory, site.data_directory)
        site.restore_document = template.restore_document
    return site


@cache
def _restore_template(directory):
    directory.mkdir(exist_ok=True)
    with RestoredSite(directory) as site:
        site.restore_backup(FULL_BACKUP)
    return site


@contextmanager
def reserve_stored_addresses():
    """The backup names fixed loopback addresses, which only one test run can bind at a time."""
    with Path(tempfile.gettempdir(), f"peakhold-tests-{os.getuid()}.lock").open("a") as lock_file:
        fcntl.flock(lock_file, fcntl.LOCK_EX)
        yield


def extract_archive(archive, output_directory):
    with pa.input_stream(archive, "zstd") as stream, tarfile.open(fileobj=stream, mode="r|") as tar:
        tar.extractall(output_directory)
    (output_directory / "manifest.json").unlink(missing_ok=True)
    return output_directory


def _create_database():
    server_url, name = os.environ["TEST_DATABASE_URL"], f"t{uuid.uuid4().hex}"
    with psycopg.connect(server_url, autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {name}")
    return f"{server_url.rpartition('/')[0]}/{name}"
