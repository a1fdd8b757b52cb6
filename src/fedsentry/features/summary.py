"""All that a site tells the coordinator about its training rows before round one."""

from collections import Counter
from dataclasses import dataclass, field
from itertools import chain

import numpy as np
import polars as pl
from numpy.typing import NDArray

from fedsentry.features.grid import LEAST_ROWS, Histogram, histograms
from fedsentry.features.leaks import looks_in, second_labels_in
from fedsentry.traffic.cells import Cells

MAX_WORDS = 32
_CELLS_AT_ONCE = 1 << 18


@dataclass
class Column:
    histogram: Histogram = field(default_factory=dict)  # under the `bins` encoding
    moments: tuple[int, float, float] = (0, 0.0, 0.0)  # count, mean and variance, under `zscore`
    noise: float = 0.0  # the deviation of each count in `histogram`
    words: dict[str, int] = field(default_factory=dict)
    gaps: bool = False  # `LEAST_ROWS` cells or more hold no number
    varies: bool = False
    looks_like: str | None = None  # an address, a time or a row number
    restates_label: bool | None = None  # None if this site cannot tell


@dataclass(frozen=True)
class Summary:
    classes: dict[str, int]  # training rows by class
    columns: dict[str, Column]  # empty if the site has too few rows to describe them safely

    benign: tuple[str, ...] = ()
    active_timeout: float | None = None  # as in the model's card
    other_rows: int = 0  # of classes too rare to name under privacy

    @property
    def rows(self) -> int:
        return sum(self.classes.values()) + self.other_rows


def describe(
    cells: Cells, benign: NDArray[np.bool_], encoding: str, classes: NDArray[np.int32] | None = None
) -> dict[str, Column]:
    """Each column's summary. `benign` marks the benign rows, and `classes` numbers each row's class."""
    if encoding == "raw":
        return {name: Column(varies=True) for name in cells.columns}
    if len(cells) < LEAST_ROWS:
        return {}
    numbers = np.ascontiguousarray(cells.numbers.T)
    present = len(cells) - np.isnan(numbers).sum(axis=1)
    lowest, highest = np.fmin.reduce(numbers, axis=1), np.fmax.reduce(numbers, axis=1)
    varies = (lowest < highest) | ((present > 0) & (present < len(cells)))
    looks = looks_in(cells)
    second_labels = second_labels_in(cells, benign, benign if classes is None else classes)
    moments = _moments(numbers) if encoding == "zscore" else None
    # A few columns at a time, so that a large site's are not all copied at once.
    counts = chain.from_iterable(map(histograms, np.array_split(numbers, 1 + numbers.size // _CELLS_AT_ONCE)))

    columns = {}
    for n, name in enumerate(cells.columns):
        column = columns[name] = Column(
            gaps=bool(len(cells) - present[n] >= LEAST_ROWS), varies=bool(varies[n])
        )
        if moments is None:
            column.histogram = next(counts)
        elif moments[n][0] >= LEAST_ROWS:
            column.moments = moments[n]
        column.looks_like = looks[name]
        column.restates_label = second_labels[name]
        if name in cells.words:
            _add_words(column, cells.words[name])
    return columns


def _moments(numbers: NDArray[np.float32]) -> list[tuple[int, float, float]]:
    finite = np.isfinite(numbers)
    count = finite.sum(axis=1)
    values = np.where(finite, numbers, 0).astype(np.float64)
    mean = values.sum(axis=1) / np.maximum(count, 1)
    values -= mean[:, None]
    values *= finite
    variance = np.einsum("ij,ij->i", values, values) / np.maximum(count, 1)
    return list(zip(count.tolist(), mean.tolist(), variance.tolist(), strict=True))


def _add_words(column: Column, words: pl.Series) -> None:
    counts = Counter(dict(words.drop_nulls().rename("word").value_counts().iter_rows()))
    column.varies |= len(counts) + words.has_nulls() > 1
    column.words = commonest({word: count for word, count in counts.items() if count >= LEAST_ROWS})


def commonest(words: dict[str, int]) -> dict[str, int]:
    return dict(sorted(words.items(), key=lambda item: (-item[1], item[0]))[:MAX_WORDS])
