"""The absolute URLs of this site. They never depend on a request's Host header."""

from django.conf import settings

from monitoring.core import processes


def get_site_url() -> str:
    return str(
        settings.URL or processes.read_status("serve").get("url") or f"http://{settings.LISTEN}"
    )


def get_shares_url() -> str:
    return str(
        settings.SHARE_URL or processes.read_status("serve").get("share_url") or get_site_url()
    )


def build_absolute_url(path: str) -> str:
    """`path` may or may not start with the script prefix, since `reverse` omits it in tasks."""
    return get_site_url() + path.removeprefix(settings.FORCE_SCRIPT_NAME or "")
