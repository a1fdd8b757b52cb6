"""`fedsentry.train` and `fedsentry.inspect`."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fedsentry.errors import FedsentryError
from fedsentry.runs.config import read_toml
from fedsentry.runs.folder import Event, RunFolder
from fedsentry.settings import Settings
from fedsentry.simulation.audit import seen_in_training
from fedsentry.simulation.federation import Federation
from fedsentry.simulation.simulate import simulate
from fedsentry.traffic.labels import classes_for
from fedsentry.traffic.sources import Data, labelled_sources, paths_in
from fedsentry.traffic.table import Table, read_table
from fedsentry.training.loop import OnRound
from fedsentry.training.recipes import resolve

PathLike = str | os.PathLike[str]


@dataclass(frozen=True)
class Run:
    """A finished run. It also serves as its folder's path, as in `fedsentry.load(run)`."""

    path: Path
    summary: dict[str, Any]

    def __fspath__(self) -> str:
        return str(self.path)

    def __repr__(self) -> str:
        return f"Run({str(self.path)!r})"

    def rounds(self) -> list[Event]:
        return list(RunFolder(self.path).rounds())


def train(
    data: Data = None,
    out: PathLike = "run",
    *,
    test: Data = None,
    config: PathLike | None = None,
    resume: bool = False,
    on_round: OnRound | None = None,
    **settings: Any,
) -> Run:
    """Simulate a federation on `data`, and write the run to the folder `out`.

    `data` and `test` are paths, a frame, a pair of arrays (x, y), or a dict of these by site. `settings`
    are the fields of `fedsentry.settings.Settings`; they override the TOML file `config`.
    """
    folder, stored = RunFolder(Path(out)), read_toml(Path(config)) if config else {}
    if resume and folder.started:
        resolved = resumed(folder, stored, with_data(settings, data, test))
    else:
        folder.check_unused()
        resolved = resolve(with_data(settings, data, test), stored)
    return Run(
        folder.path, simulate(table_for(resolved, data, test), resolved, folder.path, resume, on_round)
    )


def inspect(
    data: Data = None, *, test: Data = None, config: PathLike | None = None, **settings: Any
) -> dict[str, Any]:
    """What `train` would read and use with these settings, and what it would leave out and why."""
    resolved = resolve(with_data(settings, data, test), read_toml(Path(config)) if config else None)
    table = table_for(resolved, data, test)
    classes = classes_for(table.labels, resolved.task, resolved.benign)
    try:
        federation, caveat = Federation.of(table, classes, resolved, Path()), []
    except FedsentryError as error:
        one_site = resolved.model_copy(update={"algorithm": "pooled", "sites": 1, "fault": ()})
        federation = Federation.of(table, classes, one_site, Path())
        caveat = [f"Shown for one site, because `train` would stop: {error}"]
    seen = seen_in_training(table.cells, federation.partition, federation.plan.card.encoder.columns)
    description = federation.description()
    return description | {
        "duplicate_share": float(seen.mean()) if len(seen) else None,
        "warnings": caveat + description["warnings"],
    }


def with_data(settings: Mapping[str, Any], data: Data, test: Data) -> dict[str, Any]:
    """The settings, with paths written so that they hold from any folder."""
    given = {"split": "file"} if isinstance(data, Mapping) else {}
    for name, value in (("data", data), ("test", test)):
        if value is not None:
            given[name] = [str(Path(path).expanduser().absolute()) for path in paths_in(value)]  # type: ignore[assignment]
    return given | dict(settings)


def table_for(settings: Settings, data: Data, test: Data) -> Table:
    if data is None and not settings.data:
        raise FedsentryError("No data was given. Name files, folders or globs to read.")
    return read_table(
        labelled_sources(settings.data if data is None else data, settings.test if test is None else test),
        settings,
    )


def resumed(folder: RunFolder, config: dict[str, Any], given: dict[str, Any]) -> Settings:
    """The run's own settings. The data may have moved, but nothing that shapes the model may change."""
    began = Settings.checked(folder.config())
    settings = resolve(given, folder.config() | config)
    for name, value in settings.model_dump(exclude={"data", "test", "threads"}).items():
        if value != getattr(began, name) and (name, value) != ("epochs", 0) and name in given | config:
            raise FedsentryError(
                f"The run in {folder.path} began with {name} = {getattr(began, name)!r}, not {value!r}. "
                "Resume it without that change, or choose another --out."
            )
    return began.model_copy(update=settings.model_dump(include={"data", "test", "threads"}))
