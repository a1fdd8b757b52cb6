"""Open an input and hand it to the reader of its format. To add a format, write its file and list it here."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import polars as pl

from fedsentry import flows
from fedsentry.errors import FedsentryError
from fedsentry.flows.containers import is_capture
from fedsentry.traffic import delimited, idx, jsonl, parquet
from fedsentry.traffic.archives import is_file
from fedsentry.traffic.expansion import memory_for
from fedsentry.traffic.foreign import Foreign, foreign_format
from fedsentry.traffic.header import Header, find_header
from fedsentry.traffic.stream import Reading, Stream
from fedsentry.traffic.unpacking import is_packed, opened

Reader = Callable[[Stream], Iterator[pl.DataFrame]]

# Told apart by content. What none of them recognises is delimited text.
READERS = {parquet.recognise: parquet.read, idx.recognise: idx.read, jsonl.recognise: jsonl.read}


def read_file(path: Path, reading: Reading) -> Iterator[pl.DataFrame]:
    """The file's rows in chunks of bounded size."""
    return _read(path, str(path), reading)


def read_stream(data: flows.Stream, name: str, reading: Reading) -> Iterator[pl.DataFrame]:
    """The stream's rows in chunks, as they arrive."""
    return (
        _read_followed(data, name, reading)
        if isinstance(data, flows.Follower)
        else _read(data, name, reading)
    )


def reader_for(head: bytes) -> Reader:
    """The reader of the table that starts with these bytes."""
    return next((read for recognise, read in READERS.items() if recognise(head)), delimited.read)


def foreign_in(head: bytes) -> Foreign | None:
    """The format that starts with these bytes, if it is none that is read."""
    is_known_binary = is_capture(head) or reader_for(head) not in (delimited.read, jsonl.read)
    return None if is_known_binary else foreign_format(head)


def header_in(head: bytes, expected: bool) -> Header | None:
    """The header of the delimited text that starts with these bytes, if it is such text."""
    text = head.decode("utf-8-sig", "replace").replace("\r\n", "\n").replace("\r", "\n")
    try:
        return find_header(text, "", expected).header
    except FedsentryError:
        return None


def kind_of_flows(path: Path) -> str | None:
    """`capture`, `zeek` or `suricata`. A pipe is not looked into, since that would use up its first bytes."""
    if not is_file(path):
        return None
    with opened(path, str(path), Reading()) as input_:
        return kind_of_flows_in(input_.source.head())


def is_json_table(content: object) -> bool:
    """Whether this is a file of JSON lines that are no log of flows."""
    if not (isinstance(content, Path) and is_file(content)):
        return False
    with opened(content, str(content), Reading()) as input_:
        head = input_.source.head()
    return not flows.recognise(head) and reader_for(head) is jsonl.read


def kind_of_flows_in(head: bytes) -> str | None:
    """As `kind_of_flows`, from a file's first bytes. Zeek's logs other than conn.log hold no flows."""
    kind = flows.recognise(head)
    return None if kind == "zeek" and b"conn_state" not in head else kind


def _read(data: Path | flows.Stream, name: str, reading: Reading) -> Iterator[pl.DataFrame]:
    with opened(data, name, reading) as input_:
        head = input_.source.head()
        if isinstance(data, flows.Follower):
            data.pause_before = partial(_starts_afresh, head, reading.header)
        if foreign := foreign_in(head):
            raise foreign.refusal(name)
        if flows.recognise(head):
            frames = flows.flows_in(input_.source, reading.active_timeout)
        else:
            path = data if isinstance(data, Path) else None
            frames = reader_for(head)(Stream(input_.source, path, reading, input_.seekable_file))
        for frame in frames:
            input_.count(held=memory_for(frame.height, frame.schema))
            yield frame


def _read_followed(file: flows.Follower, name: str, reading: Reading) -> Iterator[pl.DataFrame]:
    yield from _read(file, name, reading)
    while file.go_on():
        yield from _read(file, name, reading)


def _starts_afresh(old_head: bytes, has_header: bool, new_head: bytes) -> bool:
    """Whether a rotated file needs a reader of its own. If not, the last one goes on, with its context."""
    old_kind = flows.recognise(old_head)
    new_kind = flows.recognise(new_head)
    was_json = jsonl.recognise(old_head)
    is_json = jsonl.recognise(new_head)
    if new_kind:
        return new_kind != old_kind or (new_kind == "zeek" and is_json != was_json)
    if is_packed(new_head) or reader_for(new_head) not in (delimited.read, jsonl.read):
        return True
    if is_json or (old_kind and b'{"' in new_head):
        return not (was_json or old_kind == "suricata")
    # After a truncation, a writer may go on with rows and no header.
    header = header_in(new_head, has_header)
    return header is not None and len(header.names) > 1 and (has_header or not old_kind)
