"""The names that nfdump's filters give to protocols and events."""

from flows.firewall_events import DenialReason, FirewallEvent


def _enumerate_names(names: str) -> dict[str, int]:
    """Number the words of `names` from 0. A comma separates synonyms, and - is a gap."""
    return {
        name: number
        for number, synonyms in enumerate(names.split())
        for name in synonyms.split(",")
        if name != "-"
    }


# Ten protocol numbers on each line. A synonym is IANA's keyword.
PROTOCOLS = _enumerate_names("""
    hopopt icmp igmp ggp ipip st tcp cbt egp igp
    bbn nvpii pup argus encom xnet chaos udp mux dcn
    hmp prm xns trnk1 trnk2 leaf1 leaf2 rdp irtp iso-4
    netbk mfesp meinp dccp 3pc idpr xtp ddp idpr-cmtp tp++
    il ipv6 sdrp rte6,ipv6-route frag6,ipv6-frag idrp rsvp gre mhrp bna
    esp ah inlsp swipe narp mobil tlsp skip icmp6,icmpv6,ipv6-icmp nohe6
    opts6 host cftp net satnt klan rvd ippc fs satm
    visa ipcv cpnx cphb wsn pvp bsatm sunnd wbmon wbexp
    isoip vmtp svmtp vines ttp nsigp dgp tcf eigrp ospf,ospfigp
    s-rpc larp mtp ax.25 os micp sccsp ethip,etherip encap -
    gmtp ifmp pnni pim aris scps qnx a/n ipcmp,ipcomp snp
    cpqpp ipxip vrrp pgm 0hop l2tp ddx iatp stp srp
    uti smp sm ptp isis4 fire crtp crudp - iplt
    sps pipe sctp fc - mhead udp-l,udplite mpls,mpls-in-ip
""")
# Cisco ASA's reasons for a denial, as values of the extended event.
DENIAL_REASONS: dict[str, int] = {
    **dict.fromkeys(("ingress", "i-acl"), DenialReason.INGRESS_ACL),
    **dict.fromkeys(("egress", "e-acl"), DenialReason.EGRESS_ACL),
    **dict.fromkeys(("interface", "access", "deny"), DenialReason.INTERFACE),
    "nosyn": DenialReason.NO_SYN,
}
FIREWALL_EVENTS: dict[str, int] = {
    "ignore": FirewallEvent.IGNORE,
    "create": FirewallEvent.CREATED,
    **dict.fromkeys(("delete", "term"), FirewallEvent.DELETED),
    **dict.fromkeys(("deny", "denied"), FirewallEvent.DENIED),
    "alert": FirewallEvent.ALERT,
    "update": FirewallEvent.UPDATE,
}
# The values are those of RFC 8158, section 4.3.
NAT_EVENTS = _enumerate_names("""
    invalid add,create delete exhaust add44 del44 add64 del64 add44bib del44bib
    add64bib del64bib pexhaust quotaexh addaddr deladdr addpblk delpblk threshld
""")
