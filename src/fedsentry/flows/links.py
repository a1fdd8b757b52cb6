"""Step over the link headers and tags in front of an IP or ARP packet, for many frames at once."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fedsentry.flows.clock import Ints
from fedsentry.flows.containers import Frames, integers
from fedsentry.flows.records import Mask, Records

NO_MAC = -1

IPV4, IPV6, ARP_TYPE, ETHERNET, MPLS, NSH = 0x0800, 0x86DD, 0x0806, 0x6558, 0x8847, 0x894F
"""EtherTypes, by which every header here says what follows it."""
EITHER_IP, UNKNOWN, _LLC = -1, -2, -3
"""In place of an EtherType: the IP header's first four bits tell; nothing that is read; IEEE 802.2."""

# The length of each link type's header, and the offset of its EtherType if it has one.
_LINKS: dict[int, tuple[int, int | None]] = {
    113: (16, 14),  # Linux SLL
    276: (20, 0),  # Linux SLL2
    **dict.fromkeys((0, 108), (4, None)),  # BSD loopback
    **dict.fromkeys((12, 14, 101, 228, 229), (0, None)),  # raw IP
}
_ETHERNET_LINK = 1
LINK_TYPES = (_ETHERNET_LINK, *_LINKS)
_MOST_HEADERS = 16
_LONGEST_LLC_FRAME = 1_500


class Headers(NamedTuple):
    """One header in each of some frames: where it starts, and where the frame's captured bytes end."""

    data: bytes
    at: Ints
    end: Ints
    wire_end: Ints
    """Where the frame would end if all of it had been captured."""

    def read(self, offset: int | Ints, size: int) -> Ints:
        """The number of `size` bytes at `offset` in each header; 0 where it was not captured."""
        at = self.at + offset
        return integers(self.data, at, f">u{size}") * (at + size <= self.end)


Next = tuple[Ints | int, Ints | int]
"""The length of a header, and the EtherType of what follows it."""


def headers_of(data: bytes, found: Records, rows: Ints) -> Headers:
    """The headers at which these `rows` of `found` stand."""
    return Headers(data, found["at"][rows], found["end"][rows], found["wire_end"][rows])


def first_headers(frames: Frames) -> Records:
    """Describe each frame by the place `at` and the `type` of its first header after the capture's own."""
    found = {
        "frame": np.arange(len(frames.start)),
        "time": frames.time,
        "link_type": frames.link_type,
        "at": frames.start.copy(),
        "type": np.full_like(frames.start, ETHERNET),
        "end": frames.end,
        "wire_end": frames.start + frames.wire_length,
    }
    for link_type, (length, type_at) in _LINKS.items():
        rows = np.flatnonzero(frames.link_type == link_type)
        if len(rows):
            header = headers_of(frames.data, found, rows)
            found["type"][rows] = EITHER_IP if type_at is None else header.read(type_at, 2)
            found["at"][rows] += length
    return found


def pass_links(data: bytes, found: Records) -> None:
    """Move `at` and `type` on to the network header, and add the innermost Ethernet header's addresses."""
    found["src_mac"] = np.full_like(found["at"], NO_MAC)
    found["dst_mac"] = np.full_like(found["at"], NO_MAC)
    rows = np.arange(len(found["at"]))
    for _ in range(_MOST_HEADERS):
        rows = rows[np.isin(found["type"][rows], list(_HEADERS), kind="table")]
        if not len(rows):
            return
        types = found["type"][rows]
        for kind, step in _HEADERS.items():
            chosen = rows[types == kind]
            if not len(chosen):
                continue
            header = headers_of(data, found, chosen)
            if kind == ETHERNET:
                found["dst_mac"][chosen] = mac(data, header.at)
                found["src_mac"][chosen] = mac(data, header.at + 6)
            length, following = step(header)
            found["at"][chosen] = header.at + length
            found["type"][chosen] = following


