"""CSV, TSV and their kin, as people save them: with titles, with footers, and joined end to end."""

from collections.abc import Generator, Iterator
from itertools import chain

import polars as pl

from fedsentry.errors import FedsentryError, listing
from fedsentry.traffic import footer
from fedsentry.traffic.header import SAMPLE_LINES, SEPARATORS, Header, find_header, header_of, is_word
from fedsentry.traffic.rows import RowParser
from fedsentry.traffic.stream import Stream, check_width
from fedsentry.traffic.text import line_blocks

MOST_HEADER_CHANGES = 1_000
TITLES = "lines of titles above a header"
REPEATED_HEADERS = "repeated headers"

_HAS_NUMBER = rf'(^|[{SEPARATORS}]) *"?[-+]?\.?\d[\d.:/ TZeE+-]*"? *($|[{SEPARATORS}])'


def read(stream: Stream) -> Iterator[pl.DataFrame]:
    """Chunks of rows. Each has the columns of the header that is nearest above it."""
    blocks = line_blocks(stream.source, quoted=True)
    first = next(blocks, "")
    start = find_header(first, stream.name, stream.reading.header)
    stream.leave_out(TITLES, start.titles)
    reader = _Reader(stream, start.header, start.lines)
    for block in chain([first.split("\n", start.lines)[-1]], blocks):
        yield from reader.feed(block)
    reader.finish()


class _Reader:
    def __init__(self, stream: Stream, header: Header, lines_read: int) -> None:
        self._stream = stream
        self._parser = RowParser(header, stream)
        self._lines_read = lines_read
        self._header_changes = 0
        self._held = ""  # a footer, unless rows follow it

    @property
    def _header(self) -> Header:
        return self._parser.header

    def feed(self, block: str) -> Iterator[pl.DataFrame]:
        text = self._held + block
        if len(text) > 1 and not text.strip("\n"):
            self._lines_read += len(text) - 1
            self._held = "\n"
            return
        cells = self._parser.quickly(self._hold_footer(text))
        if cells is not None:
            self._lines_read += cells.height
            yield self._parser.rows(cells)
            return
        if self._stream.reading.header:
            text = yield from self._follow_headers(text)
        yield self._carefully(self._hold_footer(text))

    def finish(self) -> None:
        self._count_footer(self._held)

    def _hold_footer(self, text: str) -> str:
        start = footer.footer_start(text, self._header)
        self._held = text[start:]
        return text[:start]

    def _count_footer(self, text: str) -> None:
        self._stream.leave_out(footer.LEFT_OUT, sum(bool(line.strip()) for line in text.split("\n")))

    def _carefully(self, text: str) -> pl.DataFrame:
        cells = self._parser.carefully(text, self._lines_read)
        self._lines_read += text.count("\n")
        return self._parser.rows(cells)

    def _follow_headers(self, text: str) -> Generator[pl.DataFrame, None, str]:
        """Yield the rows above the last change of header, and return the text below it.

        Repeated headers, and the footers above them, become blank lines.
        """
        series = pl.Series([text]).str.split("\n")[0]
        is_suspect, is_plain_repeat = _header_lines(series, self._header)
        if not is_suspect.any():
            return text
        self._stream.leave_out(REPEATED_HEADERS, int(is_plain_repeat.sum()))
        lines = series.set(is_plain_repeat, "").to_list()
        is_quoted = (series.str.count_matches('"', literal=True).cum_sum() % 2 == 1).to_list()
        parts = []
        start = 0
        for n in (is_suspect & ~is_plain_repeat).arg_true():
            found = header_of(lines[n], [])
            if not (_shares_names(found, self._header) or (not is_quoted[n] and self._is_foreign(found))):
                continue
            above = "\n".join([*lines[start:n], ""])
            end = footer.footer_start(above, self._header)
            self._count_footer(above[end:])
            self._stream.leave_out(REPEATED_HEADERS, 1)
            parts.append(above[:end] + "\n" * (above.count("\n", end) + 1))
            start = n + 1
            if (found.separator, found.keys) != (self._header.separator, self._header.keys):
                yield self._carefully("".join(parts))
                parts = []
                self._change_header(header_of(lines[n], lines[start : start + SAMPLE_LINES]))
        return "".join(parts) + "\n".join(lines[start:])

    def _is_foreign(self, found: Header) -> bool:
        """Whether a line that would pass for a row is the header of some other table."""
        return (
            len(self._header.numeric) > 1
            and len(set(found.keys)) == len(found.names) == len(self._header.names)
            and all(map(is_word, found.names))
        )

    def _change_header(self, header: Header) -> None:
        name = self._stream.name
        check_width(len(header.names), name)
        others = sorted((set(header.keys) ^ set(self._header.keys)) - {""})
        if self._stream.reading.strict and others:
            raise FedsentryError(
                f"{name}, line {self._lines_read}: a table with other columns starts here, and only one of "
                f"the two has {listing(others)}. Give each table in a file of its own."
            )
        self._header_changes += 1
        if self._header_changes > MOST_HEADER_CHANGES:
            raise FedsentryError(
                f"{name} changes its header over {MOST_HEADER_CHANGES:,} times. Give its rows one layout."
            )
        self._parser = RowParser(header, self._stream)


def _header_lines(lines: pl.Series, header: Header) -> tuple[pl.Series, pl.Series]:
    """Mark the lines that may be headers, and those of them that only repeat `header` between its rows.

    Some exporters repeat it every few rows, which is too often to look at each.
    """
    is_repeat = lines == header.separator.join(header.names)
    has_names = lines.str.contains(r"\p{L}") & lines.str.contains(f"[{SEPARATORS}]")
    is_suspect = has_names & (is_repeat | ~lines.str.contains(_HAS_NUMBER))
    if not is_repeat.any():
        return is_suspect, is_repeat
    is_unchanged = (is_suspect & ~is_repeat).cum_sum() == 0
    may_be_footer = footer.may_be_footers(lines, header) & ~is_repeat
    return is_suspect, is_suspect & is_unchanged & ~may_be_footer.shift(fill_value=False)


def _shares_names(found: Header, header: Header) -> bool:
    names = set(header.keys) - {""}
    return 2 * len(names & set(found.keys)) > max(len(names), 2)
