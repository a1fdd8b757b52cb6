"""Read a file as it grows, across rotation."""

import io
import os
import time
from pathlib import Path

from fedsentry.errors import FedsentryError
from fedsentry.flows.containers import is_capture

_POLL_SECONDS = 0.05
_MARK_BYTES = 256


def follow(path: str | Path) -> "Follower":
    """Open `path` as a stream that starts at its first byte, and ends only when it is closed."""
    return Follower(Path(path))


class Follower(io.BufferedIOBase):
    """`read1` waits for bytes. When the file is replaced or truncated, it goes on from the new start."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._file: io.FileIO | None = None
        self._pending = b""
        self._head = b""
        self._mark = b""
        """The last bytes read, which a file that was truncated and refilled no longer has in that place."""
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

    def ready(self, seconds: float) -> bool:
        """Wait up to `seconds` for `read1` to have an answer."""
        deadline = time.monotonic() + seconds
        while not (self._pending or self.closed):
            try:
                self._pending = self._poll()
            except (OSError, ValueError):
                # Another thread may close the stream in order to end it.
                if not self.closed:
                    raise
            if not self._pending:
                if (left := deadline - time.monotonic()) <= 0:
                    return False
                time.sleep(min(left, _POLL_SECONDS))
        return True

    def read1(self, size: int = -1, /) -> bytes:
        self.ready(float("inf"))
        size = len(self._pending) if size < 0 else size
        data, self._pending = self._pending[:size], self._pending[size:]
        return data

    def close(self) -> None:
        super().close()
        if self._file is not None:
            self._file.close()

    def _poll(self) -> bytes:
        assert self._file is not None
        # Look for a successor first: what the writer added before it moved on is then sure to be read.
        replaced = self._is_replaced(self._file)
        self._file.seek(-len(self._mark), os.SEEK_CUR)
        truncated = self._file.read(len(self._mark)) != self._mark
        if not truncated and (data := self._file.read(1 << 20)):
            self._head = (self._head + data[:_MARK_BYTES])[:_MARK_BYTES]
            self._mark = (self._mark + data[-_MARK_BYTES:])[-_MARK_BYTES:]
            return data
        if replaced:
            old, self._file = self._file, io.FileIO(self._path)
            old.close()
        elif truncated:
            self._file.seek(0)
        else:
            return b""
        # A line that was left unfinished must not swallow the new file's first.
        unfinished = self._mark and not self._mark.endswith(b"\n") and not is_capture(self._head)
        self._head = self._mark = b""
        return b"\n" if unfinished else self._poll()

    def _is_replaced(self, file: io.FileIO) -> bool:
        try:
            successor = self._path.stat()
        except FileNotFoundError:
            return False
        # While the new file is empty, the writer may still be using the old one.
        return successor.st_size > 0 and not os.path.samestat(successor, os.fstat(file.fileno()))
