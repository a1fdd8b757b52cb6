"""A site's summary under privacy: one Gaussian mechanism over all its counts."""

import math
from statistics import NormalDist

import numpy as np
import polars as pl

from fedsentry.features.grid import COARSE_CELLS, coarse_counts
from fedsentry.features.leaks import looks_of
from fedsentry.features.summary import Column, Summary, commonest
from fedsentry.privacy.accounting import NAMES_SHARE, Terms
from fedsentry.privacy.noise import Noise
from fedsentry.traffic.cells import Cells
from fedsentry.traffic.labels import Labels
from fedsentry.traffic.names import kind_of

# Shares of the summary's squared sensitivity.
_FOR_ROWS, _FOR_CLASSES, _FOR_COLUMNS = 0.05, 0.2, 0.75
_SURELY_THERE = 4


def private_summary(cells: Cells, labels: Labels, encoding: str, terms: Terms, noise: Noise) -> Summary:
    """A row adds 1 to the rows, to its class, and in each column to a cell, a word or the gaps.

    In a port's column it adds to a cell and to a word.
    """
    places = sum(2 if kind_of(name) == "destination port" else 1 for name in cells.columns)
    rows_noise, class_noise, cell_noise = (
        terms.summary_noise * math.sqrt(counts / share)
        for counts, share in ((1, _FOR_ROWS), (1, _FOR_CLASSES), (places, _FOR_COLUMNS))
    )
    # A row could be the only one with its class, and with its word in every column.
    deviations = -NormalDist().inv_cdf(NAMES_SHARE * terms.delta / (len(cells.columns) + 1))

    def names(counts: dict[str, int], deviation: float) -> dict[str, int]:
        given = sorted(name for name, count in counts.items() if count)
        noisy = [counts[name] for name in given] + deviation * noise.standard_normal(len(given))
        return {
            name: round(n)
            for name, n in zip(given, noisy.tolist(), strict=True)
            if n > 1 + deviations * deviation
        }

    def column(name: str, numbers: np.ndarray) -> Column:
        words = cells.words_of(name)
        gaps = np.count_nonzero(np.isnan(numbers) & words.is_null().to_numpy())
        noisy = np.r_[coarse_counts(numbers), gaps] + cell_noise * noise.standard_normal(
            len(COARSE_CELLS) + 1
        )
        named = commonest(
            names(dict(words.drop_nulls().rename("word").value_counts().iter_rows()), cell_noise)
        )
        return Column(
            histogram=dict(zip(COARSE_CELLS.tolist(), map(round, noisy[:-1].tolist()), strict=True)),
            noise=cell_noise,
            words=named,
            gaps=bool(noisy[-1] > _SURELY_THERE * cell_noise),
            varies=True,
            looks_like=looks_of(pl.Series(list(named), dtype=pl.String)),
        )

    classes = _one_spelling(names(labels.counts(), class_noise))
    rows = round(len(cells) + rows_noise * float(noise.standard_normal(1)[0]))
    return Summary(
        classes,
        {
            name: Column(varies=True) if encoding == "raw" else column(name, numbers)
            for name, numbers in zip(cells.columns, cells.numbers.T, strict=True)
        },
        benign=tuple(name for name in labels.benign if name in classes),
        other_rows=max(rows - sum(classes.values()), int(not classes)),
    )


def _one_spelling(released: dict[str, int]) -> dict[str, int]:
    """The noisy counts choose between spellings. Exact ones would let a single row tip the balance."""
    spellings = {name.casefold(): name for name in sorted(released, key=released.__getitem__)}
    classes = dict.fromkeys(sorted(spellings.values()), 0)
    for name, rows in released.items():
        classes[spellings[name.casefold()]] += rows
    return classes
