"""FedAdagrad (Reddi 2021)."""

from dataclasses import dataclass

from fedsentry.algorithms.adaptive import Adaptive
from fedsentry.algorithms.parts import Algorithm, Vector


@dataclass(frozen=True)
class FedAdagrad(Adaptive):
    def moments(self, m: Vector, v: Vector, delta: Vector) -> tuple[Vector, Vector]:
        return delta, v + delta**2


ALGORITHM = Algorithm(server_rule=FedAdagrad, plain={"server_lr": 0.1}, tuned={"server_lr": 0.1})
