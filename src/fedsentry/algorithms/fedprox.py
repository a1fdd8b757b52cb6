"""FedProx (Li 2020): the local loss gains (μ/2)‖w − x‖²."""

from dataclasses import dataclass

from jax import Array

from fedsentry.algorithms.parts import Algorithm, ClientRule


@dataclass(frozen=True)
class FedProx(ClientRule):
    mu: float

    def direction(self, gradient: Array, w: Array, x: Array, drift: Array) -> Array:
        return gradient + self.mu * (w - x)


ALGORITHM = Algorithm(client_rule=FedProx)
