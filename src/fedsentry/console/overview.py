"""Several runs at once: the list of all, and some side by side."""

from collections.abc import Mapping
from dataclasses import dataclass

from fedsentry.console.catalogue import Catalogue
from fedsentry.console.live import badge, clock, link, phase, progress
from fedsentry.errors import FedsentryError
from fedsentry.report import charts
from fedsentry.report.blocks import (
    NOTHING,
    Cell,
    Figure,
    Page,
    Section,
    Table,
    counted,
    decimal,
    percent,
    setting,
)
from fedsentry.report.experiment_page import differing, padded
from fedsentry.report.history import known
from fedsentry.report.records import Scores
from fedsentry.report.run import Run
from fedsentry.report.status import Status

HEADER = ("State", "Algorithm", "Round", "Sites", "Flagged", "Weighted F1", "Benign misnamed", "Last round")
_CURVES = {"weighted_f1": "weighted F1", "macro_f1": "macro F1", "false_alarm_rate": "benign misnamed"}


@dataclass(frozen=True)
class Listed:
    name: str
    title: Cell
    cells: list[str | Cell]  # under HEADER
    live: bool = False
    trouble: str = ""


def listed(catalogue: Catalogue) -> list[Listed]:
    """Live runs first."""
    rows = []
    for name in catalogue.names():
        title = Cell(catalogue.title(name), link=link("run", run=name))
        try:
            status = catalogue.status(name)
            rows.append(Listed(name, title, _cells(status), status.live))
        except (FedsentryError, OSError) as error:
            rows.append(Listed(name, title, [badge("unreadable")], trouble=str(error)))
    return sorted(rows, key=lambda each: not each.live)


def side_by_side(runs: Mapping[str, Run]) -> Page:
    if not runs:
        return Page("Side by side", notes=["Tick some runs in the list of runs first."])
    rows = [[Cell(run.name, link=link("run", run=name)), *_cells(run.status)] for name, run in runs.items()]
    figures = []
    for metric, label in _CURVES.items():
        table = padded([run.history.score(metric) for run in runs.values()])
        if len(known(table)):
            curves = {run.name: row for run, row in zip(runs.values(), table, strict=True)}
            figures.append(
                Figure(f"Test {label} by round", charts.scores(range(1, table.shape[1] + 1), curves, label))
            )
    settings = [run.status.settings for run in runs.values()]
    changes = [[key, *(setting(each.get(key, "")) for each in settings)] for key in differing(settings)]
    header = ["Setting", *(run.name for run in runs.values())]
    return Page(
        "Side by side",
        counted(len(runs), "run"),
        lead=Table("At the last round", ("Run", *HEADER), rows, "By the likeliest class.", (0, 1, 2)),
        sections=[
            Section("Scores", figures),
            Section(
                "Settings",
                [Table("Where they differ", header, changes, words=range(len(header))) if changes else None],
            ),
        ],
    )


def _cells(status: Status) -> list[str | Cell]:
    last, state = status.last_round, badge(status.state)
    test = (status.summary.test if status.summary else None) or (last.test if last else None) or Scores()
    return [
        Cell(phase(status), state.tone) if status.state == "running" else state,
        str(status.settings.get("algorithm", NOTHING)),
        progress(status),
        decimal(len(last.sites) if last else None, 0),
        decimal(sum(bool(each.flagged) for each in last.sites.values()) if last else None, 0),
        decimal(test.weighted_f1),
        percent(test.false_alarm_rate),
        clock(status),
    ]
