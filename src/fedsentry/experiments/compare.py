"""`fedsentry.compare`: algorithms × splits × repeats, on identical partitions."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from numbers import Integral
from pathlib import Path
from typing import Any

import polars as pl

from fedsentry.algorithms import BASELINES
from fedsentry.api import run_on_engine
from fedsentry.errors import FedsentryError
from fedsentry.experiments.cluster import run_on_ray
from fedsentry.experiments.earlier import READING, as_it_began, begun_earlier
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
from fedsentry.training.idle import check_used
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
    algorithms: Sequence[str] | None = None,
    splits: Sequence[str] = (),
    repeats: int = 5,
    test: Data = None,
    config: PathLike | None = None,
    ray: str | None = None,
    on_round: OnProgress | None = None,
    **settings: Any,
) -> Comparison:
    """Run the grid into `out`, or go on with it. Repeat r has the seed `seed` + r.

    `algorithms` are names, by default Kirch's six. `settings` hold for all of them.
    Every run goes to its last round. `target` only sets the validation score to which rounds and
    seconds are counted; by default that is 98% of the best that any run on the split ends with.
    `ray` is the address of a Ray cluster to spread the runs over.
    """
    stored = read_config(Path(config)) if config else {}
    path = Path(out)
    given = with_data(settings, data, test)
    base = resolve(given, stored)
    algorithms = _algorithms(algorithms, given, stored)
    splits = _names("split", splits, settings) or [base.split]
    if len(set(map(folder_name, splits))) < len(splits):
        raise FedsentryError("Two of the splits would share a folder. Compare them one at a time.")
    stored.pop("target", None)
    given.pop("target", None)
    earlier = begun_earlier(path)
    grid = {}
    for split, repeat, algorithm in product(splits, range(checked_repeats(repeats)), algorithms):
        own = given | {"algorithm": algorithm, "split": split, "seed": base.seed + repeat}
        # The baselines show what healthy sites would reach without a federation.
        own |= {"fault": (), "stragglers": 0} if algorithm in BASELINES else {}
        own |= {"epsilon": None} if algorithm == "alone" else {}
        cell = as_it_began(resolve(own, stored), earlier, chosen={*given, *stored})
        grid[f"runs/{folder_name(split)}/{algorithm}/seed-{cell.seed}"] = cell

    tables: dict[str, Table] = {}

    def table_of(cell: Settings) -> Table:
        # Reading depends on the split only where a column names the sites, and so is no feature.
        if cell.site_column not in tables:
            tables[cell.site_column] = table_for(cell, data, test)
        return tables[cell.site_column]

    if not (path / "runs").is_dir():
        RunFolder(path).check_unused()
        # Data by site brings the split `file`, which is no choice of the user's.
        check_used({name: given[name] for name in settings if name in given}, stored, grid.values())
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
            # Earlier formats read labels by other rules. The data's checksum covers what came of that.
            resumed(RunFolder(path / name), {}, cell.model_dump(exclude=set(READING)))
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


def checked_repeats(repeats: object) -> int:
    """The number of runs of each entrant."""
    if not isinstance(repeats, Integral) or int(repeats) < 1:
        raise FedsentryError(f"repeats = {repeats!r} is not allowed. Give a whole number, from 1.")
    return int(repeats)


def _algorithms(asked: object, given: Mapping[str, Any], stored: Mapping[str, Any]) -> list[str]:
    if asked is not None:
        if not (names := _names("algorithm", asked, given)):
            raise FedsentryError("A comparison needs at least one algorithm.")
        return names
    if "algorithm" in given:
        return [given["algorithm"]]
    if stored.get("algorithm", KIRCH[0]) not in KIRCH:
        raise FedsentryError(
            f"The settings file names {stored['algorithm']}, which is not compared by default. "
            "List the algorithms with --algorithms."
        )
    return list(KIRCH)


def _names(what: str, asked: object, settings: Mapping[str, Any]) -> list[str]:
    """One side of the grid: the values that the setting `what` takes."""
    if isinstance(asked, Mapping):
        raise FedsentryError(
            f"{what}s takes a list of names, and no dict. Give a setting such as mu=0.1 beside it: "
            "it holds for every run that has a use for it."
        )
    if asked is None:
        return []
    names = (
        list(map(str, asked)) if isinstance(asked, Iterable) and not isinstance(asked, str) else [str(asked)]
    )
    if names and what in settings:
        raise FedsentryError(f"Both {what} and {what}s are given. List them all in {what}s.")
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise FedsentryError(
            f"The {what} {repeated[0]} is listed more than once. For more runs, raise repeats."
        )
    return names


def folder_name(split: str) -> str:
    """A split as the name of its runs' folder."""
    return re.sub(r"[^\w.]+", "-", split)


def _write(comparison: Comparison) -> None:
    frames = {"comparison": comparison.table, "runs": comparison.runs, "gains": comparison.gains}
    for name, frame in frames.items():
        if frame.height:
            with storage.replacing(comparison.path / f"{name}.csv") as file:
                file.write(to_csv(frame))
    content = {name: frame.to_dicts() for name, frame in frames.items()}
    storage.save_json(comparison.path / "comparison.json", {"format": FORMAT, **content})
