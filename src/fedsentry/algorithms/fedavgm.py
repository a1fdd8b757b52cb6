"""FedAvgM (Hsu 2019): momentum at the server."""

from dataclasses import dataclass

import numpy as np

from fedsentry.algorithms.parts import Algorithm, ServerRule, State, Vector


@dataclass(frozen=True)
class FedAvgM(ServerRule):
    beta: float

    def init(self, x: Vector) -> State:
        return {"v": np.zeros_like(x)}

    def step(self, x: Vector, delta: Vector, state: State) -> tuple[Vector, State]:
        v = self.beta * state["v"] + delta
        return x + self.server_lr * v, {"v": v}


ALGORITHM = Algorithm(server_rule=FedAvgM, tuned={"server_lr": 0.2})
