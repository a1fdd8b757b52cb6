"""The compiled calls of DP-SGD: the sum of clipped gradients of single rows, and a step along a noisy one.

The coordinator chooses the weights, the encoder and the clip, so a gradient may be any float32 at all.
It is measured, cut and added up in float64. There no product of float32 values overflows or underflows,
and the rounding of a large sum is far smaller than one row's part in it.
"""

import math
from functools import partial
from typing import Any, NamedTuple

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
# A row is cut this much shorter than the clip, which leaves room for the rounding of the sum.
_ROOM = 1e-5


class _Outer(NamedTuple):
    """For each row of a block, one stretch of its gradient: `left` ⊗ `right`."""

    left: Array
    right: Array


_Gradients = list[_Outer]  # in the order of the model's vector


def clipped_sum(
    kernel: Kernel,
    w: Vector,
    inputs: Inputs | None,
    examples: Examples,
    rows: Rows,
    loss: tuple[NDArray[np.float32], NDArray[np.float32]],
    clip: float,
) -> NDArray[np.float64]:
    """Σ over `rows` of each one's gradient, cut to the length `clip`.

    `loss` is each class's weight and shift.
    """
    is_dense = type(kernel.network) in _DENSE and kernel.shape.window == 1
    block_rows = _BLOCK if is_dense else 1
    buffer = kernel.buffer(_BLOCK, examples)
    flat = buffer.reshape(-1, *buffer.shape[2:])
    blocks = flat.reshape(-1, block_rows, *flat.shape[1:])
    total = np.zeros(len(w))
    # The call is made for no rows too. If it failed only when a row was drawn, that would tell.
    for start in range(0, max(len(rows), 1), len(flat)):
        part = rows[start : start + len(flat)]
        examples.fill(flat[: len(part)], part)
        labels = np.full(blocks.shape[:2], -1, np.int32)
        labels.ravel()[: len(part)] = examples.labels[part]
        used = math.ceil(len(part) / block_rows)
        with jax.enable_x64(True):
            total += np.asarray(_sum_blocks(kernel, w, inputs, blocks, labels, used, *loss, float(clip)))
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
    blocks: Array,
    labels: Array,
    used: int,
    weights: Array,
    shift: Array,
    clip: float,
) -> Array:
    """The clipped sum of the first `used` blocks. A row with the label −1 is padding."""
    params = kernel.layout.part(w)
    differentiate = _by_layers if blocks.shape[1] > 1 else _of_one_row

    def gradients_of(packed: Array, labels: Array) -> _Gradients:
        with jax.enable_x64(False):
            x = jnp.where(labels[:, None, None] < 0, 0, expand(packed, inputs))
            return differentiate(kernel, params, x, labels, weights[labels] * (labels >= 0), shift)

    def add(total: list[Array], gradients: _Gradients) -> list[Array]:
        return list(map(jnp.add, total, _cut_and_summed(gradients, clip)))

    # A block's gradients wait for the next turn of the loop. Within one turn XLA would work them out
    # twice, for their length and for the sum, and might not round both alike.
    def turn(n: Array, state: tuple[list[Array], _Gradients]) -> tuple[list[Array], _Gradients]:
        return add(*state), gradients_of(blocks[n], labels[n])

    none_waiting = jax.tree.map(jnp.zeros_like, jax.eval_shape(gradients_of, blocks[0], labels[0]))
    nothing = [jnp.zeros((left.shape[1], right.shape[1]), np.float64) for left, right in none_waiting]
    total, waiting = jax.lax.fori_loop(0, used, turn, (nothing, none_waiting))
    return jnp.concatenate([each.ravel() for each in add(total, waiting)])


def _cut_and_summed(gradients: _Gradients, clip: float) -> list[Array]:
    """A row whose gradient is not finite adds nothing. Its NaN in the sum would give it away."""
    exact = jax.tree.map(lambda each: each.astype(np.float64), gradients)
    squares = sum((left**2).sum(axis=1) * (right**2).sum(axis=1) for left, right in exact)
    lengths = jnp.sqrt(squares)[:, None]
    is_finite = jnp.isfinite(lengths)
    longest = clip * (1 - _ROOM)
    scale = jnp.where(lengths > longest, longest / lengths, 1)
    # For one row the two products are equal, and the plain one is faster.
    product = jnp.multiply if len(lengths) == 1 else jnp.matmul
    return [
        product(jnp.where(is_finite, left, 0).T, jnp.where(is_finite, right * scale, 0))
        for left, right in exact
    ]


class _Watched:
    """A weight matrix that notes the input that it is multiplied with."""

    def __init__(self, matrix: Array, name: str, inputs: Params) -> None:
        self.matrix, self.name, self.inputs = matrix, name, inputs

    def __rmatmul__(self, x: Array) -> Array:
        self.inputs[self.name] = x
        return x @ self.matrix


def _by_layers(
    kernel: Kernel, params: Params, x: Array, labels: Array, weights: Array, shift: Array
) -> _Gradients:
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
    gradients = {}
    for name in layers:
        gradients[f"{name}.weight"] = _Outer(inputs[name], errors[name])
        gradients[f"{name}.bias"] = _Outer(jnp.ones((len(x), 1)), errors[name])
    return [gradients[name] for name, _ in kernel.layout.shapes]


def _of_one_row(
    kernel: Kernel, params: Params, x: Array, labels: Array, weights: Array, shift: Array
) -> _Gradients:
    """For any model. It is shown one row at a time, so it cannot mix rows."""
    gradient = jax.grad(kernel.loss)(params, x, labels, weights, shift, None)
    return [_Outer(jnp.ones((1, 1)), gradient[name].reshape(1, -1)) for name, _ in kernel.layout.shapes]
