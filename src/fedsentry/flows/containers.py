"""Find the frames in a pcap or pcapng stream.

Python only steps from record to record; the fields are then read by column. Libraries that build an
object for each packet take longer for this step than the rest of the flow table needs.
"""

import struct
from collections.abc import Generator, Iterator
from typing import NamedTuple

import numpy as np

from fedsentry.flows.clock import LATEST_SECOND, SECOND, Ints

LONGEST_RECORD = 16 << 20

# Each magic number gives the byte order and the nanoseconds in a tick.
_PCAP = {
    b"\xd4\xc3\xb2\xa1": ("<", 1_000),
    b"\xa1\xb2\xc3\xd4": (">", 1_000),
    b"\x4d\x3c\xb2\xa1": ("<", 1),
    b"\xa1\xb2\x3c\x4d": (">", 1),
}
_PCAPNG = b"\x0a\x0d\x0d\x0a"
_PCAPNG_ORDER = {b"\x4d\x3c\x2b\x1a": "<", b"\x1a\x2b\x3c\x4d": ">"}
_SECTION, _INTERFACE, _OLD_PACKET, _SIMPLE_PACKET, _PACKET = 0x0A0D0D0A, 1, 2, 3, 6
_SHORTEST_BLOCK = {_SECTION: 28, _INTERFACE: 20, _OLD_PACKET: 32, _SIMPLE_PACKET: 16, _PACKET: 32}
_TIME_RESOLUTION, _TIME_OFFSET = 9, 14
_MOST_INTERFACES = 4_096


class DamagedCaptureError(Exception):
    """The next record cannot be found."""


class Frames(NamedTuple):
    """Where some frames lie in `data`."""

    data: bytes
    start: Ints
    end: Ints
    wire_length: Ints
    time: Ints
    link_type: Ints


def is_capture(head: bytes) -> bool:
    return head[:4] in _PCAP or (head[:4] == _PCAPNG and head[8:12] in _PCAPNG_ORDER)


def integers(data: bytes, at: Ints, kind: str) -> Ints:
    """Read an integer of NumPy type `kind` at each offset. Offsets past the end give arbitrary values."""
    dtype = np.dtype(kind)
    count = len(data) - dtype.itemsize + 1
    at_every_byte = np.ndarray((count,), dtype, data, strides=(1,))
    values: Ints = at_every_byte[np.minimum(at, count - 1)].astype(np.int64)
    return values


class Container:
    """Splits successive blocks of a capture into frames."""

    def __init__(self) -> None:
        self.rest = b""
        """The start of a record that is not whole yet."""
        self._format: _Pcap | _Pcapng | None = None

    def feed(self, block: bytes) -> Iterator[Frames]:
        data = self.rest + block
        if self._format is None:
            self._format = _Pcap() if data[:4] in _PCAP else _Pcapng()
        used = yield from self._format.walk(data)
        self.rest = data[used:]


class _Pcap:
    def __init__(self) -> None:
        self._order, self._tick, self._link_type = "<", 0, 0

    def walk(self, data: bytes) -> Generator[Frames, None, int]:
        at, size = 0, len(data)
        while True:
            # A rotated or concatenated capture has a file header in mid-stream.
            if data[at : at + 4] in _PCAP:
                if at + 24 > size:
                    return at
                self._order, self._tick = _PCAP[data[at : at + 4]]
                self._link_type = struct.unpack_from(self._order + "I", data, at + 20)[0] & 0xFFFF
                at += 24
                continue
            header = struct.Struct(self._order + "I4xI").unpack_from
            magics = {int.from_bytes(magic, "little") for magic in _PCAP}
            starts = []
            length = 0
            last_start = size - 16
            # This loop runs for every packet, so a record that the data cuts short is noticed after it.
            while at <= last_start:
                seconds, length = header(data, at)
                if length > LONGEST_RECORD or seconds in magics:
                    break
                starts.append(at)
                at += 16 + length
            if at > size:
                at = starts.pop()
            if starts:
                yield self._frames(data, np.fromiter(starts, np.int64, len(starts)))
            if data[at : at + 4] not in _PCAP:
                if length > LONGEST_RECORD:
                    raise DamagedCaptureError(f"a packet claims {length:,} bytes")
                return at

    def _frames(self, data: bytes, at: Ints) -> Frames:
        seconds, ticks, length, wire_length = (
            integers(data, at + 4 * i, self._order + "u4") for i in range(4)
        )
        time = seconds * SECOND + ticks * self._tick
        return Frames(data, at + 16, at + 16 + length, wire_length, time, np.full(len(at), self._link_type))


