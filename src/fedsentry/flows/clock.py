"""Time that only runs forwards, from timestamps that may not."""

import numpy as np
import polars as pl
from numpy.typing import NDArray

Ints = NDArray[np.int64]

SECOND = 1_000_000_000
LATEST_SECOND = 9_000_000_000
"""Nanoseconds since 1970 fit 64 bits up to here."""
MEMORY = 1_000
_LONGEST_STEP = 2 * 86_400 * SECOND


class Clock:
    """Moves on by as much as the latest of the last `MEMORY` timestamps does.

    A plain running maximum would stop for good at one timestamp from the future, or where an older
    log is appended to a newer one.
    """

    def __init__(self) -> None:
        self.now = 0
        self._recent: Ints = np.empty(0, np.int64)

    def advance(self, times: Ints) -> Ints:
        """Return the clock's reading at each of `times` (at least one, in nanoseconds)."""
        known = len(self._recent)
        times = np.concatenate([self._recent, times])
        latest = pl.Series(times).rolling_max(MEMORY, min_samples=1).to_numpy()
        steps = np.diff(latest, prepend=latest[0])[known:].clip(0, _LONGEST_STEP)
        readings: Ints = self.now + steps.cumsum()
        self.now = int(readings[-1])
        self._recent = times[-MEMORY:].copy()
        return readings
