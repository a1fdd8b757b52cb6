"""IP protocol numbers, and the ports that Zeek gives to ICMP."""

ICMP, TCP, UDP, ICMP6 = 1, 6, 17, 58
FRAGMENT = 44
"""IPv6's fragment header. It stands for every fragment but the first, which alone has ports."""
ARP = 256
"""Beyond every IP protocol number."""

NAMES = {ICMP: "icmp", TCP: "tcp", UDP: "udp", ICMP6: "icmp", ARP: "arp"}
OTHER_NAME = "unknown_transport"

_REQUESTS = {
    ICMP: {8: 0, 10: 9, 13: 14, 15: 16, 17: 18},
    ICMP6: {128: 129, 130: 131, 133: 134, 135: 136, 139: 140, 144: 145},
}
COUNTERPARTS = {
    proto: pairs | {reply: request for request, reply in pairs.items()} for proto, pairs in _REQUESTS.items()
}
"""An ICMP message's ports are its type, and then the type that pairs with it or, failing one, its code."""
