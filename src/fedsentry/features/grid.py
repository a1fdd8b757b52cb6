"""The fixed signed-log grid on which sites count their numbers: 32 cells an octave.

A cell is a float32's sign, exponent and first five mantissa bits, so its bounds are exact.
"""

from bisect import bisect_right
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

# A count of fewer rows than this never leaves a site.
LEAST_ROWS = 20
SMALLEST, LARGEST = 2.0**-40, 2.0**100
_SHIFT = 18

Histogram = dict[int, int]


def cells_of(values: NDArray[np.float32]) -> NDArray[np.int32]:
    """Rises with the value. 0 holds zero and what is next to it; the outermost cells hold infinity too."""
    size = np.minimum(np.abs(values), np.float32(LARGEST))
    cells = np.where(size < SMALLEST, 0, size.view(np.int32) >> _SHIFT)
    return np.where(values < 0, -cells, cells).astype(np.int32)


def value_of(cells: NDArray[np.int32]) -> NDArray[np.float32]:
    """Each cell's bound on the side of zero."""
    return np.copysign((np.abs(cells).astype(np.int32) << _SHIFT).view(np.float32), cells, dtype=np.float32)


def histograms(columns: NDArray[np.float32]) -> list[Histogram]:
    """For each row of `columns`, counts by cell.

    Neighbours merge, at their median, until each holds `LEAST_ROWS`.
    """
    # NaN sorts last, and is left out.
    cells = cells_of(np.sort(columns, axis=1))
    present = (columns.shape[1] - np.isnan(columns).sum(axis=1)).tolist()
    return [_merged(each[:count].data) for each, count in zip(cells, present, strict=True)]


def _merged(cells: Sequence[int]) -> Histogram:
    counts, start = {}, 0
    while len(cells) - start >= LEAST_ROWS:
        end = bisect_right(cells, cells[start + LEAST_ROWS - 1], start + LEAST_ROWS)
        if len(cells) - end < LEAST_ROWS:
            end = len(cells)
        counts[cells[(start + end) // 2]] = end - start
        start = end
    return counts


# Noise has to go on every cell, empty or not, so private counts use few: two an octave, from 2^-20 to 2^36.
_LOWEST, _HIGHEST = cells_of(np.array([2.0**-20, 2.0**36], np.float32))
_RISING = np.arange(_LOWEST, _HIGHEST, 1 << (22 - _SHIFT))
COARSE_CELLS = np.r_[-_RISING[::-1], 0, _RISING].astype(np.int32)


def coarse_counts(values: NDArray[np.float32]) -> NDArray[np.intp]:
    """A count for each of `COARSE_CELLS`."""
    cells = cells_of(values[~np.isnan(values)])
    places = len(_RISING) + np.sign(cells) * _RISING.searchsorted(np.abs(cells), "right")
    return np.bincount(places, minlength=len(COARSE_CELLS))
