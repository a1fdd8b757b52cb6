"""FedOpt (Reddi 2021): any optax optimiser at the server, on the pseudo-gradient −Δ."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import numpy as np
import optax

from fedsentry.algorithms.optimizers import optimizer_named
from fedsentry.algorithms.parts import Algorithm, ServerRule, State, Vector


@dataclass(frozen=True)
class FedOpt(ServerRule):
    server_optimizer: str

    def init(self, x: Vector) -> State:
        return _as_state(self._optimizer().init(x))

    def step(self, x: Vector, delta: Vector, state: State) -> tuple[Vector, State]:
        change, inner = self._update(x, -delta, [state[str(n)] for n in range(len(state))])
        return x + np.asarray(change), _as_state(inner)

    def _optimizer(self) -> optax.GradientTransformation:
        return optimizer_named(self.server_optimizer)(self.server_lr)

    @partial(jax.jit, static_argnums=0)
    def _update(self, x: jax.Array, gradient: jax.Array, leaves: list[jax.Array]) -> Any:
        optimizer = self._optimizer()
        return optimizer.update(
            gradient, jax.tree.unflatten(jax.tree.structure(optimizer.init(x)), leaves), x
        )


def _as_state(tree: object) -> State:
    return {str(n): np.asarray(leaf) for n, leaf in enumerate(jax.tree.leaves(tree))}


ALGORITHM = Algorithm(server_rule=FedOpt, plain={"server_lr": 0.03}, tuned={"server_lr": 0.01})
