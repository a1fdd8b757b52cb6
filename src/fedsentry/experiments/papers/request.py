"""What each experiment is given, and what it gives back."""

import statistics
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fedsentry.errors import FedsentryError
from fedsentry.experiments.compare import OnProgress, run_grid
from fedsentry.settings import Settings
from fedsentry.simulation.inputs import with_data
from fedsentry.traffic.table import Table
from fedsentry.training.idle import check_used


@dataclass(frozen=True)
class Request:
    paper: dict[str, Any]  # the TOML file
    data: Path | None
    out: Path
    repeats: int
    settings: dict[str, Any]  # the paper's, with the user's laid over them
    changes: dict[str, Any]  # the user's
    on_round: OnProgress | None

    @property
    def seeds(self) -> range:
        first = int(self.settings.get("seed", 0))
        return range(first, first + self.repeats)

    def run(self, grid: Mapping[str, Settings], table_of: Callable[[Settings], Table], out: Path) -> None:
        """Finish each run of the grid, unless the grid leaves no room for one of the user's changes."""
        check_used(with_data(self.changes, None, None), {}, grid.values())
        run_grid(grid, table_of, out, self.on_round)

    def find(self, pattern: str) -> Path:
        """The first file under the data folder that matches."""
        if found := sorted(self.folder().rglob(pattern)):
            return found[0]
        raise FedsentryError(
            f"There is no {pattern} under {self.data}. "
            "Download it there; docs/experiments.md says what is needed."
        )

    def folder(self) -> Path:
        if self.data is None or not self.data.exists():
            raise FedsentryError("This experiment needs --data, the folder that holds its downloads.")
        return self.data


@dataclass(frozen=True)
class Figures:
    title: str
    header: Sequence[str]
    rows: list[Sequence[object]]


@dataclass(frozen=True)
class Reproduction:
    tables: list[Figures]
    notes: list[str]  # where data or settings differ from the paper's


def mean_and_spread(values: Sequence[float], digits: int = 4) -> str:
    spread = f" ± {statistics.stdev(values):.{digits}f}" if len(values) > 1 else ""
    return f"{statistics.mean(values):.{digits}f}{spread}"
