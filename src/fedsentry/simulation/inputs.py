"""From what a user passes to the settings and the table of a run."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from fedsentry.errors import FedsentryError
from fedsentry.flows import Tally
from fedsentry.runs.folder import RunFolder
from fedsentry.settings import Settings
from fedsentry.traffic.sources import Data, labelled_sources, paths_in
from fedsentry.traffic.table import Table, read_table
from fedsentry.training.recipes import resolve

PathLike = str | os.PathLike[str]
_MAY_CHANGE = {"data", "test", "rules", "threads", "deadline", "quorum"}


def with_data(settings: Mapping[str, Any], data: Data, test: Data) -> dict[str, Any]:
    """The settings, with paths written so that they hold from any folder."""
    given: dict[str, Any] = {"split": "file"} if isinstance(data, Mapping) else {}
    for name, value in (("data", data), ("test", test)):
        if value is not None:
            given[name] = [_anywhere(path) for path in paths_in(value)]
    files = {name: settings[name] for name in ("rules", "start_from") if settings.get(name)}
    return given | dict(settings) | {name: _anywhere(path) for name, path in files.items()}


def _anywhere(path: PathLike) -> str:
    return str(Path(path).expanduser().absolute())


def table_for(settings: Settings, data: Data, test: Data) -> Table:
    if data is None and not settings.data:
        raise FedsentryError("No data was given. Name files, folders or globs to read.")
    tally = Tally()
    sources = labelled_sources(
        settings.data if data is None else data, settings.test if test is None else test, tally
    )
    return read_table(sources, settings, tally)


def resumed(folder: RunFolder, config: dict[str, Any], given: dict[str, Any]) -> Settings:
    """The run's own settings. The data may have moved, but nothing that shapes the model may change."""
    began = Settings.checked(folder.config())
    settings = resolve(given, folder.config() | config)
    for name, value in settings.model_dump(exclude=_MAY_CHANGE).items():
        if value != getattr(began, name) and (name, value) != ("epochs", 0) and name in given | config:
            raise FedsentryError(
                f"The run in {folder.path} began with {name} = {getattr(began, name)!r}, not {value!r}. "
                "Resume it without that change, or choose another --out."
            )
    return began.model_copy(update=settings.model_dump(include=_MAY_CHANGE))
