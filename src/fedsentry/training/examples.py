"""Encoded rows, ready for a kernel."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fedsentry.traffic.cells import Rows


@dataclass(frozen=True)
class Examples:
    packed: NDArray[np.float32]
    labels: NDArray[np.int32]
    # For each row, the one before it in its sequence. The first is its own, so a short window repeats it.
    previous: Rows | None = None

    def __len__(self) -> int:
        return len(self.packed)

    def fill(self, out: NDArray[np.float32], rows: Rows) -> None:
        """Write the windows that end at `rows` into `out`, which is rows × window × columns."""
        steps = [rows]
        while len(steps) < out.shape[1]:
            steps.append(steps[-1] if self.previous is None else self.previous[steps[-1]])
        index = np.stack(steps[::-1], axis=1) if len(steps) > 1 else rows[:, None]
        # Any mode but the default spares NumPy a copy of `out`.
        self.packed.take(index, axis=0, out=out, mode="clip")
