"""JSON lines: one object a row."""

import json
from collections.abc import Iterator

import polars as pl

from fedsentry.traffic.stream import Stream, flattened
from fedsentry.traffic.text import line_blocks


def recognise(head: bytes) -> bool:
    """Also below a line of something else, which is then named as bad and not taken for a header."""
    text = head.removeprefix(b"\xef\xbb\xbf").lstrip()
    return text.startswith((b"{", b"[{", b"[\n", b"[\r")) or any(
        line.startswith(b'{"') for line in text.split(b"\n", 5)[:5]
    )


def read(stream: Stream) -> Iterator[pl.DataFrame]:
    line = 0
    for block in line_blocks(stream.source):
        try:
            frame = pl.read_ndjson(block.encode(), infer_schema_length=None)
        except pl.exceptions.PolarsError:
            frame = _parse_slowly(block, line, stream)
        line += block.count("\n")
        yield flattened(frame)


def _parse_slowly(block: str, start: int, stream: Stream) -> pl.DataFrame:
    """Python's parser takes the NaN and Infinity that its own writer leaves, and can name a bad line."""
    rows = []
    for line, text in enumerate(block.split("\n"), start + 1):
        try:
            row = json.loads(text) if text.strip() else {}
        except (ValueError, RecursionError):
            row = None
        if not isinstance(row, dict):
            stream.bad_line(line, "it is not one JSON object, as each line of JSON lines must be")
        elif row:
            rows.append(_as_text(row))
    return pl.DataFrame(rows, infer_schema_length=None)


def _as_text(record: dict[str, object], prefix: str = "") -> dict[str, str | None]:
    cells: dict[str, str | None] = {}
    for name, value in record.items():
        if isinstance(value, dict):
            cells |= _as_text(value, f"{prefix}{name}.")
        elif isinstance(value, list):
            cells[prefix + name] = ",".join(map(str, value))
        else:
            cells[prefix + name] = None if value is None else str(value)
    return cells
