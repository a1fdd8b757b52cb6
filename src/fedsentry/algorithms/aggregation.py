"""Ways to make one Δ out of the accepted updates."""

from collections.abc import Sequence

import numpy as np

from fedsentry.algorithms.parts import Update, Vector, row_shares, weighted_sum
from fedsentry.settings import Settings


def mean(updates: Sequence[Update], lr: float, settings: Settings) -> Vector:
    """Σ (n_k/n) Δ_k. Sites that were drawn by size have had their weight, and count alike (Li 2020)."""
    drawn_by_size = settings.sampling == "size" and settings.fraction < 1
    weights = np.full(len(updates), 1 / len(updates)) if drawn_by_size else row_shares(updates)
    return weighted_sum([update.delta for update in updates], weights)


def median(updates: Sequence[Update], lr: float, settings: Settings) -> Vector:
    """The coordinate-wise median (Yin 2018)."""
    return coordinate_median([update.delta for update in updates])


def trimmed(updates: Sequence[Update], lr: float, settings: Settings) -> Vector:
    """The coordinate-wise mean without the `trim` share at each end (Yin 2018)."""
    return _middle_mean([update.delta for update in updates], int(settings.trim * len(updates)))


def krum(updates: Sequence[Update], lr: float, settings: Settings) -> Vector:
    """The update nearest to its K − f − 2 nearest neighbours, with f = trim·K (Blanchard 2017)."""
    deltas = np.stack([update.delta for update in updates], dtype=np.float64)
    products = deltas @ deltas.T
    squared = products.diagonal()[:, None] + products.diagonal() - 2 * products
    neighbours = max(1, len(updates) - int(settings.trim * len(updates)) - 2)
    # Each update's nearest is itself, at no distance.
    scores = np.sort(squared, axis=1)[:, : neighbours + 1].sum(axis=1)
    return updates[int(scores.argmin())].delta


def coordinate_median(vectors: Sequence[Vector]) -> Vector:
    return _middle_mean(vectors, (len(vectors) - 1) // 2)


def _middle_mean(vectors: Sequence[Vector], cut: int) -> Vector:
    # Sorting short contiguous rows is several times faster than np.median along the first axis.
    columns = np.stack(vectors, axis=1)
    columns.sort(axis=1)
    kept = len(vectors) - 2 * cut
    return weighted_sum(list(columns.T[cut : cut + kept]), [1 / kept] * kept)
