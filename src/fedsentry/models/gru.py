"""A GRU that reads the window oldest row first, and a linear head on its last state.

r = σ(W_r x + U_r h + b_r);  z = σ(W_z x + U_z h + b_z);  n = tanh(W_n x + r·(U_n h) + b_n)
h ← (1 − z)·n + z·h
"""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from fedsentry.models.network import Params, Shape, Weights, affine, dense, dropout


@dataclass(frozen=True)
class GRU:
    shape: Shape
    first_weights = ("update.weight", "new.weight", "reset.weight")

    def init(self, rng: np.random.Generator) -> Weights:
        inputs, hidden = self.shape.inputs, self.shape.hidden
        # A matrix for each gate: slicing a fused one costs more than the products.
        weights = dense(rng, "update", inputs, hidden) | dense(rng, "new", inputs, hidden)
        weights |= dense(rng, "head", hidden, self.shape.classes)
        # The first state is zero, so at window 1 the reset gate and the U matrices would do nothing.
        if self.shape.window > 1:
            weights |= dense(rng, "reset", inputs, hidden)
            for gate in ("reset", "update", "new"):
                weights[f"{gate}.recurrent"] = dense(rng, gate, hidden, hidden)[f"{gate}.weight"]
        return weights

    def apply(self, params: Params, x: Array, key: Array | None) -> Array:
        def step(h: Array, given: dict[str, Array]) -> tuple[Array, None]:
            r = _sigmoid(given["reset"] + h @ params["reset.recurrent"])
            z = _sigmoid(given["update"] + h @ params["update.recurrent"])
            n = jnp.tanh(given["new"] + r * (h @ params["new.recurrent"]))
            return n + z * (h - n), None

        x = dropout(x, self.shape.dropout, key, 0)
        h = _sigmoid(-affine(params, "update", x[:, 0])) * jnp.tanh(affine(params, "new", x[:, 0]))
        if self.shape.window > 1:
            # W x + b for all later rows at once: one large product is faster than many small ones.
            later = x[:, 1:].swapaxes(0, 1).reshape(-1, x.shape[2])
            given = {
                gate: affine(params, gate, later).reshape(-1, *h.shape) for gate in ("reset", "update", "new")
            }
            h, _ = jax.lax.scan(step, h, given)
        return affine(params, "head", dropout(h, self.shape.dropout, key, 1))


def _sigmoid(x: Array) -> Array:
    # XLA's tanh is vectorised on the CPU and its logistic is slower.
    return 0.5 + 0.5 * jnp.tanh(0.5 * x)
