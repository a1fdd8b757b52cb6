"""Find the separator and the header in the first lines of a delimited file."""

import csv
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice, takewhile
from typing import NamedTuple

from fedsentry.errors import FedsentryError
from fedsentry.traffic.cells import MISSING
from fedsentry.traffic.names import key_of
from fedsentry.traffic.stream import check_width

SEPARATORS = ",;\t|"
SAMPLE_LINES = 100
NUMBER = re.compile(r"\s*[-+]?((\d[\d.,]*|[.,]\d+)(e[-+]?\d+)?|0x[\da-f]+|inf|infinity)\s*", re.IGNORECASE)
# A number, an address, a date or a time.
_VALUE = re.compile(r"\s*[-+]?\d[\d.,:/ TZ+-]*")
_TYPED_ROWS = 20
_SPACED_WORDS = re.compile(r"\S +\S+ +\S")


@dataclass(frozen=True)
class Header:
    """How the lines of one table are laid out."""

    separator: str
    names: list[str]
    numeric: list[int]  # the columns whose first rows hold numbers

    @cached_property
    def keys(self) -> list[str]:
        """The names, as columns are matched."""
        return [key_of(name) for name in self.names]

    def fits(self, cells: list[str]) -> bool:
        """Whether these are the cells of one row. Separators at a line's end do not count."""
        return len(cells) >= self._named_width and not "".join(cells[len(self.names) :]).strip()

    @cached_property
    def _named_width(self) -> int:
        return max(n for n, name in enumerate(self.names) if name.strip()) + 1


class TableStart(NamedTuple):
    """What comes before a table's first row."""

    header: Header
    lines: int  # up to and with the header's own
    titles: int  # how many of them hold text above the header


class _Record(NamedTuple):
    line: int  # its last
    cells: list[str]


def find_header(block: str, name: str, expected: bool) -> TableStart:
    """The header at the start of `block`. If none is `expected`, the columns are named by number."""
    lines = block[: 1 << 21].split("\n", SAMPLE_LINES)[:-1] or [block]
    if "\0" in lines[0]:
        raise FedsentryError(f"{name} is not UTF-8 text. Save it as CSV UTF-8, JSON lines or Parquet.")
    separator = max(SEPARATORS, key=lambda each: _fit(_records(lines, each)))
    records = _records(lines, separator)
    width = _fit(records)[1]
    check_width(width, name)
    if width == 1 and records and all(_SPACED_WORDS.search(record.cells[0]) for record in records):
        raise FedsentryError(
            f"{name} is text with no comma, semicolon, tab or bar between its columns. Save it as CSV."
        )
    # Titles and group names fill few cells, even where a spreadsheet pads them with separators.
    first = next((n for n, record in enumerate(records) if 2 * filled(record.cells) > width), None)
    if not records or (expected and first is None):
        raise FedsentryError(f"{name} is empty. Give a table with a header and at least one row.")
    first = first or 0
    line, names = records[first]
    below = [record.cells for record in records[first + 1 :]]
    numeric = _numeric_columns(below, len(names))
    is_row = _is_row(names, below, numeric)
    if not expected:
        if numeric and not is_row:
            raise FedsentryError(f"{name} has a header: line {line} holds names. Leave out --no-header.")
        header = Header(separator, [str(n + 1) for n in range(width)], [n for n in numeric if n < width])
        titles = list(takewhile(lambda record: _is_title(record.cells, below), records[:first]))
        line = titles[-1].line if titles else 0
        return TableStart(header, line, filled(lines[:line]))
    if is_row:
        raise FedsentryError(
            f"{name} has no header: line {line} looks like a row. "
            "Pass --no-header to name the columns 1, 2, ..., or add a line of column names."
        )
    if len(below) > 2 and _is_second_header(below[0], names, below[1:]):
        raise FedsentryError(
            f"{name} has two header rows: line {records[first + 1].line} holds words above columns of "
            "numbers. Keep the row with the column names and remove the other."
        )
    check_width(len(names), name)
    start = line - sum(cell.count("\n") for cell in names) - 1
    return TableStart(Header(separator, names, numeric), line, filled(lines[:start]))


