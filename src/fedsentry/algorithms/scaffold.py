"""SCAFFOLD (Karimireddy 2020, option II): control variates c and c_k correct each site's drift."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from jax import Array

from fedsentry.algorithms.parts import Algorithm, ClientRule, State, Update, Vector, weighted_sum


@dataclass(frozen=True)
class Scaffold(ClientRule):
    needs_sgd = True
    sends_control = True

    def init(self, x: Vector) -> State:
        return {"c": np.zeros_like(x)}

    def drift(self, shared: State, own: State) -> Vector:
        drift: Vector = shared["c"] - own.get("c_k", 0)
        return drift

    def direction(self, gradient: Array, w: Array, x: Array, drift: Array) -> Array:
        return gradient + drift

    def finish(self, delta: Vector, travel: float, shared: State, own: State) -> tuple[Vector, State]:
        change = -shared["c"] - delta / travel
        return change, {"c_k": own.get("c_k", 0) + change}

    def gather(self, shared: State, updates: Sequence[Update], lr: float, sites: int) -> State:
        changes = [update.control for update in updates if update.control is not None]
        return {"c": shared["c"] + weighted_sum(changes, [1 / sites] * len(changes))}


ALGORITHM = Algorithm(client_rule=Scaffold, both={"optimizer": "sgd"}, tuned={"lr": 0.3})
