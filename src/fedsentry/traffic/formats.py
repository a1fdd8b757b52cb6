"""Open an input and hand it to the reader of its format. To add a format, write its file and list it here."""

import gzip
import io
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import polars as pl

from fedsentry import flows
from fedsentry.errors import FedsentryError
from fedsentry.traffic import delimited, idx, jsonl, parquet
from fedsentry.traffic.stream import Reading, Stream

# Told apart by content. What none of them recognises is delimited text.
READERS = {parquet.recognise: parquet.read, idx.recognise: idx.read, jsonl.recognise: jsonl.read}


def read_file(path: Path, reading: Reading) -> Iterator[pl.DataFrame]:
    """The file's rows in chunks of bounded size."""
    with _explained(str(path)), path.open("rb") as file:
        yield from read_stream(file, str(path), reading, path)


def read_stream(
    data: flows.Stream, name: str, reading: Reading, path: Path | None = None
) -> Iterator[pl.DataFrame]:
    with _explained(name):
        source = flows.Blocks(_unzipped(data), name, reading.tally, reading.strict, reading.stop)
        head = source.head()
        if flows.recognise(head):
            yield from flows.flows_in(source, reading.active_timeout)
            return
        if head.startswith(b"PK\x03\x04"):
            raise FedsentryError(f"{name} is a zip archive or a workbook. Unpack it, or save it as CSV.")
        reader = next((read for recognise, read in READERS.items() if recognise(head)), delimited.read)
        yield from reader(Stream(source, path, head, reading))


def kind_of_flows(path: Path) -> str | None:
    """`capture`, `zeek` or `suricata`. A pipe is not looked into, since that would use up its first bytes."""
    if not path.is_file():
        return None
    with _explained(str(path)), path.open("rb") as file:
        head = _unzipped(file).read1(1 << 16)
    kind = flows.recognise(head)
    return None if kind == "zeek" and b"conn_state" not in head else kind


def _unzipped(data: flows.Stream) -> flows.Stream:
    if isinstance(data, io.BufferedReader) and data.peek(2).startswith(b"\x1f\x8b"):
        return gzip.GzipFile(fileobj=data)
    return data


@contextmanager
def _explained(name: str) -> Iterator[None]:
    try:
        yield
    except (OSError, EOFError, zlib.error, pl.exceptions.PolarsError) as error:
        reason = str(getattr(error, "strerror", None) or error).splitlines()[0]
        raise FedsentryError(f"Cannot read {name}: {reason}. Check that it is whole and readable.") from None
