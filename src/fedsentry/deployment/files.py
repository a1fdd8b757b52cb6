"""The small JSON files of a federation and a site, and the lock on their folders."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any, ClassVar, Self

from filelock import FileLock, Timeout
from pydantic import BaseModel, ConfigDict, StringConstraints, ValidationError

from fedsentry.errors import FedsentryError
from fedsentry.runs import config, storage

FORMAT = 1
# Safe as a file's name, and as the name in a certificate.
_NAME = r"^[A-Za-z0-9][A-Za-z0-9_-]{0,62}$"
Name = Annotated[str, StringConstraints(pattern=_NAME)]


class Record(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)
    format: ClassVar[int] = FORMAT

    def save(self, path: Path) -> None:
        storage.save_json(path, {"format": self.format, **self.model_dump(mode="json")})

    @classmethod
    def load(cls, path: Path) -> Self:
        what = re.sub(r"\B([A-Z])", r" \1", cls.__name__).lower()
        if not path.is_file():
            raise FedsentryError(f"There is no {what} file {path}. Check the path.")
        wrong = FedsentryError(f"{path} is no fedsentry {what} file, or it is damaged. Check the path.")
        try:
            content = dict(storage.load_json(path))
        except (FedsentryError, TypeError, ValueError):
            raise wrong from None
        stored_format = content.pop("format", cls.format)
        storage.check_format(path, stored_format, cls.format)
        try:
            return cls.model_validate(content).migrated(stored_format)
        except ValidationError:
            raise wrong from None

    def migrated(self, stored_format: int) -> Self:
        """This record, which was stored in that format, in today's."""
        return self


class JobRecord(Record):
    """A job and all its settings, as the coordinator or a site keeps it."""

    format = config.FORMAT

    id: str
    settings: dict[str, Any]

    def migrated(self, stored_format: int) -> Self:
        return self.model_copy(update={"settings": config.migrated(self.settings, stored_format)})


def checked_name(name: str, what: str) -> str:
    if not re.fullmatch(_NAME, name):
        raise FedsentryError(f"{name!r} cannot name a {what}. Use up to 63 letters, digits, - and _.")
    return name


def save_secret(path: Path, content: bytes) -> None:
    with storage.replacing(path) as file:
        os.fchmod(file.fileno(), 0o600)
        file.write(content)


def make_private(folder: Path) -> None:
    with storage.writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
        folder.chmod(0o700)


@contextmanager
def editing(folder: Path) -> Iterator[None]:
    """For reading a record and writing it back, which commands and the coordinator may do at once."""
    with FileLock(folder / ".editing"):
        yield


@contextmanager
def serving(folder: Path, who: str) -> Iterator[None]:
    lock = FileLock(folder / ".serving", timeout=1)
    try:
        lock.acquire()
    except Timeout:
        raise FedsentryError(f"A {who} is running in {folder} already. Stop it first.") from None
    try:
        yield
    finally:
        lock.release()


def is_served(folder: Path) -> bool:
    try:
        with FileLock(folder / ".serving", timeout=0):
            return False
    except Timeout:
        return True
