"""Read a log as numbered lines, and account for the bad ones."""

import codecs
from collections.abc import Iterator, Mapping
from contextlib import suppress

import numpy as np
import polars as pl

from fedsentry.flows.blocks import Blocks

LONGEST_LINE = 1 << 20
DEEPEST_JSON = 32
LINE, TEXT = "#line", "#text"
"""Column names that no log uses."""

_ALL_BUT_BRACKETS = r'(?:"(?:[^"\\]|\\.)*"?|[^\[\]{}"])+'
_STEPS = np.array([(byte in b"[{") - (byte in b"]}") for byte in range(256)], np.int8)


def read_lines(source: Blocks) -> Iterator[pl.DataFrame]:
    """Yield the lines that are not blank. The text of one that is too long is null."""
    rest, count = b"", 0
    while (block := source.read()) or rest:
        whole, newline, rest = (rest + (block or b"\n")).rpartition(b"\n")
        rest = rest[: LONGEST_LINE + 1]
        if not newline:
            continue
        whole = whole if count else whole.removeprefix(codecs.BOM_UTF8)
        texts = pl.Series(TEXT, [whole.decode("utf-8", "replace")]).str.split("\n")[0]
        lines = pl.DataFrame({LINE: pl.int_range(count + 1, count + len(texts) + 1, eager=True), TEXT: texts})
        count += len(texts)
        text = pl.col(TEXT).str.strip_chars_end("\r") if b"\r" in whole else pl.col(TEXT)
        text = pl.when(pl.col(TEXT).str.len_bytes() <= LONGEST_LINE).then(text)
        yield lines.with_columns(text).filter(pl.col(TEXT).str.contains(r"^\s*$").ne_missing(True))


def nested_too_deeply(lines: pl.Series) -> pl.Series:
    """Mark the lines of JSON that have over `DEEPEST_JSON` lists and objects inside one another.

    No parser should see those: Polars takes gigabytes for a depth of some hundreds.
    """
    too_deep = np.zeros(len(lines), np.bool_)
    openings = lines.str.count_matches("{", literal=True) + lines.str.count_matches("[", literal=True)
    suspects = (openings > DEEPEST_JSON).arg_true().to_numpy()
    if len(suspects):
        brackets = lines.gather(suspects).str.replace_all(_ALL_BUT_BRACKETS, "")
        # The space gives each line a first step, of zero.
        marks = np.frombuffer((" " + brackets).str.join().item().encode(), np.uint8)
        starts = np.flatnonzero(marks == ord(" "))
        depth = _STEPS[marks].cumsum(dtype=np.int32)
        too_deep[suspects] = np.maximum.reduceat(depth, starts) - depth[starts] > DEEPEST_JSON
    return pl.Series(too_deep)


def parse_json(lines: pl.DataFrame, *schemas: Mapping[str, pl.DataType]) -> pl.DataFrame:
    """Return the line numbers and a schema's fields, all null for a line that is not a JSON object.

    Any schema before the last is a short cut, which is taken if every line fits it.
    """
    text = pl.col(TEXT)
    braced = (
        pl.when(text.str.contains(r"^\s*\{") & text.str.contains(r"\}\s*$"))
        .then(text)
        .otherwise(pl.lit("{}"))
    )
    return _decode(lines.select(braced).to_series(), *schemas).with_columns(lines[LINE])


def _decode(texts: pl.Series, *schemas: Mapping[str, pl.DataType]) -> pl.DataFrame:
    for fields in schemas if len(texts) else ():
        with suppress(pl.exceptions.PolarsError):
            rows = pl.read_ndjson(texts.str.join("\n").cast(pl.Binary).item(), schema=fields)
            if rows.height == len(texts):
                return rows
    fields = schemas[-1]
    if len(texts) <= 1:
        return pl.DataFrame(schema=fields).clear(len(texts))
    # One bad line fails the whole call, so halve the lines until it stands alone.
    half = len(texts) // 2
    return pl.concat([_decode(texts[:half], fields), _decode(texts[half:], fields)])


def keep_good(source: Blocks, rows: pl.DataFrame, good: pl.Expr, what: str) -> pl.DataFrame:
    """Drop the rows that are not `good`, and the line numbers. `what` says what a line should be."""
    is_good = rows.select(good.fill_null(False)).to_series()
    if not is_good.all():
        bad = rows[LINE].filter(~is_good)
        source.bad_lines(bad[0], f"it is not {what}", len(bad))
        rows = rows.filter(is_good)
    return rows.drop(LINE)


def epoch_seconds(iso_time: pl.Expr) -> pl.Expr:
    """Read an ISO 8601 time with a zone; null if it is not one."""
    moment = iso_time.str.to_datetime("%Y-%m-%dT%H:%M:%S%.f%#z", time_unit="us", strict=False, cache=False)
    return moment.dt.epoch("us") / 1e6
