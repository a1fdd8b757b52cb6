"""Partly whiten the inputs that come from one column.

Neighbouring bins say nearly the same, so what tells them apart, or marks a rare value, has little variance
and is learnt slowly. Each column's inputs are multiplied by (covariance + floor)^−power. The covariance
follows from their means, which the encoder holds already, so the sites tell nothing more.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

# Inputs are mixed within blocks of this many, which keeps the product small.
BLOCK = 32
_FLOOR = 1e-3


def mixing(
    source: NDArray[Any], means: NDArray[Any], match: NDArray[Any], power: float
) -> NDArray[np.float32]:
    """blocks × BLOCK × BLOCK. A bin's input is taken to be 0 or 1, and 1 only if all before it are."""
    column, mean, alone = (each.reshape(-1, BLOCK, 1) for each in (source, means.astype(float), match))
    both = np.where(alone | alone.mT, np.eye(BLOCK) * mean, np.minimum(mean, mean.mT))
    together = column == column.mT
    variances, axes = np.linalg.eigh((both - mean * mean.mT) * together)
    scaled = axes * (np.maximum(variances, 0)[:, None] + _FLOOR) ** -power
    matrices: NDArray[np.float32] = (scaled @ axes.mT * together).astype(np.float32)
    return matrices
