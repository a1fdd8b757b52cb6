"""The lines under one header, as rows."""

import csv
import re
from contextlib import suppress

import numpy as np
import polars as pl
from numpy.typing import NDArray

from fedsentry.errors import FedsentryError
from fedsentry.traffic import footer
from fedsentry.traffic.decimals import decimal_mark, plain_numbers
from fedsentry.traffic.header import Header, is_word
from fedsentry.traffic.stream import EMPTY_ROWS, Stream, titled
from fedsentry.traffic.text import count_of

MOST_LINES_A_ROW = 256
_SAMPLE_CHARACTERS = 1 << 16
_NO_VALUE = ["", "-", "--"]
_Schema = dict[str, pl.DataType]


class RowParser:
    """Polars parses the blocks in which each line is a row. Python's parser takes the others."""

    def __init__(self, header: Header, stream: Stream) -> None:
        self.header = header
        self._stream = stream
        self._as_text: _Schema = {str(n): pl.String() for n in range(len(header.names))}
        self._typed: _Schema | None = None
        self._mark: str | None = None  # the decimal mark, once it is known
        self._sums = footer.Sums(header)

    def quickly(self, block: str) -> pl.DataFrame | None:
        """The block's cells, if each line is a row with numbers where the first rows have them.

        No line of such a block is a header.
        """
        if self._typed is None and block:
            self._typed = self._guess_schema(block)
        return self._parse(block, self._typed) if self._typed else None

    def carefully(self, block: str, lines_before: int) -> pl.DataFrame:
        """The block's cells as text. Its bad lines are reported."""
        has_blanks = "\n\n" in block or block.startswith("\n")
        frame = self._parse(re.sub("\n\n+", "\n", block).lstrip("\n") if has_blanks else block, self._as_text)
        if frame is None:
            frame = self._parse_slowly(block, lines_before)
        self._mark = self._mark or decimal_mark(frame, self.header.separator, self._stream.name)
        return frame

    def rows(self, cells: pl.DataFrame) -> pl.DataFrame:
        """Parsed cells under their names, with plain numbers, and without empty rows or a last of totals."""
        frame = _without_empty_rows(cells)
        self._stream.leave_out(EMPTY_ROWS, cells.height - frame.height)
        if pl.String in frame.dtypes:
            frame = plain_numbers(frame, self._mark or ".")
        if self._sums.ends_in_total(frame):
            self._stream.leave_out(footer.LEFT_OUT, 1)
            frame = frame[:-1]
        return titled(frame, self.header.names)

    def _parse(self, block: str, schema: _Schema) -> pl.DataFrame | None:
        """The block, if each line is one full row that fits `schema`."""
        separator = self.header.separator
        if not block:
            return pl.DataFrame(schema=schema)
        data = block.encode()
        lines = count_of(b"\n", data)
        # Each cell takes a byte at least. Lines that are shorter could fill the memory with padding.
        if lines * len(schema) > len(data) or b"\0" in data:
            return None
        quotes = _places_of('"', data)
        if not _enclose_whole_cells(quotes, data, separator):
            return None
        try:
            frame = pl.read_csv(data, has_header=False, separator=separator, schema=schema)
        except pl.exceptions.PolarsError:
            return None
        # Polars pads a short row silently.
        if frame.to_series(-1).has_nulls():
            separators = _places_of(separator, data)
            quoted = np.diff(np.searchsorted(separators, quotes))[::2].sum()
            if len(separators) - quoted != lines * (len(schema) - 1):
                return None
        return frame if frame.height == lines else None

    def _parse_slowly(self, block: str, lines_before: int) -> pl.DataFrame:
        width = len(self.header.names)
        lines = block.split("\n")[:-1]
        rows = []
        start = 0
        while start < len(lines):
            cells, length = self._record(lines, start)
            if cells is not None and not "".join(cells).strip():
                self._stream.leave_out(EMPTY_ROWS, bool(lines[start].strip()))
            elif cells is not None and self.header.fits(cells):
                rows.append((cells + [""] * width)[:width])
            else:
                self._stream.bad_line(lines_before + start + 1, _fault(cells, length, width))
                # Reading goes on at the next line, so that a stray quote costs no other row.
                length = 1
            start += length
        return pl.DataFrame(rows, self._as_text, orient="row")

    def _record(self, lines: list[str], start: int) -> tuple[list[str] | None, int]:
        """The cells of the record at `start`, or None if it is broken, and how many lines it takes."""
        line = lines[start]
        if line.startswith("\0"):
            return None, 1
        if '"' not in line:
            cells = line.split(self.header.separator)
            return [cell.lstrip(" ") for cell in cells] if " " in line else cells, 1
        end = min(start + MOST_LINES_A_ROW, len(lines))
        # A reader that asks for one line more is still inside quotes.
        texts = (lines[n] + "\n" if n < end else "\n" for n in range(start, end + 1))
        reader = csv.reader(texts, delimiter=self.header.separator, skipinitialspace=True)
        try:
            cells = next(reader)
        except csv.Error:
            return None, reader.line_num
        return cells if start + reader.line_num <= end else None, reader.line_num

    def _guess_schema(self, block: str) -> _Schema | None:
        """A schema that is only a short cut: a block that does not fit it is read as text."""
        sample = self._parse(block[: block.find("\n", _SAMPLE_CHARACTERS) + 1 or None], self._as_text)
        if sample is None:
            return None
        if self.header.separator == "," and self._mark is None:
            # Only a quoted cell can hold a decimal comma, and it takes the whole block to tell.
            if any(series.str.contains(",", literal=True).any() for series in sample):
                return None
            self._mark = "."
        with suppress(FedsentryError):  # The whole block may settle what its first lines leave open.
            self._mark = self._mark or decimal_mark(sample, self.header.separator, self._stream.name)
        if self._mark != ".":
            return None
        has_words = sample.select(
            (pl.all().is_not_null() & pl.all().cast(pl.Float64, strict=False).is_null()).any()
        ).row(0)
        is_text = [
            words or key in self._stream.reading.text_columns
            for words, key in zip(has_words, self.header.keys, strict=True)
        ]
        # Only a word in a column of numbers would give a second header away.
        numeric_names = [self.header.names[n] for n in self.header.numeric if not is_text[n]]
        if self._stream.reading.header and not any(map(is_word, numeric_names)):
            return None
        return {str(n): pl.String() if text else pl.Float64() for n, text in enumerate(is_text)}


