from monitoring.core.site_urls import get_shares_url, get_site_url
from monitoring.sharing.models import Share


def build_share_url(share: Share) -> str:
    """A group share uses the site's URL, since the share listener has no sign-in."""
    base = get_site_url() if share.audience == Share.Audience.GROUPS else get_shares_url()
    return f"{base}/s/{share.token}/"
