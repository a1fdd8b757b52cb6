"""Put Ethernet frames inside mirror and tunnel headers."""

import struct

from fedsentry.flows.addresses import pack

ETHERNET = 0x6558


def ethernet(ether_type, body):
    return b"\x02switc\x02senso" + struct.pack(">H", ether_type) + body


def ipv4(proto, body, fragment=0, source="198.51.100.1"):
    header = struct.pack(">HHHHBBH", 0x4500, 20 + len(body), 7, fragment, 64, proto, 0)
    return ethernet(0x0800, header + pack(source) + pack("198.51.100.2") + body)


def ipv6(proto, body):
    header = struct.pack(">IHBB", 6 << 28, len(body), proto, 64)
    return ethernet(0x86DD, header + pack("2001:db8::1") + pack("2001:db8::2") + body)


def udp(port, body):
    return 17, struct.pack(">HHH2x", 50_000, port, 8 + len(body)) + body


def gre(protocol, body, flags=0):
    return 47, struct.pack(">HH", flags, protocol) + b"\0\0\0\1" * (flags & 0xB000).bit_count() + body


def erspan_ii(frame):
    return gre(0x88BE, b"\x10\x01\0\x01" + bytes(4) + frame, 0x1000)


def erspan_iii(body, last_flags=0):
    subheader = b"\x0c" + bytes(7) if last_flags & 1 else b""
    return gre(
        0x22EB, b"\x20\x01\0\x01" + bytes(6) + struct.pack(">H", last_flags) + subheader + body, 0x1000
    )


def vxlan(frame, port=4789, first=b"\x08\0\0\0"):
    return udp(port, first + b"\0\0\x2a\0" + frame)


def geneve(body, protocol=ETHERNET, options=b""):
    return udp(6081, struct.pack(">BxH", len(options) // 4, protocol) + b"\0\0\x2a\0" + options + body)


def tagged(frame, tag):
    return frame[:12] + bytes.fromhex(tag) + frame[12:]


LABEL = b"\0\x01\x01\x40"
LONGEST_OPTIONS = b"\x01\x08\x01\x1f" + bytes(124) + b"\x01\x08\x02\x1e" + bytes(120)

FRAMES = {
    "erspan i": lambda frame: ipv4(*gre(0x88BE, frame)),
    "erspan ii": lambda frame: ipv4(*erspan_ii(frame)),
    "erspan ii over ipv6": lambda frame: ipv6(*erspan_ii(frame)),
    "erspan ii with checksum": lambda frame: ipv4(*erspan_ii(frame + b"FCS!")),
    "erspan iii": lambda frame: ipv4(*erspan_iii(frame)),
    "erspan iii with subheader": lambda frame: ipv4(*erspan_iii(frame, 1)),
    "gre": lambda frame: ipv4(*gre(ETHERNET, frame)),
    "gre with all fields": lambda frame: ipv6(*gre(ETHERNET, frame, 0xB000)),
    "nvgre": lambda frame: ipv4(*gre(ETHERNET, frame, 0x2000)),
    "gre in udp": lambda frame: ipv4(*udp(4754, gre(ETHERNET, frame)[1])),
    "vxlan": lambda frame: ipv4(*vxlan(frame)),
    "vxlan on linux": lambda frame: ipv6(*vxlan(frame, 8472)),
    "vxlan with group policy": lambda frame: ipv4(*vxlan(frame, first=b"\x88\x08\x12\x34")),
    "vxlan-gpe": lambda frame: ipv4(*vxlan(frame, 4790, b"\x0c\0\0\x03")),
    "nsh": lambda frame: ipv4(*vxlan(b"\x0f\xc6\x01\x03" + bytes(20) + frame, 4790, b"\x0c\0\0\x04")),
    "geneve": lambda frame: ipv4(*geneve(frame)),
    "geneve with options": lambda frame: tagged(ipv6(*geneve(frame, options=LONGEST_OPTIONS)), "81000001"),
    "tzsp": lambda frame: ipv4(*udp(37008, b"\x01\0\0\x01" + b"\0\x29\x02\x01\x01\x01" + frame)),
    "etherip": lambda frame: ipv4(97, b"\x30\0" + frame),
    "vn-tag": lambda frame: tagged(frame, "8926 80010002"),
    "vn-tag and vlan": lambda frame: tagged(frame, "8926 80010002 8100 0001"),
    "802.1br": lambda frame: tagged(frame, "893f 000100020000"),
    "security group tag": lambda frame: tagged(frame, "8909 010100010007"),
    "arista": lambda frame: tagged(frame, "d28b 0001 0010 0000000100000002"),
    "arista in 48 bits": lambda frame: tagged(frame, "d28b 0001 0020 000100000002"),
    "snap": lambda frame: tagged(frame, "05dc aaaa03000000"),
    "pbb": lambda frame: tagged(ethernet(0x88E7, b"\0\0\0\x01" + frame), "88a80001"),
    "fabricpath": lambda frame: ethernet(0x8903, b"\0\x60" + frame),
    "trill": lambda frame: ethernet(0x22F3, b"\0\x20\0\x01\0\x02" + frame),
    "pseudowire": lambda frame: ethernet(0x8847, b"\0\x02\0\x40" + LABEL + bytes(4) + frame),
    "pseudowire without control word": lambda frame: ipv4(137, LABEL + frame),
    "vlan inside and out": lambda frame: tagged(ipv4(*erspan_ii(tagged(frame, "81000002"))), "91000001"),
    "mpls outside": lambda frame: ethernet(0x8847, LABEL + ipv4(*vxlan(frame))[14:]),
    "vxlan in erspan": lambda frame: ipv4(*erspan_ii(ipv6(*vxlan(frame)))),
}
"""Each keeps the whole frame."""

PACKETS = {
    "ip in ip": lambda packet: ipv4(4 if packet[0] >> 4 == 4 else 41, packet),
    "ip in ipv6": lambda packet: ipv6(4 if packet[0] >> 4 == 4 else 41, packet),
    "gre": lambda packet: ipv4(*gre(0x0800 if packet[0] >> 4 == 4 else 0x86DD, packet, 0x2000)),
    "mpls in gre": lambda packet: ipv4(*gre(0x8847, LABEL + packet)),
    "wccp": lambda packet: ipv4(*gre(0x883E, bytes(4) + packet)),
    "erspan iii": lambda packet: ipv4(*erspan_iii(packet, 2 << 10)),
    "vxlan-gpe": lambda packet: ipv4(
        *vxlan(packet, 4790, b"\x0c\0\0" + bytes([1 if packet[0] >> 4 == 4 else 2]))
    ),
    "geneve": lambda packet: ipv4(*geneve(packet, 0x0800 if packet[0] >> 4 == 4 else 0x86DD)),
}
"""Each keeps the IP packet alone."""


def frames_of(capture):
    """The (time, frame) pairs of a capture that `wire.write_pcap` wrote."""
    at = 24
    while at < len(capture):
        seconds, microseconds, length = struct.unpack_from("<III", capture, at)
        yield seconds + microseconds / 1e6, capture[at + 16 : at + 16 + length]
        at += 16 + length
