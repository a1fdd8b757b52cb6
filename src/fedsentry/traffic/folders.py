"""Which of the files in a folder or an archive are data, and why each other one is not."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum, auto
from pathlib import Path

from fedsentry import flows
from fedsentry.errors import FedsentryError
from fedsentry.traffic import delimited, idx, jsonl
from fedsentry.traffic.archives import archive_at, is_zip
from fedsentry.traffic.endings import DATA_ENDINGS, format_ending, in_order, stem_of
from fedsentry.traffic.foreign import JSON_ARRAY, JSON_DOCUMENT
from fedsentry.traffic.formats import foreign_in, header_in, kind_of_flows_in, reader_for
from fedsentry.traffic.header import SAMPLE_LINES, Header, cells_of
from fedsentry.traffic.stream import Reading
from fedsentry.traffic.unpacking import explained, opened

_OTHER_LOG = "a log of something other than flows"
_NO_DATA = "no table, capture or flow log"


class _Kind(Enum):
    FLOWS = auto()
    JSON = auto()  # JSON lines, which beside a flow log are another of the sensor's logs
    TABLE = auto()  # or a damaged file that is named like one, and is an error when its turn comes
    UNNAMED_TABLE = auto()  # delimited text that is not named like a table


@dataclass(frozen=True)
class _File:
    path: Path
    kind: _Kind
    content: tuple[str, int] | None = None  # its stem, and a hash of its first bytes; None if it is damaged
    is_packed: bool = False


class _NotDataError(Exception):
    """Its text is the reason why a file is passed over."""


def is_like_folder(path: Path) -> bool:
    """Whether `path` is a folder, or a zip archive of other than one file."""
    if not path.is_file():
        return path.is_dir()
    with explained(str(path)), path.open("rb") as file:
        return is_zip(file.read(4)) and len(archive_at(path).files) != 1


def data_files(folder: Path, passed_over: dict[Path, str]) -> list[Path]:
    """The data files in `folder`, in order. Each other file goes into `passed_over`, with the reason."""
    paths = sorted(_walk(folder, passed_over), key=in_order)
    label_files = {idx.label_file_of(path) for path in paths if not idx.is_label_file(path)}
    files = []
    for path in paths:
        try:
            if not (idx.is_label_file(path) and path in label_files):
                files.append(_look_into(path))
        except _NotDataError as reason:
            passed_over[path] = str(reason)
    misfits = dict(_misfits(files))
    passed_over |= misfits
    return [file.path for file in files if file.path not in misfits]


def _walk(folder: Path, passed_over: dict[Path, str]) -> Iterator[Path]:
    if folder.is_file():
        for inner in archive_at(folder).files:
            hidden = next((each for each in (*inner.parents[::-1], inner) if _is_hidden(each)), None)
            if hidden:
                passed_over[folder / hidden] = "hidden"
            else:
                yield folder / inner
        return
    if (folder / "config.toml").exists() and (folder / "run.json").exists():
        passed_over[folder] = "a run's folder"
        return
    for path in sorted(folder.iterdir()):
        try:
            _check_usable(path)
            yield from _walk(path, passed_over) if is_like_folder(path) else [path]
        except _NotDataError as reason:
            passed_over[path] = str(reason)
        except FedsentryError:
            # An archive that does not open is judged as a file.
            yield path


def _is_hidden(path: Path) -> bool:
    return path.name.startswith((".", "__MACOSX"))


def _check_usable(path: Path) -> None:
    if _is_hidden(path):
        raise _NotDataError("hidden")
    if not os.access(path, os.F_OK):
        raise _NotDataError("a link that leads nowhere")
    if not os.access(path, os.R_OK | os.X_OK if path.is_dir() else os.R_OK):
        raise _NotDataError("no permission to read it")
    if path.is_dir() and path.is_symlink():
        raise _NotDataError("a link to a folder, which is read only if it is named")
    if not (path.is_dir() or path.is_file()):
        raise _NotDataError("a pipe, a socket or a device")


def _look_into(path: Path) -> _File:
    ending = format_ending(path)
    reading = Reading()
    try:
        with opened(path, str(path), reading) as input_:
            head = input_.source.head()
    except FedsentryError as error:
        if ending in (*DATA_ENDINGS, ".log"):
            return _File(path, _Kind.TABLE)
        raise _NotDataError(_reason_for(error, path)) from None
    # A cut-off file is not empty, and says so when it is read.
    kind = _Kind.TABLE if reading.tally.cut_off and not head else _kind_of(head, ending)
    return _File(path, kind, (stem_of(path), hash(head)), input_.is_packed)


def _kind_of(head: bytes, ending: str) -> _Kind:
    foreign = foreign_in(head)
    reader = reader_for(head)
    if not head.strip():
        raise _NotDataError("empty")
    if kind_of_flows_in(head) and not foreign:
        return _Kind.FLOWS
    if foreign and (ending not in DATA_ENDINGS or foreign in (JSON_ARRAY, JSON_DOCUMENT)):
        raise _NotDataError(foreign.name)
    is_json = reader is jsonl.read and (ending in DATA_ENDINGS or head.lstrip().startswith(b"{"))
    if head.startswith(b"#separator") or flows.recognise(head) or (is_json and ending == ".log"):
        raise _NotDataError(_OTHER_LOG)
    if is_json:
        return _Kind.TABLE if ending in (".jsonl", ".ndjson") else _Kind.JSON
    if ending in DATA_ENDINGS or reader not in (delimited.read, jsonl.read):
        return _Kind.TABLE
    if not _is_plainly_a_table(head):
        raise _NotDataError(_NO_DATA)
    return _Kind.UNNAMED_TABLE


def _is_plainly_a_table(head: bytes) -> bool:
    """Whether nearly all the first lines have as many cells as each other, with numbers among them."""
    header = _any_header(head)
    if header is None or len(header.names) < 2 or not header.numeric:
        return False
    lines = [line for line in head.decode(errors="replace").splitlines()[:SAMPLE_LINES] if line.strip()]
    rows = sum(header.fits(cells_of(line, header.separator)) for line in lines)
    return rows > 0.75 * len(lines)


def _misfits(files: list[_File]) -> Iterator[tuple[Path, str]]:
    """The files that would be data by themselves, and are not beside these others."""
    sensor_folders = {file.path.parent for file in files if file.kind is _Kind.FLOWS}
    named = [file for file in files if file.kind is not _Kind.UNNAMED_TABLE]
    layouts = set(map(_columns_of, named)) if len(named) < len(files) else set()
    unpacked = {file.content for file in files if file.content and not file.is_packed}
    for file in files:
        if file.is_packed and file.content in unpacked:
            yield file.path, "a packed copy of a file that is read"
        elif file.kind is _Kind.JSON and file.path.parent in sensor_folders:
            yield file.path, _OTHER_LOG
        elif file.kind is _Kind.UNNAMED_TABLE and layouts and not _is_among(_columns_of(file), layouts):
            yield file.path, "a table with other columns than the data beside it"


def _any_header(head: bytes) -> Header | None:
    return header_in(head, expected=True) or header_in(head, expected=False)


def _columns_of(file: _File) -> frozenset[str]:
    if file.kind is _Kind.FLOWS or file.content is None:
        return frozenset()
    with opened(file.path, str(file.path), Reading()) as input_:
        header = _any_header(input_.source.head())
    return frozenset(header.keys if header else ())


def _is_among(columns: frozenset[str], layouts: set[frozenset[str]]) -> bool:
    return any(2 * len(columns & layout) > len(columns | layout) for layout in layouts)


def _reason_for(error: FedsentryError, path: Path) -> str:
    """The cause in the error's message, without the file's name or the remedy."""
    cause = str(error).replace(str(path), "it").partition(". ")[0]
    return cause[0].lower() + cause[1:]
