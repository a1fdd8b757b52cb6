"""Where a command may write its result, and how it keeps that file whole."""

import json
import os
import tempfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from io import FileIO
from pathlib import Path

from filelock import FileLock, Timeout

from fedsentry.errors import FedsentryError
from fedsentry.runs.folder import RunFolder
from fedsentry.runs.storage import writing

# No line of output is longer.
_LONGEST_LINE = 1 << 20
_RUN_FILES = {
    "config.toml",
    "run.json",
    "events.jsonl",
    "summary.json",
    "model.safetensors",
    "checkpoint.safetensors",
}


def _check_output(out: Path, inputs: Iterable[object]) -> None:
    """Refuse a place where the result would destroy an input or a run."""
    if out.is_dir():
        raise FedsentryError(f"{out} is a folder. Name a file to write.")
    if out.exists() and any(
        isinstance(each, Path) and each.exists() and out.samefile(each) for each in inputs
    ):
        raise FedsentryError(f"{out} is one of the inputs. Write to another file.")
    if out.name in _RUN_FILES and RunFolder(out.parent).started:
        raise FedsentryError(f"{out} belongs to a run. Write to another file.")


@contextmanager
def claimed(out: Path, inputs: Iterable[object]) -> Iterator[None]:
    """Check `out`, and keep other commands from writing it meanwhile."""
    _check_output(out, inputs)
    place = out.resolve()
    lock_file = place.with_name(f".{place.name}.lock")
    with writing(out):
        place.parent.mkdir(parents=True, exist_ok=True)
        if not os.access(place.parent, os.W_OK):
            # A log that was made for the detector may stand in a folder that is closed to it.
            lock_file = Path(tempfile.gettempdir(), f".fedsentry-{zlib.crc32(bytes(place)):08x}.lock")
        lock = FileLock(lock_file, timeout=0)
        try:
            lock.acquire()
        except Timeout:
            raise FedsentryError(
                f"Another command is writing {out}. Wait, or write to another file."
            ) from None
    try:
        yield
    finally:
        with suppress(OSError):
            lock_file.unlink()
        lock.release()


@contextmanager
def appending(out: Path) -> Iterator[Callable[[bytes], None]]:
    """A function that adds lines to `out`. Even when the disk fills up, the file holds whole lines only."""

    def append(lines: bytes) -> None:
        written = 0
        try:
            while written < len(lines):
                written += file.write(lines[written:])
        except OSError as error:
            torn = written - (lines.rfind(b"\n", 0, written) + 1)
            file.truncate(file.seek(0, os.SEEK_END) - torn)
            raise FedsentryError(
                f"Cannot write {out}: {error.strerror}. Make room, and start again."
            ) from None

    with FileIO(out, "a+") as file:
        append(_mend_last_line(file))
        yield append


def _mend_last_line(file: FileIO) -> bytes:
    """Remove an alert that a crash cut short. Returns the line end that any other last line lacks."""
    size = file.seek(0, os.SEEK_END)
    file.seek(max(size - _LONGEST_LINE, 0))
    last = file.read().rpartition(b"\n")[2]
    if last.startswith(b"{"):
        try:
            json.loads(last)
        except ValueError:
            file.truncate(size - len(last))
            return b""
    return b"\n" if last else b""
