"""Encoded rows, ready for a kernel."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fedsentry.features.encoder import Encoder
from fedsentry.traffic.cells import Cells, Rows


@dataclass(frozen=True)
class PackedOnDemand:
    """Stands in for the packed `rows` of a table too large to hold twice."""

    encoder: Encoder
    cells: Cells
    rows: Rows

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.rows), len(self.encoder.numeric) + len(self.encoder.worded)

    def take(self, index: Rows, axis: int, out: NDArray[np.float32], mode: str) -> None:
        out[:] = self.encoder.pack(self.cells.take(self.rows[index.ravel()])).reshape(out.shape)

    def __array__(self, dtype: object = None, copy: object = None) -> NDArray[np.float32]:
        return self.encoder.pack(self.cells.take(self.rows))


@dataclass(frozen=True)
class Examples:
    packed: NDArray[np.float32] | PackedOnDemand
    labels: NDArray[np.int32]
    # For each row, the one before it in its sequence. The first is its own, so a short window repeats it.
    previous: Rows | None = None

    def __len__(self) -> int:
        return int(self.packed.shape[0])

    @property
    def whole(self) -> "Piece":
        return self, np.arange(len(self))

    def fill(self, out: NDArray[np.float32], rows: Rows) -> None:
        """Write the windows that end at `rows` into `out`, which is rows × window × columns."""
        steps = [rows]
        while len(steps) < out.shape[1]:
            steps.append(steps[-1] if self.previous is None else self.previous[steps[-1]])
        index = np.stack(steps[::-1], axis=1) if len(steps) > 1 else rows[:, None]
        # Any mode but the default spares NumPy a copy of `out`.
        self.packed.take(index, axis=0, out=out, mode="clip")


Piece = tuple[Examples, Rows]
