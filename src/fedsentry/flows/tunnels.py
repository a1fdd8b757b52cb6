"""Find the frame or packet inside a mirror or tunnel header, for many IP packets at once."""

from collections.abc import Callable

import numpy as np

from fedsentry.flows import links
from fedsentry.flows.clock import Ints
from fedsentry.flows.links import EITHER_IP, ETHERNET, IPV4, IPV6, MPLS, NSH, UNKNOWN, Headers, Next
from fedsentry.flows.protocols import FRAGMENT, UDP
from fedsentry.flows.records import Mask, Records, take

_NO_TUNNEL = -9
"""In place of an EtherType: the packet only shares a tunnel's port or protocol number."""
_UDP_HEADER = 8
_GRE_CHECKSUM, _GRE_ROUTING, _GRE_KEY, _GRE_SEQUENCE, _GRE_VERSION = 0x8000, 0x4000, 0x2000, 0x1000, 7
_ERSPAN, _ERSPAN_III, _WCCP, _PPTP = 0x88BE, 0x22EB, 0x883E, 0x880B
_MOST_TZSP_TAGS = 32
_MOST_PATHS = 4_096


def open_tunnels(data: bytes, packets: Records) -> tuple[Ints, Records]:
    """Return the rows of `packets` that are tunnels, and what they hold, as `links.first_headers` would.

    A packet whose tunnel header was not captured is taken for a tunnel, so that it is counted as cut short.
    """
    is_udp = packets["proto"] == UDP
    kinds = np.where(is_udp, packets["dst_port"] + _PORT, packets["proto"])
    rows = np.flatnonzero(np.isin(kinds, list(_TUNNELS), kind="table"))
    if not len(rows):
        return rows, {}
    found = {
        "frame": packets["frame"][rows],
        "time": packets["time"][rows],
        "at": packets["body"][rows] + _UDP_HEADER * is_udp[rows],
        "type": np.full_like(rows, _NO_TUNNEL),
        "end": np.minimum(packets["end"][rows], packets["ip_end"][rows]),
        "wire_end": packets["ip_end"][rows],
    }
    kinds = kinds[rows]
    for kind, (shortest, step) in _TUNNELS.items():
        # A scan sends empty packets to every port and protocol, and those are flows.
        chosen = np.flatnonzero((kinds == kind) & (found["at"] + shortest <= found["wire_end"]))
        if len(chosen):
            header = links.headers_of(data, found, chosen)
            length, following = step(header)
            is_cut = header.at + shortest > header.end
            found["at"][chosen] = np.where(is_cut, header.end, header.at + length)
            found["type"][chosen] = np.where(is_cut, UNKNOWN, following)
    is_tunnel = found["type"] != _NO_TUNNEL
    return rows[is_tunnel], take(found, is_tunnel)


class Paths:
    """The pairs of hosts between which a tunnel runs. Nothing else tells its later fragments from others."""

    def __init__(self) -> None:
        self._known: Ints = np.empty(0, np.int64)

    def later_fragments(self, packets: Records, tunnels: Ints) -> Mask:
        """Mark the later fragments of tunnel packets, given the rows of the packets that are `tunnels`."""
        is_later: Mask = packets["proto"] == FRAGMENT
        if not len(tunnels) and not is_later.any():
            return is_later
        paths = packets["carried"].copy()
        for name in ("src_high", "src_low", "dst_high", "dst_low"):
            paths = paths * 0x1E3779B97F4A7C15 + packets[name]
        # Only tunnels before a fragment count, so that the result does not depend on the batches.
        seen = np.concatenate([self._known, paths[tunnels]])
        since = np.concatenate([np.full_like(self._known, -1), tunnels])
        firsts = np.sort(np.unique(seen, return_index=True)[1])[:_MOST_PATHS]
        self._known = seen[firsts]
        first_row = dict(zip(self._known.tolist(), since[firsts].tolist(), strict=True))
        rows = np.flatnonzero(is_later & (packets["carried"] == UDP))
        follows = [
            first_row.get(path, row) < row
            for path, row in zip(paths[rows].tolist(), rows.tolist(), strict=True)
        ]
        is_later &= np.isin(packets["carried"], list(_TUNNELS), kind="table")
        is_later[rows] = follows
        return is_later


def _ip(version: int) -> Callable[[Headers], Next]:
    return lambda header: (0, np.where(header.read(0, 1) >> 4 == version, EITHER_IP, _NO_TUNNEL))


