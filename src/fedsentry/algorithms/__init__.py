"""Federated algorithms as pure rules with explicit state. To add one, write its file and list it here."""

from fedsentry.algorithms import (
    aggregation,
    fedadagrad,
    fedadam,
    fedavg,
    fedavgm,
    fedavgm_client,
    fedopt,
    fedprox,
    fedsgd,
    fedyogi,
    gfedprox,
    qfedavg,
    scaffold,
)
from fedsentry.algorithms.parts import Aggregation, Algorithm

FEDERATED = {
    "fedsgd": fedsgd.ALGORITHM,
    "fedavg": fedavg.ALGORITHM,
    "fedavgm": fedavgm.ALGORITHM,
    "fedavgm-client": fedavgm_client.ALGORITHM,
    "fedopt": fedopt.ALGORITHM,
    "fedadagrad": fedadagrad.ALGORITHM,
    "fedadam": fedadam.ALGORITHM,
    "fedyogi": fedyogi.ALGORITHM,
    "fedprox": fedprox.ALGORITHM,
    "gfedprox": gfedprox.ALGORITHM,
    "qfedavg": qfedavg.ALGORITHM,
    "scaffold": scaffold.ALGORITHM,
    "median": Algorithm(aggregation=aggregation.median),
    "trimmed": Algorithm(aggregation=aggregation.trimmed),
    "krum": Algorithm(aggregation=aggregation.krum),
}
# The simulator arranges the sites differently for these two. Their rules are FedAvg's.
# A site alone has no mix of classes to allow for but its own.
BASELINES = {"pooled": Algorithm(), "alone": Algorithm(both={"prior_shift": 0.0})}
ALGORITHMS = FEDERATED | BASELINES

# A part goes by the name of the algorithm that brings it.
CLIENT_RULES = {name: each.client_rule for name, each in FEDERATED.items() if each.client_rule}
SERVER_RULES = {name: each.server_rule for name, each in FEDERATED.items() if each.server_rule}
AGGREGATIONS: dict[str, Aggregation] = {"mean": aggregation.mean} | {
    name: each.aggregation for name, each in FEDERATED.items() if each.aggregation
}
