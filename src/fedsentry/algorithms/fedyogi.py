"""FedYogi (Reddi 2021)."""

from dataclasses import dataclass

import numpy as np

from fedsentry.algorithms.adaptive import Adaptive
from fedsentry.algorithms.parts import Algorithm, Vector


@dataclass(frozen=True)
class FedYogi(Adaptive):
    beta1: float
    beta2: float

    def moments(self, m: Vector, v: Vector, delta: Vector) -> tuple[Vector, Vector]:
        m = self.beta1 * m + (1 - self.beta1) * delta
        v = v - (1 - self.beta2) * delta**2 * np.sign(v - delta**2)
        return m, v


ALGORITHM = Algorithm(server_rule=FedYogi, plain={"server_lr": 0.03}, tuned={"server_lr": 0.02})
