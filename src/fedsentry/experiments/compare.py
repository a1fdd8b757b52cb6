"""`fedsentry.compare`: algorithms × splits × repeats, on identical partitions."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

import polars as pl

from fedsentry.api import run_on_engine
from fedsentry.errors import FedsentryError
from fedsentry.experiments.cluster import run_on_ray
from fedsentry.experiments.results import ranking, run_row, site_gains
from fedsentry.report import write_report
from fedsentry.runs import storage
from fedsentry.runs.config import read_config
from fedsentry.runs.folder import Event, RunFolder
from fedsentry.runs.spreadsheet import to_csv
from fedsentry.settings import Settings
from fedsentry.simulation.inputs import PathLike, resumed, table_for, with_data
from fedsentry.traffic.sources import Data
from fedsentry.traffic.table import Table
from fedsentry.training.recipes import resolve

FORMAT = 1
KIRCH = ("fedavg", "fedavgm", "fedopt", "fedadagrad", "fedadam", "fedyogi")
# Called after each round with the run's place in the grid, counted from 0, and the grid's size.
OnProgress = Callable[[Event, Settings, int, int], None]


@dataclass(frozen=True)
class Comparison:
    path: Path
    table: pl.DataFrame  # a row for each algorithm and split, the best first
    runs: pl.DataFrame  # a row for each run
    gains: pl.DataFrame  # if `alone` took part: a row for each other run, site and class


def compare(
    data: Data = None,
    out: PathLike = "comparison",
    *,
    algorithms: Sequence[str] = KIRCH,
    splits: Sequence[str] = (),
    repeats: int = 5,
    test: Data = None,
    config: PathLike | None = None,
    ray: str | None = None,
    on_round: OnProgress | None = None,
    **settings: Any,
) -> Comparison:
    """Run the grid into `out`, or go on with it. Repeat r has the seed `seed` + r.

    Every run goes to its last round. `target` only sets the validation score to which rounds and
    seconds are counted; by default that is 98% of the best that any run on the split ends with.
    `ray` is the address of a Ray cluster to spread the runs over.
    """
    stored = read_config(Path(config)) if config else {}
    given = with_data(settings, data, test)
    base = resolve(given, stored)
    if repeats < 1 or not algorithms:
        raise FedsentryError("A comparison needs at least one algorithm and one repeat.")
    stored.pop("target", None)
    given.pop("target", None)
    grid = {}
    for split, repeat, algorithm in product(splits or [base.split], range(repeats), algorithms):
        own = given | {"algorithm": algorithm, "split": split, "seed": base.seed + repeat}
        # The baselines show what healthy sites would reach without a federation.
        own |= {"fault": (), "stragglers": 0} if algorithm in ("pooled", "alone") else {}
        own |= {"epsilon": None} if algorithm == "alone" else {}
        grid[f"runs/{folder_name(split)}/{algorithm}/seed-{base.seed + repeat}"] = resolve(own, stored)

    tables: dict[str, Table] = {}

    def table_of(cell: Settings) -> Table:
        # Reading depends on the split only where a column names the sites, and so is no feature.
        if cell.site_column not in tables:
            tables[cell.site_column] = table_for(cell, data, test)
        return tables[cell.site_column]

    path = Path(out)
    if not (path / "runs").is_dir():
        RunFolder(path).check_unused()
    for cell in grid.values():
        table_of(cell)
    run_grid(grid, table_of, path, on_round, ray)
    runs = {name: run_row(RunFolder(path / name), name, cell) for name, cell in grid.items()}
    ranked, rows = ranking(runs, path, base.target, base.target_metric)
    comparison = Comparison(path, ranked, rows, site_gains(runs, path))
    _write(comparison)
    write_report(path)
    return comparison


def run_grid(
    grid: Mapping[str, Settings],
    table_of: Callable[[Settings], Table],
    path: Path,
    on_round: OnProgress | None,
    ray: str | None = None,
) -> None:
    """Finish each run in its folder under `path`.

    Finished runs stay, if their settings and data are the same.
    """
    for name, cell in grid.items():
        if RunFolder(path / name).started:
            # Earlier formats took labels from names unasked. The data's checksum covers the labels.
            resumed(RunFolder(path / name), {}, cell.model_dump(exclude={"label_by_name"}))
    left = dict(grid)

    def report(event: Event, settings: Settings) -> None:
        if on_round:
            on_round(event, settings, len(grid) - len(left), len(grid))

    def finish_here(names: list[str]) -> None:
        for name in names:
            if run_on_engine(table_of(grid[name]), grid[name], path / name, True, report)["stopped"]:
                raise FedsentryError(f"The run in {path / name} was stopped. Give the same command to go on.")
            del left[name]

    finish_here([name for name in grid if not ray or (path / name).exists()])
    if ray and left:
        for name in run_on_ray(ray, dict(left), table_of, path):
            report(list(RunFolder(path / name).rounds())[-1], grid[name])
            del left[name]


def folder_name(split: str) -> str:
    return re.sub(r"[^\w.]+", "-", split)


def _write(comparison: Comparison) -> None:
    frames = {"comparison": comparison.table, "runs": comparison.runs, "gains": comparison.gains}
    for name, frame in frames.items():
        if frame.height:
            with storage.replacing(comparison.path / f"{name}.csv") as file:
                file.write(to_csv(frame))
    content = {name: frame.to_dicts() for name, frame in frames.items()}
    storage.save_json(comparison.path / "comparison.json", {"format": FORMAT, **content})
