"""A model's named weights as one vector, which is how algorithms and messages see them."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self, TypeVar

import jax
import numpy as np
from numpy.typing import NDArray

Flat = TypeVar("Flat", jax.Array, NDArray[Any])


@dataclass(frozen=True)
class Layout:
    shapes: tuple[tuple[str, tuple[int, ...]], ...]

    @classmethod
    def of(cls, weights: Mapping[str, Any]) -> Self:
        return cls(tuple((name, tuple(weights[name].shape)) for name in sorted(weights)))

    @property
    def size(self) -> int:
        """The length of the vector."""
        return sum(math.prod(shape) for _, shape in self.shapes)

    def join(self, weights: Mapping[str, Any]) -> NDArray[np.float32]:
        return np.concatenate([np.asarray(weights[name], np.float32).ravel() for name, _ in self.shapes])

    def join_traced(self, params: Mapping[str, jax.Array]) -> jax.Array:
        return jax.numpy.concatenate([params[name].ravel() for name, _ in self.shapes])

    def part(self, vector: Flat) -> dict[str, Flat]:
        weights, start = {}, 0
        for name, shape in self.shapes:
            weights[name] = vector[start : start + math.prod(shape)].reshape(shape)
            start += math.prod(shape)
        return weights
