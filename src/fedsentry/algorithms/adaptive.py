"""What FedAdagrad, FedAdam and FedYogi share (Reddi 2021, Algorithm 2). There is no bias correction."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from fedsentry.algorithms.parts import ServerRule, State, Vector


@dataclass(frozen=True)
class Adaptive(ServerRule, ABC):
    tau: float

    @abstractmethod
    def moments(self, m: Vector, v: Vector, delta: Vector) -> tuple[Vector, Vector]: ...

    def init(self, x: Vector) -> State:
        return {"m": np.zeros_like(x), "v": np.full_like(x, self.tau**2)}

    def step(self, x: Vector, delta: Vector, state: State) -> tuple[Vector, State]:
        m, v = self.moments(state["m"], state["v"], delta)
        return x + self.server_lr * m / (np.sqrt(v) + self.tau), {"m": m, "v": v}
