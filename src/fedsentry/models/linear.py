"""Multinomial logistic regression."""

from dataclasses import dataclass

import numpy as np
from jax import Array

from fedsentry.models.network import Params, Shape, Weights, affine, dense


@dataclass(frozen=True)
class Linear:
    shape: Shape

    def init(self, rng: np.random.Generator) -> Weights:
        return dense(rng, "head", self.shape.window * self.shape.inputs, self.shape.classes)

    def apply(self, params: Params, x: Array, key: Array | None) -> Array:
        return affine(params, "head", x.reshape(len(x), -1))
