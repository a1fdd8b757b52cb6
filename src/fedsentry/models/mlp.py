"""Two hidden ReLU layers over the whole window."""

from dataclasses import dataclass

import jax
import numpy as np
from jax import Array

from fedsentry.models.network import Params, Shape, Weights, affine, dense, dropout


@dataclass(frozen=True)
class MLP:
    shape: Shape
    first_weights = ("first.weight",)

    def init(self, rng: np.random.Generator) -> Weights:
        hidden = self.shape.hidden
        return (
            dense(rng, "first", self.shape.window * self.shape.inputs, hidden)
            | dense(rng, "second", hidden, hidden)
            | dense(rng, "head", hidden, self.shape.classes)
        )

    def apply(self, params: Params, x: Array, key: Array | None) -> Array:
        x = dropout(x.reshape(len(x), -1), self.shape.dropout, key, 0)
        h = dropout(jax.nn.relu(affine(params, "first", x)), self.shape.dropout, key, 1)
        return affine(params, "head", jax.nn.relu(affine(params, "second", h)))
