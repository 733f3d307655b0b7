"""A session from the proxy's header was marked by a flag, and is now marked by its backend.

A role's label also changes.
"""

from typing import Any

from django.conf import settings
from django.core import signing
from django.db import migrations, models

_PROXY_BACKEND = "monitoring.accounts.backends.ProxyUserBackend"
_SALT = "django.contrib.sessions.SessionStore"


def set_proxy_backend(apps: Any, schema_editor: Any) -> None:
    sessions = apps.get_model("sessions", "Session").objects.using(schema_editor.connection.alias)
    for session in list(sessions):
        # Not SECRET_KEY: during a restore, this process loaded the key that the backup replaced.
        key = (settings.STATE_DIR / "keys" / "django").read_text().strip()
        try:
            data = signing.loads(session.session_data, key, _SALT)
        except signing.BadSignature:
            continue  # Django ignores it too
        if data.pop("by_proxy", False):
            data["_auth_user_backend"] = _PROXY_BACKEND
            session_data = signing.dumps(data, key, _SALT, compress=True)
            sessions.filter(pk=session.pk).update(session_data=session_data)


class Migration(migrations.Migration):
    dependencies = [("accounts", "0002_session_backend")]

    operations = [
        migrations.RunPython(set_proxy_backend, migrations.RunPython.noop),
        migrations.AlterField(
            "profile",
            "role",
            models.CharField(
                choices=[
                    ("project", "Project user: only their groups' shares"),
                    ("viewer", "Viewer: every link, device and path"),
                    ("operator", "Operator: also changes them, and publishes shares"),
                    ("administrator", "Administrator: also manages users and peers"),
                ],
                default="project",
                max_length=16,
            ),
        ),
    ]