def _gre(header: Headers) -> Next:
    flags = header.read(0, 2)
    protocol = header.read(2, 2)
    length = np.full_like(flags, 4)
    for field in (_GRE_CHECKSUM, _GRE_KEY, _GRE_SEQUENCE):
        length += 4 * (flags & field > 0)
    inner = header._replace(at=header.at + length)
    # ERSPAN I has no sequence number, and no header of its own.
    is_erspan_i = (protocol == _ERSPAN) & (flags & _GRE_SEQUENCE == 0)
    cases: list[tuple[Mask, Next]] = [
        # PPTP is encrypted. Like any other VPN, it is a flow.
        (protocol == _PPTP, (0, _NO_TUNNEL)),
        (flags & (_GRE_ROUTING | _GRE_VERSION) > 0, (0, UNKNOWN)),
        (is_erspan_i, (0, ETHERNET)),
        ((protocol == _ERSPAN) | (protocol == _ERSPAN_III), _erspan(inner)),
        (protocol == _WCCP, (4 * (inner.read(0, 1) >> 4 != 4), EITHER_IP)),
        (links.is_read(protocol), (0, protocol)),
    ]
    conditions = [condition for condition, _ in cases]
    length += np.select(conditions, [more for _, (more, _) in cases])
    return length, np.select(conditions, [following for _, (_, following) in cases], UNKNOWN)


def _erspan(header: Headers) -> Next:
    version = header.read(0, 1) >> 4
    is_ii = version == 1
    is_iii = version == 2
    last_flags = header.read(10, 2)
    has_subheader = last_flags & 1
    frame_type = last_flags >> 10 & 0x1F
    length = np.select([is_ii, is_iii], [8, 12 + 8 * has_subheader])
    is_ethernet = is_ii | (is_iii & (frame_type == 0))
    return length, np.select([is_ethernet, is_iii & (frame_type == 2)], [ETHERNET, EITHER_IP], UNKNOWN)


def _gre_in_udp(header: Headers) -> Next:
    length, following = _gre(header)
    return length, np.where(following == UNKNOWN, _NO_TUNNEL, following)


def _vxlan(header: Headers) -> Next:
    first = header.read(0, 4)
    ends_in_zero = header.read(7, 1) == 0
    is_plain = (first == 0x0800_0000) & ends_in_zero
    is_gpe = (first & 0xFCFF_FF00 == 0x0C00_0000) & ends_in_zero
    # Vendors put their own marks in the reserved bits. The frame inside then has to give the proof.
    is_marked = (first & 0x0800_0000 > 0) & links.is_read(header.read(20, 2))
    following = links.numbered_protocol(first & 0xFF)
    return 8, np.select([is_gpe, is_plain | is_marked], [following, ETHERNET], _NO_TUNNEL)


def _geneve(header: Headers) -> Next:
    first = header.read(0, 2)
    protocol = header.read(2, 2)
    has_reserved_bits = (first & 0xC03F > 0) | (header.read(7, 1) > 0)
    is_geneve = ~has_reserved_bits & np.isin(protocol, (ETHERNET, IPV4, IPV6, MPLS, NSH))
    option_words = first >> 8
    return 8 + 4 * option_words, np.where(is_geneve, protocol, _NO_TUNNEL)


def _tzsp(header: Headers) -> Next:
    padding, last_tag = 0, 1
    ethernet, wifi = 1, (18, 119, 127)
    length = np.full_like(header.at, 4)
    has_ended = np.zeros(len(length), np.bool_)
    for _ in range(_MOST_TZSP_TAGS):
        tag = header.read(length, 1)
        size = np.where((tag == padding) | (tag == last_tag), 1, 2 + header.read(length + 1, 1))
        length += size * ~has_ended
        has_ended |= tag == last_tag
        if has_ended.all():
            break
    # Version 1, and a packet that was received or is to be sent.
    is_tzsp = header.read(0, 2) >> 1 == 0x80
    link = header.read(2, 2)
    is_known = is_tzsp & ((link == ethernet) | np.isin(link, wifi))
    return length, np.select([~is_known, has_ended & (link == ethernet)], [_NO_TUNNEL, ETHERNET], UNKNOWN)


_PORT = 1_000
"""Added to a UDP port, to set it apart from IP's protocol numbers."""
# Each with the fewest bytes that it can be told by.
_TUNNELS: dict[int, tuple[int, Callable[[Headers], Next]]] = {
    4: (20, _ip(4)),
    41: (40, _ip(6)),
    47: (4, _gre),
    97: (16, lambda _: (2, ETHERNET)),  # EtherIP
    137: (24, lambda _: (0, MPLS)),
    _PORT + 4754: (4, _gre_in_udp),
    **dict.fromkeys((_PORT + 4789, _PORT + 4790, _PORT + 8472), (8, _vxlan)),
    _PORT + 6081: (8, _geneve),
    _PORT + 37008: (5, _tzsp),
}
