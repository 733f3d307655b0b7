"""A session names its authentication backend by a dotted path, which has changed."""

from typing import Any

from django.conf import settings
from django.core import signing
from django.db import migrations

_OLD_BACKEND = "monitoring.sharing.backends.Throttled"
_NEW_BACKEND = "monitoring.accounts.backends.LockoutBackend"
_SALT = "django.contrib.sessions.SessionStore"


def rename_session_backend(apps: Any, schema_editor: Any) -> None:
    sessions = apps.get_model("sessions", "Session").objects.using(schema_editor.connection.alias)
    # Not SECRET_KEY: during a restore, this process has loaded the key that the backup replaced.
    key = (settings.STATE_DIR / "keys" / "django").read_text().strip()
    for session in list(sessions):
        try:
            data = signing.loads(session.session_data, key, _SALT)
        except signing.BadSignature:
            continue  # Django ignores it too
        if data.get("_auth_user_backend") == _OLD_BACKEND:
            data["_auth_user_backend"] = _NEW_BACKEND
            session_data = signing.dumps(data, key, _SALT, compress=True)
            sessions.filter(pk=session.pk).update(session_data=session_data)


class Migration(migrations.Migration):
    dependencies = [("accounts", "0001_initial"), ("sessions", "0001_initial")]

    operations = [migrations.RunPython(rename_session_backend, migrations.RunPython.noop)]
