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
_NUMBER = re.compile(r"\s*[-+]?(\d[\d.,]*|[.,]\d+)([eE][-+]?\d+)?\s*")


@dataclass(frozen=True)
class Header:
    separator: str
    names: list[str]
    lines: int  # up to and with the header's own


def find_header(block: str, name: str) -> Header:
    lines = [line + "\n" for line in block[: 1 << 21].split("\n", _LINES)[:-1]] or [block]
    if "\0" in lines[0]:
        raise FedsentryError(f"{name} is not UTF-8 text. Save it as CSV UTF-8, JSON lines or Parquet.")
    separator = max(SEPARATORS, key=lambda each: _fit(_records(lines, each)))
    records = _records(lines, separator)
    width = _fit(records)[1]
    # Titles and group names fill few cells, even where a spreadsheet pads them with separators.
    first = next((n for n, (_, cells) in enumerate(records) if 2 * _filled(cells) > width), None)
    if first is None:
        raise FedsentryError(f"{name} is empty. Give a table with a header and at least one row.")
    (line, names), below = records[first], records[first + 1 :]
    numbers = [cell.strip() for cell in names if _NUMBER.fullmatch(cell)]
    if 2 * len(numbers) > len(names) and numbers != [str(n) for n in range(len(numbers))]:
        raise FedsentryError(f"{name} has no header: line {line} holds numbers. Add a line of column names.")
    if len(below) > 2 and _is_second_header(below[0][1], names, [cells for _, cells in below[1:]]):
        raise FedsentryError(
            f"{name} has two header rows: line {below[0][0]} holds words above columns of numbers. "
            "Keep the row with the column names and remove the other."
        )
    return Header(separator, names, line)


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
        if _NUMBER.fullmatch(cell) or "inf" in cell.lower():
            return False
        words += 1
    return row != names and words > 1
