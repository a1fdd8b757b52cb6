"""Windows that reach back across the chunks of a stream."""

import numpy as np
import polars as pl
from numpy.typing import NDArray

from fedsentry.traffic.cells import Rows
from fedsentry.traffic.order import marks_of
from fedsentry.training.examples import Examples

# A host that has been silent for this many rows starts afresh, so spoofed addresses cannot fill the memory.
FORGET_AFTER = 500_000


class History:
    """The last rows of each host, or of the stream if it names no hosts."""

    def __init__(self, window: int) -> None:
        self.window, self.count = window, 0
        self.kept: tuple[NDArray[np.float32], NDArray[np.uint64], Rows] | None = None

    def extend(self, packed: NDArray[np.float32], frame: pl.DataFrame) -> tuple[Examples, Rows]:
        """Examples that hold the new rows and what their windows need, and where the new rows are."""
        new = len(packed)
        if self.window == 1 or not new:
            return Examples(packed, np.zeros(new, np.int32)), np.arange(new)
        marks = marks_of(frame)
        hosts = marks["host"].to_numpy() if "host" in marks else np.zeros(new, np.uint64)
        turns = self.count + np.arange(new)
        self.count += new
        if self.kept:
            packed, hosts, turns = (
                np.r_[self.kept[0], packed],
                np.r_[self.kept[1], hosts],
                np.r_[self.kept[2], turns],
            )
        order = hosts.argsort(kind="stable")
        goes_on = np.r_[False, (np.diff(hosts[order]) == 0) & (np.diff(turns[order]) < FORGET_AFTER)]
        previous = np.empty(len(order), np.intp)
        previous[order] = np.where(goes_on, np.roll(order, 1), order)

        last = order[np.r_[~goes_on[1:], True]]
        needed = [last[turns[last] > self.count - FORGET_AFTER]]
        for _ in range(self.window - 2):
            needed.append(previous[needed[-1]])
        keep = np.unique(np.concatenate(needed))
        self.kept = packed[keep], hosts[keep], turns[keep]
        return Examples(packed, np.zeros(len(packed), np.int32), previous), np.arange(
            len(packed) - new, len(packed)
        )
