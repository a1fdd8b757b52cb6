"""Decode the link, network and transport headers of many frames at once."""

from collections import Counter

import numpy as np

from fedsentry.flows import protocols
from fedsentry.flows.clock import Ints
from fedsentry.flows.containers import Frames, integers
from fedsentry.flows.protocols import ARP, ICMP, ICMP6, TCP, UDP
from fedsentry.flows.records import Mask, Records, concat, take

NO_MAC = -1

_IPV4, _IPV6, _ARP = 0x0800, 0x86DD, 0x0806
_VLAN, _MPLS, _PPPOE = (0x8100, 0x88A8, 0x9100), (0x8847, 0x8848), 0x8864
_BY_VERSION = -1
"""In place of an EtherType: the IP header's first four bits tell."""
_ETHERNET = 1
# The length of each link type's header, and the offset of its EtherType if it has one.
_LINKS: dict[int, tuple[int, int | None]] = {
    _ETHERNET: (14, 12),
    113: (16, 14),  # Linux SLL
    276: (20, 0),  # Linux SLL2
    **dict.fromkeys((0, 108), (4, None)),  # BSD loopback
    **dict.fromkeys((12, 14, 101, 228, 229), (0, None)),  # raw IP
}
_HOP_BY_HOP, _ROUTING, _FRAGMENT, _AUTHENTICATION, _OPTIONS = 0, 43, 44, 51, 60
_MOST_LAYERS = 8


def decode(frames: Frames, skipped: Counter[str]) -> Records:
    """Return the IP and ARP packets among `frames`, in order, and count the others in `skipped`.

    An address is two integers, `_high` and `_low`. An ARP packet's `flags` is its operation.
    """
    data = frames.data
    at, ether_type = _network_start(frames)
    known_link = np.isin(frames.link_type, list(_LINKS))
    has_body = known_link & (at < frames.end)
    ethernet = frames.link_type == _ETHERNET
    found = {
        "frame": np.arange(len(at)),
        "time": frames.time,
        "at": at,
        "end": frames.end,
        "wire_end": frames.start + frames.wire_length,
        "src_mac": np.where(ethernet, _mac(data, frames.start + 6), NO_MAC),
        "dst_mac": np.where(ethernet, _mac(data, frames.start), NO_MAC),
    }
    parts, tried = [], 0
    for kind, decoder in ((_IPV4, _ipv4), (_IPV6, _ipv6), (_ARP, _arp)):
        if count := int((chosen := has_body & (ether_type == kind)).sum()):
            parts.append(decoder(data, take(found, chosen)))
            tried += count
    packets = concat(parts)
    if len(parts) > 1:
        packets = take(packets, np.argsort(packets["frame"], kind="stable"))
    packets.pop("frame", None)
    reasons = {
        "of an unsupported link type": int((~known_link).sum()),
        "neither IP nor ARP": int(has_body.sum()) - tried,
        "with short or malformed headers": int((known_link & ~has_body).sum())
        + tried
        - len(packets.get("time", ())),
    }
    skipped.update({reason: count for reason, count in reasons.items() if count})
    return packets


def _network_start(frames: Frames) -> tuple[Ints, Ints]:
    data, at = frames.data, frames.start.copy()
    ether_type = np.zeros_like(at)
    for link_type, (length, type_at) in _LINKS.items():
        rows = np.flatnonzero(frames.link_type == link_type)
        ether_type[rows] = _BY_VERSION if type_at is None else integers(data, at[rows] + type_at, ">u2")
        at[rows] += length
    for _ in range(_MOST_LAYERS):
        vlan, mpls = (np.flatnonzero(np.isin(ether_type, kinds)) for kinds in (_VLAN, _MPLS))
        if not len(vlan) + len(mpls):
            break
        ether_type[vlan] = integers(data, at[vlan] + 2, ">u2")
        ether_type[mpls[integers(data, at[mpls] + 2, "u1") & 1 == 1]] = _BY_VERSION
        at[vlan] += 4
        at[mpls] += 4
    rows = np.flatnonzero(ether_type == _PPPOE)
    ether_type[rows] = np.where(np.isin(integers(data, at[rows] + 6, ">u2"), (0x21, 0x57)), _BY_VERSION, 0)
    at[rows] += 8
    rows = np.flatnonzero(ether_type == _BY_VERSION)
    version = integers(data, at[rows], "u1") >> 4
    ether_type[rows] = np.select([version == 4, version == 6], [_IPV4, _IPV6])
    return at, ether_type


def _ipv4(data: bytes, found: Records) -> Records:
    at = found["at"]
    first, length = integers(data, at, "u1"), integers(data, at + 2, ">u2")
    header = (first & 15) * 4
    # A sender that leaves segmentation to its network card may leave the length to it too.
    length = np.where(length == 0, found["wire_end"] - at, length)
    zeros = np.zeros_like(at)
    network = {
        "version": zeros + 4,
        "src_high": zeros,
        "src_low": integers(data, at + 12, ">u4"),
        "dst_high": zeros,
        "dst_low": integers(data, at + 16, ">u4"),
        "length": length,
        "proto": np.where(integers(data, at + 6, ">u2") & 0x1FFF, _FRAGMENT, integers(data, at + 9, "u1")),
    }
    return _transport(data, found, network, at + header, (first >> 4 == 4) & (header >= 20))


def _ipv6(data: bytes, found: Records) -> Records:
    at = found["at"]
    length = integers(data, at + 4, ">u2") + 40
    proto, body = integers(data, at + 6, "u1"), at + 40
    length = np.where((length == 40) & (proto == TCP), found["wire_end"] - at, length)
    rows = np.arange(len(at))
    for _ in range(_MOST_LAYERS):
        rows = rows[np.isin(proto[rows], (_HOP_BY_HOP, _ROUTING, _FRAGMENT, _AUTHENTICATION, _OPTIONS))]
        if not len(rows):
            break
        kind, start = proto[rows], body[rows]
        words = integers(data, start + 1, "u1")
        body[rows] += np.select(
            [kind == _FRAGMENT, kind == _AUTHENTICATION], [8, words * 4 + 8], words * 8 + 8
        )
        goes_on = (kind != _FRAGMENT) | (integers(data, start + 2, ">u2") >> 3 == 0)
        rows = rows[goes_on]
        proto[rows] = integers(data, start[goes_on], "u1")
    network = {
        "version": np.full_like(at, 6),
        "src_high": integers(data, at + 8, ">i8"),
        "src_low": integers(data, at + 16, ">i8"),
        "dst_high": integers(data, at + 24, ">i8"),
        "dst_low": integers(data, at + 32, ">i8"),
        "length": length,
        "proto": proto,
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
    packets = {name: found[name] for name in ("frame", "time", "src_mac", "dst_mac")} | network
    packets |= {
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
    packets |= {
        "frame": found["frame"],
        "time": found["time"],
        "version": np.full_like(at, 4),
        "proto": np.full_like(at, ARP),
        "flags": integers(data, at + 6, ">u2"),
        "src_mac": _mac(data, at + 8),
        "src_low": integers(data, at + 14, ">u4"),
        "dst_mac": np.full_like(at, NO_MAC),
        "dst_low": integers(data, at + 24, ">u4"),
    }
    maps_ipv4_to_mac = integers(data, at + 2, ">u4") == _IPV4 << 16 | 0x0604
    return take(packets, maps_ipv4_to_mac & (at + 28 <= found["end"]))


def _mac(data: bytes, at: Ints) -> Ints:
    return integers(data, at, ">u2") << 32 | integers(data, at + 2, ">u4")
