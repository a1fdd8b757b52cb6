"""What a model is: a pair of pure functions of its parameters."""

from dataclasses import dataclass
from typing import Protocol

import jax
import jax.numpy as jnp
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
    dropout: float = 0.0  # the share of its inputs and units that a model may drop in training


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


def dropout(x: Array, rate: float, key: Array | None, layer: int) -> Array:
    """The mask is MurmurHash3's finaliser over a count, as drawing it from `key` costs more than the step."""
    if key is None or not rate:
        return x
    bits = jax.lax.iota(np.uint32, x.size).reshape(x.shape) + jax.random.key_data(key)[layer]
    bits = (bits ^ bits >> 16) * np.uint32(0x85EBCA6B)
    bits = (bits ^ bits >> 13) * np.uint32(0xC2B2AE35)
    return jnp.where(bits < np.uint32(rate * 2**32), 0, x / (1 - rate))
