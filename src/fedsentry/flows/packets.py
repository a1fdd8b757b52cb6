"""Decode the link, network and transport headers of many frames at once."""

from collections import Counter

import numpy as np

from fedsentry.flows import links, protocols
from fedsentry.flows.clock import Ints
from fedsentry.flows.containers import Frames, integers
from fedsentry.flows.links import NO_MAC, mac
from fedsentry.flows.protocols import ARP, FRAGMENT, ICMP, ICMP6, TCP, UDP
from fedsentry.flows.records import Mask, Records, concat, size, take
from fedsentry.flows.tunnels import Paths, open_tunnels

MOST_TUNNELS = 4
"""Mirror and tunnel headers inside one another."""

_HOP_BY_HOP, _ROUTING, _AUTHENTICATION, _OPTIONS = 0, 43, 51, 60
_MOST_EXTENSIONS = 8
# Where a packet lies, and what a later fragment is part of. Only tunnels need these.
_FOR_TUNNELS = ("body", "end", "ip_end", "carried")

_OTHER = "neither IP nor ARP"
_SHORT = "with short or malformed headers"
_SHORT_INSIDE = "cut short or malformed inside a mirror or tunnel header (keep 512 bytes of each packet)"
_UNKNOWN_INSIDE = "with an unknown payload in a mirror or tunnel header (mirror Ethernet or IP)"
_TOO_DEEP = f"inside more than {MOST_TUNNELS} mirror or tunnel headers"
_LATER_FRAGMENTS = "later fragments of mirrored or tunnelled packets (the first fragment stands for each)"
_LINK_NAMES = {
    9: "PPP",
    **dict.fromkeys((105, 119, 163), "Wi-Fi"),
    127: "Wi-Fi with radiotap",
    **dict.fromkeys((187, 201, 251, 254, 256), "Bluetooth"),
    **dict.fromkeys((189, 220, 249), "USB"),
    192: "PPI",
    **dict.fromkeys((195, 215, 230), "IEEE 802.15.4"),
    239: "NFLOG",
}


class Decoder:
    """Turns the frames of one capture into packets, and counts in `skipped` those that give none."""

    def __init__(self, skipped: Counter[str]) -> None:
        self._skipped = skipped
        self._paths = [Paths() for _ in range(MOST_TUNNELS + 1)]

    def decode(self, frames: Frames) -> Records:
        """Return the IP and ARP packets among `frames`, in order. Of a tunnel, that is the innermost packet.

        An address is two integers, `_high` and `_low`. An ARP packet's `flags` is its operation.
        """
        found = self._of_known_links(frames)
        parts = []
        for depth, paths in enumerate(self._paths):
            packets = self._network(frames.data, found, _SHORT_INSIDE if depth else _SHORT)
            found = {}
            if not packets:
                break
            tunnels, found = open_tunnels(frames.data, packets)
            is_wrapping = paths.later_fragments(packets, tunnels)
            self._skip(_LATER_FRAGMENTS, int(is_wrapping.sum()))
            is_wrapping[tunnels] = True
            packets = {name: column for name, column in packets.items() if name not in _FOR_TUNNELS}
            parts.append(take(packets, ~is_wrapping) if is_wrapping.any() else packets)
            if not len(tunnels):
                break
            is_unknown = (found["type"] == links.UNKNOWN) & (found["at"] < found["end"])
            self._skip(_UNKNOWN_INSIDE, int(is_unknown.sum()))
            found = take(found, ~is_unknown)
        self._skip(_TOO_DEEP, size(found))
        packets = _in_order(parts)
        packets.pop("frame", None)
        return packets

    def _of_known_links(self, frames: Frames) -> Records:
        found = links.first_headers(frames)
        is_known = np.isin(frames.link_type, links.LINK_TYPES, kind="table")
        for link_type, count in Counter(frames.link_type[~is_known].tolist()).items():
            self._skip(_unsupported(link_type), count)
        return found if is_known.all() else take(found, is_known)

    def _network(self, data: bytes, found: Records, if_short: str) -> Records:
        links.pass_links(data, found)
        has_body = found["at"] < found["end"]
        is_other = has_body.copy()
        parts = []
        for kind, decoder in ((links.IPV4, _ipv4), (links.IPV6, _ipv6), (links.ARP_TYPE, _arp)):
            chosen = has_body & (found["type"] == kind)
            if chosen.any():
                parts.append(decoder(data, take(found, chosen)))
                is_other &= ~chosen
        packets = _in_order(parts)
        others = int(is_other.sum())
        self._skip(_OTHER, others)
        self._skip(if_short, size(found) - others - size(packets))
        return packets

    def _skip(self, cause: str, count: int) -> None:
        if count:
            self._skipped[cause] += count


def _unsupported(link_type: int) -> str:
    if link_type < 0:
        return "from an interface that the capture does not declare"
    name = f"{link_type}, {_LINK_NAMES[link_type]}" if link_type in _LINK_NAMES else link_type
    return f"of the unsupported link type {name} (capture Ethernet or IP)"


