"""Read a file as it grows, across rotation."""

import io
import os
import re
import time
from collections.abc import Callable
from pathlib import Path

from fedsentry.errors import FedsentryError
from fedsentry.flows.blocks import HEAD_BYTES
from fedsentry.flows.containers import is_capture

_POLL_SECONDS = 0.05
_MARK_BYTES = 256
# Binary, or a whole line that is no comment.
_TELLS_FORMAT = re.compile(rb"\0|^(#fields\t|[^#\n]).*\n", re.MULTILINE)


def follow(path: str | Path) -> "Follower":
    """Open `path` as a stream that starts at its first byte, and ends only when it is closed."""
    return Follower(Path(path))


class Follower(io.BufferedIOBase):
    """`read1` waits for bytes. When the file is replaced or truncated, it goes on from the new start."""

    def __init__(self, path: Path) -> None:
        self.pause_before: Callable[[bytes], bool] | None = None
        """Is shown each new file's first bytes. If it says so, the stream ends there until `go_on`."""
        self._paused = False
        self._is_new_file = False
        self._path = path
        self._file: io.FileIO | None = None
        self._pending = b""
        self._head = b""
        self._mark = b""
        """The last bytes read, which a file that was truncated and refilled no longer has in that place."""
        if path.is_dir():
            raise FedsentryError(
                f"Cannot follow {path}: it is a folder, whose new files would go unseen. Name the live log."
            )
        try:
            self._file = io.FileIO(path)
        except OSError as error:
            raise FedsentryError(
                f"Cannot follow {path}: {error.strerror}. Give a log that exists."
            ) from error
        if not self._file.seekable():
            self.close()
            raise FedsentryError(
                f"Cannot follow {path}: it is not a regular file. Read it without following."
            )

    def readable(self) -> bool:
        return True

    def go_on(self) -> bool:
        """Go on with the file that the stream paused before. False if it did not pause."""
        was_paused = self._paused
        self._paused = False
        self.pause_before = None
        return was_paused

    def ready(self, seconds: float) -> bool:
        """Wait up to `seconds` for `read1` to have an answer."""
        deadline = time.monotonic() + seconds
        while not (self._pending or self._paused or self.closed):
            try:
                self._pending = self._poll()
            except (OSError, ValueError):
                # Another thread may close the stream in order to end it.
                if not self.closed:
                    raise
            if not (self._pending or self._paused):
                if (left := deadline - time.monotonic()) <= 0:
                    return False
                time.sleep(min(left, _POLL_SECONDS))
        return True

    def read1(self, size: int = -1, /) -> bytes:
        self.ready(float("inf"))
        size = len(self._pending) if size < 0 else size
        data = self._pending[:size]
        self._pending = self._pending[size:]
        return data

    def close(self) -> None:
        super().close()
        if self._file is not None:
            self._file.close()

    def _poll(self) -> bytes:
        assert self._file is not None
        # Look for a successor first: what the writer added before it moved on is then sure to be read.
        replaced = self._is_replaced(self._file)
        if self._is_new_file and self.pause_before:
            head = self._file.read(HEAD_BYTES)
            self._file.seek(0)
            if not (_TELLS_FORMAT.search(head) or len(head) == HEAD_BYTES or replaced):
                return b""
            self._paused = self.pause_before(head)
        self._is_new_file = False
        if self._paused:
            return b""
        self._file.seek(-len(self._mark), os.SEEK_CUR)
        truncated = self._file.read(len(self._mark)) != self._mark
        if not truncated and (data := self._file.read(1 << 20)):
            self._head = (self._head + data[:_MARK_BYTES])[:_MARK_BYTES]
            self._mark = (self._mark + data[-_MARK_BYTES:])[-_MARK_BYTES:]
            return data
        if replaced:
            old = self._file
            self._file = io.FileIO(self._path)
            old.close()
        elif truncated:
            self._file.seek(0)
        else:
            return b""
        # A line that was left unfinished must not swallow the new file's first.
        unfinished = self._mark and not self._mark.endswith(b"\n") and not is_capture(self._head)
        self._head = self._mark = b""
        self._is_new_file = True
        return b"\n" if unfinished else self._poll()

    def _is_replaced(self, file: io.FileIO) -> bool:
        try:
            successor = self._path.stat()
        except FileNotFoundError:
            return False
        # While the new file is empty, the writer may still be using the old one.
        return successor.st_size > 0 and not os.path.samestat(successor, os.fstat(file.fileno()))
