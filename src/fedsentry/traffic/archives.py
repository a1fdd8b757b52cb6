"""Zip archives. A file in one has the path that it would have if the archive were a folder."""

import sys
from functools import lru_cache
from pathlib import Path
from typing import IO

from fedsentry.errors import FedsentryError
from fedsentry.traffic.foreign import WORKBOOK

if sys.version_info >= (3, 14):
    import zipfile
else:
    # Unlike the older module, it unpacks every method in bounded pieces.
    from backports.zstd import zipfile

__all__ = ["zipfile"]

MOST_FILES = 10_000
_MAGIC = (b"PK\x03\x04", b"PK\x05\x06")
_DOCUMENT_PARTS = {"[Content_Types].xml", "mimetype"}


class Archive:
    """An open zip archive."""

    def __init__(self, file: Path | IO[bytes], name: str) -> None:
        self._name = name
        self._zip = zipfile.ZipFile(file)
        if _DOCUMENT_PARTS & set(self._zip.namelist()):
            raise WORKBOOK.refusal(name)
        entries = [entry for entry in self._zip.infolist() if not entry.is_dir()]
        if len(entries) > MOST_FILES:
            raise FedsentryError(f"{name} holds over {MOST_FILES:,} files, which is the limit. Unpack it.")
        self.files = {_inner_path(entry.filename): entry for entry in entries}
        if len(self.files) < len(entries):
            raise FedsentryError(f"{name} holds two files of one name. Unpack it, and rename one.")

    def open(self, path: Path | None) -> tuple[IO[bytes], float]:
        """The file at `path`, or else the only one, and the share of its size that it takes when packed."""
        if path is None:
            # macOS adds a file of its own for each that it packs.
            paths = [each for each in self.files if "__MACOSX" not in each.parts]
            if len(paths) != 1:
                raise FedsentryError(
                    f"{self._name} is a zip archive of {len(paths)} files. "
                    "Unpack it, or give it as a file of its own, which is read like a folder."
                )
            path = paths[0]
        entry = self.files[path]
        if entry.flag_bits & 1:
            raise FedsentryError(f"{self._name} is a zip archive with a password. Unpack it first.")
        return self._zip.open(entry), min(1, entry.compress_size / max(entry.file_size, 1))


def is_zip(head: bytes) -> bool:
    """Whether these are the first bytes of a zip archive."""
    return head.startswith(_MAGIC)


def archive_at(path: Path) -> Archive:
    """The archive in the file `path`. Its list of files is read once, however many of them are opened."""
    status = path.stat()
    return _opened(path, (status.st_ino, status.st_size, status.st_mtime_ns))


def archive_around(path: Path) -> Path | None:
    """The archive that `path` leads into, if it does."""
    return None if path.exists() else next((parent for parent in path.parents if parent.is_file()), None)


def is_file(path: Path) -> bool:
    """Whether `path` is a regular file, on the disk or in an archive."""
    around = archive_around(path)
    return path.relative_to(around) in archive_at(around).files if around else path.is_file()


@lru_cache(maxsize=4)
def _opened(path: Path, version: tuple[int, ...]) -> Archive:
    return Archive(path, str(path))


def _inner_path(name: str) -> Path:
    """No name leads out of the archive, to a file on the disk."""
    parts = [part for part in name.replace("\\", "/").split("/") if part not in ("", ".", "..")]
    return Path(*parts or ["unnamed"])
