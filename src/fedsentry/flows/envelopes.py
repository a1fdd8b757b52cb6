"""Take a sensor's JSON records out of what syslog, a firewall or a log shipper put round them."""

import json
import re
from collections.abc import Iterator
from typing import Any

import polars as pl

from fedsentry.flows.blocks import Blocks
from fedsentry.flows.lines import COMMENTS, TEXT, leave_out, nested_too_deeply, read_lines

Envelope = tuple[str, ...]
"""The keys that lead from a line's object to the record, which may be an object or JSON in a string."""

_DEEPEST_ENVELOPE = 3
_PLAIN_KEY = re.compile(r"[\w@.-]+")
# An object at the end of a line. A table that has one in its last cell puts no space or colon before it.
_OBJECT = r"^(?:[^{]*[ :])?\s*(\{.*\})\s*$"


def records_in(line: str, envelope: Envelope = ()) -> Iterator[tuple[Envelope, dict[str, Any]]]:
    """Yield the object on `line`, and then those inside it, each with the keys that lead to it."""
    prefix, brace, rest = line.partition("{")
    if not brace or prefix.startswith("#") or (prefix.strip() and not prefix.endswith((" ", ":"))):
        return
    try:
        record = json.loads(brace + rest)
    except (ValueError, RecursionError):
        return
    yield from _records_under(record, envelope)


def _records_under(record: dict[str, Any], envelope: Envelope) -> Iterator[tuple[Envelope, dict[str, Any]]]:
    yield envelope, record
    if len(envelope) == _DEEPEST_ENVELOPE:
        return
    for key, value in record.items():
        if isinstance(value, dict) and _PLAIN_KEY.fullmatch(key):
            yield from _records_under(value, (*envelope, key))
        elif isinstance(value, str) and _PLAIN_KEY.fullmatch(key):
            yield from records_in(value, (*envelope, key))


def read_records(source: Blocks, envelope: Envelope) -> Iterator[pl.DataFrame]:
    """Yield numbered lines whose text is the bare record, or null if none is safe to parse."""
    for lines in read_lines(source):
        lines = leave_out(source, lines, pl.col(TEXT).str.starts_with("#"), COMMENTS)
        texts = _objects(lines[TEXT])
        for key in envelope:
            # A line without the envelope may still be a record.
            inside = texts.str.json_path_match(f"$['{key}']")
            texts = _objects(inside).fill_null(texts)
        if lines.height:
            yield lines.with_columns(texts)


def _objects(texts: pl.Series) -> pl.Series:
    if not (texts.str.starts_with("{") & texts.str.ends_with("}")).all():
        texts = texts.str.extract(_OBJECT)
    too_deep = nested_too_deeply(texts)
    return texts.set(too_deep, None) if too_deep.any() else texts
