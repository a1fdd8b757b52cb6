"""An even pace: η_k = η_l · τ / τ_k, where τ_k is site k's steps and τ = Σ (n_k/n) τ_k.

In a fixed number of epochs a site takes steps in proportion to its rows, and is then weighted by its rows
again. So the model would fit a mix in which sites count as n_k² (Wang 2020), and a small site's rare
attack would be lost.
"""

import numpy as np

from fedsentry.algorithms.parts import Vector
from fedsentry.settings import Settings

# A tiny site's few steps cannot make up for all that it lacks.
_FASTEST = 4.0


def paces(rows: Vector, settings: Settings) -> Vector:
    """η_k / η_l for sites of so many rows."""
    if not settings.even_pace:
        return np.ones(len(rows))
    steps = np.ceil(rows / settings.batch)
    factors: Vector = np.minimum(np.average(steps, weights=rows) / steps, _FASTEST)
    return factors
