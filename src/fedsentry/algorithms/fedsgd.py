"""FedSGD (McMahan 2017): one full-batch gradient g_k a site, so Δ_k = −η_l g_k."""

from dataclasses import dataclass

from fedsentry.algorithms.parts import Algorithm, ClientRule


@dataclass(frozen=True)
class FedSGD(ClientRule):
    needs_sgd = True
    full_batch = True


ALGORITHM = Algorithm(
    client_rule=FedSGD,
    both={"optimizer": "sgd", "schedule": "constant", "epochs": 1},
    plain={"lr": 1.0},
    tuned={"lr": 0.5},
)