def header_of(line: str, below: Sequence[str]) -> Header:
    """The header that `line` is, given the lines `below` it."""
    separator = max(SEPARATORS, key=line.count)
    names = cells_of(line, separator)
    rows = [record.cells for record in _records(below, separator)]
    return Header(separator, names, _numeric_columns(rows, len(names)))


def cells_of(line: str, separator: str) -> list[str]:
    """The cells of one line, or none if it cannot be parsed."""
    try:
        return next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    except csv.Error:
        return []


def filled(cells: list[str]) -> int:
    """How many of the cells are not blank."""
    return sum(bool(cell.strip()) for cell in cells)


def is_word(cell: str) -> bool:
    """Whether the cell is neither a number nor missing."""
    return cell.strip().lower() not in MISSING and not NUMBER.fullmatch(cell)


def _is_title(cells: list[str], rows: list[list[str]]) -> bool:
    """Whether a line with few cells, above rows that have no header, is no row with gaps."""
    return is_word(cells[0]) and all(row[0] != cells[0] for row in rows)


def _is_row(first: list[str], below: list[list[str]], numeric: list[int]) -> bool:
    """Whether the first record is like those below it, and so no header."""
    numbers = [cell.strip() for cell in first if NUMBER.fullmatch(cell)]
    # Pandas names columns 0, 1, 2, ...
    counts_up = len(numbers) > 1 and numbers == [str(n) for n in range(len(numbers))]
    if 2 * len(numbers) > len(first) and not counts_up:
        return True
    words = [(n, cell) for n, cell in enumerate(first) if is_word(cell)]
    others = [cells for cells in below if len(cells) >= len(first) and set(cells) != set(first)]
    recurring = sum(any(cells[n] == cell for cells in others) for n, cell in words)
    above_numbers = sum(n in numeric for n, _ in words)
    if recurring or above_numbers:
        return recurring >= above_numbers and (bool(numbers) or not above_numbers)
    return any(map(_VALUE.fullmatch, first)) and not counts_up


def _numeric_columns(rows: list[list[str]], width: int) -> list[int]:
    """The columns that hold more numbers than words."""
    columns = zip(*(cells[:width] for cells in rows[:_TYPED_ROWS] if len(cells) >= width), strict=True)
    return [
        n
        for n, column in enumerate(columns)
        if sum(bool(NUMBER.fullmatch(cell)) for cell in column) > sum(map(is_word, column))
    ]


def _records(lines: Sequence[str], separator: str) -> list[_Record]:
    reader = csv.reader((line + "\n" for line in lines), delimiter=separator, skipinitialspace=True)
    records = []
    try:
        for cells in islice(reader, SAMPLE_LINES):
            if "".join(cells).strip():
                records.append(_Record(reader.line_num, cells))  # noqa: PERF401
    except csv.Error:
        pass  # The records before a cell that is too long still tell the layout.
    return records


def _fit(records: list[_Record]) -> tuple[float, int]:
    """The share of records that have the commonest width above one, and that width."""
    widths = Counter(len(record.cells) for record in records if len(record.cells) > 1)
    width = max(widths, key=lambda each: (widths[each], each), default=1)
    # A header may lack the separator that ends each of its rows.
    return (widths[width] + widths[width - 1]) / max(len(records), 1), width


def _is_second_header(row: list[str], names: list[str], below: list[list[str]]) -> bool:
    given = (
        cell
        for n, cell in enumerate(row)
        if cell.strip().lower() not in MISSING
        and all(n < len(cells) and NUMBER.fullmatch(cells[n]) for cells in below)
    )
    words = 0
    for cell in given:
        if not is_word(cell):
            return False
        words += 1
    return words > 1 and set(row) != set(names)
