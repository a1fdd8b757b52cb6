"""A run's page, in the order that it is read."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import islice

import numpy as np

from fedsentry.errors import listing
from fedsentry.report import answer, charts, sites
from fedsentry.report.blocks import (
    Cell,
    Figure,
    Page,
    Pairs,
    Section,
    Table,
    counted,
    decimal,
    duration,
    setting,
)
from fedsentry.report.history import known, numbers_of
from fedsentry.report.records import ClassScores, Scores
from fedsentry.report.run import Run

_MOST_COLUMNS, _MOST_CLASSES = 20, 100
_CAVEATS = {
    "stopped": "This run was stopped before its last round. --resume goes on with it.",
    "interrupted": "This run ended without finishing: its process is gone. --resume goes on with it.",
    "failed": "This run ended with an error.",
}


def run_page(run: Run, link: Callable[[str], str] = lambda site: "") -> Page:
    """`link` gives the address of a site's own page, where there is one."""
    return Page(
        title=run.name,
        subtitle=_subtitle(run),
        answer=answer.answer(run),
        tiles=answer.tiles(run),
        grave_warnings=run.summary.grave_warnings,
        warnings=[each for each in _warnings(run) if each not in run.summary.grave_warnings],
        lead=answer.catches(run) or answer.confusions(run),
        sections=[
            Section("Earlier model", [answer.against_earlier(run)]),
            _scores(run),
            sites.gkernel_section(run, link),
            sites.sites_section(run),
            sites.gain_section(run),
            _columns(run),
            settings_section(run.status.settings),
        ],
    )


def report_page(run: Run, notes: Sequence[str] = ()) -> Page:
    going = ["The run was still going when this report was written."] if run.status.live else []
    return replace(run_page(run), notes=[*notes, *going])


def settings_section(settings: dict[str, object], title: str = "As resolved for this run") -> Section:
    items = {key: setting(value) for key, value in settings.items()}
    return Section("Settings", [Pairs(title, items) if items else None])


def _subtitle(run: Run) -> str:
    settings, rounds = run.status.settings, run.history.rounds
    parts = [settings.get("algorithm"), settings.get("model"), run.sites and counted(len(run.sites), "site")]
    if run.card.classes:
        parts.append(f"{len(run.card.classes)} classes")
    if run.data.rows:
        parts.append(counted(run.data.rows, "row"))
    if rounds:
        parts.append(
            f"{counted(rounds[-1].round, 'round')} in {duration(sum(each.seconds for each in rounds))}"
        )
    return " · ".join(str(each) for each in parts if each)


def _warnings(run: Run) -> list[str]:
    found, phase = list(run.warnings), run.status.phase
    if run.suspects and not any(run.suspects[0] in each for each in found):
        found.append(
            f"Flagged in most rounds so far, so faulty or with unusual traffic: {listing(run.suspects)}."
        )
    if caveat := _CAVEATS.get(run.status.state):
        found.insert(0, f"{caveat} {phase.message or ''}" if phase and phase.phase == "error" else caveat)
    return found


def _scores(run: Run) -> Section:
    history, blocks = run.history, []
    where = "the server's test rows" if run.server_tests else "the sites' test rows together"
    curves = {
        "weighted F1": history.score("weighted_f1"),
        "macro F1": history.score("macro_f1"),
        "accuracy": history.score("accuracy"),
        "validation weighted F1": history.score("weighted_f1", "validation"),
    }
    if curves := {name: values for name, values in curves.items() if len(known(values))}:
        blocks.append(
            Figure("Scores by round", charts.scores(history.numbers, curves, "score"), f"On {where}.")
        )
    if classes := _tested(run.test)[:_MOST_CLASSES]:
        by_round = [each.test.per_class if each.test else {} for each in history.rounds]
        absent = ClassScores()
        f1 = np.array([numbers_of(each.get(name, absent).f1 for each in by_round) for name in classes])
        if len(known(f1)):
            chart = charts.scores_by_round(history.numbers, classes, f1, "F1")
            blocks.append(Figure("F1 of each class by round", chart, f"On {where}."))
    if len(known(spent := history.score("epsilon", "privacy"))):
        blocks.append(
            Figure("Privacy spent by round", charts.lines(history.numbers, {"ε": spent}, "ε so far"))
        )
    by_class = _classes(run.test) if run.test and classes else []
    # Until there is a table of catches, this one leads the page.
    confused = answer.confusions(run) if answer.catches(run) else None
    note = "By each row's likeliest class, whether or not the row raises an alert." if classes else ""
    return Section("Scores", [*blocks, *by_class, confused], note)


def _tested(test: Scores | None) -> list[str]:
    return (
        [name for name, each in test.per_class.items() if each.f1 is not None and each.rows != 0]
        if test
        else []
    )


def _classes(test: Scores) -> list[Figure | Table | None]:
    names, confusion = list(test.per_class), None
    wide = len(names) > 12
    if test.confusion and len(names) <= _MOST_CLASSES:
        axes = "predicted class", "true class"
        chart = charts.matrix(names, names, np.array(test.confusion), axes, test.rows is not None)
        confusion = Figure(
            "Confusion matrix", chart, "Per cent of each true class, after the last round.", wide
        )
    rows = [
        (
            name,
            decimal(each.rows, 0),
            decimal(each.precision),
            decimal(each.recall),
            Cell(decimal(each.f1), bar=each.f1),
        )
        for name, each in ((name, test.per_class[name]) for name in _tested(test))
    ]
    header = ("Class", "Test rows", "Precision", "Recall (likeliest class)", "F1")
    return [confusion, Table("Scores of each class", header, rows, wide=wide)]


def _columns(run: Run) -> Section:
    figure = table = None
    if importance := run.summary.importance:
        shares = {name: 100 * share for name, share in islice(importance.items(), _MOST_COLUMNS)}
        cut = (
            f" The first {len(shares)} of {len(importance)} columns." if len(importance) > len(shares) else ""
        )
        chart = charts.bars(shares, "% of all attribution")
        figure = Figure("Feature importance", chart, f"By integrated gradients at the sites.{cut}")
    if left_out := list(run.data.left_out.items()):
        table = Table("Columns left out", ("Column", "Why"), left_out, words=(0, 1), prose=1, wide=False)
    return Section("Features", [figure, table])
