"""Open an input through its compression, which is told by content."""

import bz2
import gzip
import io
import lzma
import re
import sys
import tempfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any

import polars as pl

from fedsentry import flows
from fedsentry.errors import FedsentryError
from fedsentry.flows.blocks import HEAD_BYTES
from fedsentry.traffic.archives import Archive, archive_around, archive_at, is_zip, zipfile
from fedsentry.traffic.expansion import ROW_BYTES
from fedsentry.traffic.stream import Reading
from fedsentry.traffic.text import count_of

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

MOST_LAYERS = 3
# Also zstd's own limit.
LARGEST_WINDOW = 128 << 20

_XZ = rb"\xfd7zXZ\0"
_OPENERS: dict[bytes, Callable[[Any], Any]] = {
    rb"\x1f\x8b": gzip.open,
    rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18": zstd.open,
    _XZ: lzma.open,
    rb"BZh[1-9](1AY&SY|\x17rE8P)": bz2.open,
}
_DAMAGE = (zlib.error, lzma.LZMAError, zstd.ZstdError, zipfile.BadZipFile, NotImplementedError, UnicodeError)
_BYTES_A_READ = 1 << 20


class Input:
    """The bytes of a file or a stream with every layer of packing taken off, and how far they expand."""

    def __init__(self, data: Path | flows.Stream, name: str, reading: Reading, stack: ExitStack) -> None:
        """`stack` closes what is opened."""
        self._name = name
        self._reading = reading
        self._stack = stack
        self._counted = 0
        self._packed_share = 1.0
        self.file: Path | None = None
        """The regular file that holds exactly these bytes, if there is one."""
        self.is_packed = False
        self._is_followed = isinstance(data, flows.Follower)
        self.source = self._stored = self._open(data) if isinstance(data, Path) else self._blocks(data)
        layers = 0
        while is_packed(self.source.head()):
            layers += 1
            if layers > MOST_LAYERS:
                raise FedsentryError(f"{name} is packed over {MOST_LAYERS} times. Unpack it first.")
            self.source = self._unpacked()
            self.file = None

    def count(self, *, unpacked: int = 0, held: int = 0) -> None:
        """Refuse the input if it has expanded too far. Where rows are not kept, any size will do."""
        if self._reading.strict:
            self._count(unpacked, held)

    def seekable_file(self) -> Path:
        """These bytes as a file, for the formats that are read from their end."""
        if self.file is None:
            self._check_not_followed()
            copy = self._stack.enter_context(tempfile.NamedTemporaryFile())  # noqa: SIM115
            while block := self.source.read(_BYTES_A_READ):
                copy.write(block)
                # A copy takes room on the disk even where no rows are kept, and unpacking counts nothing.
                self._count(0 if self._reading.strict else len(block), 0)
            copy.flush()
            return Path(copy.name)
        self._reading.expansion.add(self._name, stored=self.file.stat().st_size)
        return self.file

    def _count(self, unpacked: int, held: int) -> None:
        stored = (self._stored.bytes_read - self._counted) * self._packed_share
        self._counted = self._stored.bytes_read
        self._reading.expansion.add(self._name, stored=stored, unpacked=unpacked, held=held)

    def _check_not_followed(self) -> None:
        if self._is_followed:
            raise FedsentryError(
                f"Cannot follow {self._name}: it is compressed, and so is not written line by line. "
                "Follow the live log, or read this file without --follow."
            )

    def _blocks(self, stream: flows.Stream) -> flows.Blocks:
        reading = self._reading
        return flows.Blocks(stream, self._name, reading.tally, reading.strict, reading.stop)

    def _open(self, path: Path) -> flows.Blocks:
        around = archive_around(path)
        if around:
            return self._member(archive_at(around), path.relative_to(around))
        self.file = path if path.is_file() else None
        return self._blocks(self._stack.enter_context(path.open("rb")))

    def _member(self, archive: Archive, path: Path | None) -> flows.Blocks:
        member, share = archive.open(path)
        self._packed_share *= share
        self._counted = 0
        self.is_packed = True
        self._stored = self._blocks(_Unpacked(self._stack.enter_context(member), None, self))
        return self._stored

    def _unpacked(self) -> flows.Blocks:
        self._check_not_followed()
        head = self.source.head()
        opener = _opener_for(head)
        if opener is None:
            return self._member(Archive(self.file or self.seekable_file(), self._name), None)
        if _xz_window(head) > LARGEST_WINDOW:
            raise FedsentryError(
                f"{self._name} takes a window of over {LARGEST_WINDOW >> 20} MB to unpack. Unpack it first."
            )
        self.is_packed = True
        packed = _Packed(self.source)
        return self._blocks(_Unpacked(self._stack.enter_context(opener(packed)), packed, self))


@contextmanager
def opened(data: Path | flows.Stream, name: str, reading: Reading) -> Iterator[Input]:
    """Open `data`. Within the block, a library's complaint about it becomes a message for the user."""
    with explained(name), ExitStack() as stack:
        yield Input(data, name, reading, stack)


@contextmanager
def explained(name: str) -> Iterator[None]:
    """Turn a library's complaint about the input `name` into a message for the user."""
    try:
        yield
    except (OSError, EOFError, *_DAMAGE, pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        reason = str(getattr(error, "strerror", None) or error).partition("\n")[0]
        raise FedsentryError(f"Cannot read {name}: {reason}. Check that it is whole and readable.") from None


def is_packed(head: bytes) -> bool:
    """Whether these are the first bytes of a compressed file or a zip archive."""
    return is_zip(head) or _opener_for(head) is not None


def _opener_for(head: bytes) -> Callable[[Any], Any] | None:
    return next((opener for magic, opener in _OPENERS.items() if re.match(magic, head)), None)


def _xz_window(head: bytes) -> int:
    """The size of dictionary that an xz file's first block asks for. `lzma.open` sets it no limit."""
    found = re.match(_XZ + rb".{8,40}?\x21\x01([\0-\x28])", head, re.DOTALL)
    return (2 | found[1][0] & 1) << (found[1][0] // 2 + 11) if found else 0


class _Packed(io.RawIOBase):
    """Blocks as the file that a decoder reads."""

    def __init__(self, source: flows.Blocks) -> None:
        self._source = source
        self._block = io.BytesIO()
        self.ended = False

    def read(self, size: int = -1, /) -> bytes:
        data = self._block.read(size)
        while len(data) < size and (block := self._source.read(HEAD_BYTES)):
            self._block = io.BytesIO(block)
            data += self._block.read(size - len(data))
        self.ended = not data
        return data


class _Unpacked:
    """A decoder's output as a stream that never stalls."""

    def __init__(self, decoder: IO[bytes], packed: _Packed | None, input_: Input) -> None:
        self._decoder: Any = decoder
        self._packed = packed
        self._input = input_

    def ready(self, seconds: float) -> bool:
        return True

    def read1(self, size: int = _BYTES_A_READ, /) -> bytes:
        try:
            data: bytes = self._decoder.read1(min(size, _BYTES_A_READ))
        except _DAMAGE as error:
            raise OSError(error) from error
        # The decoders of xz and bzip2 stop without a word at a second stream whose start is damaged.
        if not data and self._packed and not self._packed.ended:
            raise OSError("it is damaged after its first part")
        self._input.count(unpacked=len(data) + ROW_BYTES * count_of(b"\n", data))
        return data
