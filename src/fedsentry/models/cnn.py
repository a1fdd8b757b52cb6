"""Schulz's CNN: 3×3 convolutions of 32 and 64 channels, 2×2 pooling, dropout, and two dense layers.

XLA's convolutions are slow on a CPU, and slower still inside a loop, so both are written as matrix
products. The second holds nine tenths of the work, and Winograd's F(4×4, 3×3) (Lavin and Gray 2016)
does it with a quarter of the multiplications.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import NDArray

from fedsentry.errors import FedsentryError
from fedsentry.models.network import Params, Shape, Weights, affine, dense

DROPOUT = 0.25
_G = np.array([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]) / 24
_BT = np.array(
    [
        [4, 0, -5, 0, 1, 0],
        [0, -4, -4, 1, 1, 0],
        [0, 4, -4, -1, 1, 0],
        [0, -2, -1, 2, 1, 0],
        [0, 2, -1, -2, 1, 0],
        [0, 4, 0, -5, 0, 1],
    ]
)
_AT = np.array([[1, 1, 1, 1, 1, 0], [0, 1, -1, 2, -2, 0], [0, 1, 1, 4, 4, 0], [0, 1, -1, 8, -8, 1]])
_FILTER, _INPUT, _OUTPUT = (np.kron(each, each).astype(np.float32) for each in (_G, _BT, _AT))


@dataclass(frozen=True)
class CNN:
    shape: Shape

    @property
    def side(self) -> int:
        side = math.isqrt(self.shape.inputs)
        if side**2 != self.shape.inputs or side < 8 or side % 4:
            raise FedsentryError(
                f"The CNN reads square images whose side is 8, 12, 16, …, not {self.shape.inputs} columns."
            )
        return side

    def init(self, rng: np.random.Generator) -> Weights:
        return (
            dense(rng, "first", 9, 32)
            | dense(rng, "second", 9 * 32, 64)
            | dense(rng, "hidden", (self.side // 2 - 2) ** 2 * 64, 128)
            | dense(rng, "head", 128, self.shape.classes)
        )

    def apply(self, params: Params, x: Array, key: Array | None) -> Array:
        filters = jnp.matmul(_FILTER, params["second.weight"].reshape(9, -1)).reshape(36, 32, 64)
        # An eighth of a batch fits the cache.
        parts = jnp.array_split(x[:, 0], min(len(x), 8))
        pooled = jnp.concatenate([self._convolved(params, filters, part) for part in parts])
        pooled = jax.nn.relu(pooled + params["second.bias"]).reshape(len(x), -1)
        if key is not None:
            pooled *= jax.random.bernoulli(key, 1 - DROPOUT, pooled.shape) / (1 - DROPOUT)
        return affine(params, "head", jax.nn.relu(affine(params, "hidden", pooled)))

    def _convolved(self, params: Params, filters: Array, images: Array) -> Array:
        """Both convolutions and the pooling: images × 2 × 2 places in a tile × tiles × channels."""
        patches = images.T[_patches(self.side)].transpose(0, 1, 3, 2).reshape(-1, 9)
        first = jax.nn.relu(affine(params, "first", patches))
        spectrum = _to_spectrum(first.reshape(36, -1)).reshape(36, -1, 32)
        second = _from_spectrum((spectrum @ filters).reshape(36, -1)).reshape(2, 2, 2, 2, -1, len(images), 64)
        return second.max(axis=(1, 3)).transpose(3, 0, 1, 2, 4)


def _times(matrix: NDArray[np.float32]) -> Callable[[Array], Array]:
    """x to matrix @ x. Left to itself, the gradient would take XLA's slower product with a transposed
    side.
    """
    product = jax.custom_vjp(lambda x: jnp.matmul(matrix, x))
    product.defvjp(lambda x: (product(x), None), lambda _, g: (jnp.matmul(matrix.T.copy(), g),))
    return product


_to_spectrum, _from_spectrum = _times(_INPUT), _times(_OUTPUT)


def _patches(side: int) -> NDArray[np.intp]:
    """Pixel numbers: 36 places in a tile × tiles × the 9 pixels that the first convolution reads there."""

    def square(size: int, step: int = 1) -> NDArray[np.intp]:
        return (step * (side * np.arange(size)[:, None] + np.arange(size))).ravel()

    return square(6)[:, None, None] + square(side // 4 - 1, 4)[:, None] + square(3)
