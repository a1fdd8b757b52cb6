"""Files of lines that another process is appending to."""

from collections.abc import Iterator
from pathlib import Path

_BUFFER, _SEAM = 1 << 20, 256


class Tail:
    """Hands out each whole line once. A last line that is still being written waits for its end."""

    def __init__(self, path: Path) -> None:
        self.path, self._offset, self._seam = path, 0, b""

    @property
    def replaced(self) -> bool:
        """Whether the file no longer holds what was read from it, so that reading must start anew."""
        if not self.path.is_file():
            return self._offset > 0
        with self.path.open("rb") as file:
            file.seek(self._offset - len(self._seam))
            return file.read(len(self._seam)) != self._seam

    def lines(self, most_bytes: int | None = None) -> Iterator[bytes]:
        """With `most_bytes`, a longer backlog loses its beginning."""
        if not self.path.is_file():
            return
        with self.path.open("rb", _BUFFER) as file:
            if most_bytes and (start := self.path.stat().st_size - most_bytes) > self._offset:
                file.seek(start - 1)
                self._offset, self._seam = start - 1 + len(file.readline()), b""
            file.seek(self._offset)
            for line in file:
                if not line.endswith(b"\n"):
                    return
                self._offset, self._seam = self._offset + len(line), line[-_SEAM:]
                yield line


def last_lines(path: Path) -> Iterator[bytes]:
    """The whole lines, the newest first."""
    if not path.is_file():
        return
    with path.open("rb") as file:
        end, rest = file.seek(0, 2), b""
        while end:
            start = file.seek(max(end - _BUFFER // 4, 0))
            lines = (file.read(end - start) + rest).splitlines(keepends=True)
            end, rest = start, lines.pop(0) if start and lines else b""
            yield from (line for line in reversed(lines) if line.endswith(b"\n"))


def stamp(path: Path) -> tuple[int, int, int] | None:
    """Changes whenever the file does."""
    try:
        found = path.stat()
    except OSError:
        return None
    return found.st_ino, found.st_size, found.st_mtime_ns
