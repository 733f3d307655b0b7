"""The real settings, with a temporary data directory."""

import atexit
import os
import shutil
import tempfile

for name in [name for name in os.environ if name.startswith("PEAKHOLD_")]:
    del os.environ[name]
_data_directory = tempfile.mkdtemp(prefix="peakhold-tests-")
atexit.register(shutil.rmtree, _data_directory, ignore_errors=True)
os.environ.update(PEAKHOLD_DATA_DIR=_data_directory, PEAKHOLD_TIME_ZONE="UTC")
# scripts/test runs some of the tests again, on PostgreSQL.
os.environ["PEAKHOLD_DATABASE_URL"] = (
    os.environ["TEST_DATABASE_URL"] if os.environ.get("TEST_ON_POSTGRESQL") else ""
)

from config.settings import *  # noqa: E402, F403

del os.environ["PEAKHOLD_DATABASE_URL"]  # the commands that tests start have their own
PASSWORD_HASHERS = ["django.contrib.auth.hashers.MD5PasswordHasher"]