class _Pcapng:
    def __init__(self) -> None:
        self._order = "<"
        self._interfaces: list[tuple[int, int, int]] = []
        """The link type, ticks a second and time offset of each."""
        self._last_time = 0

    def walk(self, data: bytes) -> Generator[Frames, None, int]:
        at, size = 0, len(data)
        while at + 12 <= size:
            if data[at : at + 4] == _PCAPNG:
                if data[at + 8 : at + 12] not in _PCAPNG_ORDER:
                    raise DamagedCaptureError("a section has no byte order")
                self._order, self._interfaces = _PCAPNG_ORDER[data[at + 8 : at + 12]], []
            header = struct.Struct(self._order + "II").unpack_from
            kind, length = header(data, at)
            if length % 4 or not _SHORTEST_BLOCK.get(kind, 12) <= length <= LONGEST_RECORD:
                raise DamagedCaptureError(f"a block claims {length:,} bytes")
            if at + length > size:
                break
            if kind in (_PACKET, _OLD_PACKET, _SIMPLE_PACKET):
                starts, run_kind, shortest = [], kind, _SHORTEST_BLOCK[kind]
                while (
                    kind == run_kind
                    and shortest <= length <= min(size - at, LONGEST_RECORD)
                    and not length % 4
                ):
                    starts.append(at)
                    at += length
                    if at + 12 > size:
                        break
                    kind, length = header(data, at)
                yield self._frames(data, np.array(starts), run_kind)
                continue
            if kind == _INTERFACE:
                self._add_interface(data[at + 8 : at + length - 4])
            at += length
        return at

    def _add_interface(self, body: bytes) -> None:
        if len(self._interfaces) == _MOST_INTERFACES:
            raise DamagedCaptureError(f"it has over {_MOST_INTERFACES:,} interfaces")
        ticks, offset, at = 10**6, 0, 8
        while at + 4 <= len(body):
            code, length = struct.unpack_from(self._order + "HH", body, at)
            value = body[at + 4 : at + 4 + length]
            if code == _TIME_RESOLUTION and value:
                ticks = 2 ** (value[0] & 0x7F) if value[0] & 0x80 else 10 ** value[0]
            elif code == _TIME_OFFSET and len(value) == 8:
                (offset,) = struct.unpack(self._order + "q", value)
            at += 4 + length + -length % 4
        if ticks >= 1 << 63:
            raise DamagedCaptureError("an interface has an impossible time resolution")
        self._interfaces.append((struct.unpack_from(self._order + "H", body)[0], ticks, offset))

    def _frames(self, data: bytes, at: Ints, kind: int) -> Frames:
        def field(offset: int, size: int = 4) -> Ints:
            return integers(data, at + offset, f"{self._order}u{size}")

        simple = kind == _SIMPLE_PACKET
        interface = np.zeros_like(at) if simple else field(8, 4 if kind == _PACKET else 2)
        # A packet from an undeclared interface gets a link type that nothing decodes.
        interfaces = np.array([*self._interfaces, (-1, 10**6, 0)])
        link_type, per_second, offset = interfaces[np.minimum(interface, len(self._interfaces))].T
        if simple:
            start, length, wire_length = at + 12, field(8), field(8)
            time = np.full(len(at), self._last_time)
        else:
            start, length, wire_length = at + 28, field(20), field(24)
            seconds, ticks = np.divmod(field(12) << 32 | field(16), per_second)
            fraction = (ticks * (SECOND / per_second)).round().astype(np.int64)
            time = (seconds + offset).clip(0, LATEST_SECOND) * SECOND + fraction
            self._last_time = int(time[-1])
        return Frames(
            data, start, np.minimum(start + length, at + field(4) - 4), wire_length, time, link_type
        )
