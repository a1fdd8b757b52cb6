"""Find the separator and the header in the first lines of a delimited file."""

import csv
import re
from collections import Counter
from dataclasses import dataclass
from itertools import islice

from fedsentry.errors import FedsentryError
from fedsentry.traffic.cells import MISSING

SEPARATORS = ",;\t|"
_LINES = 100
_NUMBER = re.compile(r"\s*[-+]?((\d[\d.,]*|[.,]\d+)(e[-+]?\d+)?|0x[\da-f]+|inf|infinity)\s*", re.IGNORECASE)
# A number, an address, a date or a time.
_VALUE = re.compile(r"\s*[-+]?\d[\d.,:/ TZ+-]*")


@dataclass(frozen=True)
class Header:
    separator: str
    names: list[str]
    lines: int  # up to and with the header's own


def find_header(block: str, name: str, expected: bool) -> Header:
    """The header at the start of `block`. If none is `expected`, the columns are named by number."""
    lines = [line + "\n" for line in block[: 1 << 21].split("\n", _LINES)[:-1]] or [block]
    if "\0" in lines[0]:
        raise FedsentryError(f"{name} is not UTF-8 text. Save it as CSV UTF-8, JSON lines or Parquet.")
    separator = max(SEPARATORS, key=lambda each: _fit(_records(lines, each)))
    records = _records(lines, separator)
    width = _fit(records)[1]
    if records and not expected:
        return _numbered(records, separator, width, name)
    # Titles and group names fill few cells, even where a spreadsheet pads them with separators.
    first = next((n for n, (_, cells) in enumerate(records) if 2 * _filled(cells) > width), None)
    if first is None:
        raise FedsentryError(f"{name} is empty. Give a table with a header and at least one row.")
    (line, names), below = records[first], records[first + 1 :]
    if _is_row(names, [cells for _, cells in below]):
        raise FedsentryError(
            f"{name} has no header: line {line} looks like a row. "
            "Pass --no-header to name the columns 1, 2, ..., or add a line of column names."
        )
    if len(below) > 2 and _is_second_header(below[0][1], names, [cells for _, cells in below[1:]]):
        raise FedsentryError(
            f"{name} has two header rows: line {below[0][0]} holds words above columns of numbers. "
            "Keep the row with the column names and remove the other."
        )
    return Header(separator, names, line)


def _numbered(records: list[tuple[int, list[str]]], separator: str, width: int, name: str) -> Header:
    (line, first), *below = records
    rows = [cells for _, cells in below]
    if _cells_above_numbers(first, rows) and not _is_row(first, rows):
        raise FedsentryError(f"{name} has a header: line {line} holds column names. Leave out --no-header.")
    return Header(separator, [str(n + 1) for n in range(width)], 0)


def _is_row(first: list[str], below: list[list[str]]) -> bool:
    """Whether the first record is like those below it, and so no header."""
    below = [cells for cells in below if cells != first]
    numbers = [cell.strip() for cell in first if _NUMBER.fullmatch(cell)]
    # Pandas names columns 0, 1, 2, ...
    counts_up = len(numbers) > 1 and numbers == [str(n) for n in range(len(numbers))]
    if 2 * len(numbers) > len(first) and not counts_up:
        return True
    if any(map(_is_word, _cells_above_numbers(first, below))):
        return False
    recurs = any(
        cell == above and _is_word(cell) for cells in below for cell, above in zip(cells, first, strict=False)
    )
    return recurs or (any(map(_VALUE.fullmatch, first)) and not counts_up)


def _cells_above_numbers(record: list[str], below: list[list[str]]) -> list[str]:
    """The record's cells in the columns that hold numbers, and no words, in the records below it."""
    above = []
    for n, cell in enumerate(record):
        column = [cells[n] for cells in below if len(cells) >= len(record) and cells[n] != cell]
        if any(map(_NUMBER.fullmatch, column)) and not any(map(_is_word, column)):
            above.append(cell)
    return above


def _is_word(cell: str) -> bool:
    return cell.strip().lower() not in MISSING and not _NUMBER.fullmatch(cell)


def _records(lines: list[str], separator: str) -> list[tuple[int, list[str]]]:
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    try:
        return [(reader.line_num, cells) for cells in islice(reader, _LINES) if _filled(cells)]
    except csv.Error:
        return []


def _filled(cells: list[str]) -> int:
    return sum(bool(cell.strip()) for cell in cells)


def _fit(records: list[tuple[int, list[str]]]) -> tuple[float, int]:
    """The share of records that have the commonest width above one, and that width."""
    widths = Counter(len(cells) for _, cells in records if len(cells) > 1)
    width = max(widths, key=lambda each: (widths[each], each), default=1)
    # A header may lack the separator that ends each of its rows.
    return (widths[width] + widths[width - 1]) / max(len(records), 1), width


def _is_second_header(row: list[str], names: list[str], below: list[list[str]]) -> bool:
    given = (
        cell
        for n, cell in enumerate(row)
        if cell.strip().lower() not in MISSING
        and all(n < len(cells) and _NUMBER.fullmatch(cells[n]) for cells in below)
    )
    words = 0
    for cell in given:
        if _NUMBER.fullmatch(cell):
            return False
        words += 1
    return row != names and words > 1
