"""`fedsentry.train` and `fedsentry.inspect`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fedsentry.errors import FedsentryError
from fedsentry.report import write_report
from fedsentry.runs.config import read_config
from fedsentry.runs.folder import Event, RunFolder
from fedsentry.settings import Settings
from fedsentry.simulation.audit import check_trainable, seen_in_training
from fedsentry.simulation.federation import Federation
from fedsentry.simulation.inputs import PathLike, resumed, table_for, with_data
from fedsentry.simulation.simulate import simulate
from fedsentry.traffic.labels import classes_for
from fedsentry.traffic.sources import Data
from fedsentry.traffic.table import Table
from fedsentry.training.idle import check_used
from fedsentry.training.loop import OnRound
from fedsentry.training.recipes import resolve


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
    folder, stored = RunFolder(Path(out)), read_config(Path(config)) if config else {}
    if resume and folder.started:
        resolved = resumed(folder, stored, with_data(settings, data, test))
    else:
        folder.check_unused()
        resolved = _new_settings(with_data(settings, data, test), stored)
    summary = run_on_engine(table_for(resolved, data, test), resolved, folder.path, resume, on_round)
    write_report(folder.path)
    return Run(folder.path, summary)


def run_on_engine(
    table: Table, settings: Settings, out: Path, resume: bool, on_round: OnRound | None
) -> dict[str, Any]:
    if settings.engine == "local":
        return simulate(table, settings, out, resume, on_round)
    from fedsentry.deployment.rehearsal import on_flare

    return simulate(table, settings, out, resume, on_round, on_flare)


def inspect(
    data: Data = None, *, test: Data = None, config: PathLike | None = None, **settings: Any
) -> dict[str, Any]:
    """What `train` would read and use with these settings, and what it would leave out and why."""
    resolved = _new_settings(with_data(settings, data, test), read_config(Path(config)) if config else {})
    table = table_for(resolved, data, test)
    classes = classes_for(table.labels, resolved.task, resolved.benign)
    try:
        check_trainable(table, classes, resolved)
        federation, caveat = Federation.of(table, classes, resolved, Path()), []
    except FedsentryError as error:
        one_site = resolved.model_copy(update={"algorithm": "pooled", "sites": 1, "fault": ()})
        federation = Federation.of(table, classes, one_site, Path())
        caveat = [f"Shown for one site, because `train` would stop: {error}"]
    seen = seen_in_training(table.cells, federation.partition, federation.plan.card.encoder.columns)
    description = federation.description()
    return description | {
        "duplicate_share": float(seen.mean()) if len(seen) else None,
        "warnings": caveat + [each for each in description["warnings"] if each not in "".join(caveat)],
    }


def _new_settings(given: dict[str, Any], config: dict[str, Any]) -> Settings:
    settings = resolve(given, config)
    check_used(given, config, [settings])
    return settings
