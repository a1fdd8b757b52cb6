"""Schulz's experiment: FedAvg against FedSGD on MNIST."""

from itertools import product

from fedsentry.experiments.papers.request import Figures, Reproduction, Request, mean_and_spread
from fedsentry.runs.folder import RunFolder
from fedsentry.simulation.inputs import table_for, with_data
from fedsentry.training.recipes import resolve


def run(request: Request) -> Reproduction:
    given = with_data(request.settings, request.find("train-images*"), request.find("t10k-images*"))
    algorithms, grid = request.paper["algorithms"], {}
    for algorithm, seed in product(algorithms, request.seeds):
        one_gradient = {"epochs": 1} if algorithm == "fedsgd" else {}
        grid[f"runs/{algorithm}/seed-{seed}"] = resolve(
            given | {"algorithm": algorithm, "seed": seed} | one_gradient
        )
    table = table_for(resolve(given), None, None)
    request.run(grid, lambda _: table, request.out)

    rows = []
    for algorithm in algorithms:
        runs = [
            RunFolder(request.out / name).summary()
            for name, cell in grid.items()
            if cell.algorithm == algorithm
        ]
        paper = request.paper["paper"][algorithm]
        accuracy = mean_and_spread([each["test"]["accuracy"] for each in runs])
        rounds, seconds = (
            mean_and_spread([each[name] for each in runs], 1) for name in ("rounds", "seconds")
        )
        rows.append((algorithm, f"{paper['accuracy']:.4f}", accuracy, rounds, paper["seconds"], seconds))
    header = ("algorithm", "paper's accuracy", "our accuracy", "our rounds", "paper's seconds", "our seconds")
    return Reproduction([Figures(f"MNIST, mean of {request.repeats} runs", header, list(rows))], [])
