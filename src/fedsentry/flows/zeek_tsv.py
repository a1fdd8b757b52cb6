"""Zeek's conn.log in its own text format: a header of lines that start with #, then rows of cells."""

import re
from collections.abc import Iterator
from typing import NamedTuple

import polars as pl

from fedsentry.errors import FedsentryError, listing
from fedsentry.flows import zeek
from fedsentry.flows.blocks import Blocks
from fedsentry.flows.lines import COMMENTS, LINE, TEXT, keep_good, leave_out, read_lines

MOST_LAYOUTS = 200
"""Different headers in one input."""
LONGEST_HEADER = 16 << 10

# The separator is the one character after a line's name, which is surer than the escapes of #separator.
_FIELDS = r"#fields([^\w\r\n])(\w.*)"
_UNSET = r"#unset_field[^\w](.*)"
_SETTINGS = "separator|set_separator|empty_field|unset_field|path|open|close"
_HEADER = rf"^#(({_SETTINGS})[^\w][^\t]*\s*$|(fields|types)[^\w])"
# IoT-23 sets its label columns off with three spaces.
_SPACES = "   "
_LAYOUT, _SOUND, _HAS_DURATION = "#layout", "#sound", "#has duration"


class _Layout(NamedTuple):
    """What a header says of the rows below it."""

    separator: str
    fields: tuple[str, ...]
    has_spaces: bool
    unset: str


def is_header(line: str) -> bool:
    """Whether `line` names the fields of one of Zeek's logs, and is not just a comment that begins alike."""
    return bool(re.match(_FIELDS, line)) and "ts" in _layout(line).fields


def is_log(header: str) -> bool:
    """Whether the rows below `header` come from Zeek, and are not a table of someone's own features."""
    fields = _layout(header).fields
    return bool(zeek.missing(fields)) or zeek.is_log(fields)


def read(source: Blocks) -> Iterator[pl.DataFrame]:
    """Yield the connections. The header comes again after each rotation, and may have changed."""
    headers = _Headers(source)
    names: list[str] = []
    for lines in read_lines(source):
        rows = headers.rows_of(lines)
        rows = leave_out(source, rows, pl.col(TEXT).str.starts_with("#"), COMMENTS)
        others = [number for layout, number in headers.numbers.items() if zeek.missing(layout.fields)]
        rows = leave_out(source, rows, pl.col(_LAYOUT).is_in(others), zeek.OTHER_LOGS)
        if rows[_LAYOUT].has_nulls():
            keep_good(
                source, rows, [pl.col(_LAYOUT).is_not_null().alias("the header")], "below a #fields line"
            )
        parts = []
        present = set(rows[_LAYOUT].unique())
        for layout, number in headers.numbers.items():
            if number in present:
                names = zeek.kept(source, layout.fields, names)
                own = rows if len(present) == 1 else rows.filter(pl.col(_LAYOUT) == number)
                parts.append(_split(own.lazy(), layout, names))
        if parts:
            cells = parts[0] if len(parts) == 1 else pl.concat(parts).sort(LINE)
            yield zeek.flows(source, cells, names, is_instant=pl.col(_HAS_DURATION), is_sound=pl.col(_SOUND))
    lacking = [zeek.missing(layout.fields) for layout in headers.numbers]
    if lacking and all(lacking):
        fewest = min(lacking, key=len)
        raise FedsentryError(f"{source.name} is a Zeek log without {listing(fewest)}. Give Zeek's conn.log.")


class _Headers:
    """The headers of one input so far."""

    def __init__(self, source: Blocks) -> None:
        self.numbers: dict[_Layout, int] = {}
        self._source = source
        self._unset = "-"
        self._current: int | None = None

    def rows_of(self, lines: pl.DataFrame) -> pl.DataFrame:
        """Take the header lines out, and give each other line the number of its layout."""
        is_header = lines[TEXT].str.starts_with("#").fill_null(False)
        above = self._current
        if not is_header.any():
            return lines.with_columns(pl.lit(above, pl.Int64).alias(_LAYOUT))
        is_header = lines[TEXT].str.contains(_HEADER).fill_null(False)
        below = pl.Series([self._read(text) for text in lines[TEXT].filter(is_header)], dtype=pl.Int64)
        numbers = pl.Series(_LAYOUT, [above], pl.Int64).append(below).gather(is_header.cum_sum())
        return lines.with_columns(numbers).filter(~is_header)

    def _read(self, line: str) -> int | None:
        if unset := re.match(_UNSET, line):
            self._unset = unset[1].strip()
        elif re.match(_FIELDS, line):
            if len(line) > LONGEST_HEADER:
                raise FedsentryError(
                    f"{self._source.name} has a #fields line of over {LONGEST_HEADER >> 10} KiB. "
                    "Give Zeek's conn.log."
                )
            self._current = self._number(_layout(line, self._unset))
        return self._current

    def _number(self, layout: _Layout) -> int:
        if layout not in self.numbers:
            name = self._source.name
            if len(self.numbers) == MOST_LAYOUTS:
                raise FedsentryError(
                    f"{name} has over {MOST_LAYOUTS} different headers. Give conn.log alone."
                )
            if not (zeek.missing(layout.fields) or zeek.is_log(layout.fields)):
                raise FedsentryError(f"{name} goes on as a table, and not as Zeek's log. Give the two apart.")
            self.numbers[layout] = len(self.numbers)
        return self.numbers[layout]


def _layout(header: str, unset: str = "-") -> _Layout:
    separator = header[len("#fields")]
    fields = header.rstrip().replace(_SPACES, separator).split(separator)[1:]
    return _Layout(separator, tuple(map(zeek.standard_name, fields)), _SPACES in header, unset)


def _split(rows: pl.LazyFrame, layout: _Layout, names: list[str]) -> pl.LazyFrame:
    fields = layout.fields
    text = pl.col(TEXT)
    if layout.has_spaces:
        text = text.str.replace_all(_SPACES, layout.separator, literal=True)

    def cell(index: int) -> pl.Expr:
        return pl.col(TEXT).struct[index]

    def value(name: str) -> pl.Expr:
        if name not in fields:
            return pl.lit(None, pl.String)
        return pl.when(cell(fields.index(name)) != layout.unset).then(cell(fields.index(name)))

    is_sound = cell(len(fields) - 1).is_not_null() & cell(len(fields)).is_null()
    return rows.with_columns(text.str.split_exact(layout.separator, len(fields))).select(
        LINE,
        is_sound.alias(_SOUND),
        pl.lit("duration" in fields).alias(_HAS_DURATION),
        *(value(name).alias(name) for name in names),
    )
