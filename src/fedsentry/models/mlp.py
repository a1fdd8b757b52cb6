"""Two hidden ReLU layers over the whole window."""

from dataclasses import dataclass

import jax
import numpy as np
from jax import Array

from fedsentry.models.network import Params, Shape, Weights, affine, dense


@dataclass(frozen=True)
class MLP:
    shape: Shape

    def init(self, rng: np.random.Generator) -> Weights:
        hidden = self.shape.hidden
        return (
            dense(rng, "first", self.shape.window * self.shape.inputs, hidden)
            | dense(rng, "second", hidden, hidden)
            | dense(rng, "head", hidden, self.shape.classes)
        )

    def apply(self, params: Params, x: Array, key: Array | None) -> Array:
        h = jax.nn.relu(affine(params, "first", x.reshape(len(x), -1)))
        return affine(params, "head", jax.nn.relu(affine(params, "second", h)))
