"""Read a log as numbered lines, and account for the bad ones."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress

import numpy as np
import polars as pl

from fedsentry.flows.blocks import Blocks

LONGEST_LINE = 1 << 20
DEEPEST_JSON = 32
COMMENTS = "comment lines"
LINE, TEXT = "#line", "#text"
"""Column names that no log uses."""

# Each line becomes a row of many columns, however short it is.
_MOST_LINES = 1 << 16
_MOST_HINTS = 2
_SURROGATE = r"\\u[dD][89a-fA-F]"
_STRING = r'"(?:[^"\\]|\\.)*"?'
_ALL_BUT_BRACKETS = rf'(?:{_STRING}|[^\[\]{{}}"])+'
# Of Polars' two parsers, only one takes these.
_HUGE_NUMBER = r"[^.0-9][0-9]{39,}[^.0-9eE]|[eE][+-]?0*[1-9][0-9]{9}"
_STEPS = np.array([(byte in b"[{") - (byte in b"]}") for byte in range(256)], np.int8)


def read_lines(source: Blocks) -> Iterator[pl.DataFrame]:
    """Yield the lines that are not blank. The text of one that is too long is null."""
    rest = b""
    count = 0
    while (block := source.read()) or rest:
        block = block or b"\n"
        end = block.rfind(b"\n") + 1
        if not end:
            rest = (rest + block)[: LONGEST_LINE + 1]
            continue
        # An empty line goes first, since Polars would unpack what starts like a compressed file.
        whole = b"".join([b"\n", rest, memoryview(block)[:end]])
        rest = block[end : end + LONGEST_LINE + 1]
        if not whole.isascii():
            # Files that were joined end to end each bring their byte-order mark.
            whole = whole.decode("utf-8", "replace").replace("\n\ufeff", "\n").encode()
        lines = pl.read_lines(whole, name=TEXT)[1:]
        lines.insert_column(0, pl.int_range(count + 1, count + 1 + lines.height, eager=True).alias(LINE))
        count += lines.height
        text = pl.col(TEXT).str.strip_chars_end("\r") if b"\r" in whole else pl.col(TEXT)
        lines = lines.with_columns(pl.when(pl.col(TEXT).str.len_bytes() <= LONGEST_LINE).then(text))
        is_blank = lines[TEXT].str.contains(r"^\s*$").fill_null(False)
        yield from (lines.filter(~is_blank) if is_blank.any() else lines).iter_slices(_MOST_LINES)


def leave_out(source: Blocks, rows: pl.DataFrame, which: pl.Expr, cause: str) -> pl.DataFrame:
    """Drop the rows for which `which` holds, and count them under `cause`."""
    is_left_out = rows.select(which.fill_null(False)).to_series()
    if not is_left_out.any():
        return rows
    source.tally.left_out[cause] += int(is_left_out.sum())
    return rows.filter(~is_left_out)


def nested_too_deeply(lines: pl.Series) -> pl.Series:
    """Mark the lines of JSON that have over `DEEPEST_JSON` lists and objects inside one another.

    No parser should see those: Polars takes gigabytes for a depth of some hundreds.
    """
    too_deep = np.zeros(len(lines), np.bool_)
    openings = lines.str.count_matches(r"[\[{]")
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

    Each line is null or starts with a brace. Any schema before the last is a short cut, which is taken if
    every line fits it. A value that does not fit the last is null.
    """
    texts = lines[TEXT].fill_null("{}")
    rows = None
    # The quick parser would read half of a surrogate pair as NUL, and not as a bad line.
    for fields in () if texts.str.contains(_SURROGATE).any() else schemas:
        if rows is None:
            rows = _decode(texts, fields, lenient=fields is schemas[-1])
    if rows is None:
        # One bad line fails the whole call. This parser is slower, but takes each line alone.
        is_bad = texts.str.json_path_match("$").is_null()
        is_bad |= texts.str.replace_all(_STRING, "").str.contains(_HUGE_NUMBER)
        rows = _decode_in_halves(texts.set(is_bad, "{}"), schemas[-1])
    return rows.with_columns(lines[LINE])


def _decode(texts: pl.Series, fields: Mapping[str, pl.DataType], lenient: bool) -> pl.DataFrame | None:
    with suppress(pl.exceptions.PolarsError):
        data = texts.str.join("\n").cast(pl.Binary).item()
        rows = pl.read_ndjson(data, schema=fields, ignore_errors=lenient)
        if rows.height == len(texts):
            return rows
    return None


def _decode_in_halves(texts: pl.Series, fields: Mapping[str, pl.DataType]) -> pl.DataFrame:
    """Should the two parsers disagree on a line, halve the lines until it stands alone."""
    rows = _decode(texts, fields, lenient=True)
    if rows is not None:
        return rows
    if len(texts) <= 1:
        return pl.DataFrame(schema=fields).clear(len(texts))
    half = len(texts) // 2
    return pl.concat([_decode_in_halves(texts[:half], fields), _decode_in_halves(texts[half:], fields)])


def keep_good(source: Blocks, rows: pl.DataFrame, checks: Sequence[pl.Expr], what: str) -> pl.DataFrame:
    """Drop the rows that fail a check, and the line numbers.

    `what` says what a line should be. Each check has the name of what it looks at.
    """
    is_good = rows.select(pl.all_horizontal(checks).fill_null(False)).to_series()
    if not is_good.all():
        bad = rows.filter(~is_good)
        results = [column for check in checks for column in bad.head(1).select(check)]
        failed = dict.fromkeys(column.name for column in results if not column.item())
        # A line that could not be parsed at all fails them all.
        hint = f" (check {' and '.join(failed)})" if len(failed) <= _MOST_HINTS else ""
        source.bad_lines(bad[LINE][0], f"it is not {what}{hint}", bad.height)
        rows = rows.filter(is_good)
    return rows.drop(LINE)


def epoch_seconds(iso_time: pl.Expr) -> pl.Expr:
    """Read an ISO 8601 time with a zone; null if it is not one."""
    moment = iso_time.str.to_datetime("%Y-%m-%dT%H:%M:%S%.f%#z", time_unit="us", strict=False, cache=False)
    # Polars rounds a division differently for one row than for several.
    return moment.dt.epoch("us") * 1e-6
