"""All that a site tells the coordinator about its training rows before round one."""

from collections import Counter
from dataclasses import dataclass, field
from itertools import chain

import numpy as np
import polars as pl
from numpy.typing import NDArray

from fedsentry.features.grid import LEAST_ROWS, Histogram, histograms
from fedsentry.traffic.cells import Cells

MAX_WORDS = 32
_FEW_VALUES = 64
_SAMPLE = 2_000
_CELLS_AT_ONCE = 1 << 18
_LOOKS = {
    "address": (
        r"^(\d{1,3}(\.\d{1,3}){3}([:.-].*)?|[0-9a-f]{2}([:-][0-9a-f]{2}){5}|[0-9a-f:]*::[0-9a-f:.]*|"
        r"([0-9a-f]{1,4}:){7}[0-9a-f]{1,4})$"
    ),
    "time": r"^(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{4}|\d\d?:\d\d:\d\d)",
}
# From the year 2000 to 2040, in seconds.
_EPOCH = (9.4e8, 2.2e9)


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


def describe(cells: Cells, benign: NDArray[np.bool_], encoding: str) -> dict[str, Column]:
    if encoding == "raw":
        return {name: Column(varies=True) for name in cells.columns}
    if len(cells) < LEAST_ROWS:
        return {}
    numbers = np.ascontiguousarray(cells.numbers.T)
    present = len(cells) - np.isnan(numbers).sum(axis=1)
    lowest, highest = np.fmin.reduce(numbers, axis=1), np.fmax.reduce(numbers, axis=1)
    varies = (lowest < highest) | ((present > 0) & (present < len(cells)))
    is_epoch = sum(
        (lowest >= _EPOCH[0] * unit) & (highest <= _EPOCH[1] * unit) for unit in (1, 1e3, 1e6, 1e9)
    )
    head = numbers[:, :_SAMPLE]
    rises = (head[:, 1:] > head[:, :-1]).mean(axis=1) >= 0.9
    one_benign_value = _one_value(numbers, benign)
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
        column.looks_like = "time" if is_epoch[n] else "row number" if rises[n] else None  # type: ignore[index]
        if name in cells.words:
            words = cells.words[name]
            _add_words(column, words)
            codes = words.fill_null(pl.Series(numbers[n]).cast(pl.String)).rank("dense").to_numpy()
            column.restates_label = _restates_label(codes, benign)
        else:
            column.restates_label = one_benign_value[n] and _restates_label(numbers[n], benign)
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
    sample = words.drop_nulls().head(_SAMPLE)
    if len(sample) >= LEAST_ROWS:
        column.looks_like = looks_of(sample) or column.looks_like
    column.words = commonest({word: count for word, count in counts.items() if count >= LEAST_ROWS})


def looks_of(words: pl.Series) -> str | None:
    return next(
        (kind for kind, pattern in _LOOKS.items() if 2 * words.str.contains(pattern).sum() > len(words)), None
    )


def commonest(words: dict[str, int]) -> dict[str, int]:
    return dict(sorted(words.items(), key=lambda item: (-item[1], item[0]))[:MAX_WORDS])


def _one_value(numbers: NDArray[np.float32], benign: NDArray[np.bool_]) -> list[bool]:
    """A quick first look, for all columns at once, that rules most of them out as second labels."""
    normal, attacks = (numbers[:, np.flatnonzero(rows)[:_SAMPLE]] for rows in (benign, ~benign))
    if not normal.size:
        return [True] * len(numbers)
    value = normal[:, :1]
    ruled_out = ((value < normal) | (value > normal)).any(axis=1) | (value == attacks).any(axis=1)
    return [not each for each in ruled_out.tolist()]


def _restates_label(values: NDArray[np.generic], benign: NDArray[np.bool_]) -> bool | None:
    """A second label has few values: one for all benign rows, which no attack has."""
    if len(np.unique(values[: 4 * _FEW_VALUES])) > _FEW_VALUES + 1:
        return False
    normal, attacks = np.unique(values[benign]), np.unique(values[~benign])
    shared = len(np.unique(np.concatenate([normal, attacks]))) < len(normal) + len(attacks)
    if len(normal) > 1 or len(attacks) > _FEW_VALUES or shared:
        return False
    return True if min(benign.sum(), (~benign).sum()) >= LEAST_ROWS else None
