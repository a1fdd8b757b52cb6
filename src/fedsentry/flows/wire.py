"""Build Ethernet frames and save them as a pcap file. Nothing here touches a network."""

import struct
from collections.abc import Iterable
from operator import itemgetter
from pathlib import Path
from typing import NamedTuple

from fedsentry.flows.addresses import pack
from fedsentry.flows.protocols import ICMP, TCP, UDP

Packet = tuple[float, bytes]
"""A time, in seconds since 1970, and a frame."""

_IPV4 = struct.Struct(">6s6sHHHIBBH4s4s")
_TCP = struct.Struct(">HHIIBBH4x")
_SHORTEST_FRAME = 60


class Host(NamedTuple):
    ip: bytes
    mac: bytes


def host(address: str) -> Host:
    """A host whose MAC address, a locally administered one, is made from its IPv4 address."""
    return Host(pack(address), b"\x02\x00" + pack(address))


def tcp(
    src: Host, dst: Host, ports: tuple[int, int], flags: int, numbers: tuple[int, int], size: int
) -> bytes:
    """A segment with these sequence and acknowledgement `numbers`, and `size` bytes of payload."""
    sequence, acknowledged = numbers
    header = _TCP.pack(*ports, sequence & 0xFFFFFFFF, acknowledged & 0xFFFFFFFF, 5 << 4, flags, 29_200)
    return _ipv4(src, dst, TCP, header + bytes(size))


def udp(src: Host, dst: Host, ports: tuple[int, int], size: int) -> bytes:
    return _ipv4(src, dst, UDP, struct.pack(">HHH2x", *ports, 8 + size) + bytes(size))


def echo(src: Host, dst: Host, reply: bool) -> bytes:
    return _ipv4(src, dst, ICMP, struct.pack(">B63x", 0 if reply else 8))


def arp(src: Host, dst: Host, reply: bool) -> bytes:
    to, target = (dst.mac, dst.mac) if reply else (b"\xff" * 6, bytes(6))
    header = struct.pack(">HHHBBH", 0x0806, 1, 0x0800, 6, 4, 2 if reply else 1)
    return to + src.mac + header + src.mac + src.ip + target + dst.ip


def _ipv4(src: Host, dst: Host, proto: int, body: bytes) -> bytes:
    # Checksums stay zero, as in a capture from a host whose network card fills them in.
    return (
        _IPV4.pack(dst.mac, src.mac, 0x0800, 0x4500, 20 + len(body), 0x4000, 64, proto, 0, src.ip, dst.ip)
        + body
    )


def write_pcap(path: str | Path, packets: Iterable[Packet]) -> None:
    """Save `packets` in order of time."""
    with Path(path).open("wb") as file:
        file.write(struct.pack("<IHH8xII", 0xA1B2C3D4, 2, 4, 65_535, 1))
        for time, frame in sorted(packets, key=itemgetter(0)):
            length = max(len(frame), _SHORTEST_FRAME)
            header = struct.pack("<IIII", *divmod(round(time * 1e6), 10**6), length, length)
            file.write(header + frame.ljust(length, b"\0"))
