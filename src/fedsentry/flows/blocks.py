"""Read a stream in large blocks without holding back what has already arrived."""

import re
import select
import time
from threading import Event
from typing import Protocol

from fedsentry.errors import FedsentryError
from fedsentry.flows.tally import Tally

BLOCK_BYTES = 8 << 20
HEAD_BYTES = 1 << 16
# Enough of a binary format to tell which, a JSON line, Zeek's line of fields, or a header and a row.
_FIRST_RECORD = re.compile(rb"\0[\0-\xff]{12}|^(\{.|#fields\t).*\n|^[^#\n].*\n[^#\n].*\n", re.MULTILINE)
_GATHER_SECONDS = 0.25
# Long enough for the writer of a full pipe to be scheduled again.
_REFILL_SECONDS = 0.01


class Stream(Protocol):
    """Bytes. A stream that can stall should also have `fileno()` or `ready(seconds)`."""

    def read1(self, size: int = ..., /) -> bytes: ...


class Blocks:
    """One named input, and the account that is kept of it."""

    def __init__(
        self, stream: Stream, name: str, tally: Tally, strict: bool, stop: Event | None = None
    ) -> None:
        """Once `stop` is set, the input ends as if the stream had."""
        self.name = name
        self.tally = tally
        self.strict = strict
        self.bytes_read = 0
        self._stream = stream
        self._stop = stop
        self._started = False
        self._head: bytes | None = None
        self._unread = b""
        self._ended = False
        self._cut_off = False

    def read(self, size: int = 0) -> bytes:
        """Wait for some bytes and return all that are ready, up to `size` or a block; b"" at the end."""
        size = size or BLOCK_BYTES
        parts = [self._unread[:size] or self._read1(size)]
        self._unread = self._unread[size:]
        room = size - len(parts[0])
        deadline = time.monotonic() + _GATHER_SECONDS
        while parts[-1] and room > 0 and time.monotonic() < deadline and self.ready(_REFILL_SECONDS):
            parts.append(self._read1(room))
            room -= len(parts[-1])
        return b"".join(parts)

    def ready(self, seconds: float) -> bool | None:
        """Wait up to `seconds` for bytes or the end. None if the stream cannot tell."""
        if self._unread or self._has_ended():
            return True
        if hasattr(self._stream, "ready"):
            return bool(self._stream.ready(seconds))
        try:
            return bool(select.select([self._stream], [], [], seconds)[0])  # type: ignore[type-var]
        except (OSError, TypeError, ValueError):
            return None

    def head(self) -> bytes:
        """The first bytes, which `read` still returns.

        Of a stream that stalls, those up to its first record.
        """
        if self._head is None:
            head = b""
            while len(head) < HEAD_BYTES and (block := self.read(HEAD_BYTES - len(head))):
                head += block
                if _FIRST_RECORD.search(head) and not self.ready(_REFILL_SECONDS):
                    break
            self._head = self._unread = head
        return self._head

    def bad_lines(self, first: int, reason: str, count: int = 1) -> None:
        if self.strict:
            raise FedsentryError(f"{self.name}, line {first}: {reason}. Mend or remove the line.")
        self.tally.bad_lines += count
        self.tally.first_bad_line = self.tally.first_bad_line or f"line {first} of {self.name}"

    def note_cut_off(self) -> None:
        if not self._cut_off:
            self.tally.cut_off.append(self.name)
        self._cut_off = True

    def _has_ended(self) -> bool:
        return self._ended or bool(self._stop and self._stop.is_set())

    def _read1(self, size: int) -> bytes:
        # Before the first read, bytes may wait in a buffer that `ready` cannot see.
        while self._stop and self._started and self.ready(_GATHER_SECONDS) is False:
            pass
        if self._has_ended():
            return b""
        self._started = True
        try:
            data = self._stream.read1(size)
        except EOFError:
            self.note_cut_off()
            data = b""
        except OSError as error:
            raise FedsentryError(f"Cannot read {self.name}: {error}. Make a fresh copy of it.") from error
        self._ended = not data
        self.bytes_read += len(data)
        return data
