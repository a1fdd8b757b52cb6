"""What a model is: a pair of pure functions of its parameters."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np
from jax import Array
from numpy.typing import NDArray

Params = dict[str, Array]
Weights = dict[str, NDArray[np.float32]]


@dataclass(frozen=True)
class Shape:
    window: int
    inputs: int
    hidden: int
    classes: int


class Network(Protocol):
    """A model's factory takes a `Shape` and returns one of these."""

    def init(self, rng: np.random.Generator) -> Weights:
        """The first weights, by name."""

    def apply(self, params: Params, x: Array, key: Array | None) -> Array:
        """Logits (rows, classes) for x (rows, window, inputs). `key` is random in training, else None."""


def dense(rng: np.random.Generator, name: str, inputs: int, outputs: int) -> Weights:
    """A layer's Glorot-uniform matrix and zero bias."""
    bound = (6 / (inputs + outputs)) ** 0.5
    return {
        f"{name}.weight": rng.uniform(-bound, bound, (inputs, outputs)).astype(np.float32),
        f"{name}.bias": np.zeros(outputs, np.float32),
    }


def affine(params: Params, name: str, x: Array) -> Array:
    return x @ params[f"{name}.weight"] + params[f"{name}.bias"]