def _in_order(parts: list[Records]) -> Records:
    packets = concat(parts)
    return take(packets, np.argsort(packets["frame"], kind="stable")) if len(parts) > 1 else packets


def _ipv4(data: bytes, found: Records) -> Records:
    at = found["at"]
    first, length = integers(data, at, "u1"), integers(data, at + 2, ">u2")
    header = (first & 15) * 4
    # A sender that leaves segmentation to its network card may leave the length to it too.
    length = np.where(length == 0, found["wire_end"] - at, length)
    zeros = np.zeros_like(at)
    carried = integers(data, at + 9, "u1")
    network = {
        "version": zeros + 4,
        "src_high": zeros,
        "src_low": integers(data, at + 12, ">u4"),
        "dst_high": zeros,
        "dst_low": integers(data, at + 16, ">u4"),
        "length": length,
        "proto": np.where(integers(data, at + 6, ">u2") & 0x1FFF, FRAGMENT, carried),
        "carried": carried,
    }
    return _transport(data, found, network, at + header, (first >> 4 == 4) & (header >= 20))


def _ipv6(data: bytes, found: Records) -> Records:
    at = found["at"]
    length = integers(data, at + 4, ">u2") + 40
    proto, body = integers(data, at + 6, "u1"), at + 40
    length = np.where((length == 40) & (proto == TCP), found["wire_end"] - at, length)
    carried = proto.copy()
    rows = np.arange(len(at))
    for _ in range(_MOST_EXTENSIONS):
        rows = rows[np.isin(proto[rows], (_HOP_BY_HOP, _ROUTING, FRAGMENT, _AUTHENTICATION, _OPTIONS))]
        if not len(rows):
            break
        kind, start = proto[rows], body[rows]
        words = integers(data, start + 1, "u1")
        body[rows] += np.select(
            [kind == FRAGMENT, kind == _AUTHENTICATION], [8, words * 4 + 8], words * 8 + 8
        )
        goes_on = (kind != FRAGMENT) | (integers(data, start + 2, ">u2") >> 3 == 0)
        carried[rows] = integers(data, start, "u1")
        rows = rows[goes_on]
        proto[rows] = carried[rows]
    network = {
        "version": np.full_like(at, 6),
        "src_high": integers(data, at + 8, ">i8"),
        "src_low": integers(data, at + 16, ">i8"),
        "dst_high": integers(data, at + 24, ">i8"),
        "dst_low": integers(data, at + 32, ">i8"),
        "length": length,
        "proto": proto,
        "carried": carried,
    }
    return _transport(data, found, network, body, integers(data, at, "u1") >> 4 == 6)


def _transport(data: bytes, found: Records, network: Records, at: Ints, sound: Mask) -> Records:
    proto = network["proto"]
    tcp, udp, icmp = proto == TCP, proto == UDP, (proto == ICMP) | (proto == ICMP6)
    ports = np.where(tcp | udp | icmp, integers(data, at, ">u4"), 0)
    src_port, dst_port = ports >> 16, ports & 0xFFFF
    for number, counterparts in protocols.COUNTERPARTS.items():
        rows = np.flatnonzero(proto == number)
        kind, code = np.divmod(src_port[rows], 256)
        src_port[rows] = kind
        dst_port[rows] = np.select(
            [kind == other for other in counterparts], list(counterparts.values()), code
        )
    control = np.where(tcp, integers(data, at + 12, ">u2"), 0)
    # Only as much of the transport header as is used here need have been captured.
    needed = np.select([tcp, udp | icmp], [14, 4])
    ip_end = found["at"] + network["length"]
    packets = {name: found[name] for name in ("frame", "time", "end", "src_mac", "dst_mac")} | network
    packets |= {
        "body": at,
        "ip_end": ip_end,
        "src_port": src_port,
        "dst_port": dst_port,
        "flags": control & 0xFF,
        "sequence": np.where(tcp, integers(data, at + 4, ">u4"), 0),
        "payload": np.maximum(ip_end - at - np.where(udp | icmp, 8, (control >> 12) * 4), 0),
    }
    sound &= at + needed <= np.minimum(found["end"], ip_end)
    return packets if sound.all() else take(packets, sound)


def _arp(data: bytes, found: Records) -> Records:
    at = found["at"]
    packets = dict.fromkeys(
        ("src_high", "dst_high", "src_port", "dst_port", "length", "payload", "sequence"), np.zeros_like(at)
    )
    packets |= dict.fromkeys(_FOR_TUNNELS, np.zeros_like(at))
    packets |= {
        "frame": found["frame"],
        "time": found["time"],
        "version": np.full_like(at, 4),
        "proto": np.full_like(at, ARP),
        "flags": integers(data, at + 6, ">u2"),
        "src_mac": mac(data, at + 8),
        "src_low": integers(data, at + 14, ">u4"),
        "dst_mac": np.full_like(at, NO_MAC),
        "dst_low": integers(data, at + 24, ">u4"),
    }
    maps_ipv4_to_mac = integers(data, at + 2, ">u4") == links.IPV4 << 16 | 0x0604
    return take(packets, maps_ipv4_to_mac & (at + 28 <= found["end"]))
