"""Counts over a window that slides along the rows, by key, without a loop."""

import numpy as np
import polars as pl

from fedsentry.flows.clock import SECOND, Ints

WINDOW_ROWS = 10_000
# A key's hash and a row number share one integer, which sorts several times faster than an argsort.
_ROW_BITS = 18
_ROW_MASK = (1 << _ROW_BITS) - 1
MOST_NEW_ROWS = _ROW_MASK - WINDOW_ROWS


class History:
    """The rows of the last `seconds`, by their `clock` column, and at most `WINDOW_ROWS` of them."""

    def __init__(self, seconds: int) -> None:
        self._span = seconds * SECOND
        self._rows = pl.DataFrame()

    def extend(self, new: pl.DataFrame) -> tuple[pl.DataFrame, Ints]:
        """Return the remembered rows followed by `new`, and the row at which each one's window starts."""
        rows = pl.concat([self._rows, new], rechunk=True) if self._rows.height else new
        clock = rows["clock"].to_numpy()
        in_time = np.searchsorted(clock, clock - self._span, side="right")
        starts = np.maximum(in_time, np.arange(rows.height) - (WINDOW_ROWS - 1))
        self._rows = rows.slice(int(starts[-1]))
        return rows, starts


class Windows:
    """For each row, the rows from its window's start to itself that have the same key."""

    def __init__(self, hashes: pl.Series, starts: Ints) -> None:
        keyed = _by_key(hashes)
        self._order = keyed & _ROW_MASK
        self._places = np.arange(len(keyed))
        self._place_of = np.empty_like(self._order)
        self._place_of[self._order] = self._places
        self._firsts = np.searchsorted(keyed, keyed - self._order + starts[self._order])

    def count(self) -> Ints:
        counts: Ints = self._places - self._firsts + 1
        return counts[self._place_of]

    def total(self, values: pl.Series) -> Ints:
        sums = np.concatenate([[0], values.to_numpy()[self._order].cumsum()])
        totals: Ints = sums[1:] - sums[self._firsts]
        return totals[self._place_of]

    def changes(self, values: pl.Series) -> Ints:
        """Count the rows whose value differs from that of the row before."""
        ordered = values.to_numpy()[self._order]
        sums = np.concatenate([[0], (ordered[1:] != ordered[:-1]).cumsum()])
        changes: Ints = sums - sums[self._firsts]
        return changes[self._place_of]

    def distinct(self, pair_hashes: pl.Series) -> Ints:
        """Count distinct values, given the hash of each row's key and value together."""
        keyed = _by_key(pair_hashes)
        places = self._place_of[keyed & _ROW_MASK]
        same = np.flatnonzero(keyed[1:] >> _ROW_BITS == keyed[:-1] >> _ROW_BITS)
        # A value counts twice from its repeat until the window's start passes the occurrence before.
        passed = np.bincount(self._firsts, minlength=len(keyed)).cumsum()
        begin, end = places[same + 1], passed[places[same]]
        both_inside = begin < end
        size = len(keyed) + 1
        steps = np.bincount(begin[both_inside], minlength=size) - np.bincount(
            end[both_inside], minlength=size
        )
        repeats: Ints = steps.cumsum()[self._place_of]
        return self.count() - repeats


def _by_key(hashes: pl.Series) -> Ints:
    return np.sort(hashes.to_numpy().view(np.int64) & ~_ROW_MASK | np.arange(len(hashes)))
