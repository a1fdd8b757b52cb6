"""CSV, TSV and their kin, as people save them."""

import csv
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain

import polars as pl

from fedsentry.errors import FedsentryError
from fedsentry.traffic.decimals import decimal_mark, plain_numbers
from fedsentry.traffic.header import Header, find_header
from fedsentry.traffic.names import key_of
from fedsentry.traffic.stream import Stream, titled
from fedsentry.traffic.text import line_blocks


def read(stream: Stream) -> Iterator[pl.DataFrame]:
    blocks = line_blocks(stream.source, quoted=True)
    first = next(blocks, "")
    header = find_header(first, stream.name, stream.reading.header)
    line, mark = header.lines, None
    schema = dict.fromkeys(map(str, range(len(header.names))), pl.String())
    typed: dict[str, pl.DataType] | None = None
    for block in chain([first.split("\n", line)[-1]], blocks):
        if typed is None and block:
            sample = _parse(block[: block.find("\n", 1 << 16) + 1 or None], header, schema)
            if sample is not None:
                mark = mark or _mark_if_plain(sample, header, stream)
                typed = _numeric_columns(sample, header, stream) if mark == "." else None
        frame = _parse(block, header, typed) if typed else None
        lines = block.count("\n") if frame is None else frame.height
        if frame is None:
            frame = _parse(block, header, schema)
            if frame is None:
                frame = _parse_slowly(block, header, line, stream)
            mark = mark or decimal_mark(frame, header.separator, stream.name)
        if stream.reading.header and all(dtype == pl.String for dtype in frame.dtypes):
            frame = _without_headers(frame, header)
        line += lines
        frame = _without_blanks(frame)
        yield titled(plain_numbers(frame, mark or ".") if pl.String in frame.dtypes else frame, header.names)


def _parse(
    block: str, header: Header, schema: dict[str, pl.String] | dict[str, pl.DataType]
) -> pl.DataFrame | None:
    """The block, if each line is one full row that fits `schema`. Polars would pad a short row silently."""
    quoted = '"' in block
    if quoted and f'{header.separator} "' in block:
        return None
    try:
        frame = pl.read_csv(block.encode(), has_header=False, separator=header.separator, schema=schema)
    except pl.exceptions.PolarsError:
        return None
    # Counting costs as much as parsing, so it is left for where a row may be short or may span lines.
    if quoted or frame.to_series(-1).has_nulls() or block.startswith("\n"):
        lines = block.count("\n")
        if frame.height != lines or block.count(header.separator) != lines * (len(schema) - 1):
            return None
    return frame


def _parse_slowly(block: str, header: Header, line: int, stream: Stream) -> pl.DataFrame:
    width, rows = len(header.names), []
    needed = max(n for n, name in enumerate(header.names) if name.strip()) + 1
    lines = block.split("\n")[:-1]
    start = 0
    while start < len(lines):
        reader = csv.reader(
            (lines[n] + "\n" for n in range(start, len(lines))),
            delimiter=header.separator,
            skipinitialspace=True,
        )
        good, reason = 0, ""
        try:
            for cells in reader:
                if len(cells) == width or (len(cells) >= needed and not "".join(cells[width:]).strip()):
                    rows.append((cells + [""] * width)[:width])
                elif "".join(cells).strip():
                    reason = f"it has {len(cells)} fields and the header has {width}"
                    break
                good = reader.line_num
        except csv.Error:
            reason = "it has a cell that is too long"
        if not reason:
            break
        if reader.line_num > good + 1:
            reason = "a quote in it is never closed"
        # Reading goes on at the next line, so that a stray quote costs no other row.
        start += good + 1
        stream.bad_line(line + start, reason)
    return pl.DataFrame(rows, dict.fromkeys(map(str, range(width)), pl.String), orient="row")


def _mark_if_plain(sample: pl.DataFrame, header: Header, stream: Stream) -> str | None:
    """With commas between them, unquoted cells cannot hold a decimal comma."""
    if header.separator == ",":
        return "."
    with suppress(FedsentryError):  # The whole block may settle what its first lines leave open.
        return decimal_mark(sample, header.separator, stream.name)
    return None


def _numeric_columns(sample: pl.DataFrame, header: Header, stream: Stream) -> dict[str, pl.DataType]:
    """A schema that is only a short cut: a block that does not fit it is read as text."""
    misfits = sample.select(
        (pl.all().is_not_null() & pl.all().cast(pl.Float64, strict=False).is_null()).any()
    )
    return {
        column: pl.String() if misfit or key_of(name) in stream.reading.text_columns else pl.Float64()
        for column, name, misfit in zip(sample.columns, header.names, misfits.row(0), strict=True)
    }


def _without_headers(frame: pl.DataFrame, header: Header) -> pl.DataFrame:
    """Files that were joined end to end repeat their header."""
    named = [(str(n), name.strip().lower()) for n, name in enumerate(header.names) if name.strip()]
    repeats = [pl.col(n).str.strip_chars().str.to_lowercase().eq_missing(name) for n, name in named[-3:]]
    return frame.filter(~pl.all_horizontal(repeats))


def _without_blanks(frame: pl.DataFrame) -> pl.DataFrame:
    if any(series.dtype.is_numeric() and not series.has_nulls() for series in frame):
        return frame
    blank = [
        pl.col(column).str.strip_chars().fill_null("") == ""
        if dtype == pl.String
        else pl.col(column).is_null()
        for column, dtype in frame.schema.items()
    ]
    return frame.filter(~pl.all_horizontal(blank))