def _places_of(character: str, data: bytes) -> NDArray[np.intp]:
    if character.encode() not in data:
        return np.empty(0, np.intp)
    return np.flatnonzero(np.frombuffer(data, np.uint8) == ord(character))


def _enclose_whole_cells(quotes: NDArray[np.intp], data: bytes, separator: str) -> bool:
    """Whether the quotes at these places are regular. Polars and Python part ways over any others."""
    is_edge = np.zeros(256, np.bool_)
    is_edge[list(f'{separator}\n"'.encode())] = True
    # Before the first byte comes the last, which is a line end.
    around = np.frombuffer(data, np.uint8)[np.concatenate([quotes[::2] - 1, quotes[1::2] + 1])]
    return len(quotes) % 2 == 0 and bool(is_edge[around].all())


def _fault(cells: list[str] | None, lines: int, width: int) -> str:
    if lines > 1:
        return "a quote in it is never closed"
    if cells is None:
        return "it starts with a NUL, or has a cell that is too long"
    return f"it has {len(cells)} fields and the header has {width}"


def _without_empty_rows(frame: pl.DataFrame) -> pl.DataFrame:
    if any(series.dtype.is_numeric() and not series.has_nulls() for series in frame):
        return frame
    is_empty = pl.repeat(True, frame.height, eager=True)
    for series in frame:
        is_text = series.dtype == pl.String
        is_empty &= series.str.strip_chars().is_in(_NO_VALUE).fill_null(True) if is_text else series.is_null()
        if not is_empty.any():
            return frame
    return frame.filter(~is_empty)
