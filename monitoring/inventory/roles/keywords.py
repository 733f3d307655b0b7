"""The role that a port's description (ifAlias) states or suggests."""

import re
from functools import lru_cache

from monitoring.inventory.models import PortRole

_KEYWORDS = {
    PortRole.EXTERNAL: (
        r"transit|peering|peer(?![ _-]?(?:link|keepalive))|upstream|isp|ixp?|pni|internet2?|wan"
        r"|provider|nren|as\d{3,}"
    ),
    PortRole.CORE: r"core|backbone|peer[ _-]?link|isl",
    PortRole.UPLINK: r"uplink|downlink",
    PortRole.SERVER: r"servers?|srv|esxi?|hypervisor|storage|iscsi|nas|dtn|firewall",
}
# These turn "Transit office" and "Server room printer" back into access ports.
_ENDPOINT_KEYWORDS = (
    r"desk(?:top)?|pc|workstation|laptop|printer|phone|voip|camera|kiosk|cafe|guest|w?ap|office"
    r"|jack|outlet|wall|spare|unused"
)
# These name a location, which an uplink has too.
_LOCATION_KEYWORDS = r"(?:class)?room|lab|facility|dorm"


def _compile_keyword_pattern(alternatives: str) -> re.Pattern[str]:
    """Only letters continue a word, so that "esx01" and "ISP_A" match."""
    return re.compile(rf"(?<![a-z])(?:{alternatives})(?![a-z])", re.IGNORECASE)


_KEYWORD_PATTERNS = {
    role: _compile_keyword_pattern(keywords) for role, keywords in _KEYWORDS.items()
}
_LABEL_PATTERNS = {
    role: re.compile(rf"\[?(?:{role}|{keywords}) ?[:\]]", re.IGNORECASE)
    for role, keywords in _KEYWORDS.items()
}
_ENDPOINT_PATTERN = _compile_keyword_pattern(_ENDPOINT_KEYWORDS)
_LOCATION_PATTERN = _compile_keyword_pattern(_LOCATION_KEYWORDS)
# Every inference reads every port's description.
_cache_by_description = lru_cache(maxsize=1 << 16)


@_cache_by_description
def parse_role_label(description: str) -> PortRole | None:
    """Return the role of a leading label, as in "Transit: Example" or "[core] to r2"."""
    return next(
        (role for role, pattern in _LABEL_PATTERNS.items() if pattern.match(description)), None
    )


@_cache_by_description
def parse_role_keywords(description: str) -> PortRole | None:
    """Return ACCESS for an end-user device or a location, and None if no keyword matches."""
    if _ENDPOINT_PATTERN.search(description):
        return PortRole.ACCESS
    roles = [role for role, pattern in _KEYWORD_PATTERNS.items() if pattern.search(description)]
    if PortRole.UPLINK in roles and PortRole.EXTERNAL not in roles:
        return PortRole.UPLINK  # "uplink to core" names the remote device, not the role
    if _LOCATION_PATTERN.search(description):
        return PortRole.ACCESS
    return next(iter(roles), None)
