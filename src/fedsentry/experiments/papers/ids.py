"""Kirch's grid: six optimisers, three splits and two tasks, on each data set that is at hand."""

from itertools import product
from pathlib import Path

from fedsentry.errors import FedsentryError
from fedsentry.experiments.compare import folder_name
from fedsentry.experiments.papers.request import Figures, Reproduction, Request, mean_and_spread
from fedsentry.runs.folder import RunFolder
from fedsentry.simulation.inputs import table_for, with_data
from fedsentry.traffic import known
from fedsentry.traffic.formats import read_file
from fedsentry.traffic.names import key_of
from fedsentry.traffic.paths import find_files
from fedsentry.traffic.stream import Reading
from fedsentry.training.recipes import resolve


def run(request: Request) -> Reproduction:
    paper, tables, notes = request.paper, [], []
    algorithms, splits, downloads = paper["algorithms"], paper["splits"], _downloads(request.folder())
    for name, facts in paper["data"].items():
        if name not in downloads:
            notes.append(f"{name} is not under {request.data}, so its half of the grid was not run.")
            continue
        given, tasks = (
            with_data(request.settings, downloads[name], None),
            [task for task in facts if task != "rows"],
        )
        cells = {
            (task, algorithm, split, seed): f"runs/{task}/{folder_name(split)}/{algorithm}/seed-{seed}"
            for task, split, seed, algorithm in product(tasks, splits, request.seeds, algorithms)
        }
        grid = {
            folder: resolve(given | dict(zip(("task", "algorithm", "split", "seed"), cell, strict=True)))
            for cell, folder in cells.items()
        }
        table, out = table_for(resolve(given), None, None), request.out / name
        request.run(grid, lambda _, table=table: table, out)  # type: ignore[misc]
        f1 = {
            cell: RunFolder(out / folder).summary()["test"]["weighted_f1"] for cell, folder in cells.items()
        }
        for task in tasks:
            rows = [
                (
                    algorithm,
                    f"{theirs:.4f}",
                    *(
                        mean_and_spread([f1[task, algorithm, split, seed] for seed in request.seeds])
                        for split in splits
                    ),
                )
                for algorithm, theirs in zip(algorithms, facts[task], strict=True)
            ]
            header = ("algorithm", f"thesis, {splits[0]}", *splits)
            tables.append(Figures(f"{name}, {task}: weighted F1", header, list(rows)))
        if len(table.cells) != facts["rows"]:
            notes.append(
                f"{name} has {len(table.cells):,} rows here and {facts['rows']:,} in full. With other class "
                "shares, our figures neither beat nor miss the thesis's."
            )
        if table.is_test.any():
            notes.append(f"{name} is tested on the download's own test files; the thesis drew 20% at random.")
    return Reproduction(tables, notes)


def _downloads(folder: Path) -> dict[str, list[Path]]:
    """The files of each data set, told by their columns.

    Of CICIoMT2024's two editions, the one with more classes.
    """
    groups: dict[int | str, list[Path]] = {}
    for file in find_files([str(folder)]):
        # The download's profiling captures have no attack label.
        if ".csv" in file.name.lower() and "profiling" not in str(file.relative_to(folder)).lower():
            columns = set(map(key_of, next(read_file(file, Reading())).columns))
            if kind := "IoMT-TrafficData" if known.is_trafficdata(columns) else known.edition_of(columns):
                groups.setdefault(kind, []).append(file)
    if not groups:
        raise FedsentryError(
            f"{folder} holds neither CICIoMT2024 nor IoMT-TrafficData as CSV. Download one there."
        )
    found = {kind: files for kind, files in groups.items() if isinstance(kind, str)}
    editions = [groups[edition] for edition in (45, 39) if edition in groups]
    if len(editions) > 1:
        editions.sort(key=lambda files: -_trained_classes(files))
    return found | ({"CICIoMT2024": editions[0]} if editions else {})


def _trained_classes(files: list[Path]) -> int:
    table = table_for(resolve({}), files, None)
    return len(set(table.labels.index[~table.is_test].tolist()))
