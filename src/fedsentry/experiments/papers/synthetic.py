"""FedProx's Synthetic(1,1) with stragglers (Li et al. 2020)."""

from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from fedsentry.errors import FedsentryError
from fedsentry.experiments.papers.request import Figures, Reproduction, Request, mean_and_spread
from fedsentry.runs.folder import RunFolder
from fedsentry.settings import Settings
from fedsentry.simulation.inputs import table_for, with_data
from fedsentry.traffic.table import Table
from fedsentry.training.recipes import resolve

DEVICES, FEATURES, CLASSES = 30, 60, 10
LAST_ROUNDS = 20


def devices(seed: int) -> dict[str, tuple[NDArray[np.float64], NDArray[np.intp]]]:
    """Each device has its own true model (α = 1) and its own inputs (β = 1)."""
    rng, found = np.random.default_rng(seed), {}
    deviations = np.arange(1, FEATURES + 1) ** -0.6
    for n, size in enumerate(rng.lognormal(4, 2, DEVICES).astype(int) + 50):
        u, b = rng.normal(size=2)
        weights, bias = rng.normal(u, 1, (FEATURES, CLASSES)), rng.normal(u, 1, CLASSES)
        x = rng.normal(rng.normal(b, 1, FEATURES), deviations, (size, FEATURES))
        found[f"device-{n + 1:02}"] = x, (x @ weights + bias).argmax(axis=1)
    return found


def run(request: Request) -> Reproduction:
    entrants = request.paper["entrants"]
    if fixed := request.changes.keys() & {name for entrant in entrants.values() for name in entrant}:
        raise FedsentryError(f"The entrants differ in {min(fixed)}. To vary it, use `fedsentry compare`.")
    given = with_data(request.settings, None, None)
    grid = {
        f"runs/{n + 1}/seed-{seed}": resolve(given | entrant | {"seed": seed})
        for seed in request.seeds
        for n, entrant in enumerate(entrants.values())
    }

    @lru_cache(maxsize=1)
    def table_of(cell: Settings) -> Table:
        return table_for(cell, devices(cell.seed), None)

    def accuracy(folder: str) -> float:
        rounds = list(RunFolder(request.out / folder).rounds())[-LAST_ROUNDS:]
        return float(np.mean([event["test"]["accuracy"] for event in rounds]))

    request.run(grid, table_of, request.out)
    rows = [
        (name, mean_and_spread([accuracy(f"runs/{n + 1}/seed-{seed}") for seed in request.seeds]))
        for n, name in enumerate(entrants)
    ]
    return Reproduction(
        [
            Figures(
                f"Synthetic(1,1), mean of {request.repeats} runs", ("entrant", "test accuracy"), list(rows)
            )
        ],
        [f"{request.data} was not read, as this experiment draws its own data."] if request.data else [],
    )
