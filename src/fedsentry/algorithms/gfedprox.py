"""G-FedProx: the local loss gains μ Σ_j G(w_j)(w_j − x_j)², and flagged updates are rejected.

G(w) is half the normal density with the mean and deviation of the server's weights in that layer
while w lies within z deviations, and 0 beyond. No gradient flows through G.
"""

import math
from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
from jax import Array

from fedsentry.algorithms.gkernel import z_of
from fedsentry.algorithms.parts import Algorithm, ClientRule, Vector
from fedsentry.models.layout import Layout

# Biases start at zero, where the density would be infinite.
LEAST_DEVIATION = 0.01


@dataclass(frozen=True)
class GFedProx(ClientRule):
    mu: float
    significance: float
    fixed_g: float | None

    def direction(self, gradient: Array, w: Array, x: Array, drift: Array) -> Array:
        return gradient + 2 * self.mu * self._g(w, x) * (w - x)

    def _g(self, w: Array, x: Array) -> Array | float:
        if self.fixed_g is not None:
            return self.fixed_g
        deviation = jnp.maximum(x.std(), LEAST_DEVIATION)
        away = (w - x.mean()) / deviation
        density = jnp.exp(-(away**2) / 2) / (deviation * math.sqrt(2 * math.pi))
        return jnp.where(jnp.abs(away) < z_of(self.significance), density / 2, 0)

    def remarks(self, w: Vector, x: Vector, layout: Layout) -> dict[str, float]:
        if self.fixed_g is not None:
            return {}
        z = z_of(self.significance)
        outside = [
            np.abs(own - shared.mean()) >= z * max(float(shared.std()), LEAST_DEVIATION)
            for own, shared in zip(layout.part(w).values(), layout.part(x).values(), strict=True)
        ]
        return {"g_zero_share": sum(int(each.sum()) for each in outside) / len(w)}


ALGORITHM = Algorithm(client_rule=GFedProx, both={"gate": "flagged", "mu": 0.001})
