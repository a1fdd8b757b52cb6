"""What exporters and spreadsheets write below a table: summaries, remarks and totals."""

import re

import numpy as np
import polars as pl
from numpy.typing import NDArray

from fedsentry.traffic.header import Header, cells_of, filled, is_word

LEFT_OUT = "lines of totals or remarks below a table"

_MOST_LINES = 20
_TOTAL = re.compile(r"\W*((grand |sub-?)?totals?|sum|summary|average|mean)\W*", re.IGNORECASE)
_REMARK = re.compile(
    rf"\s*#|{_TOTAL.pattern}\b|\W*(end\b|generated|exported|source|note|\d+ (row|record|flow|line)s?\b)",
    re.IGNORECASE,
)
_FEWEST_SUMMED_ROWS = 10
# These are proof enough, and summing all would slow every table.
_MOST_SUMMED_COLUMNS = 8
# Totals are often rounded.
_TOLERANCE = 1e-4


def footer_start(text: str, header: Header) -> int:
    """Where a footer starts in `text`, if no row is to follow. It takes in the blank lines before it."""
    start = end = len(text)
    line_below = ""
    for _ in range(_MOST_LINES if len(header.names) > 1 else 0):
        if not end:
            break
        begin = text.rfind("\n", 0, end - 1) + 1
        line = text[begin : end - 1]
        cells = cells_of(line, header.separator)
        # An odd quote ends a cell of several lines.
        if line.count('"') % 2:
            break
        if not filled(cells):
            if end == start or _is_phrase(line_below, header):
                start = begin
        elif header.fits(cells) and filled(cells) > 1:
            if not _is_total(cells, header, text, begin):
                break
            start = begin
        elif _REMARK.match(line):
            start = begin
        line_below = line
        end = begin
    return start


def may_be_footers(lines: pl.Series, header: Header) -> pl.Series:
    """Mark the lines that a footer could end with. Most rows are ruled out, and at once."""
    is_full = lines.str.count_matches(header.separator, literal=True) == len(header.names) - 1
    return ~is_full | lines.str.contains(f"(?i)^(?:{_REMARK.pattern})")


class Sums:
    """The running sums of a table's columns, which give away a totals row whatever it is called."""

    def __init__(self, header: Header) -> None:
        self._columns = header.numeric[:_MOST_SUMMED_COLUMNS]
        self._rows = 0
        self._sums = np.zeros(len(self._columns))
        self._largest = np.zeros(len(self._columns))

    def ends_in_total(self, frame: pl.DataFrame) -> bool:
        """Whether the last row holds the sums of all the rows before it, earlier frames included."""
        if frame.is_empty() or len(self._columns) < 2:
            return False
        numbers = frame[:, self._columns].cast(pl.Float64, strict=False)
        self._add(numbers[:-1])
        is_total = self._are_the_sums(np.array(numbers.row(-1), float)) and _has_one_new_word_at_most(frame)
        if not is_total:
            self._add(numbers[-1:])
        return is_total

    def _add(self, numbers: pl.DataFrame) -> None:
        self._rows += numbers.height
        with np.errstate(all="ignore"):
            self._sums += np.array([series.sum() for series in numbers], float)
        self._largest = np.fmax(self._largest, np.array([series.max() for series in numbers], float))

    def _are_the_sums(self, row: NDArray[np.float64]) -> bool:
        given = np.isfinite(row) & np.isfinite(self._sums)
        row = row[given]
        return bool(
            self._rows >= _FEWEST_SUMMED_ROWS
            and np.count_nonzero(row) > 1
            # Among rows of zeros, the second of two equal rows is the sum of all before it.
            and (row / 2 > self._largest[given]).any()
            and np.allclose(row / 2, self._sums[given] / 2, rtol=_TOLERANCE, atol=0)
        )


def _is_phrase(line: str, header: Header) -> bool:
    cells = [cell.strip() for cell in cells_of(line, header.separator) if cell.strip()]
    return bool(cells) and re.search(r"[^\W\d]\S* +\S", cells[0]) is not None


def _is_total(cells: list[str], header: Header, text: str, begin: int) -> bool:
    """A row that is called a total, holds no other word, and could not be a row of that name."""
    place = next(n for n, cell in enumerate(cells) if cell.strip())
    if not _TOTAL.fullmatch(cells[place]) or not all(map(_TOTAL.fullmatch, filter(is_word, cells))):
        return False
    has_gaps = filled(cells) < filled(header.names)
    is_new = text.find(f"\n{cells[place]}{header.separator}", 0, max(begin - 1, 0)) < 0
    return place in header.numeric or (has_gaps and is_new)


def _has_one_new_word_at_most(frame: pl.DataFrame) -> bool:
    worded = [series for series in frame if isinstance(series[-1], str) and is_word(series[-1])]
    return len(worded) <= 1 and not any(series[-1] in series[:-1] for series in worded)
