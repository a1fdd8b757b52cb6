"""FedAvgM with momentum in the local steps (Cheng 2024). g estimates the global gradient."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from jax import Array

from fedsentry.algorithms.parts import Algorithm, ClientRule, State, Update, Vector, row_shares, weighted_sum


@dataclass(frozen=True)
class ClientMomentum(ClientRule):
    beta: float
    needs_sgd = True

    def init(self, x: Vector) -> State:
        return {"g": np.zeros_like(x)}

    def drift(self, shared: State, own: State) -> Vector:
        return shared["g"]

    def direction(self, gradient: Array, w: Array, x: Array, drift: Array) -> Array:
        return self.beta * gradient + (1 - self.beta) * drift

    def gather(self, shared: State, updates: Sequence[Update], lr: float, sites: int) -> State:
        travel = lr * np.array([update.steps for update in updates])
        return {"g": -weighted_sum([update.delta for update in updates], row_shares(updates) / travel)}


ALGORITHM = Algorithm(client_rule=ClientMomentum, both={"optimizer": "sgd"}, tuned={"lr": 0.3})