def mac(data: bytes, at: Ints) -> Ints:
    """Read a MAC address at each offset."""
    return integers(data, at, ">u2") << 32 | integers(data, at + 2, ">u4")


def is_read(ether_type: Ints) -> Mask:
    """Mark the EtherTypes that may lead to a flow."""
    return np.isin(ether_type, [IPV4, IPV6, ARP_TYPE, *_HEADERS], kind="table")


def numbered_protocol(number: Ints) -> Ints:
    """The EtherType for a "next protocol" of VXLAN-GPE or NSH."""
    types = np.array([UNKNOWN, IPV4, IPV6, ETHERNET, NSH, MPLS, UNKNOWN])
    return types[np.minimum(number, len(types) - 1)]


def _ending_in_type(length: int) -> Callable[[Headers], Next]:
    def step(header: Headers) -> Next:
        following = header.read(length - 2, 2)
        return length, np.where(following <= _LONGEST_LLC_FRAME, _LLC, following)

    return step


def _llc(header: Headers) -> Next:
    is_snap = (header.read(0, 4) == 0xAAAA0300) & (header.read(4, 2) == 0)
    return 8 * is_snap, np.where(is_snap, header.read(6, 2), UNKNOWN)


def _either_ip(header: Headers) -> Next:
    version = header.read(0, 1) >> 4
    return 0, np.select([version == 4, version == 6], [IPV4, IPV6], UNKNOWN)


def _mpls(header: Headers) -> Next:
    """Nothing says what follows the last label: IP, or a pseudowire with or without a control word."""
    is_last = header.read(2, 1) & 1 == 1
    version = header.read(4, 1) >> 4
    ip_length = np.select([version == 4, version == 6], [header.read(6, 2), header.read(8, 2) + 40])
    # An Ethernet address may begin as IP does, but hardly goes on to give the length, less any padding.
    spare = header.wire_end - header.at - 4 - ip_length
    is_ip = (ip_length > 0) & (spare >= 0) & (spare < 32)
    # ARP names IPv4 just where the EtherType would be after a control word.
    is_arp = header.read(16, 4) == ARP_TYPE << 16 | 1
    has_control_word = is_last & (version == 0) & is_read(header.read(20, 2)) & ~is_arp
    is_ethernet = has_control_word | (~is_ip & is_read(header.read(16, 2)))
    return 4 + 4 * has_control_word, np.select([~is_last, is_ethernet], [MPLS, ETHERNET], EITHER_IP)


def _pppoe(header: Headers) -> Next:
    return 8, np.where(np.isin(header.read(6, 2), (0x21, 0x57)), EITHER_IP, UNKNOWN)


def _arista_timestamp(header: Headers) -> Next:
    has_48_bits = header.read(2, 2) & 0xF0 == 0x20
    length = np.where(has_48_bits, 12, 14)
    return length, header.read(length - 2, 2)


def _trill(header: Headers) -> Next:
    option_words = header.read(0, 2) >> 6 & 0x1F
    return 6 + 4 * option_words, ETHERNET


def _nsh(header: Headers) -> Next:
    return 4 * (header.read(1, 1) & 0x3F), numbered_protocol(header.read(3, 1))


_HEADERS: dict[int, Callable[[Headers], Next]] = {
    ETHERNET: _ending_in_type(14),
    **dict.fromkeys((0x8100, 0x88A8, 0x9100, 0x9200), _ending_in_type(4)),  # VLAN
    0x8926: _ending_in_type(6),  # VN-Tag
    0x893F: _ending_in_type(8),  # 802.1BR
    0x8909: _ending_in_type(8),  # Cisco's security group tag
    0x88E7: lambda _: (4, ETHERNET),  # provider backbone bridge
    0x8903: lambda _: (2, ETHERNET),  # FabricPath
    0x22F3: _trill,
    0xD28B: _arista_timestamp,
    0x8864: _pppoe,
    **dict.fromkeys((MPLS, 0x8848), _mpls),
    NSH: _nsh,
    _LLC: _llc,
    EITHER_IP: _either_ip,
}
