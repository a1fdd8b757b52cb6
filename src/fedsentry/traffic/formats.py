"""Open a file and hand it to the reader of its format. To add a format, write its file and list it here."""

import gzip
import zlib
from collections.abc import Collection, Iterator
from pathlib import Path

import polars as pl

from fedsentry.errors import FedsentryError
from fedsentry.traffic import delimited, idx, jsonl, parquet
from fedsentry.traffic.stream import Stream

# Told apart by content. What none of them recognises is delimited text.
READERS = {parquet.recognise: parquet.read, idx.recognise: idx.read, jsonl.recognise: jsonl.read}
_HEAD_BYTES = 1 << 16


def read_file(path: Path, text_columns: Collection[str], notes: list[str]) -> Iterator[pl.DataFrame]:
    """The file's rows in chunks of bounded size."""
    try:
        with path.open("rb") as raw:
            file = gzip.GzipFile(fileobj=raw) if raw.peek(2).startswith(b"\x1f\x8b") else raw
            head = file.read(_HEAD_BYTES)
            file.seek(0)
            if head.startswith(b"PK\x03\x04"):
                raise FedsentryError(f"{path} is a zip archive or a workbook. Unpack it, or save it as CSV.")
            reader = next((read for recognise, read in READERS.items() if recognise(head)), delimited.read)
            yield from reader(Stream(str(path), path, head, file.read, text_columns, notes))
    except (OSError, EOFError, zlib.error, pl.exceptions.PolarsError) as error:
        reason = str(getattr(error, "strerror", None) or error).splitlines()[0]
        raise FedsentryError(f"Cannot read {path}: {reason}. Check that it is whole and readable.") from None
