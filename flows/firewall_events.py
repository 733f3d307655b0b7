"""The values of a flow's firewall event, and of Cisco ASA's extended event."""

from enum import IntEnum


class FirewallEvent(IntEnum):
    """IPFIX's firewallEvent."""

    IGNORE = 0
    CREATED = 1
    DELETED = 2
    DENIED = 3
    ALERT = 4
    UPDATE = 5


class DenialReason(IntEnum):
    INGRESS_ACL = 1001
    EGRESS_ACL = 1002
    INTERFACE = 1003
    NO_SYN = 1004
