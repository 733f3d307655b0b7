import os
import warnings
from typing import Any

from django.conf import settings
from django.core.wsgi import get_wsgi_application
from django.urls import get_resolver

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "config.settings")
warnings.filterwarnings("ignore", "No directory at")  # static files are served from the source tree
_django_application = get_wsgi_application()
get_resolver().check()  # imports every view before the workers are forked

import config.celery  # noqa: E402, F401  (pages queue tasks on it)


def application(environ: dict[str, Any], start_response: Any) -> Any:
    """Accept a path with or without the script prefix, since a proxy may strip it."""
    prefix = settings.FORCE_SCRIPT_NAME
    path = environ.get("PATH_INFO", "")
    if prefix and path.startswith(f"{prefix}/"):
        environ["PATH_INFO"] = path.removeprefix(prefix)
    return _django_application(environ, start_response)
