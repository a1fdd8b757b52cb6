"""The compiled calls of DP-SGD: the sum of clipped gradients of single rows, and a step along a noisy one."""

import math
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from numpy.typing import NDArray

from fedsentry.algorithms.optimizers import LocalOptimizer
from fedsentry.algorithms.parts import ClientRule, Vector
from fedsentry.features.encoder import Inputs, expand
from fedsentry.models import Params
from fedsentry.models.gru import GRU
from fedsentry.models.linear import Linear
from fedsentry.models.mlp import MLP
from fedsentry.traffic.cells import Rows
from fedsentry.training.examples import Examples
from fedsentry.training.kernel import Kernel

# At window 1 these use each weight once, in a dense layer.
_DENSE = (GRU, MLP, Linear)
_BLOCK = 64


def clipped_sum(
    kernel: Kernel,
    w: Vector,
    inputs: Inputs | None,
    examples: Examples,
    rows: Rows,
    loss: tuple[NDArray[np.float32], NDArray[np.float32]],
    clip: float,
) -> Vector:
    """Σ over `rows` of each one's gradient, cut to the length `clip`.

    `loss` is each class's weight and shift.
    """
    buffer, total = kernel.buffer(_BLOCK, examples), np.zeros_like(w)
    flat = buffer.reshape(-1, *buffer.shape[2:])
    for start in range(0, len(rows), len(flat)):
        part, labels = rows[start : start + len(flat)], np.full(buffer.shape[:2], -1, np.int32)
        examples.fill(flat[: len(part)], part)
        labels.ravel()[: len(part)] = examples.labels[part]
        total += np.asarray(
            _sum_blocks(kernel, w, inputs, buffer, labels, math.ceil(len(part) / _BLOCK), *loss, clip)
        )
    return total


@partial(jax.jit, static_argnums=(0, 1, 2))
def descend(
    kernel: Kernel,
    rule: ClientRule,
    optimizer: LocalOptimizer,
    lr: float,
    vectors: tuple[Array, ...],
    state: Any,
) -> tuple[Array, Any]:
    """One step of the local optimiser.

    `vectors` are the gradient, w, x and the drift; `state` starts as None.
    """
    solver, (gradient, w, x, drift) = optimizer.at(lr), map(kernel.layout.part, vectors)
    direction = jax.tree.map(rule.direction, gradient, w, x, drift)
    change, state = solver.update(direction, solver.init(x) if state is None else state, w)
    return kernel.layout.join_traced(optax.apply_updates(w, change)), state


@partial(jax.jit, static_argnums=0)
def _sum_blocks(
    kernel: Kernel,
    w: Array,
    inputs: Inputs | None,
    buffer: Array,
    labels: Array,
    blocks: int,
    weights: Array,
    shift: Array,
    clip: float,
) -> Array:
    params = kernel.layout.part(w)
    gradients = _by_layers if type(kernel.network) in _DENSE else _by_rows

    def block(n: Array, total: Params) -> Params:
        real = labels[n] >= 0
        x = jnp.where(real[:, None, None], expand(buffer[n], inputs), 0)
        summed: Params = jax.tree.map(
            jnp.add, total, gradients(kernel, params, x, labels[n], weights[labels[n]] * real, shift, clip)
        )
        return summed

    # A GPU would round the products more coarsely than the lengths that they were cut by.
    with jax.default_matmul_precision("float32"):
        total = jax.lax.fori_loop(0, blocks, block, jax.tree.map(jnp.zeros_like, params))
    return kernel.layout.join_traced(total)


class _Watched:
    """A weight matrix that notes the input that it is multiplied with."""

    def __init__(self, matrix: Array, name: str, inputs: Params) -> None:
        self.matrix, self.name, self.inputs = matrix, name, inputs

    def __rmatmul__(self, x: Array) -> Array:
        self.inputs[self.name] = x
        return x @ self.matrix


def _by_layers(
    kernel: Kernel, params: Params, x: Array, labels: Array, weights: Array, shift: Array, clip: float
) -> Params:
    """A row's gradient in a dense layer is input ⊗ error, so its length is known without forming it
    (Goodfellow 2015).
    """
    layers = [name.removesuffix(".bias") for name in params if name.endswith(".bias")]

    def loss(biases: Params) -> tuple[Array, Params]:
        inputs: Params = {}
        watched: dict[str, Any] = {
            f"{name}.weight": _Watched(params[f"{name}.weight"], name, inputs) for name in layers
        }
        watched |= {f"{name}.bias": biases[name] for name in layers}
        return kernel.loss(watched, x, labels, weights, shift, None), inputs

    # With a copy of the bias for each row, its gradient is that row's error.
    errors, inputs = jax.grad(loss, has_aux=True)(
        {name: jnp.tile(params[f"{name}.bias"], (len(x), 1)) for name in layers}
    )
    squares = sum(((inputs[name] ** 2).sum(axis=1) + 1) * (errors[name] ** 2).sum(axis=1) for name in layers)
    summed: Params = {}
    for name in layers:
        error = _cut(errors[name], squares, clip)
        summed |= {
            f"{name}.weight": jnp.nan_to_num(inputs[name]).T @ error,
            f"{name}.bias": error.sum(axis=0),
        }
    return summed


def _by_rows(
    kernel: Kernel, params: Params, x: Array, labels: Array, weights: Array, shift: Array, clip: float
) -> Params:
    def add(total: Params, row: tuple[Array, Array, Array]) -> tuple[Params, None]:
        gradient = jax.grad(kernel.loss)(params, *(each[None] for each in row), shift, None)
        squares = sum((each**2).sum() for each in gradient.values())
        return {name: total[name] + _cut(gradient[name][None], squares, clip)[0] for name in total}, None

    summed: Params = jax.lax.scan(add, jax.tree.map(jnp.zeros_like, params), (x, labels, weights))[0]
    return summed


def _cut(gradients: Array, squares: Any, clip: float) -> Array:
    """A row whose gradient is not finite adds nothing. Its NaN in the sum would give it away."""
    squares = squares.reshape(-1, *[1] * (gradients.ndim - 1))
    return jnp.where(jnp.isfinite(squares), gradients * clip / jnp.maximum(jnp.sqrt(squares), clip), 0)
