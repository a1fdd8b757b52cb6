"""FedAdam (Reddi 2021)."""

from dataclasses import dataclass

from fedsentry.algorithms.adaptive import Adaptive
from fedsentry.algorithms.parts import Algorithm, Vector


@dataclass(frozen=True)
class FedAdam(Adaptive):
    beta1: float
    beta2: float

    def moments(self, m: Vector, v: Vector, delta: Vector) -> tuple[Vector, Vector]:
        m = self.beta1 * m + (1 - self.beta1) * delta
        v = self.beta2 * v + (1 - self.beta2) * delta**2
        return m, v


ALGORITHM = Algorithm(server_rule=FedAdam, plain={"server_lr": 0.03}, tuned={"server_lr": 0.02})
