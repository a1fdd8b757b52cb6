"""q-FedAvg (Li 2020, q-FFL): sites that the model serves badly count for more."""

from collections.abc import Sequence

import numpy as np

from fedsentry.algorithms.parts import Algorithm, Update, Vector, weighted_sum
from fedsentry.settings import Settings


def fair_mean(updates: Sequence[Update], lr: float, settings: Settings) -> Vector:
    """−Σ F_k^q d_k / Σ h_k, where d_k = −LΔ_k."""
    q, lipschitz = settings.q, 1 / lr
    loss = np.array([update.loss for update in updates], np.float64) + 1e-10
    squared_d = lipschitz**2 * np.array(
        [np.square(update.delta, dtype=np.float64).sum() for update in updates]
    )
    h = q * loss ** (q - 1) * squared_d + lipschitz * loss**q
    return weighted_sum([update.delta for update in updates], lipschitz * loss**q / h.sum())


ALGORITHM = Algorithm(aggregation=fair_mean, both={"optimizer": "sgd"}, tuned={"lr": 0.3})
